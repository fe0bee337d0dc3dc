//! What is wrong now, and what has lately happened. Times are in milliseconds since 1970.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub kind: FindingKind,
    pub severity: Severity,
    /// What is wrong, in whole sentences.
    pub problem: String,
    /// What to do about it.
    pub advice: String,
    /// The node that has found it.
    pub node: Arc<str>,
    #[serde(flatten)]
    pub subject: FindingSubject,
}

/// What a finding is about. It has those of the fields that apply.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct FindingSubject {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exchange: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routing_key: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_host: Option<IpAddr>,
}

/// A list has each node's first finding of each kind in this order, and then the others. What goes
/// on comes before what has happened.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    ClusterDegraded,
    MemoryAlarm,
    DiskAlarm,
    CertificateExpiry,
    LinkDown,
    ConsumersStuck,
    NoConsumer,
    SharedClientId,
    RedeliveryLoop,
    ClientRefused,
    OfflineBacklog,
    DeadLetterRoute,
    AlternateExchange,
    Discards,
    Unroutable,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The broker does not serve as it should.
    Critical,
    Warning,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct ClientEventInfo {
    pub time: u64,
    /// `connected`, `closed` by the client, `dropped`, or `refused`.
    pub kind: &'static str,
    pub reason: Option<String>,
    /// How often it has happened in a row. The time is that of the last.
    pub count: u32,
    pub client_id: Option<Arc<str>>,
    pub user: Option<Arc<str>>,
    pub vhost: Option<Arc<str>>,
    pub protocol: &'static str,
    pub peer_host: IpAddr,
    pub peer_port: u16,
    pub node: Arc<str>,
}

/// Figures by their time, and then by their name. A rate is the mean since the time before.
pub type Samples = BTreeMap<u64, BTreeMap<String, f64>>;

#[derive(Default, Serialize, JsonSchema)]
pub struct History {
    pub samples: Samples,
    /// The memory and the free disk of the node that answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_samples: Option<Samples>,
}
