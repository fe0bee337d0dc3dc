//! Everything that one read of a socket asks of the broker, and what comes of it.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_catalog::RouteResult;
use ferrymq_message::{Message, Timestamp};
use ferrymq_queue::{ByQueueType, QueueBatch, QueueContext, QueueHandle, Settlement};
use ferrymq_store::Position;
use ferrymq_task::{Pending, Promise, Resolver};

use crate::delayed::message::DelayedMessage;
use crate::retained::change::RetainedChange;
use crate::retained::key::RetainedKey;

/// On one machine a batch is one append, so all of it takes effect or none does.
#[derive(Default)]
pub struct Batch {
    pub queues: QueueBatch,
    pub delayed: Vec<DelayedMessage>,
    /// On one machine, the topics whose retained message has changed in memory.
    pub(crate) retained: Vec<RetainedKey>,
    /// In a cluster, the changes that take effect with the batch.
    pub retained_changes: Vec<RetainedChange>,
    pub room_check: Option<Box<RoomCheck>>,
    /// Whether the batch fails if a settlement is lost, as when its queue moves to another node.
    /// Otherwise that message is just delivered again.
    pub has_strict_settlements: bool,
    /// Whether what the batch rejects is dead-lettered in the same append, where one log has it
    /// all. A dead letter otherwise moves in an append of its own, which a crash could part from
    /// the rest of a transaction.
    pub moves_rejected: bool,
    /// Whether all of it takes effect or none does, however many logs it is spread over. That is so
    /// anyway for one with entries, except for its settlements.
    pub is_atomic: bool,
    /// In a cluster the batch fails unless this holds in the log of its entries.
    pub condition: Option<Box<Condition>>,
    /// These tell taps whether the queues have taken the messages that they have seen.
    pub(crate) watchers: Vec<Resolver>,
}

/// That there is a prepared transaction under this key, or that there is none.
#[derive(Clone)]
pub struct Condition {
    pub key: Vec<u8>,
    pub is_present: bool,
}

/// Queues on other nodes that must all have room for one more message, or the batch is dropped.
pub struct RoomCheck {
    pub queues: Vec<QueueHandle>,
    pub bytes: u64,
}

impl Batch {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
            && self.delayed.is_empty()
            && self.retained.is_empty()
            && self.retained_changes.is_empty()
    }

    /// Cumulative settlements overlap, and the first counts. Afterwards each delivery is in one.
    pub fn make_settlements_disjoint(&mut self) {
        let mut covered = BTreeMap::new();
        for settlement in mem::take(&mut self.queues.settlements) {
            let Settlement { queue, slot, serials, outcome } = settlement;
            let parts = cover(covered.entry((queue.id, slot.0)).or_default(), &serials);
            let part = |serials| Settlement { queue: queue.clone(), slot, serials, outcome };
            self.queues.settlements.extend(parts.into_iter().map(part));
        }
    }

    /// Adds `message` for the exchanges on its route that hold it back.
    pub(crate) fn delay(
        &mut self,
        found: &RouteResult,
        vhost: &Arc<str>,
        message: &Message,
        now: Timestamp,
    ) {
        for (exchange, delay) in &found.delays {
            self.delayed.push(DelayedMessage {
                // `now` is rounded down, and the message must not be early.
                due: now + *delay + Duration::from_millis(1),
                vhost: vhost.clone(),
                exchange: exchange.clone(),
                message: message.clone(),
                is_delay: true,
            });
        }
    }
}

/// Returns the parts of `serials` that are
/// new to `covered`, which has the start and end of each range so far.
fn cover(covered: &mut BTreeMap<u64, u64>, serials: &Range<u64>) -> Vec<Range<u64>> {
    let touching =
        covered.range(..serials.start).next_back().filter(|(_, end)| **end >= serials.start);
    let first = touching.map_or(serials.start, |(start, _)| *start);
    let mut parts = Vec::new();
    let mut next = serials.start;
    for (start, end) in covered.extract_if(first..=serials.end, |_, _| true) {
        parts.push(next..start);
        next = end;
    }
    parts.push(next..serials.end);
    covered.insert(first, next.max(serials.end));
    parts.retain(|part| !part.is_empty());
    parts
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_serial_is_covered_once_by_the_first_range_that_has_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut covered = BTreeMap::new();
            let mut plain = BTreeSet::new();
            for _ in 0..10 {
                let start = rng.u64(..30);
                let serials = start..start + rng.u64(..8);
                let new: Vec<_> = cover(&mut covered, &serials).into_iter().flatten().collect();
                assert_eq!(new, serials.filter(|it| plain.insert(*it)).collect::<Vec<_>>());
            }
        }
    }
}

pub enum ApplyResult {
    Done(Applied),
    /// Parts of the batch wait for other parts to commit. Later batches must not overtake them.
    InStages(Pending<Applied>),
}

impl ApplyResult {
    pub async fn finish(self) -> Applied {
        match self {
            Self::Done(applied) => applied,
            Self::InStages(stages) => stages.await,
        }
    }
}

/// What came of a batch, all of whose parts are in their logs or on their way there.
#[derive(Default)]
pub struct Applied {
    /// The last append to this node's log that followed from the batch.
    pub last_append: Position,
    /// What of that log a publisher has to wait for.
    pub durable: Position,
    /// What must commit before more is published, if that log is behind.
    pub congested_until: Position,
    pub was_refused: bool,
    pub acknowledged: ByQueueType<usize>,
    /// What other logs have to commit.
    pub remote_commits: Vec<Promise>,
    /// One of those commits, if its log is behind.
    pub remote_congestion: Option<Promise>,
    /// Whether the queues in other logs took their messages, if any may refuse.
    pub remote_accepted: Option<Promise>,
}

impl Applied {
    /// A promise that no queue has refused a message.
    pub fn accepted(&self) -> Promise {
        match &self.remote_accepted {
            _ if self.was_refused => Promise::failed(),
            Some(accepted) => accepted.clone(),
            None => Promise::succeeded(),
        }
    }

    /// A promise that every log commits its part. `context` has this node's own log.
    pub fn committed(&self, context: &QueueContext) -> Promise {
        let here = context.when_committed(self.last_append);
        Promise::all(self.remote_commits.iter().cloned().chain([here]).collect())
    }
}
