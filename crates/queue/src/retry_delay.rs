//! How long a quorum queue waits before it delivers a message again.

use std::time::Duration;

use crate::delivery::Outcome;

#[derive(Debug, Clone, Copy)]
pub(crate) struct RetryDelay {
    after_failure: bool,
    after_return: bool,
    min: Duration,
    max: Duration,
}

impl RetryDelay {
    /// `kind` is the value of `x-delayed-retry-type`, and the others are in milliseconds.
    pub(crate) fn new(kind: Option<&str>, min: Option<u64>, max: Option<u64>) -> Option<Self> {
        let (after_failure, after_return) = match kind? {
            "all" => (true, true),
            "failed" => (true, false),
            "returned" => (false, true),
            _ => return None,
        };
        let [min, max] = [min?, max.or(min)?].map(Duration::from_millis);
        Some(Self { after_failure, after_return, min, max })
    }

    /// The wait of a message whose delivery has failed so many times, and that has now had this
    /// `outcome`. It grows by the least wait with each failure.
    pub(crate) fn after(&self, outcome: Outcome, failures: u32) -> Option<Duration> {
        let applies =
            if outcome == Outcome::Return { self.after_return } else { self.after_failure };
        applies.then(|| self.min.saturating_mul(failures.max(1)).min(self.max))
    }
}
