//! What replication needs of the network and of the shared logs.

use std::sync::Arc;

use ferrymq_catalog::NodeId;
use ferrymq_store::{Log, Records, Replay, UnreadableEntry};
use ferrymq_task::Promise;

use crate::wire::Frame;

/// No method waits. Once the node has halted, every promise but the lease's fails.
pub trait Transport: Send + Sync {
    /// Frames arrive once and in order, for as long as both nodes are members. The caller has locks
    /// that keep them in order, so this only queues the frame, and it is encoded later.
    fn send(&self, to: NodeId, frame: OutgoingFrame);

    /// The promise succeeds once this node has all edits of the catalogue and no other can make one,
    /// or once it has halted. Each call is then matched by one of [`release_lease`](Self::release_lease).
    fn take_lease(&self) -> Promise;

    fn release_lease(&self);

    /// Under the lease, logs an edit for the other nodes to
    /// [apply](crate::ClusterNode::apply_remote_edits). Returns the catalogue's new revision.
    fn append_edit(&self, records: &Records) -> u64;

    /// A promise that `revision` is committed and every member has it.
    fn when_everywhere(&self, revision: u64) -> Promise;

    fn note_members(&self, members: Vec<NodeId>);

    /// `None` if the others surely still count this node as a member, and so answer no edit that
    /// it lacks. Otherwise the promise succeeds once that is sure again.
    fn confirm_membership(&self) -> Option<Promise>;

    fn has_quorum(&self) -> bool;

    /// How many bytes the replicated logs may still grow before the disk alarm, or else its cause.
    /// The transport answers from memory, and takes each call as a sign that a fresher figure is
    /// wanted.
    fn storage_headroom(&self) -> Result<u64, String>;
}

/// A frame for another node. It shares its messages with the queues until it is encoded.
pub struct OutgoingFrame {
    pub(crate) revision: u64,
    pub(crate) frame: Frame,
}

impl OutgoingFrame {
    /// The bytes that the other node [receives](crate::Cluster::receive).
    pub fn encode(&self) -> Vec<u8> {
        self.frame.encode(self.revision)
    }
}

/// The log of a replicated shard.
pub trait ShardLog: Log {
    /// The committed entries whose keys start so.
    fn entries(&self, prefix: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)>;
}

/// A shard that this node is to run from now on.
pub struct ShardTakeover {
    pub shard: u16,
    /// The epoch is above that of each earlier owner, and this node has every revision that they
    /// had.
    pub epoch: u64,
    pub log: Arc<dyn ShardLog>,
    pub replay: Replay,
    /// This is called if an entry cannot be read, and the shard is then not run.
    pub on_unreadable: Box<dyn FnOnce(UnreadableEntry) + Send>,
}
