//! The cluster as the core sees it.

use std::any::Any;
use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use ferrymq_broker::{
    ApplyResult, Batch, ConnectionCounts, Replication, SessionKey, ShardedChange, SharedPrepared,
    SharedRetained, StorageLayout, WriteLease,
};
use ferrymq_catalog::{Definition, NodeId, Partition};
use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_message::{Refusal, Timestamp};
use ferrymq_queue::{
    QueueContext, QueueHandle, QueueIdentity, QueueOperations, QueueType, StoredQueue,
};
use ferrymq_store::{EntryValues, Records};
use ferrymq_task::{Pending, Promise};

use crate::cluster::Cluster;
use crate::connection_counts::count_elsewhere;
use crate::dispatch_queues::DispatcherEvent;
use crate::forward::{forward_batch, has_remote_queues};
use crate::open_log::keep_running_queues;
use crate::placement::Placement;
use crate::remote_queue::{RemoteQueue, placement_of};
use crate::sharded::all_edits;
use crate::sharded::unloading::note_load;
use crate::split::Parts;
use crate::wire::{Request, Response};

impl Replication for Cluster {
    fn layout(&self) -> StorageLayout {
        StorageLayout {
            // Otherwise messages from quorum queues would come to depend on one node.
            dead_message_queue_type: Some(QueueType::Quorum),
        }
    }

    fn node_id(&self) -> Option<NodeId> {
        Some(self.id())
    }

    fn write_lease(&self) -> Pending<WriteLease> {
        Box::pin(self.catalog_log.clone().lease())
    }

    fn needs_entry(&self, _: &Definition) -> bool {
        true
    }

    fn log_edit(&self, _: &WriteLease, records: &mut Records, sharded: Vec<ShardedChange>) {
        self.catalog_log.append(records, sharded);
    }

    fn load(&self, vhost: &Arc<str>, partition: &Partition) -> Promise {
        let core = self.core();
        let is_loaded = core
            .catalog
            .read()
            .vhosts
            .get(vhost)
            .and_then(|it| Some(it.sharded.as_ref()?.has(partition)));
        let Some(is_loaded) = is_loaded else { return Promise::succeeded() };
        let loaded = self.watches.load(&(vhost.clone(), partition.clone()), is_loaded);
        note_load(self, partition);
        loaded
    }

    fn remove_orphans(&self) {
        (0..self.members.shards)
            .for_each(|it| self.sender.post(DispatcherEvent::RemoveOrphans(it)));
    }

    fn is_halted(&self) -> bool {
        self.calls.is_halted()
    }

    fn edits_committed(&self) -> Option<Promise> {
        Some(self.catalog_log.committed())
    }

    fn confirm_membership(&self) -> Option<Promise> {
        self.transport.confirm_membership()
    }

    fn place_queue(&self, queue: &QueueIdentity) -> Option<Arc<dyn QueueOperations>> {
        self.remote_queue(queue, self.members.place(queue))
    }

    fn write_placement(&self, queue: &QueueHandle, out: &mut Vec<u8>) {
        self.placement_of(queue).encode_of_queue(queue, out);
    }

    fn read_placement(
        &self,
        input: &mut Cursor,
        queue: &mut QueueIdentity,
    ) -> Result<Option<Arc<dyn QueueOperations>>, Malformed> {
        let placement = Placement::decode_of_queue(input, queue)?;
        Ok(self.remote_queue(queue, placement))
    }

    fn is_remote(&self, batch: &Batch) -> bool {
        let has_more_than_messages = !(batch.queues.records.is_empty()
            && batch.retained_changes.is_empty()
            && batch.delayed.is_empty());
        has_more_than_messages || has_remote_queues(batch)
    }

    fn forward(&self, batch: &mut Batch, now: Timestamp) -> Option<ApplyResult> {
        self.is_remote(batch).then(|| forward_batch(self, mem::take(batch), now))
    }

    fn move_to_outbox(&self, context: &QueueContext, batch: &mut Batch) -> Option<Box<dyn Any>> {
        let log = match context.shard {
            Some(number) => self.open_shards[usize::from(number)].lock().clone(),
            None => Some(self.own_log().clone()),
        };
        let Some(log) = log.filter(|it| Arc::ptr_eq(&it.context.log, &context.log)) else {
            // The log has been closed, and nothing of the batch will count.
            keep_running_queues(batch, context);
            return None;
        };
        Some(Box::new(log.move_to_outbox(batch, None, Parts::new())?))
    }

    fn shared_retained(&self) -> Option<Arc<dyn SharedRetained>> {
        Some(self.shared())
    }

    fn shared_prepared(&self) -> Option<&dyn SharedPrepared> {
        Some(self)
    }

    fn all_edits_committed(&self) -> Pending<bool> {
        all_edits::committed(self)
    }

    fn count_connections(&self, user: &str, vhost: &str) -> Pending<ConnectionCounts> {
        count_elsewhere(&self.core(), user, vhost)
    }

    fn check_quorum(&self) -> Result<(), Refusal> {
        self.calls.check_quorum()
    }

    fn read_session_entries(
        &self,
        session: &SessionKey,
        keys: Vec<Vec<u8>>,
    ) -> Pending<Option<EntryValues>> {
        let shard = Placement::Shard(self.members.shard_of(&session.vhost, &session.client_id));
        let calls = self.calls.clone();
        Box::pin(async move {
            // A whole key is the prefix of no other.
            let response = calls.call_with_retry(&shard, || Request::Entries(keys.clone())).await?;
            let Response::Entries(found) = response else { return None };
            let mut found: HashMap<_, _> = found.into_iter().collect();
            Some(keys.iter().map(|key| found.remove(key)).collect())
        })
    }
}

impl Cluster {
    pub(crate) fn placement_of(&self, queue: &QueueHandle) -> Placement {
        placement_of(queue, &self.members)
    }

    pub(crate) fn is_in(&self, queue: &QueueHandle, log: &Placement) -> bool {
        match RemoteQueue::of(queue) {
            Some(remote) => remote.placement == *log,
            None => matches!(log, Placement::Node(name) if name == self.name()),
        }
    }

    /// `None` for a queue in this node's own store. The catalogue is locked for writing.
    fn remote_queue(
        &self,
        identity: &QueueIdentity,
        placement: Placement,
    ) -> Option<Arc<dyn QueueOperations>> {
        let open_shard = match &placement {
            Placement::Node(name) if name == self.name() => return None,
            Placement::Node(_) => None,
            Placement::Shard(number) => {
                self.open_shards.get(usize::from(*number)).and_then(|it| it.lock().clone())
            }
        };
        let queue = RemoteQueue::new(
            identity.clone(),
            placement,
            self.calls.clone(),
            self.consumers.clone(),
        );
        if let Some(log) = open_shard {
            queue.start_here(&self.core(), StoredQueue::default(), log.context.clone());
        }
        Some(Arc::new(queue))
    }
}
