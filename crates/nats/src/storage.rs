//! How full JetStream's storage is, and when that raises the disk alarm.
//!
//! A server that is full stores nothing more, not even that a message was consumed. So publishers
//! are held back while there is still room to drain the queues.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

/// Half of a limit is kept free, up to this. Draining one queue has its shard copy the others'
/// messages forward, which may take half as much again until the old records are purged.
const MAX_RESERVE: u64 = 4 << 30;
/// The time between two readings follows the headroom, as if that were filled at this rate.
const FASTEST_BYTES_PER_MS: u64 = 1 << 20;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(25);
const LONGEST_INTERVAL: Duration = Duration::from_millis(500);
/// While nobody publishes, the next reading is this much later.
const IDLE_INTERVAL: Duration = Duration::from_millis(1500);
/// A server that is down must not keep the alarm up, so an older reading does not count.
const MAX_AGE: Duration = Duration::from_secs(10);

/// What sets a limit on storage.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Limiter {
    /// A server is known by its monitoring URL.
    Server(String),
    Account,
}

#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub used: u64,
    pub limit: u64,
}

impl Usage {
    fn alarm_level(self) -> u64 {
        self.limit - MAX_RESERVE.min(self.limit / 2)
    }

    fn describe(self, limiter: &Limiter) -> String {
        let (name, setting) = match limiter {
            Limiter::Server(url) => (format!("the NATS server at {url}"), "max_file_store"),
            Limiter::Account => ("the NATS account".to_owned(), "max_file"),
        };
        let [used, limit, level] = [self.used, self.limit, self.alarm_level()].map(|it| it >> 20);
        format!(
            "JetStream's storage is filling: {name} holds {used} MiB of the {limit} MiB that its \
             {setting} allows, and what is above {level} MiB is kept for draining the queues"
        )
    }
}

#[derive(Default)]
pub(crate) struct Storage {
    state: Mutex<State>,
    is_wanted: Notify,
    is_short: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    readings: BTreeMap<Limiter, (Usage, Instant)>,
    /// The last time that NATS refused a write for lack of room, and in what words.
    refusal: Option<(String, Instant)>,
}

impl State {
    fn headroom(&self) -> Result<u64, String> {
        let mut least = u64::MAX;
        for (limiter, (usage, taken)) in &self.readings {
            if taken.elapsed() < MAX_AGE {
                let headroom = usage.alarm_level().checked_sub(usage.used);
                least = least.min(headroom.ok_or_else(|| usage.describe(limiter))?);
            }
        }
        match &self.refusal {
            Some((reason, _)) => Err(format!(
                "JetStream's storage is full: NATS refuses to write ({reason:?}); raise the \
                 servers' max_file_store or the account's max_file"
            )),
            None => Ok(least),
        }
    }
}

impl Storage {
    /// How many bytes are left before the alarm, or else its cause, as of the last readings.
    pub(crate) fn headroom(&self) -> Result<u64, String> {
        self.state.lock().headroom()
    }

    pub(crate) fn least_limit(&self) -> Option<u64> {
        self.state.lock().readings.values().map(|(usage, _)| usage.limit).min()
    }

    pub(crate) fn is_short(&self) -> bool {
        *self.is_short.borrow()
    }

    pub(crate) fn shortages(&self) -> watch::Receiver<bool> {
        self.is_short.subscribe()
    }

    /// `usage` is `None` if there was no answer, or there is no limit.
    pub(crate) fn note_reading(&self, limiter: Limiter, usage: Option<Usage>) {
        self.update(|state| state.readings.extend(usage.map(|it| (limiter, (it, Instant::now())))));
    }

    pub(crate) fn note_refusal(&self, reason: &str) {
        self.update(|state| state.refusal = Some((reason.to_owned(), Instant::now())));
    }

    /// A full server soon stops answering, so only a write that is stored ends a refusal.
    pub(crate) fn note_stored(&self) {
        if self.is_short() {
            self.update(|state| _ = state.refusal.take_if(|(_, when)| when.elapsed() > MAX_AGE));
        }
    }

    /// Brings the next readings forward.
    pub(crate) fn want_reading(&self) {
        self.is_wanted.notify_waiters();
    }

    pub(crate) async fn until_reading_is_due(&self) {
        let time_to_fill = |headroom| Duration::from_millis(headroom / FASTEST_BYTES_PER_MS);
        let interval = self.headroom().map_or(LONGEST_INTERVAL, time_to_fill);
        let wanted = self.is_wanted.notified();
        sleep(interval.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)).await;
        _ = timeout(IDLE_INTERVAL, wanted).await;
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let is_short = state.headroom().is_err();
        self.is_short.send_if_modified(|was| std::mem::replace(was, is_short) != is_short);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_of_a_small_limit_is_kept_free_and_four_gibibytes_of_a_large_one() {
        let storage = Storage::default();
        for (used, limit, headroom) in
            [(10, 100, Some(40)), (51, 100, None), (0, 100 << 30, Some(96 << 30))]
        {
            storage.note_reading(Limiter::Account, Some(Usage { used, limit }));
            assert_eq!(storage.headroom().ok(), headroom);
            assert_eq!(storage.is_short(), headroom.is_none());
        }
    }
}
