//! The samples of all objects of one kind.
//!
//! An object whose figures have always been zero takes no room, and nor does a sample that repeats
//! the one before.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

use ferrymq_api::Samples;
use ferrymq_message::Timestamp;
use ferrymq_queue::Reading;

use crate::json::rounded;

/// The time between two samples. Those of all nodes fall on the same multiples of it.
pub(super) const SLOT_MS: u64 = 10_000;
const SLOTS_KEPT: u32 = 360;
/// Of more objects than this, only some that are busy have samples.
const MAX_TRACKS: usize = 500;

pub(super) fn slot_of(time: Timestamp) -> u32 {
    (time.0 / SLOT_MS) as u32
}

#[derive(Clone, Copy)]
pub(super) enum Series {
    Level(&'static str),
    /// The change of a counter, per second.
    Rate(&'static str),
}

struct Track<const N: usize> {
    /// Each holds until the slot of the next.
    points: VecDeque<(u32, [f32; N])>,
    totals: [u64; N],
    seen: u32,
}

pub(super) struct Table<K, const N: usize> {
    series: [Series; N],
    tracks: HashMap<K, Track<N>>,
    /// Since this slot, an object that has no track has had only zeros.
    complete_since: Option<u32>,
    last_slot: u32,
    /// How many objects had a figure above zero in the last round, and so far in this one.
    used_before: usize,
    used: usize,
    has_missed: bool,
}

impl<K: Hash + Eq, const N: usize> Table<K, N> {
    pub(super) fn new(series: [Series; N]) -> Self {
        Self {
            series,
            tracks: HashMap::new(),
            complete_since: None,
            last_slot: 0,
            used_before: 0,
            used: 0,
            has_missed: false,
        }
    }

    /// Adds one object's part of a round.
    pub(super) fn add(&mut self, slot: u32, key: K, readings: [Reading; N]) {
        let is_used = readings.iter().any(|it| it.value > 0);
        self.used += usize::from(is_used);
        if let Some(track) = self.tracks.get_mut(&key) {
            return track.add(slot, self.series, readings);
        } else if !is_used {
            return;
        }
        let is_wanted = self.used_before <= MAX_TRACKS || readings.iter().any(|it| it.rate != 0.0);
        if !is_wanted || self.tracks.len() >= MAX_TRACKS {
            self.has_missed = true;
            return;
        }
        let points = self.complete_since.map(|since| (since, [0.0; N])).into_iter().collect();
        let mut track = Track { points, totals: [0; N], seen: self.last_slot };
        track.add(slot, self.series, readings);
        self.tracks.insert(key, track);
    }

    /// Forgets the objects that are gone. If room is short, also those that no longer change.
    pub(super) fn finish_round(&mut self, slot: u32) {
        let has_missed = std::mem::take(&mut self.has_missed);
        let is_still =
            |it: &Track<N>| it.points.back().is_none_or(|(at, _)| at + SLOTS_KEPT < slot);
        self.tracks.retain(|_, track| track.seen == slot && !(has_missed && is_still(track)));
        self.complete_since = self.complete_since.or(Some(slot)).filter(|_| !has_missed);
        self.used_before = std::mem::take(&mut self.used);
        self.last_slot = slot;
    }

    /// Adds the object's figures up to the slot `now` to `samples`, each under its name and `suffix`.
    pub(super) fn read(&self, key: &K, now: u32, suffix: &str, samples: &mut Samples) {
        let zeros = self.complete_since.map(|since| (since, [0.0; N])).into_iter().collect();
        let points = self.tracks.get(key).map_or(&zeros, |it| &it.points);
        let ends = points.iter().skip(1).map(|(slot, _)| *slot).chain([now + 1]);
        for ((start, values), end) in points.iter().zip(ends) {
            for slot in now.saturating_sub(SLOTS_KEPT).max(*start)..end.min(now + 1) {
                let sample = samples.entry(u64::from(slot) * SLOT_MS).or_default();
                for (Series::Level(name) | Series::Rate(name), value) in
                    self.series.iter().zip(values)
                {
                    let sum = sample.entry([name, suffix].concat()).or_default();
                    *sum = rounded(*sum + f64::from(*value));
                }
            }
        }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &K> {
        self.tracks.keys()
    }
}

impl<const N: usize> Track<N> {
    fn add(&mut self, slot: u32, series: [Series; N], readings: [Reading; N]) {
        let seconds = slot.saturating_sub(self.seen).max(1) as f64 * (SLOT_MS / 1000) as f64;
        let values = std::array::from_fn(|index| {
            let Reading { value, rate } = readings[index];
            let figure = match series[index] {
                Series::Level(_) => value as f64,
                Series::Rate(_) if self.points.is_empty() => rate,
                Series::Rate(_) => value.saturating_sub(self.totals[index]) as f64 / seconds,
            };
            figure as f32
        });
        self.totals = readings.map(|it| it.value);
        self.seen = slot;
        // The clock may have been set back.
        while self.points.pop_back_if(|(later, _)| *later >= slot).is_some() {}
        if self.points.back().is_none_or(|(_, last)| *last != values) {
            self.points.push_back((slot, values));
        }
        while self.points.get(1).is_some_and(|(second, _)| second + SLOTS_KEPT <= slot) {
            self.points.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Sampled = Table<usize, 2>;

    fn table() -> Sampled {
        Table::new([Series::Level("ready"), Series::Rate("publish")])
    }

    fn round(table: &mut Sampled, slot: u32, objects: impl IntoIterator<Item = (u64, u64, f64)>) {
        for (key, (ready, total, rate)) in objects.into_iter().enumerate() {
            let readings = [Reading { value: ready, rate: 0.0 }, Reading { value: total, rate }];
            table.add(slot, key, readings);
        }
        table.finish_round(slot);
    }

    fn read(table: &Sampled, key: usize, now: u32) -> Vec<(f64, f64)> {
        let mut samples = Samples::new();
        table.read(&key, now, "", &mut samples);
        samples.values().map(|it| (it["ready"], it["publish"])).collect()
    }

    #[test]
    fn a_burst_between_two_samples_shows_and_a_still_object_takes_no_more_room() {
        let mut table = table();
        for (slot, total) in (1000..).zip([0, 0, 50, 50, 50]) {
            round(&mut table, slot, [(total, total, 0.0), (0, 0, 0.0)]);
        }
        let expected = [(0.0, 0.0), (0.0, 0.0), (50.0, 5.0), (50.0, 0.0), (50.0, 0.0)];
        assert_eq!(read(&table, 0, 1004), expected);
        assert_eq!(read(&table, 1, 1004), [(0.0, 0.0); 5]);
        assert_eq!((table.tracks.len(), table.tracks[&0].points.len()), (1, 3));
    }

    #[test]
    fn an_hour_is_kept() {
        let mut table = table();
        (1..=1000).for_each(|slot| round(&mut table, slot, [(slot.into(), 0, 0.0)]));
        let samples = read(&table, 0, 1000);
        assert_eq!((samples.len(), samples[0].0, samples[360].0), (361, 640.0, 1000.0));
        assert_eq!(table.tracks[&0].points.len(), 361);
    }

    #[test]
    fn past_the_limit_nothing_is_made_up_and_a_busy_object_gets_the_place_of_a_still_one() {
        let mut table = table();
        let objects = |slot: u32| {
            let still = std::iter::repeat_n((1, 0, 0.0), MAX_TRACKS);
            still.chain([(0, u64::from(slot) * 20, 2.0)])
        };
        round(&mut table, 1, objects(1));
        assert_eq!(read(&table, MAX_TRACKS, 1), []);
        (2..=SLOTS_KEPT + 4).for_each(|slot| round(&mut table, slot, objects(slot)));
        assert_eq!(read(&table, MAX_TRACKS, SLOTS_KEPT + 4), [(0.0, 2.0); 2]);
    }
}
