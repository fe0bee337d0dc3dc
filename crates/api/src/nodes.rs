//! The broker as a whole, its nodes and its cluster.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ChurnRates, Depths, TrafficStats};

#[derive(Serialize, JsonSchema)]
pub struct Overview {
    #[serde(flatten)]
    pub summary: BrokerSummary,
    pub management_version: &'static str,
    /// It is empty. Strict clients insist on this field, and on the next three.
    pub erlang_version: &'static str,
    pub erlang_full_version: &'static str,
    pub statistics_db_event_queue: u64,
    pub rates_mode: &'static str,
    pub cluster_name: String,
    pub default_queue_type: &'static str,
    pub exchange_types: Vec<ExchangeType>,
    pub message_stats: TrafficStats,
    pub queue_totals: Depths,
    #[serde(flatten)]
    pub monitoring: Option<MonitoringTotals>,
}

/// The part of the overview that commands read.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BrokerSummary {
    pub product_name: String,
    pub product_version: String,
    pub rabbitmq_version: String,
    /// The node that answers.
    pub node: Arc<str>,
    pub object_totals: ObjectTotals,
    /// Those of every node. It needs the tag `monitoring`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listeners: Option<Vec<ListenerInfo>>,
}

impl BrokerSummary {
    /// The listeners of the node that answers.
    pub fn own_listeners(&self) -> impl Iterator<Item = &ListenerInfo> {
        self.listeners.iter().flatten().filter(|it| it.node == self.node)
    }
}

/// These need the tag `monitoring`.
#[derive(Serialize, JsonSchema)]
pub struct MonitoringTotals {
    pub messages_delayed: u64,
    pub message_stats_by_protocol: BTreeMap<&'static str, TrafficStats>,
    pub churn_rates: ChurnRates,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ObjectTotals {
    pub connections: usize,
    pub channels: usize,
    pub consumers: u64,
    pub exchanges: usize,
    pub queues: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListenerInfo {
    pub node: Arc<str>,
    /// By RabbitMQ's name, such as `amqp/ssl` or `http/web-stomp`.
    pub protocol: String,
    /// FerryMQ's name for it, such as `Web STOMP`.
    #[serde(default)]
    pub service: String,
    pub ip_address: IpAddr,
    pub port: u16,
    pub tls: bool,
    pub path: String,
    /// Whether its logins come from `mosquitto.conf`, so that it takes no account.
    #[serde(default)]
    pub in_realm: bool,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ExchangeType {
    pub name: String,
    pub description: String,
    pub enabled: bool,
}

/// A node that gives no answer has only its name, its type and `running`.
#[derive(Clone, Serialize, JsonSchema)]
pub struct NodeInfo {
    pub name: Arc<str>,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub running: bool,
    #[serde(flatten)]
    pub status: Option<NodeStatus>,
    #[serde(flatten)]
    pub churn: Option<ChurnRates>,
}

// Nodes send this to each other in an encoding that cannot flatten a field.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeStatus {
    pub being_drained: bool,
    pub partitions: Vec<String>,
    pub os_pid: String,
    /// In milliseconds.
    pub uptime: u64,
    pub processors: usize,
    pub db_dir: String,
    pub enabled_plugins: Vec<String>,
    pub exchange_types: Vec<ExchangeType>,
    pub rates_mode: String,
    pub mem_used: u64,
    pub mem_limit: u64,
    pub mem_alarm: bool,
    /// It is null if the disk cannot be measured.
    pub disk_free: Option<u64>,
    pub disk_free_limit: u64,
    pub disk_free_alarm: bool,
    pub disk_free_alarm_cause: Option<String>,
    pub fd_used: u64,
    pub fd_total: u64,
    /// The connections and listeners. They share `sockets_total`, the limit of descriptors, with the files.
    pub sockets_used: u64,
    pub sockets_total: u64,
    /// The tasks, of which each connection is one. So that limit holds for them too.
    pub proc_used: u64,
    pub proc_total: u64,
    /// The tasks that wait for a thread.
    pub run_queue: u64,
    pub rabbitmq_version: String,
    pub mem_calculation_strategy: String,
    pub config_files: Vec<String>,
    pub log_files: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct NodeMemory<Total> {
    pub memory: MemoryBreakdown<Total>,
}

/// In bytes, or else in percent of the total.
#[derive(Serialize, JsonSchema)]
pub struct MemoryBreakdown<Total> {
    /// The classic queues, with their messages.
    pub queue_procs: u64,
    pub quorum_queue_procs: u64,
    pub stream_queue_procs: u64,
    /// All else.
    pub other_system: u64,
    pub strategy: &'static str,
    pub total: Total,
}

/// The three are the same: what the process has in memory.
#[derive(Serialize, JsonSchema)]
pub struct MemoryTotals {
    pub rss: u64,
    pub allocated: u64,
    pub erlang: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ClusterInfo {
    pub name: String,
    /// The node that answers.
    pub node: Arc<str>,
    pub clustered: bool,
    pub quorum: bool,
    pub nodes: Vec<ClusterNode>,
    /// The owner of each shard.
    pub shards: Vec<Option<Arc<str>>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ClusterNode {
    pub name: Arc<str>,
    pub running: bool,
    /// How many it owns.
    pub shards: usize,
}

/// A feature that FerryMQ has, under the name of RabbitMQ's flag for it.
#[derive(Serialize, JsonSchema)]
pub struct FeatureFlag {
    pub name: &'static str,
    pub desc: &'static str,
    /// It is always `enabled`.
    pub state: &'static str,
    /// It is always `required`.
    pub stability: &'static str,
    /// It is empty. Strict clients insist on this field, and on the next.
    pub doc_url: &'static str,
    pub provided_by: &'static str,
}

/// The part of a node that commands read. One that gives no answer has no alarm.
#[derive(Deserialize)]
pub struct NodeAlarms {
    pub name: Arc<str>,
    #[serde(default)]
    pub mem_alarm: bool,
    #[serde(default)]
    pub disk_free_alarm: bool,
}
