//! Draining a session's QoS 0 queue first, after a subscription's QoS has risen.

use std::time::Duration;

use ferrymq_message::Refusal;
use ferrymq_queue::QueueCounts;
use ferrymq_task::{Pending, Timer, Uptime};

use crate::gateway::Gateway;

/// The messages of the QoS 0 queue that go before all others.
pub(super) enum Qos0Drain {
    /// More may be on their way there, so they cannot be counted yet.
    Arriving(Wait),
    /// Their queue has been asked how many there are.
    Counting(Pending<Result<QueueCounts, Refusal>>),
    /// The wait runs while the queue has nothing to give.
    Counted { remaining: u64, wait: Option<Wait> },
}

/// A wait, at whose end the connection gets a turn.
pub(super) struct Wait {
    end: Uptime,
    _timer: Timer,
}

impl Wait {
    pub(super) fn start(length: Duration, gateway: &Gateway) -> Self {
        let end = gateway.core().uptime() + length;
        let inbox = gateway.inbox.clone();
        Self { end, _timer: gateway.core().timers.set(end, move || inbox.request_turn()) }
    }

    pub(super) fn is_over(&self, gateway: &Gateway) -> bool {
        self.end <= gateway.core().uptime()
    }
}
