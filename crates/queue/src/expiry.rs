//! When messages expire, and when a lane has to be searched for those that have.
//!
//! Messages that expire in the order in which they are queued leave from the head, at no further
//! cost. Only once one is due well before another that is ahead of it does the lane get swept.

use std::time::Duration;

use ferrymq_message::{Message, Timestamp};
use ferrymq_task::Uptime;

use crate::effects::Effects;

/// How much earlier than one ahead of it a message may be due, and still just wait its turn. It is
/// also the shortest pause between sweeps.
const SLACK: Duration = Duration::from_secs(1);
/// A lane backs off for this many times as long as its last sweep took.
const BACKOFF_RATIO: u32 = 9;
const NEVER: Timestamp = Timestamp(u64::MAX);

/// The shorter of the message's own time to live and the queue's.
#[inline]
pub(crate) fn deadline(message: &Message, queue_ttl: Option<Duration>) -> Option<Timestamp> {
    match (message.expires(), queue_ttl) {
        (own, None) => own,
        (own, Some(ttl)) => Some((message.published() + ttl).min(own.unwrap_or(NEVER))),
    }
}

#[inline]
pub(crate) fn has_expired(message: &Message, queue_ttl: Option<Duration>, now: Timestamp) -> bool {
    deadline(message, queue_ttl).is_some_and(|deadline| deadline <= now)
}

/// What is known of the times to live that a lane's messages have of their own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TtlOrder {
    #[default]
    None,
    InOrder,
    OutOfOrder,
}

/// What a lane knows of its messages' deadlines. It starts afresh whenever the lane is empty.
#[derive(Default)]
pub(crate) struct Expiry {
    pub ttl_order: TtlOrder,
    /// The latest deadline so far.
    latest: Timestamp,
    /// No message that the last sweep left, or that has come since, is due before this.
    earliest: Option<Timestamp>,
    backoff_until: Uptime,
    pub sweep: Option<Sweep>,
}

/// A search of a whole lane for expired messages, while it is under way.
#[derive(Clone, Copy)]
pub(crate) struct Sweep {
    /// Where the sweep has got to on disk.
    pub next_seq: u64,
    began: Uptime,
}

impl Expiry {
    /// A crash puts back what consumers held, so the order of a recovered backlog is unknown.
    pub(crate) fn recovered(has_ttls: bool, now: Timestamp) -> Self {
        let ttl_order = if has_ttls { TtlOrder::OutOfOrder } else { TtlOrder::None };
        Self { ttl_order, latest: NEVER, earliest: has_ttls.then_some(now), ..Self::default() }
    }

    /// A message with this deadline of its own joins the tail.
    #[inline]
    pub(crate) fn note_arrival(&mut self, deadline: Option<Timestamp>) {
        if let Some(deadline) = deadline {
            let order = if deadline + SLACK < self.latest {
                TtlOrder::OutOfOrder
            } else {
                TtlOrder::InOrder
            };
            self.ttl_order = self.ttl_order.max(order);
        }
        self.latest = self.latest.max(deadline.unwrap_or(NEVER));
        self.note_deadline(deadline);
    }

    /// A message comes back to the front, where it may stand before others that are due sooner.
    pub(crate) fn note_return(&mut self, deadline: Option<Timestamp>) {
        if self.ttl_order == TtlOrder::InOrder {
            self.ttl_order = TtlOrder::OutOfOrder;
        }
        self.note_arrival(deadline);
    }

    /// A message with this deadline of its own stays in the lane.
    #[inline]
    pub(crate) fn note_deadline(&mut self, deadline: Option<Timestamp>) {
        self.earliest = self.earliest.into_iter().chain(deadline).min();
    }

    /// If a sweep is still to come, the queue is woken for it.
    pub(crate) fn is_sweep_due(&self, effects: &mut Effects) -> bool {
        let is_needed = self.ttl_order == TtlOrder::OutOfOrder && self.sweep.is_none();
        match self.earliest.filter(|_| is_needed) {
            None => {}
            Some(earliest) if earliest > effects.now => effects.wake_at_deadline(earliest),
            Some(_) if self.backoff_until > effects.uptime => effects.wake_at(self.backoff_until),
            Some(_) => return true,
        }
        false
    }

    pub(crate) fn start_sweep(&mut self, now: Uptime) {
        self.earliest = None;
        self.sweep = Some(Sweep { next_seq: 0, began: now });
    }

    pub(crate) fn finish_sweep(&mut self, now: Uptime) {
        if let Some(Sweep { began, .. }) = self.sweep.take() {
            self.backoff_until = now + (now.since(began) * BACKOFF_RATIO).max(SLACK);
        }
    }
}
