//! What nodes say to each other.

mod batch;
mod fields;
#[cfg(test)]
mod tests;

use std::ops::Range;

use ferrymq_broker::{RetainedRead, SessionKey};
use ferrymq_catalog::NodeId;
use ferrymq_message::Refusal;
use ferrymq_queue::{ConsumerSpec, ConsumerStatus, DeleteConditions, QueueCounts, QueuePosition};
use ferrymq_store::Id;
use serde::{Deserialize, Serialize};

pub(crate) use self::batch::{
    Batches, Commit, ForwardedBatch, ForwardedRun, NumberedBatch, OutboxSeq, Taken, TransactionId,
};
use self::fields::{
    ConsumerSpecLayout, ConsumerStatusLayout, DeleteConditionsLayout, IdLayout, LocationLayout,
    NodeIdLayout, QueueCountsLayout, QueuePositionLayout, RefusalLayout, RetainedReadLayout,
    SessionKeyLayout,
};
pub(crate) use self::fields::{
    MessageList, WireAlarm, WireCondition, WireDelayed, WireDelivery, WireId, WireMessage,
    WirePartition, WirePosition, WireRetained,
};
use crate::change::Change;
use crate::placement::Location;

/// Nodes work together only if they have the same. Any change to the bytes of a frame raises it,
/// and so does one to what they carry as bytes: a filter, or a service's questions and answers.
pub const PROTOCOL_VERSION: u32 = 7;

#[derive(Serialize, Deserialize)]
pub(crate) enum Frame {
    Batches(Batches),
    /// A location ignores what was meant for another epoch of it. A `call` of zero wants no answer.
    Request {
        #[serde(with = "LocationLayout")]
        location: Location,
        epoch: u64,
        call: u64,
        request: Request,
    },
    Response {
        #[serde(with = "LocationLayout")]
        location: Location,
        call: u64,
        response: Response,
    },
    /// The sender runs this shard now, and its log has the receiver's batches up to `committed`.
    ShardOpened {
        shard: u16,
        epoch: u64,
        committed: u64,
    },
    /// The receiver's batches up to that number are committed.
    Committed {
        #[serde(with = "LocationLayout")]
        location: Location,
        epoch: u64,
        number: u64,
    },
    Deliveries {
        consumer: u64,
        deliveries: Deliveries,
    },
    /// The alarm that the sender has now.
    Alarm(Option<WireAlarm>),
    /// The shard's owner has committed this. It numbers the updates that it sends each node.
    Update {
        shard: u16,
        epoch: u64,
        number: u64,
        update: Update,
    },
}

/// News of a partition that the receiver watches.
#[derive(Serialize, Deserialize)]
pub(crate) struct Update {
    pub partition: WirePartition,
    /// Whether the changes are all that the shard has of the partition.
    pub is_snapshot: bool,
    pub changes: Vec<Change>,
}

impl Frame {
    /// The receiver takes the frame only once its catalogue has reached `revision`.
    pub(crate) fn encode(&self, revision: u64) -> Vec<u8> {
        postcard::to_stdvec(&(revision, self)).expect("a vector takes any frame")
    }

    /// Also returns the revision.
    pub(crate) fn decode(bytes: &[u8]) -> postcard::Result<(u64, Self)> {
        postcard::from_bytes(bytes)
    }
}

/// A consumer has a number from its own node, and a new one whenever it has to be attached again.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Attach {
        consumer: u64,
        #[serde(with = "IdLayout")]
        queue: Id,
        options: AttachRequest,
    },
    /// What the consumer's user may read has changed.
    SetTopicAcl {
        consumer: u64,
        acl: Option<Vec<u8>>,
    },
    /// The consumer has dealt with `frames` frames of deliveries, and has room for `credit` messages.
    Credit {
        consumer: u64,
        frames: u64,
        credit: usize,
        put_back: Range<u64>,
    },
    /// The consumer's client is not reading.
    Stall {
        consumer: u64,
    },
    /// The consumer is to get nothing more, and never saw the serials from `next_proxy_serial` on.
    Cancel {
        consumer: u64,
        next_proxy_serial: u64,
    },
    Queue {
        #[serde(with = "IdLayout")]
        queue: Id,
        request: QueueRequest,
    },
    /// The entries under each of these prefixes, once all earlier batches are committed.
    Entries(Vec<Vec<u8>>),
    /// The caller wants this MQTT session.
    HandOver(#[serde(with = "SessionKeyLayout")] SessionKey),
    /// A typed call, whose request is encoded.
    Rpc {
        name: String,
        request: Vec<u8>,
    },
    /// As `Cancel`, and what the consumer holds is requeued.
    Detach {
        consumer: u64,
        next_proxy_serial: u64,
    },
    /// As `Entries`, from an owner that has shown by a write that it still is one. Longer values are cut.
    CurrentEntries {
        prefix: Vec<u8>,
        max_len: usize,
    },
    /// Whether the transaction's own node may still commit it.
    IsCommitting(TransactionId),
    /// Whether the location has committed the transaction, and other logs may not know yet.
    IsInOutbox(TransactionId),
    /// The answer is yes once every log has its part of the transaction, and no once only nodes that are down lack theirs.
    AwaitOutbox(TransactionId),
    /// The caller wants the claim on this session of the shard.
    ClaimSession {
        #[serde(with = "SessionKeyLayout")]
        key: SessionKey,
        wants_entries: bool,
    },
    ReleaseSession {
        #[serde(with = "SessionKeyLayout")]
        key: SessionKey,
        release: Release,
    },
    ReadRetained(#[serde(with = "RetainedReadLayout")] RetainedRead),
    /// The caller is sent a snapshot of each, and then their changes. A renewal has all that it watches.
    Watch {
        partitions: Vec<WirePartition>,
        is_renewal: bool,
    },
    Unwatch(Vec<WirePartition>),
    /// The caller has taken in the updates of that epoch up to this one.
    Acknowledge {
        epoch: u64,
        number: u64,
    },
    /// The answer is yes once the shard's watchers and the shards of its routes have all that it has now.
    AwaitWatchers,
}

/// Why a node gives up its claim on a session.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Release {
    Ended,
    HandedOver,
    /// The node has not had the session in its memory.
    NotLoaded,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AttachRequest {
    #[serde(with = "ConsumerSpecLayout")]
    pub spec: ConsumerSpec,
    pub is_get: bool,
    pub arguments: Vec<u8>,
    /// An encoded `TopicAcl`.
    pub acl: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum QueueRequest {
    Count,
    HasRoom {
        count: u64,
        bytes: u64,
    },
    Purge,
    Delete(#[serde(with = "DeleteConditionsLayout")] DeleteConditions),
    Peek {
        #[serde(with = "QueuePositionLayout")]
        from: QueuePosition,
        includes_held: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Response {
    Yes,
    No,
    Refused(#[serde(with = "RefusalLayout")] Refusal),
    /// In a stream, with the offset at which the consumer starts.
    Attached {
        offset: Option<u64>,
    },
    Counts(#[serde(with = "QueueCountsLayout")] QueueCounts),
    Page(Vec<WireDelivery>, Option<WirePosition>),
    Entries(Vec<(Vec<u8>, Vec<u8>)>),
    Bytes(Vec<u8>),
    /// The caller has the session's claim. Its last holder may have died amid a change.
    Claimed {
        entries: Vec<(Vec<u8>, Vec<u8>)>,
        may_be_half_changed: bool,
    },
    HeldBy(#[serde(with = "NodeIdLayout")] NodeId),
    Retained {
        found: Vec<WireRetained>,
        next: Option<Vec<u8>>,
    },
}

impl From<bool> for Response {
    fn from(is_so: bool) -> Self {
        if is_so { Self::Yes } else { Self::No }
    }
}

/// What a queue has for a consumer on another node.
#[derive(Serialize, Deserialize)]
pub(crate) struct Deliveries {
    pub deliveries: Vec<WireDelivery>,
    pub first_serial: u64,
    pub ready: u64,
    #[serde(with = "ConsumerStatusLayout")]
    pub status: ConsumerStatus,
    /// The fingerprints of those that the consumer's session has [taken](Taken) already.
    pub taken: Vec<u64>,
}

impl Deliveries {
    /// What ends a consumer that could not be attached.
    pub(crate) fn ended() -> Self {
        Self {
            deliveries: Vec::new(),
            first_serial: 0,
            ready: 0,
            status: ConsumerStatus::Ended,
            taken: Vec::new(),
        }
    }
}
