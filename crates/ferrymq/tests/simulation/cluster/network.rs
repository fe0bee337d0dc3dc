//! All that lies between the nodes: the logs, the frames on their way, and who is out of reach.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ferrymq_catalog::NodeId;
use ferrymq_store::Records;

use super::catalog_log::CatalogLog;
use super::shard_log::StoredShard;

/// A node that has been out of reach for this long can no longer be sure that it is a member.
const DOUBT_AFTER: u64 = 2_500;
/// The least `cluster.node_timeout`.
pub(super) const NODE_TIMEOUT: u64 = 6_000;
/// A process that has ended is missed sooner.
const ENDED_TIMEOUT: u64 = 3_500;

pub(super) struct Network {
    pub catalog: CatalogLog,
    pub shards: Vec<StoredShard>,
    /// This shard's log does nothing, although its node is well.
    pub stalled_shard: Option<u16>,
    /// Whether the node that has the lease keeps it, whoever asks.
    pub is_lease_stuck: bool,
    /// By receiver and sender.
    pub routes: BTreeMap<(NodeId, NodeId), Route>,
    /// How many frames each node has taken from the others.
    pub received_frames: BTreeMap<NodeId, usize>,
    absences: BTreeMap<NodeId, Absence>,
    /// The nodes that the others have given up on. Each is expelled, even if it returns before that.
    gone: BTreeSet<NodeId>,
}

#[derive(Default)]
pub(super) struct Route {
    pub frames: VecDeque<Vec<u8>>,
    /// Set if the first frame was lost: when its sender sends it again. The rest wait behind it.
    pub resend_at: Option<u64>,
}

impl Route {
    pub(super) fn resend_now(&mut self) {
        self.resend_at = self.resend_at.and(Some(0));
    }
}

struct Absence {
    since: u64,
    has_ended: bool,
}

impl Network {
    pub(super) fn new(shards: usize) -> Self {
        Self {
            catalog: CatalogLog::default(),
            shards: vec![StoredShard::default(); shards],
            stalled_shard: None,
            is_lease_stuck: false,
            routes: BTreeMap::new(),
            received_frames: BTreeMap::new(),
            absences: BTreeMap::new(),
            gone: BTreeSet::new(),
        }
    }

    pub(super) fn note_absent(&mut self, node: NodeId, now: u64) {
        self.absences.entry(node).or_insert(Absence { since: now, has_ended: false });
    }

    pub(super) fn note_present(&mut self, node: NodeId) {
        self.absences.remove(&node);
    }

    pub(super) fn note_ended(&mut self, node: NodeId, now: u64) {
        let since = self.absences.get(&node).map_or(now, |it| it.since);
        self.absences.insert(node, Absence { since, has_ended: true });
        self.routes.retain(|(receiver, _), _| *receiver != node);
    }

    pub(super) fn absent_for(&self, node: NodeId, now: u64) -> u64 {
        self.absences.get(&node).map_or(0, |it| now - it.since)
    }

    pub(super) fn has_ended(&self, node: NodeId) -> bool {
        self.absences.get(&node).is_some_and(|it| it.has_ended)
    }

    pub(super) fn is_gone(&self, node: NodeId) -> bool {
        self.gone.contains(&node)
    }

    pub(super) fn is_in_doubt(&self, node: NodeId, now: u64) -> bool {
        self.is_gone(node) || self.absent_for(node, now) > DOUBT_AFTER
    }

    pub(super) fn give_up_on(&mut self, node: NodeId) {
        self.gone.insert(node);
    }

    /// Only a node that is within reach itself can tell who is gone.
    pub(super) fn detect_failures(&mut self, now: u64) {
        for (node, absence) in &self.absences {
            if now - absence.since > if absence.has_ended { ENDED_TIMEOUT } else { NODE_TIMEOUT } {
                self.gone.insert(*node);
            }
        }
    }

    /// Asks the holder for the lease. If that is gone, takes the lease and returns true.
    pub(super) fn request_lease(&mut self, node: NodeId) -> bool {
        let is_free = self.catalog.lease_holder.is_none_or(|holder| self.is_gone(holder));
        if is_free && !self.is_gone(node) {
            self.catalog.append(&Records::default(), self.catalog.revision(), node);
            return true;
        }
        self.catalog.lease_requests.insert(node)
    }

    /// The lease goes round in the order of ids.
    pub(super) fn next_lease_holder(&self, holder: NodeId) -> Option<NodeId> {
        let requests = self.catalog.lease_requests.iter().copied();
        requests
            .filter(|it| !self.is_lease_stuck && *it != holder && !self.absences.contains_key(it))
            .min_by_key(|it| it.0.wrapping_sub(holder.0))
    }
}
