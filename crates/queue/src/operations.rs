//! What can be done to a queue, wherever it runs.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use ferrymq_access::TopicAcl;
use ferrymq_message::{Message, Refusal};
use ferrymq_store::{Position, Records};
use ferrymq_task::Pending;

use crate::collected::Collected;
use crate::consumer_options::ConsumerOptions;
use crate::consumer_ref::{ConsumerSlot, ConsumerWaker};
use crate::delivery::{Delivery, QueueCounts, QueuePosition};
use crate::inbox::Inbox;
use crate::info::{ConsumerInfo, QueueInfo, QueueSummary};
use crate::rules::QueueRules;
use crate::spec::{DeleteConditions, QueueIdentity};

/// No method waits. Where the answer may have to come from another node or from the disk, it is
/// [`Pending`]. A [`Position`] is the operation's last append to this node's own log.
pub trait QueueOperations: Any + Send + Sync {
    fn identity(&self) -> &QueueIdentity;

    /// Gives the queue new rules. Only the catalogue calls this, under its lock.
    fn set_rules(&self, rules: Arc<QueueRules>);

    /// Whether the queue may turn a message away.
    fn may_refuse(&self) -> bool;

    /// Whether it is durable, and the node that has it is no member now.
    fn is_down(&self) -> bool {
        false
    }

    /// Whether a message that has no publisher to go back to must wait before it is sent there.
    fn is_unreachable(&self) -> bool;

    /// Whether the queue would take `count` more messages, with bodies of `bytes` in all.
    fn has_room(&self, count: u64, bytes: u64) -> Pending<bool>;

    /// Counts as a use of the queue, which puts off its expiry.
    fn touch(&self);

    /// The queue's counts. Asking for them is a use too.
    fn count(&self) -> Pending<Result<QueueCounts, Refusal>>;

    /// Adds a consumer. `waker` is woken when there is something to collect, or for a get, when
    /// there is nothing.
    fn add_consumer(
        &self,
        waker: ConsumerWaker,
        options: ConsumerOptions,
        first_serial: u64,
    ) -> Result<AddedConsumer, Refusal>;

    fn collect(&self, slot: ConsumerSlot, limit: usize) -> (Collected, Position);

    /// The consumer's unacked messages under those serials, unless settling removes nothing.
    fn unacked_messages(&self, slot: ConsumerSlot, serials: Range<u64>) -> Vec<Message>;

    /// Whether one of those deliveries has gone back to the queue, although the consumer has not
    /// settled it. Only a queue on another node does that, when it moves or goes down.
    fn has_taken_back(&self, _: ConsumerSlot, _serials: Range<u64>) -> bool {
        false
    }

    /// The consumer is given nothing until it next collects.
    fn pause(&self, slot: ConsumerSlot);

    /// The consumer is given nothing more, and keeps what it holds.
    fn cancel(&self, slot: ConsumerSlot) -> Cancelled;

    /// Cancels the consumer, requeues what it holds, and frees its slot.
    fn remove_consumer(&self, slot: ConsumerSlot) -> Cancelled;

    /// Sets the topic ACL of each topic subscriber of the connection that has this `inbox`.
    /// The caller may have the catalogue locked.
    fn set_topic_acl(&self, inbox: &Arc<Inbox>, acl: Option<Arc<TopicAcl>>);

    fn peek(&self, from: QueuePosition, scope: PeekScope) -> Pending<PeekedPage>;

    /// Removes the ready messages, and gives how many there were.
    fn purge(&self) -> Pending<Result<(u64, Position), Refusal>>;

    /// Deletes the queue. Only the catalogue calls this, and logs `records` together with the
    /// queue's removal.
    fn delete(
        &self,
        conditions: DeleteConditions,
        records: &mut Records,
    ) -> Result<QueueCounts, Refusal>;

    /// Asks the node that runs the queue to delete it, since only that node can check the
    /// conditions and count the messages. `None` if an edit of the catalogue here is the way to
    /// delete it.
    fn delete_at_owner(
        &self,
        conditions: DeleteConditions,
    ) -> Option<Pending<Result<QueueCounts, Refusal>>>;

    /// This also starts measuring a recovered backlog, which reads all of it.
    fn info(&self) -> QueueInfo;

    /// For the broker's own visits to every queue, which can do with an estimate of the size.
    fn info_without_reading(&self) -> QueueInfo;

    /// Unlike the info, this does not go through what consumers hold. `None` if the queue runs on
    /// another node.
    fn summary(&self) -> Option<QueueSummary>;

    /// Whether the queue is empty while a consumer could take more, unless that has a priority below
    /// zero. `None` if the queue runs on another node.
    fn has_demand(&self) -> Option<bool>;

    /// The consumers that belong to this node's connections.
    fn consumers(&self) -> Vec<ConsumerInfo>;
}

pub struct AddedConsumer {
    pub slot: ConsumerSlot,
    /// The answer of a queue on another node. Its refusal also ends the consumer's deliveries.
    pub attach_result: Option<Pending<Result<(), Refusal>>>,
}

#[derive(Default)]
pub struct Cancelled {
    /// Whether the queue is now to be auto-deleted.
    pub should_auto_delete: bool,
    pub position: Position,
}

#[derive(Default)]
pub struct PeekedPage {
    pub deliveries: Vec<Delivery>,
    /// Where the next page starts, unless this is surely the last.
    pub next: Option<QueuePosition>,
}

/// Which of a queue's messages a peek finds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PeekScope {
    Ready,
    /// Those that consumers hold count too.
    Unsettled,
}
