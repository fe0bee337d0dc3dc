//! Virtual hosts, queues, exchanges and bindings, and the way of a message through them.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    BindingDefinition, ConnectionSummary, ConsumerInfo, Depths, ExchangeDefinition, ExchangeStats,
    Object, QueueDefinition, QueueStats, TrafficStats, VhostDefinition,
};

#[derive(Serialize, JsonSchema)]
pub struct VhostInfo {
    #[serde(flatten)]
    pub definition: VhostDefinition,
    #[serde(flatten)]
    pub depths: Depths,
    pub protected_from_deletion: bool,
    pub tracing: bool,
    /// For each node, `running` or `nodedown`.
    pub cluster_state: BTreeMap<Arc<str>, &'static str>,
    pub message_stats: TrafficStats,
}

/// What a queue was declared with, and what its policies add.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct QueueSettings {
    #[serde(flatten)]
    pub definition: QueueDefinition,
    pub effective_policy_definition: Object,
}

/// The fields of a queue that commands read.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct QueueSummary {
    #[serde(flatten)]
    pub settings: QueueSettings,
    #[serde(flatten)]
    pub depths: Depths,
    /// `classic`, `quorum` or `stream`.
    #[serde(rename = "type")]
    pub kind: String,
    pub state: QueueState,
    /// It is absent until the queue has measured its backlog after a start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_bytes_ready: Option<u64>,
}

/// The figures of a queue that is down are zero.
#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum QueueState {
    Running,
    Down,
}

#[derive(Serialize, JsonSchema)]
pub struct QueueInfo {
    #[serde(flatten)]
    pub summary: QueueSummary,
    pub exclusive: bool,
    /// It is null while no node of a cluster runs the queue.
    pub node: Option<Arc<str>>,
    #[serde(flatten)]
    pub placement: Option<QueuePlacement>,
    pub policy: Option<Arc<str>>,
    pub operator_policy: Option<Arc<str>>,
    /// What holds of its arguments and policies, by the keys that a policy has for them.
    pub effective_settings: BTreeMap<&'static str, QueueSetting>,
    pub consumers: u32,
    pub consumer_capacity: f64,
    pub consumer_utilisation: f64,
    pub memory: u64,
    pub exclusive_consumer_tag: Option<String>,
    pub single_active_consumer_tag: Option<String>,
    /// The `timestamp` property of the oldest message, ready or unacknowledged.
    pub head_message_timestamp: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_since: Option<String>,
    pub messages_persistent: u64,
    pub messages_ram: u64,
    pub messages_ready_ram: u64,
    pub messages_unacknowledged_ram: u64,
    pub messages_paged_out: u64,
    pub message_bytes_unacknowledged: u64,
    pub message_bytes_ram: u64,
    /// These are absent until the queue has measured its backlog after a start.
    #[serde(flatten)]
    pub sizes: Option<QueueSizes>,
    /// A classic queue does not have these.
    #[serde(flatten)]
    pub replicas: Option<QueueReplicas>,
    #[serde(flatten)]
    pub quorum: Option<QuorumQueueFigures>,
    pub message_stats: QueueStats,
}

#[derive(Serialize, JsonSchema)]
pub struct QueueSetting {
    pub value: Value,
    /// `argument`, `policy` or `operator_policy`.
    pub source: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub struct QueueSizes {
    pub message_bytes: u64,
    pub message_bytes_persistent: u64,
    pub message_bytes_paged_out: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct QueueReplicas {
    /// The same as `node`.
    pub leader: Option<Arc<str>>,
    /// The nodes that may run the queue, and those of them that are up.
    pub members: Vec<Arc<str>>,
    pub online: Vec<Arc<str>>,
}

#[derive(Serialize, JsonSchema)]
pub struct QuorumQueueFigures {
    /// It is null if there is none.
    pub delivery_limit: Option<u64>,
    /// The messages that wait to be delivered again.
    pub messages_delayed: u64,
    /// The dead letters that wait for a route.
    pub messages_dlx: u64,
    pub message_bytes_dlx: u64,
}

/// Only the queues of a cluster have this.
#[derive(Serialize, JsonSchema)]
pub struct QueuePlacement {
    /// It is null for a queue that is not replicated.
    pub shard: Option<u16>,
}

#[derive(Serialize, JsonSchema)]
pub struct QueueDetails {
    // A node that gives only its part of the answer leaves this out.
    #[serde(flatten)]
    pub queue: Option<QueueInfo>,
    pub consumer_details: Vec<ConsumerInfo>,
    /// The connection that an exclusive queue belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner_pid_details: Option<ConnectionSummary>,
}

#[derive(Serialize, JsonSchema)]
pub struct ExchangeInfo {
    #[serde(flatten)]
    pub definition: ExchangeDefinition,
    pub policy: Option<Arc<str>>,
    pub message_stats: ExchangeStats,
}

#[derive(Serialize, JsonSchema)]
pub struct BindingInfo {
    #[serde(flatten)]
    pub definition: BindingDefinition,
    /// Tells apart the bindings between one source and one destination.
    pub properties_key: String,
}

/// Where a message would go, and why.
#[derive(Serialize, JsonSchema)]
pub struct RouteExplanation {
    pub exchange: Box<str>,
    pub routing_key: Box<str>,
    /// Why the message would be refused.
    pub refusal: Option<String>,
    pub hops: Vec<RouteHop>,
    /// The first of the queues that it would reach.
    pub queues: Vec<ReachedQueue>,
    pub queue_count: usize,
    /// Whether sending to this STOMP destination would declare its queue.
    pub declares_queue: bool,
    /// What becomes of the queue that the question names.
    pub expected: Option<ExpectedQueue>,
}

/// An exchange that the message would pass.
#[derive(Serialize, JsonSchema)]
pub struct RouteHop {
    pub exchange: Arc<str>,
    #[serde(rename = "type")]
    pub kind: &'static str,
    /// In milliseconds.
    pub delay: Option<u64>,
    pub alternate: Option<Box<str>>,
    pub bindings: Vec<TriedBinding>,
    pub binding_count: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct TriedBinding {
    #[serde(flatten)]
    pub definition: BindingDefinition,
    /// `followed`, `deselected`, `withheld` or `unmatched`.
    pub verdict: &'static str,
    /// Why the message does not follow it, in words that go on from "the binding".
    pub reason: Option<String>,
    /// Whether it misses by so little that it was probably meant to match.
    pub is_slip: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct ExpectedQueue {
    pub exists: bool,
    pub is_reached: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct ReachedQueue {
    pub name: Arc<str>,
    pub consumers: u32,
    pub messages_ready: u64,
    /// If the queue is full, `refuses` the message or `drops_oldest` for it.
    pub overflow: Option<&'static str>,
    /// Only a queue that is not full, but would be for some body that the broker accepts, has this.
    pub room: Option<QueueRoom>,
}

#[derive(Serialize, JsonSchema)]
pub struct QueueRoom {
    /// The largest body that fits.
    pub bytes: u64,
    /// What the queue does with a larger one: it `refuses` that, or `drops_oldest` for it.
    pub overflow: &'static str,
}
