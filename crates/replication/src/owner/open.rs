//! Starting to run a location from what its log holds, and ending that.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use ferrymq_broker::{Core, PoolingLog, ShardRetained, is_delayed_bucket};
use ferrymq_catalog::NodeId;
use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_queue::{QueueOperations, QueueType, StoredQueues, split_lane_id};
use ferrymq_store::{Entry, EntryKind, Position, Records, Replay, UnreadableEntry};

use super::LocationOwner;
use crate::cluster::Cluster;
use crate::delivery_marks::{DeliveryMarks, StoredMarks};
use crate::open_log::OpenLog;
use crate::outbox::progress::OutboxProgress;
use crate::placement::{Location, Placement};
use crate::prepared::PreparedKeys;
use crate::remote_queue::RemoteQueue;
use crate::session_claims::SessionClaims;
use crate::sharded::stored::StoredDefinitions;
use crate::sharded::watchers::Watchers;
use crate::sharded::{unloading, updates};
use crate::taken::TakenMessages;
use crate::transport::ShardLog;
use crate::unmoved_retained::moved_mark;

pub(super) fn progress_key(node: NodeId) -> Vec<u8> {
    EntryKind::Progress.key(&[&node.0.to_be_bytes()])
}

impl LocationOwner {
    pub(crate) fn of_own_store(core: Arc<Core>, cluster: Arc<Cluster>, log: Arc<OpenLog>) -> Self {
        Self {
            epoch: 0,
            location: Location::Node(cluster.id()),
            context: log.context.clone(),
            log,
            shard_log: None,
            members: Arc::default(),
            is_assigned: false,
            last_probe: Position::default(),
            claims: SessionClaims::default(),
            definitions: StoredDefinitions::default(),
            watchers: Watchers::default(),
            adoption_delay: None,
            retained: None,
            last_batch_by_node: HashMap::new(),
            outbox_progress: OutboxProgress::default(),
            prepared: PreparedKeys::default(),
            taken: TakenMessages::default(),
            marks: DeliveryMarks::default(),
            end_of_period: None,
            proxies: BTreeMap::new(),
            outgoing: VecDeque::new(),
            notify_requested_at: Position::default(),
            core,
            cluster,
        }
    }

    /// Rebuilds the shard's queues, as a restart would.
    pub(crate) fn of_shard(
        core: Arc<Core>,
        cluster: Arc<Cluster>,
        number: u16,
        epoch: u64,
        log: Arc<dyn ShardLog>,
        Replay { mut entries, mut backlogs }: Replay,
    ) -> Result<Self, UnreadableEntry> {
        let pool = Arc::new(PoolingLog::new(log.clone()));
        let context = Arc::new(core.context.of_shard(number, pool.clone()));
        let open_log = OpenLog::new(&core, &cluster.calls, context.clone(), epoch);
        let retained = ShardRetained::new(core.catalog.clone(), context.clone());
        let mut this = Self {
            epoch,
            location: Location::Shard(number),
            retained: Some(retained.clone()),
            shard_log: Some(log),
            ..Self::of_own_store(core.clone(), cluster.clone(), open_log.clone())
        };
        // The queues come first, since all else of them is read by their definitions.
        let of_definitions = EntryKind::SessionDefinition.key(&[]);
        for (key, value) in entries.extract_if(.., |key, _| key.starts_with(&of_definitions)) {
            this.definitions.recover(&key, &value).map_err(|Malformed| UnreadableEntry { key })?;
        }
        updates::open_shard(&cluster, number, epoch, this.definitions.snapshot(&[]))
            .map_err(|Malformed| UnreadableEntry { key: of_definitions })?;
        let mut delayed = backlogs.extract_if(.., |id, _| is_delayed_bucket(*id)).collect();
        let is_quorum = |lane| {
            let definitions = core.catalog.read();
            definitions
                .queues
                .get(&split_lane_id(lane).0)
                .is_some_and(|it| it.spec.queue_type() == QueueType::Quorum)
        };
        let quorum_lanes = backlogs
            .iter()
            .filter(|(id, _)| is_quorum(**id))
            .map(|(id, it)| (*id, it.clone()))
            .collect();
        let (mut stored, mut marks) = (StoredQueues::new(backlogs), StoredMarks::default());
        let mut outdated = Records::default();
        let mut has_moved_retained = false;
        for (key, value) in entries {
            let read = |entry: Entry| match entry.kind {
                EntryKind::Lifetimes | EntryKind::RequeueCounts => stored.read_queue_state(entry),
                EntryKind::Delivered => marks.recover(entry),
                EntryKind::Progress => this.recover_progress(entry, &mut outdated),
                EntryKind::Taken => {
                    this.taken.recover(entry, |it| stored.has_messages(it), &mut outdated)
                }
                EntryKind::Prepared => {
                    this.prepared.insert(&key, value.len());
                    Ok(())
                }
                EntryKind::Claim => this.claims.recover(&key, entry),
                EntryKind::Session | EntryKind::Will => this.claims.note_stored(entry),
                EntryKind::Retained if key == moved_mark() => {
                    has_moved_retained = true;
                    Ok(())
                }
                EntryKind::Retained => retained.recover(entry, &mut outdated),
                // A damaged entry of a session is for the node that takes the session to refuse.
                _ => {
                    pool.recover(&entry).or(Ok(())).and_then(|()| this.recover_shared_entry(entry))
                }
            };
            let outcome = Entry::new(&key, &value).and_then(read);
            outcome.map_err(|Malformed| UnreadableEntry { key })?;
        }
        this.marks = marks.apply(quorum_lanes, &mut stored, &mut outdated);
        // A virtual host or a queue can be deleted while its shard has no owner.
        let has_vhost = |key: &[u8]| {
            Entry::new(key, &[])
                .and_then(|mut it| it.name())
                .is_ok_and(|it| core.catalog.has_vhost(it))
        };
        outdated.append(&mut this.prepared.remove(|key| !has_vhost(key)));

        if !has_moved_retained {
            cluster.unmoved_retained.move_to(number, &retained, &mut outdated)?;
        }
        core.retained.open_shard(number, retained);
        // From here on a new queue starts by itself.
        *cluster.open_shards[usize::from(number)].lock() = Some(open_log.clone());
        // A queue's first timer may need the schedule, whose first timer needs the queues.
        core.delayed.open_shard(&context, &mut delayed, || {
            RemoteQueue::for_each_at(&core.catalog, &Placement::Shard(number), |queue| {
                if queue.running_here().is_none() {
                    queue.start_here(&core, stored.take(queue.identity().id), context.clone());
                }
            });
        });
        stored.remove_from_log(&mut outdated);
        context.log.append(&outdated);
        cluster.unmoved_retained.delete_once_committed(
            number,
            &context,
            core,
            cluster.catalog_log.clone(),
        );
        open_log.outbox.send();
        Ok(this)
    }

    /// Takes an entry if it is of a kind that a node's own store has too.
    pub(crate) fn recover_shared_entry(&mut self, entry: Entry) -> Result<(), Malformed> {
        match entry.kind {
            EntryKind::Outbox => self.log.outbox.recover(entry),
            EntryKind::OutboxProgress => self.outbox_progress.recover(entry),
            EntryKind::InDoubt => self.log.recover_in_doubt(entry),
            _ => Ok(()),
        }
    }

    pub(crate) fn close(self) {
        let Location::Shard(number) = self.location else { return };
        *self.cluster.open_shards[usize::from(number)].lock() = None;
        self.log.outbox.close();
        self.core.delayed.close_shard(number);
        self.core.retained.close_shard(number);
        RemoteQueue::for_each_at(
            &self.core.catalog,
            &Placement::Shard(number),
            RemoteQueue::stop_here,
        );
        self.core.edit_locally(|edit| unloading::close_shard(&self.cluster, edit, number));
    }

    fn recover_progress(
        &mut self,
        mut entry: Entry,
        outdated: &mut Records,
    ) -> Result<(), Malformed> {
        let node = NodeId(Cursor::new(entry.key.bytes()?).u64()?);
        let last_batch = entry.value.u64()?;
        if self.cluster.members.contains(node) {
            self.last_batch_by_node.insert(node, last_batch);
        } else {
            outdated.delete(&progress_key(node));
        }
        Ok(())
    }
}
