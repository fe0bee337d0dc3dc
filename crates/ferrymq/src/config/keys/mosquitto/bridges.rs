//! Mosquitto's keys for bridges. Each counts for the last `connection` before it.

use std::collections::HashSet;
use std::sync::Arc;

use ferrymq_links::{BridgeKeyError, BridgeSpec};
use sysinfo::System;

use super::values::input;
use crate::config::Config;
use crate::config::keys::{Key, key};
use crate::config::value::{Parsed, Value, ValueError, expected};

const MAX_BRIDGES: usize = 1000;

pub(super) const KEYS: &[Key] = &[
    key("connection", "", "Starts a [bridge](links.md#mqtt-bridges), and names it", start),
    key("{address,addresses}", "", "One or more of `host` or `host:port`", set),
    key(
        "round_robin",
        "false",
        "With `true`, the bridge does not go back to its first address",
        set,
    ),
    key(
        "topic",
        "",
        "A pattern, then `out`, `in` or `both`, the QoS, and the local and remote prefixes",
        set,
    ),
    key(
        "{remote_clientid,clientid}",
        "",
        "The client id there, if not the host's name, a dot and the bridge's",
        set,
    ),
    key("local_clientid", "", "The id of the session here, if not `local.` and the one there", set),
    key("{remote_username,username,remote_password,password}", "", "The login there", set),
    key(
        "{local_username,local_password}",
        "",
        "A bridge has every right here, as in Mosquitto, and needs neither",
        |it, _| current(it).map(drop),
    ),
    key("bridge_protocol_version", "mqttv311", "Or `mqttv31`, or `mqttv50`", set),
    key(
        "try_private",
        "true",
        "Whether MQTT 3 says that it is a bridge, so that it gets no echo",
        set,
    ),
    key(
        "cleansession",
        "false",
        "With `true`, the far side keeps nothing while the bridge is down",
        set,
    ),
    key(
        "local_cleansession",
        "false",
        "The same for this side. It does not follow `cleansession`",
        set,
    ),
    key(
        "bridge_session_expiry_interval",
        "",
        "For how many seconds the far side keeps the session in MQTT 5, if not for ever",
        set,
    ),
    key("keepalive_interval", "60", "In seconds, and at least 5", set),
    key(
        "restart_timeout",
        "1 30",
        "The first wait after a failure and the longest, in seconds",
        set,
    ),
    key(
        "start_type",
        "automatic",
        "With `once`, the bridge does not connect again. `lazy` gets a warning",
        |it, value| {
            if value.is("lazy") {
                return Err(ValueError::Ignored("a bridge stays connected"));
            }
            set(it, value)
        },
    ),
    key(
        "notifications",
        "true",
        "Whether the bridge publishes `1` and `0` as it goes up and down",
        set,
    ),
    key("notifications_local_only", "false", "With `true`, it does so only here", set),
    key("notification_topic", "", "Their topic, if not `$SYS/broker/connection/ID/state`", set),
    key(
        "bridge_outgoing_retain",
        "true",
        "With `false`, no message is retained at the far side",
        set,
    ),
    key(
        "bridge_attempt_unsubscribe",
        "true",
        "Whether subscriptions there that no line asks for are ended",
        set,
    ),
    key(
        "bridge_max_packet_size",
        "0",
        "A larger message does not go out, and is counted as dropped. 0 is no limit",
        set,
    ),
    key(
        "bridge_receive_maximum",
        "1000",
        "How many messages the far side may send unacknowledged in MQTT 5",
        set,
    ),
    key("bridge_bind_address", "", "The address of this machine to connect from", set),
    key("bridge_{cafile,capath}", "", "The authorities to trust. Either turns TLS on", set_path),
    key(
        "bridge_tls_use_os_certs",
        "false",
        "Turns TLS on, and trusts the system's authorities",
        set,
    ),
    key(
        "bridge_{certfile,keyfile}",
        "",
        "The bridge's own certificate, which turns TLS on too, and its key",
        set_path,
    ),
    key(
        "bridge_insecure",
        "false",
        "With `true`, the far side's certificate may be for any name",
        set,
    ),
    key("bridge_tls_version", "tlsv1.2", "The oldest version of TLS, or `tlsv1.3`", set),
    key("bridge_alpn", "", "The protocol to ask for in the TLS handshake", set),
];

fn start(config: &mut Config, value: &Value) -> Parsed<()> {
    let (name, bridges) = (value.name()?, &mut config.links.bridges);
    if bridges.len() == MAX_BRIDGES {
        return Err(expected(format_args!("given at most {MAX_BRIDGES} times")));
    }
    config.mosquitto.current_bridge = Some(name.clone());
    match bridges.insert(name, Arc::default()) {
        Some(_) => Err(expected("a name that no other bridge has")),
        None => Ok(()),
    }
}

fn current(config: &mut Config) -> Parsed<&mut BridgeSpec> {
    let name = config.mosquitto.current_bridge.as_ref();
    let bridge = name.and_then(|it| config.links.bridges.get_mut(it));
    bridge.map(Arc::make_mut).ok_or_else(|| expected("below a connection line"))
}

fn set(config: &mut Config, value: &Value) -> Parsed<()> {
    current(config)?.set(&value.key.to_ascii_lowercase(), value.text).map_err(|error| match error {
        BridgeKeyError::Expected(what) => ValueError::Expected(what),
        BridgeKeyError::Unknown => ValueError::Refused("a bridge has no such setting"),
    })
}

fn set_path(config: &mut Config, value: &Value) -> Parsed<()> {
    set(config, &Value { text: &input(value)?.to_string_lossy(), ..*value })
}

pub(super) fn finish(config: &mut Config) -> Result<(), String> {
    let links = &mut config.links;
    links.bridge_vhost = config.mqtt.vhost.clone();
    links.host_name = System::host_name().unwrap_or_else(|_| "localhost".to_owned());
    let mut local_ids = HashSet::new();
    for (name, bridge) in &links.bridges {
        let fault = |cause: &str| format!("the bridge {name}: {cause}");
        bridge.check().map_err(fault)?;
        bridge.tls().map(|it| it.config("bridge_cafile")).transpose().map_err(|it| fault(&it))?;
        let implied = || bridge.client_id.as_ref().map(|it| format!("local.{it}"));
        if bridge.local_client_id.clone().or_else(implied).is_some_and(|it| !local_ids.insert(it)) {
            return Err(fault("another has the same client id, so give it a local_clientid"));
        }
    }
    Ok(())
}
