//! Everything that one read of a socket asks of the broker, and what comes of it.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_catalog::RouteResult;
use ferrymq_message::{Message, Timestamp};
use ferrymq_queue::{ByQueueType, QueueBatch, QueueContext, QueueHandle};
use ferrymq_store::Position;
use ferrymq_task::{Pending, Promise, Resolver};

use crate::delayed::message::DelayedMessage;
use crate::retained::key::RetainedKey;

/// On one machine a batch is one append, so all of it takes effect or none does.
#[derive(Default)]
pub struct Batch {
    pub queues: QueueBatch,
    pub(crate) delayed: Vec<DelayedMessage>,
    /// The topics whose retained message has changed.
    pub retained: Vec<RetainedKey>,
    pub room_check: Option<Box<RoomCheck>>,
    /// Whether the batch fails if a settlement is lost, as when its queue moves to another node.
    /// Otherwise that message is just delivered again.
    pub has_strict_settlements: bool,
    /// Whether what the batch rejects is dead-lettered in the same append, where one log has it
    /// all. A dead letter otherwise moves in an append of its own, which a crash could part from
    /// the rest of a transaction.
    pub(crate) moves_rejected: bool,
    /// Whether its stages wait for another node beyond [`MAX_WAIT`](crate::MAX_WAIT). What was sent
    /// there arrives in the end, so a caller that gave up and tried again would double it.
    pub waits_without_limit: bool,
    /// These tell taps whether the queues have taken the messages that they have seen.
    pub(crate) watchers: Vec<Resolver>,
}

/// Queues on other nodes that must all have room for one more message, or the batch is dropped.
pub struct RoomCheck {
    pub queues: Vec<QueueHandle>,
    pub bytes: u64,
}

impl Batch {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.delayed.is_empty() && self.retained.is_empty()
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
    /// Whether the batch's entries and settlements were left undone, since its messages were not
    /// committed.
    pub has_failed: bool,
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
