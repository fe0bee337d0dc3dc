//! Waits that grow while something keeps failing.

use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    pub(crate) const USUAL: Self = Self::new(Duration::from_secs(1), Duration::from_secs(30));

    pub(crate) const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, next: first }
    }

    /// For RabbitMQ's `reconnect-delay`, where zero is never.
    pub(crate) fn starting_at(seconds: Option<u32>) -> Option<Self> {
        let first = seconds.map_or(Self::USUAL.first, |it| Duration::from_secs(it.into()));
        (!first.is_zero()).then(|| Self::new(first, first.max(Self::USUAL.longest)))
    }

    /// Each wait is half as long again as the last. Up to a fifth is added at random, so that links
    /// which have failed together do not come back together.
    pub(crate) fn next_wait(&mut self) -> Duration {
        let wait = self.next;
        self.next = self.longest.min(wait + wait / 2);
        wait.mul_f64(1.0 + fastrand::f64() / 5.0)
    }

    pub(crate) fn reset(&mut self) {
        self.next = self.first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_grow_to_the_longest_and_start_again() {
        let mut backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(6));
        let expect = |backoff: &mut Backoff, least: f64| {
            let wait = backoff.next_wait().as_secs_f64();
            assert!((least..=least * 1.2).contains(&wait), "{wait} for {least}");
        };
        for least in [2.0, 3.0, 4.5, 6.0, 6.0] {
            expect(&mut backoff, least);
        }
        backoff.reset();
        expect(&mut backoff, 2.0);
    }
}
