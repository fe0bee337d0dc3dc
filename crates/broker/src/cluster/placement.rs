//! Where things run. Every node works this out for itself, so the hash is part of the format.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Cluster, NodeId};
use crate::QueueType;
use crate::queue::Identity;
use crate::session::session_of_queue;

/// Where a queue's messages are kept, for all of its life.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Home {
    /// In that node's own store.
    Node(Arc<str>),
    Shard(u16),
}

/// The kind of storage that a queue's messages take up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Medium {
    DataFolder,
    /// The log of a replicated shard that this node runs.
    ReplicatedLog,
}

/// Where errands go. A node that starts again is another site.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Site {
    Node(NodeId),
    Shard(u16),
}

fn hash(parts: [&[u8]; 2]) -> u64 {
    let digest = Sha256::new().chain_update(parts[0]).chain_update([0]).chain_update(parts[1]);
    u64::from_be_bytes(*digest.finalize().first_chunk().expect("a digest is longer"))
}

/// For each shard, the index of its node among `names`: by rendezvous hashing, so that few move
/// when a node comes or goes, but with no node given more than its share.
fn assign(shards: u16, names: &[&str]) -> Vec<usize> {
    let (most, mut loads) = (usize::from(shards).div_ceil(names.len()), vec![0; names.len()]);
    let choose = |shard: u16| {
        let with_room = (0..names.len()).filter(|at| loads[*at] < most);
        let chosen =
            with_room.min_by_key(|at| Reverse(hash([names[*at].as_bytes(), &shard.to_be_bytes()])));
        chosen.inspect(|at| loads[*at] += 1)
    };
    (0..shards).filter_map(choose).collect()
}

impl Cluster {
    /// The shard of a replicated queue, or of a client id's session and its queues.
    pub(crate) fn shard_of(&self, vhost: &str, name: &str) -> u16 {
        (hash([vhost.as_bytes(), name.as_bytes()]) % self.hosted.len() as u64) as u16
    }

    /// For a queue that is being declared here.
    pub(crate) fn home_for(&self, queue: &Identity) -> Home {
        match session_of_queue(&queue.name).filter(|_| queue.is_stored()) {
            Some(session) => Home::Shard(self.shard_of(&queue.vhost, session)),
            None if queue.spec.queue_type() == QueueType::Classic => Home::Node(self.name.clone()),
            None => Home::Shard(self.shard_of(&queue.vhost, &queue.name)),
        }
    }

    /// `None` while its node is down.
    pub(crate) fn site(&self, home: &Home) -> Option<Site> {
        match home {
            Home::Node(name) => self.roll.read().get(name).copied().flatten().map(Site::Node),
            Home::Shard(shard) => Some(Site::Shard(*shard)),
        }
    }

    /// The name of the node where that home is now.
    pub(crate) fn runner(&self, home: &Home) -> Option<Arc<str>> {
        let owner = match home {
            Home::Node(name) => return Some(name.clone()),
            Home::Shard(shard) => self.errands.lock().owner(Site::Shard(*shard))?,
        };
        self.name_of(owner)
    }

    /// `None` for a node that is no member.
    pub fn name_of(&self, node: NodeId) -> Option<Arc<str>> {
        self.roll.read().iter().find(|(_, id)| **id == Some(node)).map(|(name, _)| name.clone())
    }

    pub(crate) fn is_member(&self, node: NodeId) -> bool {
        self.roll.read().values().any(|id| *id == Some(node))
    }

    /// For each shard, whether this node ought to run it.
    pub fn due_shards(&self) -> Vec<bool> {
        let roll = self.roll.read();
        let running = roll.iter().filter_map(|(name, id)| Some((&**name, (*id)?)));
        let (names, ids): (Vec<_>, Vec<_>) = running.unzip();
        if names.is_empty() {
            return vec![false; self.hosted.len()];
        }
        assign(self.hosted.len() as u16, &names).into_iter().map(|at| ids[at] == self.id).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_spread_evenly_and_most_stay_when_a_node_joins() {
        let names: Vec<_> = (0..10).map(|number| format!("node-{number}")).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let (before, after) = (assign(512, &names[..9]), assign(512, &names));
        let loads = (0..10).map(|node| after.iter().filter(|it| **it == node).count());
        assert_eq!(loads.max(), Some(52));
        assert!(before.iter().zip(&after).filter(|(one, other)| one != other).count() < 2 * 52);
    }

    #[test]
    fn the_hash_never_changes() {
        assert_eq!(hash([b"/", b"orders"]), 0x7003_fa17_274f_a7fd);
    }
}
