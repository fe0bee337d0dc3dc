//! What operators can set.

use std::sync::Arc;

use ferrymq_access::CertificateName;
use ferrymq_message::Qos;

#[derive(Debug, Clone)]
pub struct Settings {
    /// Whether a client with no user name is let in.
    pub allow_anonymous: bool,
    /// Whether such a client logs in by its certificate, if it has shown one.
    pub certificate_login: bool,
    /// The name in its certificate that its client id must then equal.
    pub certificate_client_id: Option<CertificateName>,
    /// The virtual host for a user name that has no `vhost:` before it.
    pub vhost: String,
    /// How many deliveries a client may have unacknowledged. Zero leaves that to the client.
    pub prefetch: u16,
    /// How many publications an MQTT 5 client may have unacknowledged.
    pub receive_maximum: u16,
    /// The limit in seconds, or `u32::MAX` for none. A persistent session of MQTT 3 gets this long.
    pub max_session_expiry: u32,
    /// The limit in seconds, or zero for none.
    pub max_keep_alive: u16,
    /// How many QoS 0 messages wait for a client that is not reading. Zero is all of them.
    pub mailbox_soft_limit: u32,
    pub max_connect_size: usize,
    /// The limit for later packets, if it is less than the longest body that the broker takes.
    pub max_packet_size: Option<usize>,
    /// How many topic aliases a connection has, in each direction.
    pub max_aliases: u16,
    /// Whether a client that lacks the permission for a topic or filter loses its connection.
    pub disconnects_on_refusal: bool,
    pub max_qos: Qos,
    pub allows_retain: bool,
    /// Whether a client may leave its id to the broker, and how such an id starts.
    pub assigns_client_ids: bool,
    pub assigned_id_prefix: String,
    /// How every client id has to start.
    pub client_id_prefix: String,
    /// Whether the client is a bridge within the broker, which stops at an alarm by itself.
    pub ignores_alarms: bool,
    /// With this, clients log in to a realm, and the settings about other logins do not count.
    pub realm: Option<RealmSettings>,
}

#[derive(Debug, Clone, Default)]
pub struct RealmSettings {
    pub name: Arc<str>,
    /// The name in a client's certificate that is its user, whatever its CONNECT says.
    pub certificate_name: Option<CertificateName>,
    pub user_is_client_id: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            allow_anonymous: true,
            certificate_login: false,
            certificate_client_id: None,
            vhost: "/".to_owned(),
            prefetch: 10,
            receive_maximum: 8192,
            max_session_expiry: u32::MAX,
            max_keep_alive: 0,
            mailbox_soft_limit: 200,
            // Room for a will, a client id and a password, each of the greatest length there is.
            max_connect_size: 256 << 10,
            max_packet_size: None,
            max_aliases: 16,
            disconnects_on_refusal: true,
            max_qos: Qos::ExactlyOnce,
            allows_retain: true,
            assigns_client_ids: true,
            assigned_id_prefix: String::new(),
            client_id_prefix: String::new(),
            ignores_alarms: false,
            realm: None,
        }
    }
}
