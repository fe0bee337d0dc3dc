//! For how long each queue that holds messages has not moved. It is found by looking again and
//! again, so that no delivery has to note its time.

use std::collections::HashMap;
use std::time::Duration;

use ferrymq_catalog::session_of_queue;
use ferrymq_queue::{QueueIdentity, QueueSummary, QueueType, Stat};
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
    /// Nothing has been settled in this time, and consumers have held messages throughout or not
    /// at all.
    pub unsettled_for: Duration,
    /// `None` if nothing has been published since the start.
    pub since_publish: Option<Duration>,
}

struct Observation {
    /// How many messages have been delivered or settled, and whether there is a consumer.
    moved: Watched<(u64, bool)>,
    /// How many have been settled, and whether consumers hold any.
    settled: Watched<(u64, bool)>,
    published: Watched<u64>,
    seen_at: Uptime,
}

/// A figure, and since when it has had that value.
struct Watched<T>(T, Uptime);

impl<T: PartialEq> Watched<T> {
    /// For how long the figure has had this `value`.
    fn look(&mut self, value: T, now: Uptime) -> Duration {
        if self.0 != value {
            *self = Self(value, now);
        }
        now.since(self.1)
    }
}

impl Stalls {
    pub(crate) fn observe(&self, queue: &QueueIdentity, summary: &QueueSummary, now: Uptime) {
        self.of(queue, summary, now);
    }

    /// A stream keeps its messages, and so does an offline session. Neither is stalled.
    pub(super) fn of(
        &self,
        queue: &QueueIdentity,
        QueueSummary { stats, consumers }: &QueueSummary,
        now: Uptime,
    ) -> Option<Stall> {
        let [ready, held, published] =
            [Stat::Ready, Stat::Unacked, Stat::Published].map(|it| stats[it].value);
        let has_consumer = *consumers > 0;
        if ready + held == 0
            || queue.spec.queue_type() == QueueType::Stream
            || (!has_consumer && session_of_queue(&queue.name).is_some())
        {
            return None;
        }
        let removed = stats[Stat::Acknowledged] + stats[Stat::Rejected];
        let moved = ((removed + stats.deliver_get()).value, has_consumer);
        // Requeues are not counted, but the deliveries that follow them are.
        let settled = removed + stats[Stat::DeliveredAutoAck] + stats[Stat::Redelivered];
        let settled = (settled.value, has_consumer && held > 0);
        let mut all = self.0.lock();
        let known = all.entry(queue.id).or_insert(Observation {
            moved: Watched(moved, now),
            settled: Watched(settled, now),
            published: Watched(published, now),
            seen_at: now,
        });
        known.seen_at = now;
        Some(Stall {
            still_for: known.moved.look(moved, now),
            unsettled_for: known.settled.look(settled, now),
            since_publish: Some(known.published.look(published, now)).filter(|_| published > 0),
        })
    }

    pub(crate) fn forget_unseen_since(&self, time: Uptime) {
        self.0.lock().retain(|_, it| it.seen_at >= time);
    }
}
