//! What an operator can set in the core.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{CertificateName, HashAlgorithm, TokenVerifier};
use ferrymq_message::{Limits, Refusal, RefusalKind};
use ferrymq_queue::QueueType;

const GUEST: &str = "guest";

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
    /// Users who may log in only from the broker's own machine.
    pub loopback_users: Vec<String>,
    /// That machine's name, which a request may give in place of `localhost`.
    pub host_name: Option<String>,
    /// The user name and password of a client that gives none.
    pub anonymous_login: Option<(String, String)>,
    /// The name and password of an application server that has started the broker. That login has
    /// every right, but only from this machine and where a listener admits it.
    pub local_administrator: Option<(String, String)>,
    /// The algorithm for passwords that are set from now on.
    pub password_hashing: HashAlgorithm,
    /// Which name in a client's certificate is its user.
    pub certificate_name: CertificateName,
    /// Whether the catalogue's users can log in.
    pub uses_accounts: bool,
    pub tokens: Option<Arc<dyn TokenVerifier>>,
    /// The longest body, in bytes.
    pub max_message_size: u32,
    pub limits: Limits,
    /// The topic exchange that MQTT publishes to and subscribes on.
    pub mqtt_exchange: String,
    /// How long a consumer may hold a delivery unsettled, unless its queue says otherwise.
    pub consumer_timeout: Option<Duration>,
    /// About how many bytes a connection may hold unsettled.
    pub max_unacked_size: usize,
    /// The default type of queue in virtual hosts that name none.
    pub default_queue_type: QueueType,
    /// The cluster's name, until the global parameter of that name is set.
    pub cluster_name: Option<String>,
    /// The virtual host that hears the events of all others too.
    pub event_vhost: Option<String>,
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
            loopback_users: vec![GUEST.to_owned()],
            host_name: None,
            anonymous_login: Some((GUEST.to_owned(), GUEST.to_owned())),
            local_administrator: None,
            password_hashing: HashAlgorithm::default(),
            certificate_name: CertificateName::default(),
            uses_accounts: true,
            tokens: None,
            max_message_size: 16 << 20,
            limits: Limits::default(),
            mqtt_exchange: "amq.topic".to_owned(),
            consumer_timeout: Some(Duration::from_secs(30 * 60)),
            max_unacked_size: 40 << 20,
            default_queue_type: QueueType::Classic,
            cluster_name: None,
            event_vhost: None,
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
