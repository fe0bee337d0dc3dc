//! What passes only between the command line and the control socket.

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

#[derive(Serialize, Deserialize)]
pub struct MovedRetained {
    pub topic: String,
    /// The whole PUBLISH of MQTT 5, in base64.
    pub packet: String,
    /// Without this, a topic that has a message here keeps that.
    pub replaces: bool,
}

/// A line of the settings, for a broker that runs.
#[derive(Serialize, Deserialize)]
pub struct SettingChange {
    pub key: String,
    pub value: String,
}
