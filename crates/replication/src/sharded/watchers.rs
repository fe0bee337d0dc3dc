//! The nodes that watch a shard's partitions, and how far each has taken in what it was sent.
//!
//! None of this is stored. A new owner hears from each member what that watches, and until then
//! takes it that the member may still be going by an older state.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use ferrymq_catalog::{NodeId, Partition};
use ferrymq_task::{Promise, Resolver};

#[derive(Default)]
pub(crate) struct Watchers {
    by_partition: BTreeMap<(Arc<str>, Partition), Vec<NodeId>>,
    by_node: BTreeMap<NodeId, Progress>,
    /// Each waits for these nodes to have acknowledged so many updates.
    waiters: VecDeque<(Vec<(NodeId, u64)>, Resolver)>,
}

#[derive(Default)]
struct Progress {
    sent: u64,
    acknowledged: u64,
    /// With this many updates the node has all that it watched under earlier owners anew.
    renewed_at: Option<u64>,
}

impl Watchers {
    pub(crate) fn add(&mut self, vhost: Arc<str>, partition: Partition, node: NodeId) {
        let nodes = self.by_partition.entry((vhost, partition)).or_default();
        if !nodes.contains(&node) {
            nodes.reserve_exact(1);
            nodes.push(node);
        }
    }

    pub(crate) fn remove(&mut self, vhost: Arc<str>, partition: Partition, node: NodeId) {
        let key = (vhost, partition);
        if let Some(nodes) = self.by_partition.get_mut(&key) {
            nodes.retain(|it| *it != node);
            if nodes.is_empty() {
                self.by_partition.remove(&key);
            }
        }
    }

    pub(crate) fn remove_node(&mut self, node: NodeId) {
        self.by_node.remove(&node);
        self.by_partition.retain(|_, nodes| {
            nodes.retain(|it| *it != node);
            !nodes.is_empty()
        });
    }

    /// Those that watch the partition, alone or as a part of all sessions.
    pub(crate) fn of(&self, vhost: &Arc<str>, partition: &Partition) -> BTreeSet<NodeId> {
        let whole = matches!(partition, Partition::Session(_)).then_some(Partition::AllSessions);
        let watching = |it| self.by_partition.get(&(vhost.clone(), it));
        whole
            .into_iter()
            .chain([partition.clone()])
            .filter_map(watching)
            .flatten()
            .copied()
            .collect()
    }

    /// Returns the number of an update that is about to be sent.
    pub(crate) fn note_sent(&mut self, node: NodeId) -> u64 {
        let progress = self.by_node.entry(node).or_default();
        progress.sent += 1;
        progress.sent
    }

    /// The node has been sent all that it watches.
    pub(crate) fn note_renewed(&mut self, node: NodeId) {
        let progress = self.by_node.entry(node).or_default();
        progress.renewed_at = Some(progress.sent);
    }

    pub(crate) fn note_acknowledged(&mut self, node: NodeId, number: u64) {
        let progress = self.by_node.entry(node).or_default();
        progress.acknowledged = progress.acknowledged.max(number);
    }

    /// A promise that all watchers have what has been sent so far. It can succeed only in [`serve`](Self::serve).
    pub(crate) fn when_acknowledged(&mut self) -> Promise {
        let behind = self.by_node.iter().filter(|(_, it)| it.acknowledged < it.sent);
        let (promise, resolver) = Promise::pending();
        self.waiters.push_back((behind.map(|(node, it)| (*node, it.sent)).collect(), resolver));
        promise
    }

    pub(crate) fn serve(&mut self, members: &[NodeId]) {
        let by_node = &self.by_node;
        let is_renewed = |node| {
            by_node
                .get(node)
                .is_some_and(|it| it.renewed_at.is_some_and(|at| at <= it.acknowledged))
        };
        if self.waiters.is_empty() || !members.iter().all(is_renewed) {
            return;
        }
        let has = |(node, number): &(NodeId, u64)| {
            !members.contains(node) || by_node.get(node).is_none_or(|it| it.acknowledged >= *number)
        };
        while let Some((_, resolver)) =
            self.waiters.pop_front_if(|(needs, _)| needs.iter().all(has))
        {
            resolver.succeed();
        }
    }
}
