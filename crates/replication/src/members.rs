//! The nodes of the cluster, and what follows from them for where things run.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_broker::Edit;
use ferrymq_catalog::{NodeId, session_of_queue};
use ferrymq_message::codec::Malformed;
use ferrymq_queue::{QueueIdentity, QueueType};
use ferrymq_store::{Entry, EntryKind};
use parking_lot::{Mutex, RwLock};

use crate::placement::{Location, Placement, assign_shards, placement_hash};

/// Every node that has ever joined, with its id while it runs.
type NodeList = BTreeMap<Arc<str>, Option<NodeId>>;

pub struct NodeInfo {
    pub name: Arc<str>,
    pub is_running: bool,
}

/// The list is part of the catalogue, and changes only under its lock.
pub(crate) struct Members {
    pub own_name: Arc<str>,
    pub own_id: NodeId,
    pub shards: u16,
    /// The list as of the last revision.
    published: RwLock<NodeList>,
    /// The list as an edit under way has it.
    edited: Mutex<NodeList>,
}

impl Members {
    pub(crate) fn new(own_name: Arc<str>, own_id: NodeId, shards: u16) -> Self {
        Self { own_name, own_id, shards, published: RwLock::default(), edited: Mutex::default() }
    }

    /// Sorted by name.
    pub(crate) fn list(&self) -> Vec<NodeInfo> {
        let nodes = self.published.read();
        nodes
            .iter()
            .map(|(name, id)| NodeInfo { name: name.clone(), is_running: id.is_some() })
            .collect()
    }

    /// `None` for a node that is no member.
    pub(crate) fn name_of(&self, node: NodeId) -> Option<Arc<str>> {
        self.published
            .read()
            .iter()
            .find(|(_, id)| **id == Some(node))
            .map(|(name, _)| name.clone())
    }

    pub(crate) fn contains(&self, node: NodeId) -> bool {
        self.published.read().values().any(|id| *id == Some(node))
    }

    /// `None` while the node of that placement is down.
    pub(crate) fn locate(&self, placement: &Placement) -> Option<Location> {
        match placement {
            Placement::Node(name) => {
                self.published.read().get(name).copied().flatten().map(Location::Node)
            }
            Placement::Shard(shard) => Some(Location::Shard(*shard)),
        }
    }

    /// Whether that is the store of a node which has been taken off the list, and so is gone for good.
    pub(crate) fn is_forgotten(&self, placement: &Placement) -> bool {
        let nodes = self.published.read();
        // The list is empty until this node has joined.
        matches!(placement, Placement::Node(name) if !nodes.is_empty() && !nodes.contains_key(name))
    }

    /// The shard of a replicated queue, or of a client id's session and its queues.
    pub(crate) fn shard_of(&self, vhost: &str, name: &str) -> u16 {
        (placement_hash([vhost.as_bytes(), name.as_bytes()]) % u64::from(self.shards)) as u16
    }

    /// The shard of a prepared transaction's entry.
    pub(crate) fn shard_of_key(&self, key: &[u8]) -> u16 {
        (placement_hash([key, &[]]) % u64::from(self.shards)) as u16
    }

    /// The shard of a topic's retained message.
    pub(crate) fn shard_of_topic(&self, vhost: &str, topic: &str) -> u16 {
        self.shard_of(vhost, shared_levels(topic))
    }

    /// `None` for a key that is not of a retained message.
    pub(crate) fn shard_of_retained(&self, key: &[u8]) -> Option<u16> {
        let mut entry = Entry::new(key, &[]).ok().filter(|it| it.kind == EntryKind::Retained)?;
        Some(self.shard_of_topic(entry.name().ok()?, entry.name().ok()?))
    }

    /// The placement of a queue that is being declared here.
    pub(crate) fn place(&self, queue: &QueueIdentity) -> Placement {
        match session_of_queue(&queue.name).filter(|_| queue.survives_restart()) {
            Some(session) => Placement::Shard(self.shard_of(&queue.vhost, session)),
            None if queue.spec.queue_type() == QueueType::Classic => self.own_placement(),
            None => Placement::Shard(self.shard_of(&queue.vhost, &queue.name)),
        }
    }

    pub(crate) fn own_placement(&self) -> Placement {
        Placement::Node(self.own_name.clone())
    }

    /// For each shard, whether this node ought to run it.
    pub(crate) fn assigned_shards(&self) -> Vec<bool> {
        let nodes = self.published.read();
        let running = nodes.iter().filter_map(|(name, id)| Some((&**name, (*id)?)));
        let (names, ids): (Vec<_>, Vec<_>) = running.unzip();
        if names.is_empty() {
            return vec![false; self.shards.into()];
        }
        assign_shards(self.shards, &names).into_iter().map(|at| ids[at] == self.own_id).collect()
    }

    /// During an edit: `None` if no node has that name, and `Some(None)` if it is down.
    pub(crate) fn get(&self, name: &str) -> Option<Option<NodeId>> {
        self.edited.lock().get(name).copied()
    }

    /// Notes as part of `edit` that a node runs under `id`, or is down.
    pub(crate) fn set(&self, edit: &mut Edit, name: Arc<str>, id: Option<NodeId>) {
        let value = id.map(|it| it.0.to_be_bytes());
        edit.records.put(&entry_key(&name), value.as_ref().map_or(&[], |it| it));
        edit.invalidate_routes();
        self.edited.lock().insert(name, id);
    }

    pub(crate) fn remove(&self, edit: &mut Edit, name: &str) {
        edit.records.delete(&entry_key(name));
        edit.invalidate_routes();
        self.edited.lock().remove(name);
    }

    /// Takes an entry of [`EntryKind::Node`] from the catalogue's log.
    pub(crate) fn read_entry(&self, mut entry: Entry) -> Result<(), Malformed> {
        let id = if entry.value.is_empty() { None } else { Some(NodeId(entry.value.u64()?)) };
        self.edited.lock().insert(entry.name()?.into(), id);
        Ok(())
    }

    /// Takes the deletion of such an entry.
    pub(crate) fn read_deletion(&self, mut entry: Entry) -> Result<(), Malformed> {
        self.edited.lock().remove(entry.name()?).map(drop).ok_or(Malformed)
    }

    /// Ends an edit. Returns the running nodes, if the list has changed.
    pub(crate) fn publish(&self) -> Option<Vec<NodeId>> {
        let edited = self.edited.lock();
        if *self.published.read() == *edited {
            return None;
        }
        self.published.write().clone_from(&edited);
        Some(edited.values().flatten().copied().collect())
    }
}

/// The first two levels of a topic or a filter.
pub(crate) fn shared_levels(topic: &str) -> &str {
    topic.match_indices('/').nth(1).map_or(topic, |(end, _)| &topic[..end])
}

pub(crate) fn entry_key(name: &str) -> Vec<u8> {
    EntryKind::Node.key(&[name.as_bytes()])
}
