//! Links to other brokers. No address has a login, and times are in milliseconds since 1970.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct LinkInfo {
    pub id: String,
    pub vhost: Arc<str>,
    /// The name of the shovel or the bridge, or of what is federated.
    pub name: Arc<str>,
    /// `shovel`, `federated exchange`, `federated queue` or `bridge`.
    pub kind: String,
    /// The parameter that the link is made from. A bridge of `mosquitto.conf` has none.
    pub component: String,
    pub parameter: Option<Arc<str>>,
    /// The two ends in words. A bridge's messages may go both ways.
    pub source: String,
    pub destination: String,
    /// The user whose rights the link has.
    pub maker: Arc<str>,
    pub node: Arc<str>,
    pub state: LinkState,
    pub since: u64,
    /// How many messages have been passed on since the link was started, and how many a second.
    pub forwarded: u64,
    pub rate: f64,
    /// How many messages the destination has yet to confirm.
    pub pending: u64,
    /// It stays while the link runs again.
    pub last_error: Option<LinkError>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LinkState {
    Starting,
    Running,
    /// Both ends are connected, and the destination takes no messages.
    Blocked,
    Down,
    /// The link has come with a migration, which has not ended.
    Paused,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct LinkError {
    pub time: u64,
    pub text: String,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct ShovelInfo {
    pub node: Arc<str>,
    pub timestamp: String,
    pub name: Arc<str>,
    pub vhost: Arc<str>,
    #[serde(rename = "type")]
    pub kind: &'static str,
    /// `starting`, `running` or `terminated`.
    pub state: &'static str,
    /// `running` or `blocked`.
    pub blocked_status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub forwarded: u64,
    pub pending: u64,
    /// How many more messages it moves before it deletes itself, or `unlimited`.
    pub remaining: Value,
    pub src_protocol: &'static str,
    pub src_uri: String,
    pub dest_protocol: &'static str,
    pub dest_uri: String,
    /// The queues, exchanges and keys, such as `src_queue` and `dest_exchange_key`.
    #[serde(flatten)]
    pub places: BTreeMap<String, String>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct FederationLinkInfo {
    pub node: Arc<str>,
    pub id: String,
    pub vhost: Arc<str>,
    /// `exchange` or `queue`.
    #[serde(rename = "type")]
    pub kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exchange: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream_exchange: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream_queue: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumer_tag: Option<String>,
    pub upstream: Arc<str>,
    pub uri: String,
    /// `starting`, `running`, `error` or `shutdown`.
    pub status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub timestamp: String,
}
