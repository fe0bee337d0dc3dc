//! What operators can set.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_net::ClientTls;

use crate::bridge::spec::BridgeSpec;

#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// What an `amqps` URI has, unless its query says otherwise.
    pub amqp_tls: ClientTls,
    /// The bridges of `mosquitto.conf` by name, and their virtual host.
    pub bridges: BTreeMap<String, Arc<BridgeSpec>>,
    pub bridge_vhost: String,
    /// Their client ids start with this.
    pub host_name: String,
}
