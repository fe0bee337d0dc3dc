//! What `imqcmd` asks for, and is told.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A queue or a topic, as Open MQ's tools see it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DestinationInfo {
    pub name: Arc<str>,
    #[serde(rename = "type")]
    pub kind: DestinationKind,
    pub temporary: bool,
    /// Whether it survives a restart.
    pub durable: bool,
    pub limits: DestinationLimits,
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

impl DestinationKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Topic => "topic",
        }
    }
}

/// What a queue was declared with. A policy may limit it further.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct DestinationLimits {
    pub max_messages: Option<u64>,
    pub max_bytes: Option<u64>,
    pub rejects_newest: bool,
    pub has_one_active_consumer: bool,
}

impl DestinationLimits {
    /// What a full queue does, by Open MQ's name.
    pub fn behavior(&self) -> &'static str {
        if self.rejects_newest { "REJECT_NEWEST" } else { "REMOVE_OLDEST" }
    }
}

/// A durable subscription.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DurableInfo {
    /// A shared subscription may have none.
    pub client_id: String,
    pub name: String,
    pub topic: String,
    pub is_shared: bool,
    pub consumers: u64,
    pub messages: u64,
}

#[derive(Serialize, Deserialize)]
pub struct DurableName {
    pub client_id: String,
    pub name: String,
}
