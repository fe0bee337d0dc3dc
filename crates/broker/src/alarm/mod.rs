//! Holding publishers back while memory or disk is short.
//!
//! The gauge is read only while somebody publishes or an alarm lasts, so an idle broker does nothing.
//! A reading delays the messages behind it, so it is taken no more often than the limits need.

mod backlogs;

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use crate::Broker;
use crate::timers::Timer;

/// What is published in this time is how far a limit can be overshot.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(20);
/// This also bounds how often an alarm can come and go.
const LONGEST_INTERVAL: Duration = Duration::from_millis(500);
/// More than any network brings.
const FASTEST_BYTES_PER_MS: u64 = 16 << 20;

/// How much one alarm lets through, in all, of what clients had sent before they hung up.
const HANG_UP_ALLOWANCE: u64 = 16 << 20;

/// It reads as in RabbitMQ's `connection.blocked`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Alarm {
    #[error("low on memory")]
    Memory = 2,
    #[error("low on disk")]
    Disk,
}

/// Reads the machine, within microseconds.
pub trait Gauge: Send + Sync {
    /// How many bytes are left before the nearest limit.
    fn headroom(&self) -> Result<u64, Alarm>;

    /// Why that alarm is up, for the log. It is asked once as the alarm comes, and may take longer.
    fn cause(&self, _alarm: Alarm) -> Option<String> {
        None
    }
}

/// The states besides the alarms: no reading is due, or one is.
const RESTING: u8 = 0;
const BUSY: u8 = 1;

#[derive(Default)]
pub(crate) struct Alarms {
    gauge: OnceLock<Arc<dyn Gauge>>,
    state: AtomicU8,
    /// As of the last reading.
    headroom: AtomicU64,
    /// How much of [`HANG_UP_ALLOWANCE`] this alarm has used.
    let_through: AtomicU64,
    /// The next reading. Every change of `state` is made under this lock.
    timer: Mutex<Option<Timer>>,
}

impl Broker {
    /// Only the first gauge counts.
    pub fn watch(&self, gauge: Arc<dyn Gauge>) {
        _ = self.alarms.gauge.set(gauge);
        self.read_gauge();
    }

    /// As of the last reading.
    #[inline]
    pub fn alarm(&self) -> Option<Alarm> {
        let state = self.alarms.state.load(Ordering::Relaxed);
        [Alarm::Memory, Alarm::Disk].into_iter().find(|alarm| *alarm as u8 == state)
    }

    /// Raises or clears the alarm by what the gauge says now.
    pub fn read_gauge(&self) {
        let Some(gauge) = self.alarms.gauge.get() else { return };
        let reading = gauge.headroom();
        let (alarm, mut timer) = (reading.err(), self.alarms.timer.lock());
        self.alarms.headroom.store(reading.unwrap_or(0), Ordering::Relaxed);
        let before = self.alarm();
        self.alarms.state.store(alarm.map_or(RESTING, |it| it as u8), Ordering::Relaxed);
        *timer = alarm.map(|_| self.read_gauge_in(LONGEST_INTERVAL));
        drop(timer);
        match (before, alarm) {
            (before, Some(alarm)) if before != Some(alarm) => {
                let cause = gauge.cause(alarm).map(|it| format!("; {it}")).unwrap_or_default();
                tracing::warn!("{alarm}: publishers are held back{cause}")
            }
            (Some(alarm), None) => {
                tracing::info!("no longer {alarm}: publishers go on");
                self.alarms.let_through.store(0, Ordering::Relaxed);
                self.members().iter().for_each(|member| member.peer.inbox.nudge());
            }
            _ => {}
        }
    }

    /// To be asked before each message is taken from a client.
    #[inline]
    pub fn admit_message(&self) -> Result<(), Alarm> {
        if self.alarms.state.load(Ordering::Relaxed) == BUSY { Ok(()) } else { self.stir() }
    }

    /// Whether the last `bytes` of a client that has hung up may pass the alarm. Its connection
    /// has to end either way, since what it holds may be what keeps the alarm up.
    pub(crate) fn admit_last_input(&self, bytes: u64) -> bool {
        let take = |used: u64| Some(used + bytes).filter(|sum| *sum <= HANG_UP_ALLOWANCE);
        self.alarms.let_through.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok()
    }

    #[cold]
    fn stir(&self) -> Result<(), Alarm> {
        let mut timer = self.alarms.timer.lock();
        if self.alarms.state.load(Ordering::Relaxed) == RESTING {
            self.alarms.state.store(BUSY, Ordering::Relaxed);
            let interval = time_to_fill(self.alarms.headroom.load(Ordering::Relaxed));
            *timer = self.alarms.gauge.get().map(|_| self.read_gauge_in(interval));
        }
        self.alarm().map_or(Ok(()), Err)
    }

    fn read_gauge_in(&self, interval: Duration) -> Timer {
        self.shard.timers.after(interval, |broker| {
            // A reading replaces this timer, unless it panics.
            *broker.alarms.timer.lock() = Some(broker.read_gauge_in(LONGEST_INTERVAL));
            broker.read_gauge();
        })
    }
}

fn time_to_fill(headroom: u64) -> Duration {
    Duration::from_millis(headroom / FASTEST_BYTES_PER_MS)
        .clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
}
