//! How fast messages leave a queue's head. That decides how many are worth keeping in memory.

use ferrymq_task::Uptime;

/// What has been taken counts half as much after each tick.
const TICK_MILLIS: u64 = 500;
/// A queue is idle from this tick after its last use, so after one second at the least.
const IDLE_TICKS: u32 = 3;

#[derive(Default)]
pub(crate) struct ConsumptionRate {
    /// The tick from which the queue is idle.
    idle_from: u32,
    /// The weight that has been taken, as of the last use.
    weight: u32,
}

impl ConsumptionRate {
    /// Messages of this weight have been taken. It is zero if somebody has only asked for some.
    #[inline]
    pub(crate) fn note(&mut self, weight: usize, now: Uptime) {
        let recent = self.recent_weight(now).saturating_add(weight);
        self.weight = recent.try_into().unwrap_or(u32::MAX);
        self.idle_from = self.idle_from.max(tick(now).saturating_add(IDLE_TICKS));
    }

    /// About what has been taken in the last second.
    #[inline]
    pub(crate) fn recent_weight(&self, now: Uptime) -> usize {
        let ticks = tick(now).saturating_add(IDLE_TICKS).saturating_sub(self.idle_from);
        self.weight.checked_shr(ticks).unwrap_or(0) as usize
    }

    #[inline]
    pub(crate) fn is_idle(&self, now: Uptime) -> bool {
        self.idle_from() <= now
    }

    #[inline]
    pub(crate) fn idle_from(&self) -> Uptime {
        Uptime(u64::from(self.idle_from) * TICK_MILLIS)
    }
}

#[inline]
fn tick(now: Uptime) -> u32 {
    (now.0 / TICK_MILLIS).try_into().unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_the_last_second_and_then_goes_idle() {
        let mut consumption = ConsumptionRate::default();
        assert!(consumption.is_idle(Uptime(0)));
        for millis in 0..10_000 {
            consumption.note(1000, Uptime(millis));
        }
        assert!((990_000..=1_000_000).contains(&consumption.recent_weight(Uptime(9999))));
        assert!(!consumption.is_idle(Uptime(10_999)) && consumption.is_idle(Uptime(11_000)));
        assert_eq!(consumption.recent_weight(Uptime(60_000)), 0);
    }
}
