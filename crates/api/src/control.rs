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
    /// The whole PUBLISH of MQTT 5, in base64. With none, the topic is cleared.
    pub packet: Option<String>,
    /// For a topic that has been copied before, the times between which that was. It changes only if it
    /// still has that copy. Any other changes only if it has no message.
    pub copied_between: Option<[u64; 2]>,
}

/// A line of the settings, for a broker that runs.
#[derive(Serialize, Deserialize)]
pub struct SettingChange {
    pub key: String,
    pub value: String,
}
