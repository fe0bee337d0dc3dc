//! How the core's values are laid out in a frame.
//!
//! Each layout spells out its own fields and variants, in its own order. So a change to a core type
//! either leaves the frames as they are, or keeps this file from compiling.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{
    Alarm, Condition, DelayedMessage, RetainedQuery, RetainedRead, RetainedTopic, SessionKey,
};
use ferrymq_catalog::{NodeId, Partition};
use ferrymq_message::{Message, OwnedPattern, Refusal, RefusalKind, Timestamp};
use ferrymq_queue::{
    ConsumerSpec, ConsumerStatus, DeleteConditions, Delivery, EnqueueOptions, Outcome, QueueCounts,
    QueuePosition,
};
use ferrymq_store::{Id, Records};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::placement::Location;

#[derive(Serialize, Deserialize)]
#[serde(remote = "Location")]
pub(super) enum LocationLayout {
    Node(#[serde(with = "NodeIdLayout")] NodeId),
    Shard(u16),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "NodeId")]
pub(super) struct NodeIdLayout(u64);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Id")]
pub(super) struct IdLayout {
    boot: u64,
    serial: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ConsumerSpec")]
pub(super) struct ConsumerSpecLayout {
    acknowledges: bool,
    prefetch: u32,
    exclusive: bool,
    drop_when_stalled_above: u32,
    has_no_timeout: bool,
    is_topic_subscriber: bool,
    channel: u16,
    is_for_operator: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ConsumerStatus")]
pub(super) enum ConsumerStatusLayout {
    Active,
    Ended,
    TimedOut(Duration),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Delivery")]
struct DeliveryLayout {
    #[serde(with = "MessageLayout")]
    message: Message,
    priority: u8,
    seq: u64,
    requeues: u32,
    redelivered: bool,
    logged: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Outcome")]
pub(super) enum OutcomeLayout {
    Acknowledge,
    Reject,
    Requeue,
    PutBack,
    RejectToDeadMessageQueue,
    Expire,
    Return,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "QueueCounts")]
pub(super) struct QueueCountsLayout {
    messages: u64,
    consumers: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "QueuePosition")]
pub(super) struct QueuePositionLayout {
    priority: u8,
    seq: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "DeleteConditions")]
pub(super) struct DeleteConditionsLayout {
    if_unused: bool,
    if_empty: bool,
    if_expired: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "EnqueueOptions")]
pub(super) struct EnqueueOptionsLayout {
    priority: Option<u8>,
    after_sync: bool,
    ignores_length_limit: bool,
    is_dead_letter: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Refusal")]
pub(super) struct RefusalLayout {
    #[serde(with = "RefusalKindLayout")]
    kind: RefusalKind,
    detail: Box<str>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RefusalKind")]
enum RefusalKindLayout {
    AccessRefused,
    NotFound,
    ResourceLocked,
    PreconditionFailed,
    NotImplemented,
    SyntaxError,
    Unavailable,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Alarm")]
enum AlarmLayout {
    Memory,
    Disk,
    NoQuorum,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SessionKey")]
pub(super) struct SessionKeyLayout {
    vhost: Arc<str>,
    client_id: Arc<str>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RetainedRead")]
pub(super) struct RetainedReadLayout {
    #[serde(with = "RetainedQueryLayout")]
    query: RetainedQuery,
    routed_before: Option<u64>,
    from: Vec<u8>,
    limit: usize,
    wants_messages: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RetainedQuery")]
struct RetainedQueryLayout {
    vhost: Arc<str>,
    #[serde(with = "PatternLayout")]
    pattern: OwnedPattern,
    excluded_author: Option<Arc<str>>,
    takes_replacements: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "OwnedPattern")]
enum PatternLayout {
    Key(Arc<str>),
    Filter(Arc<str>),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RetainedTopic")]
struct RetainedTopicLayout {
    topic: String,
    #[serde(with = "TimestampLayout")]
    published: Timestamp,
    body_size: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Timestamp")]
struct TimestampLayout(u64);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Partition")]
enum PartitionLayout {
    Session(Arc<str>),
    AllSessions,
    Topics(Arc<str>),
}

/// A message travels as it is stored.
struct MessageLayout;

impl MessageLayout {
    fn serialize<S: Serializer>(message: &Message, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(message.as_bytes())
    }

    fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Message, D::Error> {
        Message::decode(Deserialize::deserialize(deserializer)?).map_err(Error::custom)
    }
}

/// A delayed message travels as it is stored.
struct DelayedLayout;

impl DelayedLayout {
    fn serialize<S: Serializer>(
        message: &DelayedMessage,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&message.encode())
    }

    fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DelayedMessage, D::Error> {
        DelayedMessage::decode(Deserialize::deserialize(deserializer)?).map_err(Error::custom)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Condition")]
struct ConditionLayout {
    key: Vec<u8>,
    is_present: bool,
}

/// Records travel as they are stored.
pub(super) struct RecordsLayout;

impl RecordsLayout {
    pub(super) fn serialize<S: Serializer>(
        records: &Records,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(records.as_bytes())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Records, D::Error> {
        Records::decode(Deserialize::deserialize(deserializer)?).map_err(Error::custom)
    }
}

// Serde applies a layout only to a whole field, so what is in a list or an option has a wrapper.

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct WireId(#[serde(with = "IdLayout")] pub Id);

#[derive(Serialize, Deserialize)]
pub(crate) struct WireDelivery(#[serde(with = "DeliveryLayout")] pub Delivery);

#[derive(Serialize, Deserialize)]
pub(crate) struct WirePosition(#[serde(with = "QueuePositionLayout")] pub QueuePosition);

#[derive(Serialize, Deserialize)]
pub(crate) struct WireMessage(#[serde(with = "MessageLayout")] pub Message);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct WireDelayed(#[serde(with = "DelayedLayout")] pub DelayedMessage);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct WireCondition(#[serde(with = "ConditionLayout")] pub Condition);

#[derive(Serialize, Deserialize)]
pub(crate) struct WireAlarm(#[serde(with = "AlarmLayout")] pub Alarm);

#[derive(Serialize, Deserialize)]
pub(crate) struct WireRetained(
    #[serde(with = "RetainedTopicLayout")] pub RetainedTopic,
    pub Option<WireMessage>,
);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct WirePartition {
    pub vhost: Arc<str>,
    #[serde(with = "PartitionLayout")]
    pub partition: Partition,
}

impl From<(Arc<str>, Partition)> for WirePartition {
    fn from((vhost, partition): (Arc<str>, Partition)) -> Self {
        Self { vhost, partition }
    }
}

/// The messages of a run, which all locations that take the run share.
pub(crate) type MessageList = Arc<[WireMessage]>;
