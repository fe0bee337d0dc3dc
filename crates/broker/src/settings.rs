//! What an operator can set in the core.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::Realms;
use ferrymq_login::{GUEST, LoginSettings};
use ferrymq_message::{Limits, Refusal, RefusalKind};
use ferrymq_queue::QueueType;

#[derive(Debug, Clone)]
pub struct Settings {
    /// Whether a new data folder starts with the following user and virtual host.
    pub seeds_defaults: bool,
    pub default_user: String,
    pub default_password: String,
    pub default_tags: Vec<String>,
    /// The patterns for configure, write and read.
    pub default_permissions: [String; 3],
    pub default_vhost: String,
    pub login: LoginSettings,
    /// What Mosquitto's files hold at the start.
    pub realms: Option<Arc<Realms>>,
    /// The longest body, in bytes.
    pub max_message_size: u32,
    pub limits: Limits,
    /// The topic exchange that MQTT publishes to and subscribes on.
    pub mqtt_exchange: String,
    /// How often the figures under `$SYS` are renewed. With `None` there are none.
    pub sys_interval: Option<Duration>,
    /// How long a consumer may hold a delivery unsettled, unless its queue says otherwise.
    pub consumer_timeout: Option<Duration>,
    /// About how many bytes a connection may hold unsettled.
    pub max_unacked_size: usize,
    /// The default type of queue in virtual hosts that name none.
    pub default_queue_type: QueueType,
    /// The cluster's name, until the global parameter of that name is set.
    pub cluster_name: Option<String>,
    /// Whether the log tells of each connection that starts, or ends without a fault.
    pub logs_connections: bool,
    /// The virtual host that hears the events of all others too.
    pub event_vhost: Option<String>,
    /// In a cluster, the definitions of new MQTT sessions go to shards once their virtual host has so many queues.
    pub shard_sessions_at: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            seeds_defaults: true,
            default_user: GUEST.to_owned(),
            default_password: GUEST.to_owned(),
            default_tags: vec!["administrator".to_owned()],
            default_permissions: [".*"; 3].map(str::to_owned),
            default_vhost: "/".to_owned(),
            login: LoginSettings::default(),
            realms: None,
            max_message_size: 16 << 20,
            limits: Limits::default(),
            mqtt_exchange: "amq.topic".to_owned(),
            sys_interval: Some(Duration::from_secs(10)),
            consumer_timeout: Some(Duration::from_secs(30 * 60)),
            max_unacked_size: 40 << 20,
            default_queue_type: QueueType::Classic,
            cluster_name: None,
            logs_connections: true,
            event_vhost: None,
            shard_sessions_at: 100_000,
        }
    }
}

impl Settings {
    /// Lets a protocol refuse a body by its declared size, before any of it has come.
    #[inline]
    pub fn check_message_size(&self, size: u64) -> Result<(), Refusal> {
        let max = self.max_message_size;
        if size > max.into() {
            return Err(RefusalKind::PreconditionFailed.because(format_args!(
                "message size {size} is larger than configured max size {max}"
            )));
        }
        Ok(())
    }
}
