//! What passes only between the command line and the control socket.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PluginState {
    pub name: String,
    pub enabled: bool,
}

#[derive(Serialize, Deserialize)]
pub struct PluginChange {
    pub names: Vec<String>,
    pub enabled: bool,
}

#[derive(Serialize, Deserialize)]
pub struct PasswordCheck {
    pub username: String,
    pub password: String,
}

/// Messages that come from another broker, for one queue.
#[derive(Serialize, Deserialize)]
pub struct Deposit {
    pub messages: Vec<MovedMessage>,
}

#[derive(Serialize, Deserialize)]
pub struct MovedMessage {
    pub exchange: String,
    pub routing_key: String,
    /// In base64, as AMQP encodes them.
    pub properties: String,
    /// In base64.
    pub payload: String,
    /// How much of its time to live it has used at the other broker.
    pub age_ms: u64,
}

/// A queue or a topic, as Open MQ's tools see it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DestinationInfo {
    pub name: Arc<str>,
    #[serde(rename = "type")]
    pub kind: DestinationKind,
    pub temporary: bool,
    pub consumers: u64,
    pub messages: u64,
    pub unacknowledged: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DestinationKind {
    Queue,
    Topic,
}
