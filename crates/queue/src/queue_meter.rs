//! The counts of one queue, with their rates. It has room only for those that the queue has used,
//! and a queue that only takes messages needs no allocation.

use ferrymq_message::Timestamp;
use smallvec::SmallVec;

use crate::meter::{PeriodStarts, Reading, Roll, end_of, period_of, rate};
use crate::stats::{Stat, Stats};

#[derive(Default)]
pub(crate) struct QueueMeter {
    period: u32,
    published: Counter,
    ready: Starts,
    others: Option<Box<OtherCounters>>,
}

/// A queue with a consumer mostly uses three.
type OtherCounters = SmallVec<[(Stat, Counter); 3]>;

/// The low bits are enough, since no value changes by two thousand million in a few seconds.
type Starts = PeriodStarts<u32>;

#[derive(Default)]
struct Counter {
    total: u64,
    starts: Starts,
}

/// How many messages a queue has now.
#[derive(Clone, Copy, Default)]
pub(crate) struct Gauges {
    pub ready: u64,
    pub unacked: u64,
}

impl QueueMeter {
    /// Whether the meter has to be [rolled](Self::roll) before anything changes.
    #[inline]
    pub(crate) fn is_behind(&self, now: Timestamp) -> bool {
        Roll::between(self.period, now).is_some()
    }

    pub(crate) fn roll(&mut self, now: Timestamp, gauges: Gauges) {
        let Some(roll) = Roll::between(self.period, now) else { return };
        self.period = period_of(now);
        self.ready.roll(roll, gauges.ready as u32);
        self.published.starts.roll(roll, self.published.total as u32);
        if gauges.unacked > 0 {
            self.counter(Stat::Unacked);
        }
        for (stat, counter) in self.others.iter_mut().flat_map(|it| it.iter_mut()) {
            let value = if *stat == Stat::Unacked { gauges.unacked } else { counter.total };
            counter.starts.roll(roll, value as u32);
        }
    }

    #[inline]
    pub(crate) fn add(&mut self, stat: Stat, amount: u64) {
        self.counter(stat).total += amount;
    }

    pub(crate) fn read(&self, now: Timestamp, gauges: Gauges) -> Stats {
        let roll = Roll::between(self.period, now);
        let read = |mut starts: Starts, value: u64| {
            if let Some(roll) = roll {
                starts.roll(roll, value as u32);
            }
            let change = (value as u32).wrapping_sub(starts.previous).cast_signed();
            Reading { value, rate: rate(change.into(), now) }
        };
        let mut stats = Stats::default();
        stats.0[Stat::Published as usize] = read(self.published.starts, self.published.total);
        stats.0[Stat::Ready as usize] = read(self.ready, gauges.ready);
        stats.0[Stat::Unacked as usize] = read(Starts::default(), gauges.unacked);
        for (stat, counter) in self.others.iter().flat_map(|it| it.iter()) {
            let value = if *stat == Stat::Unacked { gauges.unacked } else { counter.total };
            stats.0[*stat as usize] = read(counter.starts, value);
        }
        stats
    }

    /// Since when nothing has happened, if that is a few seconds ago and anything has at all.
    pub(crate) fn idle_since(&self, now: Timestamp) -> Option<Timestamp> {
        Some(end_of(self.period)).filter(|end| self.period > 0 && *end <= now)
    }

    #[inline]
    fn counter(&mut self, stat: Stat) -> &mut Counter {
        if stat == Stat::Published {
            return &mut self.published;
        }
        let others = self.others.get_or_insert_default();
        let index = others.iter().position(|(it, _)| *it == stat).unwrap_or_else(|| {
            others.reserve_exact(1);
            others.push((stat, Counter::default()));
            others.len() - 1
        });
        &mut others[index].1
    }
}

/// The same for a connection or a channel, which holds no messages.
#[derive(Default)]
pub struct ClientMeter(QueueMeter);

impl ClientMeter {
    #[inline]
    pub fn add(&mut self, now: Timestamp, amounts: &[(Stat, u64)]) {
        self.0.roll(now, Gauges::default());
        for (stat, amount) in amounts.iter().filter(|(_, amount)| *amount > 0) {
            self.0.add(*stat, *amount);
        }
    }

    pub fn read(&self, now: Timestamp) -> Stats {
        self.0.read(now, Gauges::default())
    }

    pub fn idle_since(&self, now: Timestamp) -> Option<Timestamp> {
        self.0.idle_since(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::Window;
    use crate::stats::STATS;

    #[test]
    fn it_reads_as_a_meter_with_room_for_every_count() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut meter = QueueMeter::default();
        let mut window = Window::<STATS>::default();
        let mut values = [0; STATS];
        let gauges = |values: &[u64; STATS]| Gauges {
            ready: values[Stat::Ready as usize],
            unacked: values[Stat::Unacked as usize],
        };
        let mut now = Timestamp(1_800_000_000_000);
        for _ in 0..2000 {
            now.0 += rng.u64(..4000);
            meter.roll(now, gauges(&values));
            window.roll(now, values);
            let counted = [Stat::Published, Stat::Delivered, Stat::Acknowledged, Stat::Expired];
            let stat = counted[rng.usize(..counted.len())];
            let amount = rng.u64(..100_000_000);
            meter.add(stat, amount);
            values[stat as usize] += amount;
            values[Stat::Ready as usize] = rng.u64(..1000);
            values[Stat::Unacked as usize] = rng.u64(..3);
            let later = Timestamp(now.0 + rng.u64(..6000));
            assert_eq!(meter.read(later, gauges(&values)).0, window.read(later, values));
        }
    }
}
