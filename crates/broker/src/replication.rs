//! What the core asks of whatever shares its state with other nodes.
//!
//! One machine has `Standalone`, whose every answer is "here, and at once". So
//! the core does the same in both cases, and waits only where it is handed something to wait for.

use std::any::Any;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_catalog::{Definition, NodeId, Partition};

use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_message::{Refusal, Timestamp};
use ferrymq_queue::{QueueContext, QueueHandle, QueueIdentity, QueueOperations, QueueType};
use ferrymq_store::{EntryValues, Records};
use ferrymq_task::{Pending, Promise, Timers};

use crate::batch::{ApplyResult, Batch};
use crate::connections::counts::ConnectionCounts;
use crate::retained::change::ChangeInFlight;
use crate::retained::key::RetainedKey;
use crate::retained::query::{RetainedPage, RetainedQuery, RetainedRead};
use crate::session::key::SessionKey;

/// How long it is until work that another node did not take is tried again.
pub(crate) const RETRY_AFTER: Duration = Duration::from_secs(2);

/// How long an operation waits for another node before it fails.
pub const MAX_WAIT: Duration = Duration::from_secs(30);

/// No method waits.
pub trait Replication: Any + Send + Sync {
    /// How storage is laid out. The core asks once, when it opens.
    fn layout(&self) -> StorageLayout;

    /// This node's id. Its claims end when it leaves the cluster.
    fn node_id(&self) -> Option<NodeId>;

    fn write_lease(&self) -> Pending<WriteLease>;

    /// Whether a definition is logged. One that ends with a restart is, if others have to read it.
    fn needs_entry(&self, definition: &Definition) -> bool;

    /// Ends an edit, under the catalogue's lock. It takes out of `records` what other logs keep.
    fn log_edit(&self, lease: &WriteLease, records: &mut Records, sharded: Vec<ShardedChange>);

    /// A promise that this node has that partition of a virtual host, unless it is not sharded. The
    /// catalogue must not be locked.
    fn load(&self, vhost: &Arc<str>, partition: &Partition) -> Promise;

    /// A virtual host's deletion has been committed, so the shards here can remove its sessions' definitions.
    fn remove_orphans(&self);

    /// Whether this node has lost its place, so that nothing that it does is committed any more.
    fn is_halted(&self) -> bool;

    /// A promise that all that edits here have done or seen holds on every node.
    /// `None` if this node's own log is all there is to wait for.
    fn edits_committed(&self) -> Option<Promise>;

    /// Whether the [same](Self::edits_committed) has come true for every node, once that had this one's edits.
    fn all_edits_committed(&self) -> Pending<bool>;

    /// `None` if the routes of this node are surely the cluster's. Otherwise nothing that it has
    /// routed may be acknowledged before the promise succeeds.
    fn confirm_membership(&self) -> Option<Promise>;

    /// Decides where a new queue lives. `None` stands for this node's own store.
    fn place_queue(&self, queue: &QueueIdentity) -> Option<Arc<dyn QueueOperations>>;

    /// Adds where a queue lives to the value of its entry.
    fn write_placement(&self, queue: &QueueHandle, out: &mut Vec<u8>);

    /// Reads that back, and answers as [`place_queue`](Self::place_queue) does.
    fn read_placement(
        &self,
        input: &mut Cursor,
        queue: &mut QueueIdentity,
    ) -> Result<Option<Arc<dyn QueueOperations>>, Malformed>;

    /// Whether any of `batch` is for another log than this node's own.
    fn is_remote(&self, batch: &Batch) -> bool;

    /// Takes the whole of `batch` if it [is remote](Self::is_remote).
    fn forward(&self, batch: &mut Batch, now: Timestamp) -> Option<ApplyResult>;

    /// For a batch that is about to be applied to the log of `context`. What it has for other logs
    /// becomes an entry of that one, which sees it there exactly once. Keep the result until the
    /// batch is appended.
    fn move_to_outbox(&self, context: &QueueContext, batch: &mut Batch) -> Option<Box<dyn Any>>;

    /// Where retained messages are, unless they are in this node's own log.
    fn shared_retained(&self) -> Option<Arc<dyn SharedRetained>>;

    /// Where prepared transactions are, unless they are in this node's own log.
    fn shared_prepared(&self) -> Option<&dyn SharedPrepared>;

    /// How many connections that user and that virtual host have on the other nodes that answer.
    fn count_connections(&self, user: &str, vhost: &str) -> Pending<ConnectionCounts>;

    /// Fails once the cluster has had no quorum for longer than an election takes.
    fn check_quorum(&self) -> Result<(), Refusal>;

    /// Reads entries from the log that keeps that session's, after all that this node has sent
    /// there. It gives `None` if that log does not answer.
    fn read_session_entries(
        &self,
        session: &SessionKey,
        keys: Vec<Vec<u8>>,
    ) -> Pending<Option<EntryValues>>;
}

/// The retained messages that a cluster keeps in its shards.
pub trait SharedRetained: Send + Sync {
    /// How many edits this node's catalogue has had.
    fn revision(&self) -> u64;

    /// For a change that is about to be routed. The catalogue is locked.
    fn start_change(&self, key: &RetainedKey) -> ChangeInFlight;

    /// Waits until those shards have the changes that any node has routed by a lower revision.
    fn await_changes(&self, revision: u64, shards: Range<u16>) -> Pending<Result<(), Refusal>>;

    /// The shards that may have a message for the query.
    fn shards_for(&self, query: &RetainedQuery) -> Range<u16>;

    /// The shard answers after all that this node has sent it before the first poll.
    fn read(&self, shard: u16, read: RetainedRead) -> Pending<Result<RetainedPage, Refusal>>;
}

/// The entries of prepared transactions that a cluster keeps. Each answer is as of the call or later.
pub trait SharedPrepared: Sync {
    fn read(&self, key: Vec<u8>) -> Pending<Result<Option<Vec<u8>>, Refusal>>;

    /// The entries whose keys start so, each with no more of its value than `max_len`.
    fn list(&self, prefix: Vec<u8>, max_len: usize) -> Pending<Result<Vec<KeyAndValue>, Refusal>>;

    /// Deletes those of a virtual host that has gone, in the shards that this node runs.
    fn remove_all(&self, prefix: Vec<u8>);
}

/// A change to a definition that a shard keeps.
pub struct ShardedChange {
    pub session: SessionKey,
    pub vhost_created: Timestamp,
    /// The queue that the definition is, or belongs to.
    pub queue: QueueHandle,
    /// For a binding, the [prefix](Partition::prefix_of) of its pattern.
    pub prefix: String,
    /// The entry that the definition would have in the catalogue.
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub is_deletion: bool,
}

pub type KeyAndValue = (Vec<u8>, Vec<u8>);

/// Waits for other nodes, for up to [`MAX_WAIT`] and while `check_quorum` passes.
pub async fn wait_for_cluster<T>(
    timers: &Timers,
    check_quorum: impl Fn() -> Result<(), Refusal>,
    future: impl Future<Output = T>,
) -> Result<Option<T>, Refusal> {
    const CHECK_INTERVAL: Duration = Duration::from_secs(1);
    let (mut future, deadline) = (pin!(future), timers.uptime() + MAX_WAIT);
    while timers.uptime() < deadline {
        check_quorum()?;
        let next_check = deadline.min(timers.uptime() + CHECK_INTERVAL);
        if let Some(outcome) = timers.timeout_at(next_check, &mut future).await {
            return Ok(Some(outcome));
        }
    }
    Ok(None)
}

/// While one of these lasts, no other node changes the catalogue. Several may last at once on one
/// node. Its holder must not wait for anything, since the other nodes wait for the lease.
#[derive(Default)]
pub struct WriteLease {
    _guard: Option<Box<dyn Any + Send + Sync>>,
    pub(crate) is_for_shards_only: bool,
}

impl WriteLease {
    /// Dropping `guard` gives the lease up.
    pub fn guarded_by(guard: impl Any + Send + Sync) -> Self {
        Self { _guard: Some(Box::new(guard)), is_for_shards_only: false }
    }

    /// For an edit that changes only what shards keep, and so needs nobody's leave.
    pub(crate) fn for_shards_only() -> Self {
        Self { _guard: None, is_for_shards_only: true }
    }
}

/// How definitions and messages are spread over logs.
#[derive(Debug, Clone, Copy)]
pub struct StorageLayout {
    /// The type that the dead message queue has, whatever the default is.
    pub dead_message_queue_type: Option<QueueType>,
}

/// The kind of storage that messages take up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StorageKind {
    DataFolder,
    /// A log that a cluster keeps on several machines.
    ReplicatedLog,
}
