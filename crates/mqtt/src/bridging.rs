//! What FerryMQ adds to MQTT between two of its own kind, so that no message goes round in a circle.
//!
//! A bridge that speaks MQTT 5 asks for the broker's id as it connects. Each message then carries the
//! brokers that it has been at. A bridge that speaks MQTT 3 first unsubscribes from [`PROBE`], which
//! means nothing to another broker. FerryMQ answers with a message, and the bridge goes over to MQTT 5.

use ferrymq_broker::Broker;

pub const PROBE: &str = "$ferrymq/bridge";
/// A user property of CONNECT, where it is empty, and of CONNACK.
pub(crate) const BROKER_ID: &str = "x-ferrymq-broker";
/// A user property of PUBLISH. It is kept as a header, and MQTT gives it only to those bridges.
pub(crate) const PATH: &str = "x-bridge-path";

/// Each virtual host counts as a broker of its own. The id has no comma.
pub(crate) fn id_of(broker: &Broker, vhost: &str) -> String {
    format!("{}-{:08x}", broker.catalog.cluster_id(), crc32fast::hash(vhost.as_bytes()))
}
