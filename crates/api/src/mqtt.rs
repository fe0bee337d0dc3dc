//! MQTT sessions and retained messages. Times are in milliseconds since 1970.

use std::num::NonZeroU32;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use crate::{ConnectionSummary, MessageInfo};

#[derive(Serialize, JsonSchema)]
pub struct MqttSessionInfo {
    pub client_id: Arc<str>,
    pub vhost: Arc<str>,
    /// Only the sessions of a cluster have this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Arc<str>>,
    pub connected: bool,
    pub connection_details: Option<ConnectionSummary>,
    pub user: Option<Arc<str>>,
    /// In seconds.
    pub expiry_interval: u32,
    pub expires_at: Option<u64>,
    pub subscriptions: Vec<MqttSubscription>,
    pub queues: Vec<Arc<str>>,
    pub messages_ready: u64,
    pub messages_in_flight: usize,
    pub messages_dropped: u64,
    pub will_topic: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct MqttSubscription {
    pub filter: Arc<str>,
    pub qos: u8,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub identifier: Option<NonZeroU32>,
}

#[derive(Serialize, JsonSchema)]
pub struct RetainedMessage {
    #[serde(flatten)]
    pub message: MessageInfo,
    pub qos: u8,
    pub expires_at: Option<u64>,
}
