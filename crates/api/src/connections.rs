//! Connections of every protocol, their channels and their consumers.

use std::net::IpAddr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Object, Rate, TrafficStats};

/// The fields by which commands choose connections.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ConnectionIdentity {
    pub name: String,
    pub node: Arc<str>,
    pub user: Arc<str>,
    pub vhost: Arc<str>,
}

#[derive(Serialize, JsonSchema)]
pub struct ConnectionInfo {
    #[serde(flatten)]
    pub identity: ConnectionIdentity,
    #[serde(rename = "type")]
    pub kind: &'static str,
    /// `running`, or during an alarm `blocking` or `blocked`.
    pub state: &'static str,
    pub protocol: String,
    pub auth_mechanism: &'static str,
    pub host: IpAddr,
    pub port: u16,
    pub peer_host: IpAddr,
    pub peer_port: u16,
    pub ssl: bool,
    pub ssl_protocol: Option<&'static str>,
    pub ssl_cipher: Option<String>,
    pub peer_cert_subject: Option<String>,
    pub peer_cert_issuer: Option<String>,
    pub peer_cert_validity: Option<String>,
    /// In milliseconds since 1970.
    pub connected_at: u64,
    /// The heartbeat, in seconds.
    pub timeout: u32,
    pub frame_max: u32,
    pub channel_max: u16,
    pub channels: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_provided_name: Option<String>,
    pub client_properties: Object,
    pub recv_oct: u64,
    pub recv_oct_details: Rate,
    pub send_oct: u64,
    pub send_oct_details: Rate,
    /// How many reads and writes have moved those bytes.
    pub recv_cnt: u64,
    pub send_cnt: u64,
    pub message_stats: TrafficStats,
}

#[derive(Serialize, JsonSchema)]
pub struct ConnectionDetails {
    #[serde(flatten)]
    pub connection: ConnectionInfo,
    pub consumer_details: Vec<ConsumerWithBindings>,
}

#[derive(Serialize, JsonSchema)]
pub struct ConnectionSummary {
    pub name: String,
    pub peer_host: IpAddr,
    pub peer_port: u16,
}

#[derive(Serialize, JsonSchema)]
pub struct ChannelInfo {
    pub name: String,
    pub number: u16,
    pub vhost: Arc<str>,
    pub user: Arc<str>,
    pub node: Arc<str>,
    pub state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_since: Option<String>,
    pub connection_details: ConnectionSummary,
    pub confirm: bool,
    pub transactional: bool,
    pub prefetch_count: u16,
    pub global_prefetch_count: u16,
    pub consumer_count: usize,
    pub messages_unacknowledged: usize,
    pub messages_unconfirmed: u64,
    pub messages_uncommitted: usize,
    pub acks_uncommitted: usize,
    pub message_stats: TrafficStats,
}

#[derive(Serialize, JsonSchema)]
pub struct ChannelDetails {
    #[serde(flatten)]
    pub channel: ChannelInfo,
    pub consumer_details: Vec<ConsumerInfo>,
}

#[derive(Serialize, JsonSchema)]
pub struct ConsumerInfo {
    pub consumer_tag: String,
    pub queue: QueueName,
    pub channel_details: ConsumerChannel,
    pub ack_required: bool,
    pub prefetch_count: u32,
    pub exclusive: bool,
    pub active: bool,
    /// `up`, or `waiting` behind a single active consumer.
    pub activity_status: &'static str,
    pub arguments: Object,
    /// In milliseconds. It is null if there is none.
    pub consumer_timeout: Option<u64>,
    pub messages_unacknowledged: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct QueueName {
    pub name: Arc<str>,
    pub vhost: Arc<str>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum ConsumerChannel {
    Connected {
        name: String,
        number: u16,
        connection_name: String,
        peer_host: IpAddr,
        peer_port: u16,
        protocol: String,
        user: Arc<str>,
        node: Arc<str>,
    },
    /// The consumer belongs to no connection.
    Unconnected {},
}

#[derive(Serialize, JsonSchema)]
pub struct ConsumerWithBindings {
    #[serde(flatten)]
    pub consumer: ConsumerInfo,
    /// The first of the bindings that feed its queue.
    pub bindings: Vec<BindingSource>,
    pub binding_count: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct BindingSource {
    pub source: Arc<str>,
    pub routing_key: Box<str>,
    /// The filter as its client wrote it, if the binding is an MQTT subscription.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<Box<str>>,
}
