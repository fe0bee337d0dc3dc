//! Counters that know their recent rate. Whoever changes one also keeps its rate up to date, so a
//! rate needs no timer, and a first reading is as good as any other.

use std::array;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use ferrymq_message::Timestamp;
use parking_lot::Mutex;

/// A rate covers the present period of this many milliseconds, and the whole one before it.
const PERIOD: u64 = 2500;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Reading {
    pub value: u64,
    /// The change per second.
    pub rate: f64,
}

impl std::ops::Add for Reading {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { value: self.value + other.value, rate: self.rate + other.rate }
    }
}

/// The period that `now` lies in. The numbers wrap around.
#[inline]
pub(crate) fn period_of(now: Timestamp) -> u32 {
    (now.0 / PERIOD) as u32
}

/// When a period ends.
pub(crate) fn end_of(period: u32) -> Timestamp {
    Timestamp((u64::from(period) + 1) * PERIOD)
}

/// The rate of a value that has changed by so much since the previous period began.
pub(crate) fn rate(change: i64, now: Timestamp) -> f64 {
    change as f64 / ((PERIOD + now.0 % PERIOD) as f64 / 1000.0)
}

/// How far time has moved on from a period.
#[derive(Clone, Copy)]
pub(crate) enum Roll {
    ToNextPeriod,
    Further,
}

impl Roll {
    #[inline]
    pub(crate) fn between(period: u32, now: Timestamp) -> Option<Self> {
        match period_of(now).wrapping_sub(period) {
            // Threads that read the clock in one order may arrive in another.
            0 | u32::MAX => None,
            1 => Some(Self::ToNextPeriod),
            _ => Some(Self::Further),
        }
    }
}

/// What a value was when the last two periods began.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct PeriodStarts<T> {
    pub previous: T,
    current: T,
}

impl<T: Copy> PeriodStarts<T> {
    /// `value` has not changed since the last period that this knows of.
    pub(crate) fn roll(&mut self, roll: Roll, value: T) {
        self.previous = match roll {
            Roll::ToNextPeriod => self.current,
            Roll::Further => value,
        };
        self.current = value;
    }
}

/// What the rates of some values are worked out from.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Window<const N: usize> {
    period: u32,
    starts: PeriodStarts<[u64; N]>,
}

impl<const N: usize> Default for Window<N> {
    fn default() -> Self {
        Self { period: 0, starts: PeriodStarts { previous: [0; N], current: [0; N] } }
    }
}

impl<const N: usize> Window<N> {
    /// Moves the window on to `now`. Call this before the values change.
    pub(crate) fn roll(&mut self, now: Timestamp, values: [u64; N]) {
        if let Some(roll) = Roll::between(self.period, now) {
            self.period = period_of(now);
            self.starts.roll(roll, values);
        }
    }

    pub(crate) fn read(mut self, now: Timestamp, values: [u64; N]) -> [Reading; N] {
        self.roll(now, values);
        array::from_fn(|index| {
            let change = values[index].wrapping_sub(self.starts.previous[index]).cast_signed();
            Reading { value: values[index], rate: rate(change, now) }
        })
    }
}

/// Counters that many threads add to.
#[derive(Debug)]
pub struct SharedMeter<const N: usize> {
    totals: [AtomicU64; N],
    /// A copy of the window's period, so that adding seldom takes its lock.
    period: AtomicU32,
    window: Mutex<Window<N>>,
}

impl<const N: usize> Default for SharedMeter<N> {
    fn default() -> Self {
        let totals = array::from_fn(|_| AtomicU64::new(0));
        Self { totals, period: AtomicU32::new(0), window: Mutex::default() }
    }
}

impl<const N: usize> SharedMeter<N> {
    /// Adds to the counter at each index.
    #[inline]
    pub fn add(&self, now: Timestamp, amounts: impl IntoIterator<Item = (usize, u64)>) {
        if self.period.load(Ordering::Relaxed) != period_of(now) {
            let mut window = self.window.lock();
            window.roll(now, self.totals());
            self.period.store(window.period, Ordering::Relaxed);
        }
        for (index, amount) in amounts.into_iter().filter(|(_, amount)| *amount > 0) {
            self.totals[index].fetch_add(amount, Ordering::Relaxed);
        }
    }

    pub fn read(&self, now: Timestamp) -> [Reading; N] {
        self.window.lock().read(now, self.totals())
    }

    pub(crate) fn totals(&self) -> [u64; N] {
        self.totals.each_ref().map(|total| total.load(Ordering::Relaxed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_is_that_of_the_last_seconds_alone() {
        let meter = SharedMeter::<1>::default();
        for millis in 100_000..160_000 {
            meter.add(Timestamp(millis), [(0, 3)]);
        }
        let at = |millis| meter.read(Timestamp(millis))[0];
        assert_eq!(at(160_000), Reading { value: 180_000, rate: 3000.0 });
        assert_eq!(at(161_250).rate, 2000.0);
        assert_eq!(at(162_500), Reading { value: 180_000, rate: 0.0 });
    }
}
