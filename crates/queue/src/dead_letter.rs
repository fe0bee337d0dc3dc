//! Messages that leave a queue undelivered: why they do, and where they are to go.

use crate::delivery::Delivery;
use crate::discards::Discard;
use crate::stats::Stat;

/// Open MQ's name for where dead messages are kept that have no dead-letter exchange.
pub const DEAD_MESSAGE_QUEUE: &str = "mq.sys.dmq";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeadLetterReason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl DeadLetterReason {
    /// The reason's name in the header `x-death`.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }

    pub(crate) fn stat(self) -> Stat {
        match self {
            Self::Rejected => Stat::Rejected,
            Self::Expired => Stat::Expired,
            Self::MaxLength => Stat::Overflowed,
            Self::DeliveryLimit => Stat::OverDeliveryLimit,
        }
    }

    /// What the message counts as if it is dropped for this reason.
    pub fn discard(self) -> Discard {
        match self {
            Self::Rejected => Discard::Rejected,
            Self::Expired => Discard::Expired,
            Self::MaxLength => Discard::MaxLength,
            Self::DeliveryLimit => Discard::DeliveryLimit,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct DeadLetterRoute {
    pub exchange: Box<str>,
    pub key: Option<Box<str>>,
    /// Whether the letters must not be lost: they are stored, and a full queue takes them too.
    pub at_least_once: bool,
}

impl DeadLetterRoute {
    /// The route to the dead message queue. Only expired messages are held to that queue's limits.
    pub fn to_dead_message_queue(reason: DeadLetterReason) -> Self {
        let key = Some(DEAD_MESSAGE_QUEUE.into());
        Self { exchange: "".into(), key, at_least_once: reason != DeadLetterReason::Expired }
    }
}

/// Messages that have left their queue, but not yet its log.
pub struct DeadLetters {
    pub letters: Vec<DeadLetter>,
    /// Whether the letters have been waiting for a route.
    pub is_retry: bool,
    /// The catalogue's generation before the letters were routed.
    pub generation: u64,
}

pub struct DeadLetter {
    pub delivery: Delivery,
    pub reason: DeadLetterReason,
    /// Whether the letter has found no route, and has to wait for one.
    pub waits: bool,
}

impl DeadLetter {
    pub(crate) fn new(delivery: Delivery, reason: DeadLetterReason) -> Self {
        Self { delivery, reason, waits: false }
    }
}

impl DeadLetters {
    pub(crate) fn new(letters: Vec<DeadLetter>) -> Self {
        Self { letters, is_retry: false, generation: 0 }
    }
}
