//! Counts of messages and of other events. Each has its rate beside it, under `_details`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Rate {
    /// For each second.
    pub rate: f64,
}

/// How many messages there are.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Depths {
    pub messages: u64,
    pub messages_details: Rate,
    pub messages_ready: u64,
    pub messages_ready_details: Rate,
    pub messages_unacknowledged: u64,
    pub messages_unacknowledged_details: Rate,
}

#[derive(Serialize, JsonSchema)]
pub struct MessageFlow {
    pub publish: u64,
    pub publish_details: Rate,
    pub deliver: u64,
    pub deliver_details: Rate,
    pub deliver_no_ack: u64,
    pub deliver_no_ack_details: Rate,
    pub get: u64,
    pub get_details: Rate,
    pub get_no_ack: u64,
    pub get_no_ack_details: Rate,
    pub get_empty: u64,
    pub get_empty_details: Rate,
    pub deliver_get: u64,
    pub deliver_get_details: Rate,
    pub redeliver: u64,
    pub redeliver_details: Rate,
    pub ack: u64,
    pub ack_details: Rate,
}

#[derive(Serialize, JsonSchema)]
pub struct QueueStats {
    #[serde(flatten)]
    pub flow: MessageFlow,
    pub rejected: u64,
    pub rejected_details: Rate,
    pub expired: u64,
    pub expired_details: Rate,
    pub maxlen: u64,
    pub maxlen_details: Rate,
    pub delivery_limit: u64,
    pub delivery_limit_details: Rate,
    pub dropped_qos0: u64,
    pub dropped_qos0_details: Rate,
}

/// The messages of a channel, a connection, a virtual host, a protocol or the whole broker.
#[derive(Serialize, JsonSchema)]
pub struct TrafficStats {
    #[serde(flatten)]
    pub flow: MessageFlow,
    pub confirm: u64,
    pub confirm_details: Rate,
    pub drop_unroutable: u64,
    pub drop_unroutable_details: Rate,
    pub return_unroutable: u64,
    pub return_unroutable_details: Rate,
}

#[derive(Serialize, JsonSchema)]
pub struct ExchangeStats {
    pub publish_in: u64,
    pub publish_in_details: Rate,
    pub publish_out: u64,
    pub publish_out_details: Rate,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ChurnRates {
    pub connection_created: u64,
    pub connection_created_details: Rate,
    pub connection_closed: u64,
    pub connection_closed_details: Rate,
    pub channel_created: u64,
    pub channel_created_details: Rate,
    pub channel_closed: u64,
    pub channel_closed_details: Rate,
    pub queue_declared: u64,
    pub queue_declared_details: Rate,
    pub queue_created: u64,
    pub queue_created_details: Rate,
    pub queue_deleted: u64,
    pub queue_deleted_details: Rate,
}
