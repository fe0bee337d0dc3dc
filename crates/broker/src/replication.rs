//! What the core asks of whatever shares its state with other nodes.
//!
//! One machine has `Standalone`, whose every answer is "here, and at once". So
//! the core does the same in both cases, and waits only where it is handed something to wait for.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_catalog::{Definition, NodeId};
use ferrymq_message::Timestamp;
use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_queue::{LocalQueue, QueueHandle, QueueIdentity, QueueOperations, QueueType};
use ferrymq_store::{EntryValues, Records};
use ferrymq_task::{Pending, Promise};

use crate::batch::{ApplyResult, Batch};
use crate::retained::key::RetainedKey;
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
    fn log_edit(&self, lease: &WriteLease, records: &mut Records);

    /// A promise that all that edits here have done or seen holds on every node.
    /// `None` if this node's own log is all there is to wait for.
    fn edits_committed(&self) -> Option<Promise>;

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

    /// As [`forward`](Self::forward), for dead letters from `source`. The promise says whether they
    /// have arrived.
    fn forward_dead_letters(
        &self,
        source: &LocalQueue,
        batch: &mut Batch,
        now: Timestamp,
    ) -> Option<Promise>;

    /// Reads entries from the log that keeps that session's, after all that this node has sent
    /// there. It gives `None` if that log does not answer.
    fn read_session_entries(
        &self,
        session: &SessionKey,
        keys: Vec<Vec<u8>>,
    ) -> Pending<Option<EntryValues>>;

    /// A batch has changed a retained message. The retained messages are still locked.
    fn note_retained_change(&self, key: &RetainedKey);

    /// Logs that retained messages have gone without a batch. The retained messages are still
    /// locked.
    fn log_retained_removals(&self, keys: Vec<RetainedKey>);
}

/// While one of these lasts, no other node changes the catalogue. Several may last at once on one
/// node. Its holder must not wait for anything, since the other nodes wait for the lease.
#[derive(Default)]
pub struct WriteLease {
    _guard: Option<Box<dyn Any + Send + Sync>>,
}

impl WriteLease {
    /// Dropping `guard` gives the lease up.
    pub fn guarded_by(guard: impl Any + Send + Sync) -> Self {
        Self { _guard: Some(Box::new(guard)) }
    }
}

/// How definitions and messages are spread over logs.
#[derive(Debug, Clone, Copy)]
pub struct StorageLayout {
    /// What keeps the catalogue and the retained messages.
    pub catalog_storage: StorageKind,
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
