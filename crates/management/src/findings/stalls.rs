//! For how long each queue that holds messages has not moved. It is found by looking again and
//! again, so that no delivery has to note its time.

use std::collections::HashMap;
use std::time::Duration;

use ferrymq_catalog::session_of_queue;
use ferrymq_queue::{QueueInfo, QueueType, Stat};
use ferrymq_store::Id;
use ferrymq_task::Uptime;
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Stalls(Mutex<HashMap<Id, Observation>>);

/// The times are those since something was first seen, so the real ones are a little longer.
#[derive(Clone, Copy)]
pub(super) struct Stall {
    /// Nothing has been delivered or settled in this time.
    pub still_for: Duration,
    /// `None` if nothing has been published since the start.
    pub since_publish: Option<Duration>,
}

struct Observation {
    /// How many messages have been delivered or settled, and whether there is a consumer.
    progress: (u64, bool),
    progress_at: Uptime,
    published: u64,
    published_at: Uptime,
    seen_at: Uptime,
}

impl Stalls {
    pub(crate) fn observe(&self, id: Id, queue: &QueueInfo, now: Uptime) {
        self.of(id, queue, now);
    }

    /// A stream keeps its messages, and so does an offline session. Neither is stalled.
    pub(super) fn of(&self, id: Id, queue: &QueueInfo, now: Uptime) -> Option<Stall> {
        let (stats, has_consumer) = (&queue.stats, queue.figures.consumers > 0);
        if stats[Stat::Ready].value == 0
            || queue.spec.queue_type() == QueueType::Stream
            || (!has_consumer && session_of_queue(&queue.name).is_some())
        {
            return None;
        }
        let moved = stats.deliver_get() + stats[Stat::Acknowledged] + stats[Stat::Rejected];
        let (progress, published) = ((moved.value, has_consumer), stats[Stat::Published].value);
        let new =
            Observation { progress, progress_at: now, published, published_at: now, seen_at: now };
        let mut all = self.0.lock();
        let known = all.entry(id).or_insert(new);
        if known.progress != progress {
            (known.progress, known.progress_at) = (progress, now);
        }
        if known.published != published {
            (known.published, known.published_at) = (published, now);
        }
        known.seen_at = now;
        Some(Stall {
            still_for: now.since(known.progress_at),
            since_publish: (published > 0).then(|| now.since(known.published_at)),
        })
    }

    pub(crate) fn forget_unseen_since(&self, time: Uptime) {
        self.0.lock().retain(|_, it| it.seen_at >= time);
    }
}
