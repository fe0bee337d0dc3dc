//! What a queue hands to a consumer, and what the consumer answers.

use std::cmp::Ordering;
use std::sync::Arc;

use ferrymq_message::Message;

/// A message in one queue.
#[derive(Debug, Clone)]
pub struct Delivery {
    pub message: Message,
    /// With `seq`, the message's position in the queue, which it regains if it is requeued.
    pub priority: u8,
    pub seq: u64,
    /// How often the message has been requeued.
    pub requeues: u32,
    pub redelivered: bool,
    /// Whether the log holds the message for this queue, and has to be told when it leaves.
    pub logged: bool,
}

impl Delivery {
    /// Whether the log may have the message, or a count of its deliveries.
    #[inline]
    pub(crate) fn may_be_in_log(&self) -> bool {
        self.logged || self.requeues > 0
    }

    #[inline]
    pub(crate) fn new(message: Message, priority: u8, seq: u64) -> Self {
        Self { message, priority, seq, requeues: 0, redelivered: false, logged: false }
    }

    /// A message that has been read from the log.
    #[inline]
    pub(crate) fn from_log(bytes: Arc<[u8]>, priority: u8, seq: u64) -> Self {
        Self { logged: true, ..Self::new(Message::from_stored(bytes), priority, seq) }
    }

    #[inline]
    pub fn is_redelivered(&self) -> bool {
        self.redelivered
    }

    /// How often the message has been delivered, including this time. After a crash the earlier
    /// times may count as one.
    pub fn delivery_count(&self) -> u32 {
        self.requeues.max(self.redelivered.into()).saturating_add(1)
    }

    /// No other message of the queue has the same position.
    pub fn position(&self) -> QueuePosition {
        QueuePosition { priority: self.priority, seq: self.seq }
    }
}

/// What a consumer says of a delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Acknowledge,
    Reject,
    /// The delivery has failed, and the message goes back to its position.
    Requeue,
    /// The consumer gives the message back. Only a queue with delayed retries tells this from a
    /// failure.
    Return,
    /// The message goes back to its position, as if it had not been delivered.
    PutBack,
    /// The message is rejected, but with no dead-letter exchange it goes to the dead message queue.
    RejectToDeadMessageQueue,
    /// The message has expired, by a rule that only its consumer's protocol knows.
    Expire,
}

impl Outcome {
    /// Whether the message is to leave its queue, and not to be delivered again.
    pub fn removes_message(self) -> bool {
        !matches!(self, Self::Requeue | Self::Return | Self::PutBack)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct QueueCounts {
    /// The ready messages, without those that consumers hold.
    pub messages: u64,
    pub consumers: u32,
}

/// Where a message is in its queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QueuePosition {
    pub priority: u8,
    pub seq: u64,
}

/// Positions sort in the order of delivery: by priority, and then by age.
impl Ord for QueuePosition {
    fn cmp(&self, other: &Self) -> Ordering {
        other.priority.cmp(&self.priority).then(self.seq.cmp(&other.seq))
    }
}

impl PartialOrd for QueuePosition {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
