//! Messages that the broker drops. Each is counted by its reason, and none goes unlogged.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ferrymq_message::Resource;
use ferrymq_store::Id;
use ferrymq_task::{BoundedLog, Timers, Uptime};
use lru::LruCache;
use parking_lot::Mutex;

use crate::spec::QueueIdentity;

/// For each reason, so many places are remembered.
const MAX_PLACES: NonZeroUsize = NonZeroUsize::new(100).unwrap();
/// A place is forgotten when it has dropped nothing for this long.
const REMEMBERED: Duration = Duration::from_secs(600);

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

/// Where messages are dropped. Its text names that for an operator.
pub trait Place: Display {
    fn vhost(&self) -> Option<&str> {
        None
    }

    fn subject(&self) -> Option<Subject> {
        None
    }
}

/// What has dropped messages. The id tells a queue from a later one of its name.
#[derive(Clone, PartialEq)]
pub enum Subject {
    Queue { id: Id, name: Arc<str> },
    Exchange(Arc<str>),
}

impl Place for Resource<'_> {
    fn vhost(&self) -> Option<&str> {
        Some(self.vhost)
    }
}

impl Display for QueueIdentity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.resource().fmt(f)
    }
}

impl Place for QueueIdentity {
    fn vhost(&self) -> Option<&str> {
        Some(&self.vhost)
    }

    fn subject(&self) -> Option<Subject> {
        Some(Subject::Queue { id: self.id, name: self.name.clone() })
    }
}

impl Place for fmt::Arguments<'_> {}

/// What one place has lately dropped for one reason.
#[derive(Clone)]
pub struct RecentDiscards {
    pub reason: Discard,
    pub place: String,
    pub vhost: Option<Box<str>>,
    pub subject: Option<Subject>,
    pub count: u64,
    pub last: Uptime,
}

pub struct Discards {
    totals: [AtomicU64; Discard::ALL.len()],
    /// For each reason, by the text of the place.
    recent: [Mutex<LruCache<String, RecentDiscards>>; Discard::ALL.len()],
    /// For each virtual host, how many found a queue full or a subscriber not reading.
    over_limits: Mutex<BTreeMap<Box<str>, u64>>,
    log: BoundedLog,
    timers: Timers,
}

impl Discards {
    pub(crate) fn new(log: BoundedLog, timers: Timers) -> Self {
        let recent = Discard::ALL.map(|_| Mutex::new(LruCache::sparse(MAX_PLACES)));
        Self { totals: Default::default(), recent, over_limits: Mutex::default(), log, timers }
    }

    /// The caller may hold any lock but the timers'.
    pub fn note(&self, reason: Discard, count: u64, place: &impl Place) {
        if count == 0 {
            return;
        }
        self.totals[reason as usize].fetch_add(count, Ordering::Relaxed);
        if let (Discard::MaxLength | Discard::SlowSubscriber, Some(vhost)) = (reason, place.vhost())
        {
            let mut by_vhost = self.over_limits.lock();
            match by_vhost.get_mut(vhost) {
                Some(total) => *total += count,
                None => _ = by_vhost.insert(vhost.into(), count),
            }
        }
        let text = place.to_string();
        let event = format_args!("discarded messages ({}): {}", reason.name(), reason.cause());
        self.log.warn(event, count, &text);

        let (now, subject) = (self.timers.uptime(), place.subject());
        let mut recent = self.recent[reason as usize].lock();
        match recent
            .get_mut(&text)
            .filter(|it| it.subject == subject && now.since(it.last) < REMEMBERED)
        {
            Some(known) => (known.count, known.last) = (known.count + count, now),
            None => {
                let (vhost, place) = (place.vhost().map(Into::into), text.clone());
                recent
                    .put(text, RecentDiscards { reason, place, vhost, subject, count, last: now });
            }
        }
    }

    pub fn over_limits_in(&self, vhost: &str) -> u64 {
        self.over_limits.lock().get(vhost).copied().unwrap_or_default()
    }

    pub fn forget_vhost(&self, vhost: &str) {
        self.over_limits.lock().remove(vhost);
    }

    pub fn recent(&self) -> Vec<RecentDiscards> {
        let now = self.timers.uptime();
        let mut all = Vec::new();
        for of_reason in &self.recent {
            let places = of_reason.lock();
            let places = places.iter().map(|(_, it)| it);
            all.extend(places.filter(|it| now.since(it.last) < REMEMBERED).cloned());
        }
        all
    }

    pub fn total(&self, reason: Discard) -> u64 {
        self.totals[reason as usize].load(Ordering::Relaxed)
    }
}
