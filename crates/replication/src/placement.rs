//! Where things run. Every node works this out for itself, so the hash is part of the format.

use std::cmp::Reverse;
use std::sync::Arc;

use bytes::BufMut;
use ferrymq_catalog::NodeId;
use ferrymq_message::codec::{Cursor, Malformed, Put, utf8};
use ferrymq_queue::QueueIdentity;
use ferrymq_store::Id;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The flags in a queue's entry.
const DURABLE: u8 = 1;
const SHARDED: u8 = 2;

/// Where a queue's messages are kept, for all of its life.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Placement {
    /// In that node's own store.
    Node(Arc<str>),
    Shard(u16),
}

impl Placement {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Node(name) => out.put_varbytes(name.as_bytes()),
            Self::Shard(number) => {
                out.put_varbytes(&[]);
                out.put_u16(*number);
            }
        }
    }

    pub(crate) fn decode(input: &mut Cursor) -> Result<Self, Malformed> {
        Ok(match utf8(input.bytes()?)? {
            "" => Self::Shard(input.u16()?),
            name => Self::Node(name.into()),
        })
    }

    /// Adds what a cluster keeps of a queue to the value of its entry. One machine stores only queues
    /// that are durable and have no owner.
    pub(crate) fn encode_of_queue(&self, queue: &QueueIdentity, out: &mut Vec<u8>) {
        self.encode(out);
        out.put_u8(u8::from(queue.spec.durable) * DURABLE + u8::from(queue.is_sharded) * SHARDED);
        if let Some(owner) = queue.owner {
            out.put_slice(&owner.to_bytes());
        }
    }

    pub(crate) fn decode_of_queue(
        input: &mut Cursor,
        queue: &mut QueueIdentity,
    ) -> Result<Self, Malformed> {
        let (placement, flags) = (Self::decode(input)?, input.u8()?);
        queue.spec.durable = flags & DURABLE != 0;
        queue.is_sharded = flags & SHARDED != 0;
        queue.owner = Id::decode(input).ok();
        queue.spec.exclusive = queue.owner.is_some();
        Ok(placement)
    }
}

/// Where calls go. A node that starts again is another location.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Location {
    Node(NodeId),
    Shard(u16),
}

pub(crate) fn placement_hash(parts: [&[u8]; 2]) -> u64 {
    let digest = Sha256::new().chain_update(parts[0]).chain_update([0]).chain_update(parts[1]);
    u64::from_be_bytes(*digest.finalize().first_chunk().expect("a digest is longer"))
}

/// For each shard, the index of its node among `names`: by rendezvous hashing, so that few move
/// when a node comes or goes, but with no node given more than its share.
pub(crate) fn assign_shards(shards: u16, names: &[&str]) -> Vec<usize> {
    let most = usize::from(shards).div_ceil(names.len());
    let mut loads = vec![0; names.len()];
    let choose = |shard: u16| {
        let with_room = (0..names.len()).filter(|at| loads[*at] < most);
        let chosen = with_room.min_by_key(|at| {
            Reverse(placement_hash([names[*at].as_bytes(), &shard.to_be_bytes()]))
        });
        chosen.inspect(|at| loads[*at] += 1)
    };
    (0..shards).filter_map(choose).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_spread_evenly_and_most_stay_when_a_node_joins() {
        let names: Vec<_> = (0..10).map(|number| format!("node-{number}")).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let (before, after) = (assign_shards(512, &names[..9]), assign_shards(512, &names));
        let loads = (0..10).map(|node| after.iter().filter(|it| **it == node).count());
        assert_eq!(loads.max(), Some(52));
        assert!(before.iter().zip(&after).filter(|(one, other)| one != other).count() < 2 * 52);
    }

    #[test]
    fn the_hash_never_changes() {
        assert_eq!(placement_hash([b"/", b"orders"]), 0x7003_fa17_274f_a7fd);
    }
}
