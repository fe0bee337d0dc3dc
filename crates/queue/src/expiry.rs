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
    match queue_ttl {
        None => message.expires(),
        Some(ttl) => Some(earlier(message.published() + ttl, message.expires())),
    }
}

#[inline]
fn earlier(by_queue: Timestamp, own: Option<Timestamp>) -> Timestamp {
    by_queue.min(own.unwrap_or(NEVER))
}

#[inline]
pub(crate) fn has_expired(message: &Message, queue_ttl: Option<Duration>, now: Timestamp) -> bool {
    deadline(message, queue_ttl).is_some_and(|deadline| deadline <= now)
}

/// What is known of the times to live that a lane's messages have of their own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum TtlOrder {
    #[default]
    None,
    InOrder,
    OutOfOrder,
}

/// What a lane knows of its messages' deadlines. It starts afresh whenever the lane is empty.
#[derive(Default)]
pub(crate) struct Expiry {
    ttl_order: TtlOrder,
    /// The latest deadline so far.
    latest: Timestamp,
    /// No message that the last sweep left, or that has come since, is due before this.
    earliest: Option<Timestamp>,
    backoff_until: Uptime,
    pub sweep: Option<Sweep>,
    pub paged_head: Option<PagedHead>,
}

/// The times of a message that was first in its lane when it was paged out. With them the queue
/// knows when to read it, and need not keep its body meanwhile.
#[derive(Clone, Copy)]
pub(crate) struct PagedHead {
    pub seq: u64,
    published: Timestamp,
    expires: Option<Timestamp>,
}

impl PagedHead {
    /// As [`deadline`].
    pub(crate) fn deadline(self, queue_ttl: Option<Duration>) -> Option<Timestamp> {
        queue_ttl.map(|ttl| earlier(self.published + ttl, self.expires)).or(self.expires)
    }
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
    pub(crate) fn recovered(now: Timestamp) -> Self {
        Self {
            ttl_order: TtlOrder::OutOfOrder,
            earliest: Some(now),
            ..Self::after_messages_without_ttl()
        }
    }

    /// The start for a lane that has messages, none with a time to live of its own.
    pub(crate) fn after_messages_without_ttl() -> Self {
        Self { latest: NEVER, ..Self::default() }
    }

    /// Whether a message may have a time to live of its own.
    pub(crate) fn has_ttls(&self) -> bool {
        self.ttl_order > TtlOrder::None
    }

    /// Whether the lane is swept whenever a message may have expired.
    pub(crate) fn is_out_of_order(&self) -> bool {
        self.ttl_order == TtlOrder::OutOfOrder
    }

    pub(crate) fn remember_head(&mut self, seq: u64, message: &Message) {
        let head = PagedHead { seq, published: message.published(), expires: message.expires() };
        self.paged_head = Some(head);
    }

    /// The messages `seqs`, which are sorted, have been read into memory.
    pub(crate) fn note_paged_in(&mut self, seqs: &[u64]) {
        self.paged_head.take_if(|head| seqs.binary_search(&head.seq).is_ok());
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
        let is_needed = self.is_out_of_order() && self.sweep.is_none();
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
