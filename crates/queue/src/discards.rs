//! Messages that the broker drops. Each is counted by its reason, and none goes unlogged.

use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering};

use ferrymq_task::BoundedLog;

/// Why a message was dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Discard {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
    Refused,
    SlowSubscriber,
    TooLarge,
    Retention,
    QueueExpired,
    QueueAbandoned,
    SessionExpired,
    Unroutable,
    DelayedUnroutable,
    DeadLetterExchangeMissing,
    DeadLetterUnroutable,
    DeadLetterCycle,
    DeadLetterRefused,
    Forbidden,
    DroppedAtHangUp,
    CutTail,
    Damaged,
}

impl Discard {
    pub const ALL: [Self; 21] = [
        Self::Rejected,
        Self::Expired,
        Self::MaxLength,
        Self::DeliveryLimit,
        Self::Refused,
        Self::SlowSubscriber,
        Self::TooLarge,
        Self::Retention,
        Self::QueueExpired,
        Self::QueueAbandoned,
        Self::SessionExpired,
        Self::Unroutable,
        Self::DelayedUnroutable,
        Self::DeadLetterExchangeMissing,
        Self::DeadLetterUnroutable,
        Self::DeadLetterCycle,
        Self::DeadLetterRefused,
        Self::Forbidden,
        Self::DroppedAtHangUp,
        Self::CutTail,
        Self::Damaged,
    ];

    /// The reason's label in the metrics and in the log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
            Self::Refused => "refused",
            Self::SlowSubscriber => "slow_subscriber",
            Self::TooLarge => "too_large",
            Self::Retention => "retention",
            Self::QueueExpired => "queue_expired",
            Self::QueueAbandoned => "queue_abandoned",
            Self::SessionExpired => "session_expired",
            Self::Unroutable => "unroutable",
            Self::DelayedUnroutable => "delayed_unroutable",
            Self::DeadLetterExchangeMissing => "dead_letter_exchange_missing",
            Self::DeadLetterUnroutable => "dead_letter_unroutable",
            Self::DeadLetterCycle => "dead_letter_cycle",
            Self::DeadLetterRefused => "dead_letter_refused",
            Self::Forbidden => "forbidden",
            Self::DroppedAtHangUp => "unread",
            Self::CutTail => "cut_tail",
            Self::Damaged => "damaged",
        }
    }

    pub fn cause(self) -> &'static str {
        match self {
            Self::Rejected => "they were rejected, and the queue has no dead-letter exchange",
            Self::Expired => "they expired, and there is no dead-letter exchange",
            Self::MaxLength => {
                "the queue is over its length limit, and has no dead-letter exchange"
            }
            Self::DeliveryLimit => {
                "they passed the delivery limit, and the queue has no dead-letter exchange"
            }
            Self::Refused => "the queue is full, and refused them",
            Self::SlowSubscriber => "they had QoS 0, and their subscriber was not reading",
            Self::TooLarge => "they were larger than their subscriber accepts",
            Self::Retention => "they were past the stream's retention",
            Self::QueueExpired => "the queue went unused for its x-expires, and was deleted",
            Self::QueueAbandoned => "the queue was deleted with its last consumer or its owner",
            Self::SessionExpired => "their MQTT session has ended",
            Self::Unroutable => "no queue was there to take them",
            Self::DelayedUnroutable => "no queue was there to take them when their delay ended",
            Self::DeadLetterExchangeMissing => "the dead-letter exchange does not exist",
            Self::DeadLetterUnroutable => "the dead-letter exchange routes them to no queue",
            Self::DeadLetterCycle => "their dead-letter route leads only to where they have died",
            Self::DeadLetterRefused => "they were dead letters, and the queue is full",
            Self::Forbidden => "permissions do not let them go where they were going",
            Self::DroppedAtHangUp => "an alarm held them back, and their publisher has gone",
            Self::CutTail => "the journal ends in an unfinished write, as after a crash",
            Self::Damaged => "their stored records are damaged",
        }
    }
}

pub struct Discards {
    totals: [AtomicU64; Discard::ALL.len()],
    log: BoundedLog,
}

impl Discards {
    pub(crate) fn new(log: BoundedLog) -> Self {
        Self { totals: Default::default(), log }
    }

    /// `place` names the queue or the exchange. The caller may hold any lock but the timers'.
    pub fn note(&self, reason: Discard, count: u64, place: impl Display) {
        if count > 0 {
            self.totals[reason as usize].fetch_add(count, Ordering::Relaxed);
            let event = format_args!("discarded messages ({}): {}", reason.name(), reason.cause());
            self.log.warn(event, count, place);
        }
    }

    pub fn total(&self, reason: Discard) -> u64 {
        self.totals[reason as usize].load(Ordering::Relaxed)
    }
}
