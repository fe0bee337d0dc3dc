//! Messages, and the outcomes of sending them. Times are in milliseconds since 1970.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ErrorBody, Object};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct MessageContent {
    pub exchange: String,
    pub routing_key: String,
    pub payload: String,
    /// The size of the whole body, of which `payload` may be only the start.
    pub payload_bytes: usize,
    pub payload_encoding: PayloadEncoding,
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PayloadEncoding {
    String,
    Base64,
}

#[derive(Serialize, JsonSchema)]
pub struct MessageProperties {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_encoding: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers: Option<Object>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery_mode: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expiration: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_id: Option<String>,
    /// In seconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "type")]
    pub kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
}

/// A message that a get has taken from a queue.
#[derive(Serialize, JsonSchema)]
pub struct FetchedMessage {
    #[serde(flatten)]
    pub content: MessageContent,
    pub properties: MessageProperties,
    pub redelivered: bool,
    /// How many are left in the queue.
    pub message_count: u64,
}

/// A message, with what RabbitMQ's API does not tell.
#[derive(Serialize, JsonSchema)]
pub struct MessageInfo {
    #[serde(flatten)]
    pub summary: MessageSummary,
    pub properties: MessageProperties,
    pub published_at: u64,
    /// How it was published, if that was by MQTT.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mqtt: Option<MqttFlags>,
}

#[derive(Serialize, JsonSchema)]
pub struct MqttFlags {
    pub qos: u8,
    pub retain: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct MessageSummary {
    #[serde(flatten)]
    pub content: MessageContent,
    /// As MQTT subscribers see it.
    pub topic: String,
}

#[derive(Serialize, JsonSchema)]
pub struct PeekedMessage {
    #[serde(flatten)]
    pub message: MessageInfo,
    pub redelivered: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Published {
    /// Whether any queue took the message.
    pub routed: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Replayed {
    pub replayed: u64,
    /// How many could not be sent back.
    pub left: u64,
    /// Why the first of those could not.
    pub reason: Option<String>,
}

/// One line of the endless body of `/api/live`.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum LiveLine {
    Message(Box<LiveMessage>),
    Dropped(Dropped),
    /// The last line, which says why the body ends.
    End(ErrorBody),
}

#[derive(Serialize, JsonSchema)]
pub struct LiveMessage {
    #[serde(flatten)]
    pub message: MessageInfo,
    pub seen_at: u64,
    /// The protocol that it came by.
    pub origin: &'static str,
    pub delayed: bool,
    /// Whether one of its queues was full, and refused it.
    pub refused: bool,
    /// The first of the queues that it was routed to.
    pub queues: Vec<String>,
    pub queue_count: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Dropped {
    /// How many messages went by too fast to be shown.
    pub dropped: u64,
}
