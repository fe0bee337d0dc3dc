//! A broker on one machine: its own log keeps everything, and it waits for nobody.

use std::any::Any;
use std::sync::Arc;

use ferrymq_catalog::{Definition, NodeId, Partition};
use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_message::{Refusal, Timestamp};
use ferrymq_queue::{QueueContext, QueueHandle, QueueIdentity, QueueOperations};
use ferrymq_store::{EntryRead, EntryValues, LocalLog, Records};
use ferrymq_task::{KeyedLock, Pending, Promise, ready};
use futures_channel::oneshot;

use crate::batch::{ApplyResult, Batch};
use crate::connections::counts::ConnectionCounts;
use crate::replication::{
    Replication, ShardedChange, SharedPrepared, SharedRetained, StorageLayout, WriteLease,
};

use crate::session::key::SessionKey;
use crate::session::ownership::{SessionGuard, SessionOwnership};

pub(crate) struct Standalone {
    pub log: Arc<dyn LocalLog>,
}

impl Replication for Standalone {
    fn layout(&self) -> StorageLayout {
        StorageLayout { dead_message_queue_type: None }
    }

    fn node_id(&self) -> Option<NodeId> {
        None
    }

    fn write_lease(&self) -> Pending<WriteLease> {
        ready(WriteLease::default())
    }

    fn needs_entry(&self, definition: &Definition) -> bool {
        definition.survives_restart()
    }

    fn log_edit(&self, _: &WriteLease, _: &mut Records, _: Vec<ShardedChange>) {}

    fn load(&self, _: &Arc<str>, _: &Partition) -> Promise {
        Promise::succeeded()
    }

    fn remove_orphans(&self) {}

    fn is_halted(&self) -> bool {
        false
    }

    fn edits_committed(&self) -> Option<Promise> {
        None
    }

    fn confirm_membership(&self) -> Option<Promise> {
        None
    }

    fn place_queue(&self, _: &QueueIdentity) -> Option<Arc<dyn QueueOperations>> {
        None
    }

    fn write_placement(&self, _: &QueueHandle, _: &mut Vec<u8>) {}

    fn read_placement(
        &self,
        _: &mut Cursor,
        _: &mut QueueIdentity,
    ) -> Result<Option<Arc<dyn QueueOperations>>, Malformed> {
        Ok(None)
    }

    fn is_remote(&self, _: &Batch) -> bool {
        false
    }

    fn forward(&self, _: &mut Batch, _: Timestamp) -> Option<ApplyResult> {
        None
    }

    fn move_to_outbox(&self, _: &QueueContext, _: &mut Batch) -> Option<Box<dyn Any>> {
        None
    }

    fn shared_retained(&self) -> Option<Arc<dyn SharedRetained>> {
        None
    }

    fn shared_prepared(&self) -> Option<&dyn SharedPrepared> {
        None
    }

    fn all_edits_committed(&self) -> Pending<bool> {
        ready(true)
    }

    fn count_connections(&self, _: &str, _: &str) -> Pending<ConnectionCounts> {
        ready(ConnectionCounts::default())
    }

    fn check_quorum(&self) -> Result<(), Refusal> {
        Ok(())
    }

    fn read_session_entries(
        &self,
        _: &SessionKey,
        keys: Vec<Vec<u8>>,
    ) -> Pending<Option<EntryValues>> {
        let (sender, values) = oneshot::channel();
        let done = Box::new(|values| _ = sender.send(values));
        self.log.read_entries(EntryRead { keys, done });
        Box::pin(async { values.await.ok() })
    }
}

impl SessionOwnership for Standalone {
    fn acquire(
        &self,
        key: SessionKey,
        locks: KeyedLock<SessionKey>,
    ) -> Pending<Result<SessionGuard, Refusal>> {
        Box::pin(async move { Ok(locks.lock(&key).await) })
    }

    fn release(&self, _: &SessionKey) {}
}
