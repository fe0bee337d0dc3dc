//! RabbitMQ's plugins, and what each is to FerryMQ.

use crate::service::Service;
use crate::text;

pub(super) struct Plugin {
    pub name: &'static str,
    pub kind: Kind,
    /// The plugin that is enabled along with it, as in RabbitMQ.
    pub needs: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// It can be switched on and off.
    Optional(Service),
    /// What it gives is always there.
    BuiltIn,
    /// It serves RabbitMQ's own workings.
    NoOp,
    Unsupported,
}

const MANAGEMENT: Option<&str> = Some("rabbitmq_management");
const PROMETHEUS: Option<&str> = Some("rabbitmq_prometheus");

const fn plugin(name: &'static str, kind: Kind, needs: Option<&'static str>) -> Plugin {
    Plugin { name, kind, needs }
}

const fn serving(name: &'static str, service: Service, needs: Option<&'static str>) -> Plugin {
    plugin(name, Kind::Optional(service), needs)
}

/// FerryMQ's own, for all of Open MQ's services. A file that came from RabbitMQ does not list it,
/// so its owner gets no ports that they did not have.
pub(super) const OPEN_MQ: &str = "ferrymq_open_mq";

pub(super) const PLUGINS: &[Plugin] = &[
    serving(OPEN_MQ, Service::Jms, None),
    serving("rabbitmq_management", Service::Management, None),
    serving("rabbitmq_mqtt", Service::Mqtt, None),
    serving("rabbitmq_prometheus", Service::Prometheus, None),
    serving("rabbitmq_stomp", Service::Stomp, None),
    serving("rabbitmq_web_mqtt", Service::WebMqtt, Some("rabbitmq_mqtt")),
    serving("rabbitmq_web_stomp", Service::WebStomp, Some("rabbitmq_stomp")),
    serving("rabbitmq_web_stomp_examples", Service::Examples, Some("rabbitmq_web_stomp")),
    plugin("rabbitmq_auth_backend_cache", Kind::BuiltIn, None),
    plugin("rabbitmq_auth_backend_http", Kind::BuiltIn, None),
    plugin("rabbitmq_auth_backend_ldap", Kind::BuiltIn, None),
    plugin("rabbitmq_auth_backend_oauth2", Kind::BuiltIn, None),
    plugin("rabbitmq_auth_mechanism_ssl", Kind::BuiltIn, None),
    plugin("rabbitmq_consistent_hash_exchange", Kind::BuiltIn, None),
    plugin("rabbitmq_delayed_message_exchange", Kind::BuiltIn, None),
    plugin("rabbitmq_event_exchange", Kind::BuiltIn, None),
    plugin("rabbitmq_exchange_federation", Kind::BuiltIn, None),
    plugin("rabbitmq_federation", Kind::BuiltIn, None),
    plugin("rabbitmq_federation_management", Kind::BuiltIn, MANAGEMENT),
    plugin("rabbitmq_federation_prometheus", Kind::BuiltIn, PROMETHEUS),
    plugin("rabbitmq_queue_federation", Kind::BuiltIn, None),
    plugin("rabbitmq_shovel", Kind::BuiltIn, None),
    plugin("rabbitmq_shovel_management", Kind::BuiltIn, MANAGEMENT),
    plugin("rabbitmq_shovel_prometheus", Kind::BuiltIn, PROMETHEUS),
    plugin("rabbitmq_management_agent", Kind::BuiltIn, None),
    plugin("rabbitmq_random_exchange", Kind::BuiltIn, None),
    plugin("rabbitmq_web_dispatch", Kind::BuiltIn, None),
    plugin("rabbitmq_aws", Kind::NoOp, None),
    plugin("rabbitmq_peer_discovery_aws", Kind::NoOp, None),
    plugin("rabbitmq_peer_discovery_common", Kind::NoOp, None),
    plugin("rabbitmq_peer_discovery_consul", Kind::NoOp, None),
    plugin("rabbitmq_peer_discovery_etcd", Kind::NoOp, None),
    plugin("rabbitmq_peer_discovery_k8s", Kind::NoOp, None),
    plugin("rabbitmq_top", Kind::NoOp, MANAGEMENT),
    plugin("rabbitmq_amqp1_0", Kind::Unsupported, None),
    plugin("rabbitmq_auth_backend_internal_loopback", Kind::Unsupported, None),
    plugin("rabbitmq_jms_topic_exchange", Kind::Unsupported, None),
    plugin("rabbitmq_recent_history_exchange", Kind::Unsupported, None),
    plugin("rabbitmq_sharding", Kind::Unsupported, None),
    plugin("rabbitmq_stream", Kind::Unsupported, None),
    plugin("rabbitmq_stream_management", Kind::Unsupported, MANAGEMENT),
    plugin("rabbitmq_tracing", Kind::Unsupported, MANAGEMENT),
    plugin("rabbitmq_trust_store", Kind::Unsupported, None),
    plugin("rabbitmq_web_mqtt_examples", Kind::Unsupported, Some("rabbitmq_web_mqtt")),
];

pub(super) fn find(name: &str) -> Option<&'static Plugin> {
    PLUGINS.iter().find(|plugin| plugin.name == name)
}

/// `name`, and all that comes with it.
pub(super) fn with_needs(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| find(name)?.needs)
}

/// Why FerryMQ cannot give what `name` asks for.
pub(crate) fn why_unavailable(name: &str) -> Option<String> {
    match find(name) {
        Some(plugin) => {
            (plugin.kind == Kind::Unsupported).then(|| format!("FerryMQ does not have {name}"))
        }
        None => {
            let names = PLUGINS.iter().map(|plugin| plugin.name);
            let full = format!("rabbitmq_{}", name.trim_start_matches("rabbitmq_"));
            let (nearest, _) = text::nearest(&full, names)?;
            Some(format!("{name:?} is not a plugin that FerryMQ knows; the nearest is {nearest}"))
        }
    }
}
