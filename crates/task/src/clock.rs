//! The two clocks.
//!
//! A deadline that is stored goes by the wall clock, so that it means the same after a restart.
//! Every other wait goes by the steady clock, which nobody can set.

use std::ops::Add;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use ferrymq_message::Timestamp;

/// Milliseconds on the steady clock. It means nothing to another process.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uptime(pub u64);

impl Uptime {
    /// The time since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Uptime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

/// The broker's only source of time, so that a test can set it.
pub trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;

    fn uptime(&self) -> Uptime;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    fn uptime(&self) -> Uptime {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        Uptime::default() + START.elapsed()
    }
}
