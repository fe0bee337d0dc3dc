//! Mosquitto's listeners, and whom they let in.

use std::mem;

use ferrymq_message::Qos;

use super::values::{flag, input, limit, split};
use crate::config::Config;
use crate::config::keys::{Key, key, some, store};
use crate::config::value::{Parsed, Value, ValueError, expected};
use crate::mosquitto::listener::{Listener, Protocol, Security, Tls, USUAL_PORT};
use crate::mosquitto::settings::Mosquitto;

pub(super) const KEYS: &[Key] = &[
    key(
        "listener",
        "",
        "A port, and then perhaps an address or a host's name. The keys of this section and the next count for the last `listener` above them in their file. A Unix socket gets a warning, and is not opened",
        |it, value| {
            let [port, host] = split(value);
            let listener = it.mosquitto.listener();
            if port.is("0") {
                listener.protocol = Protocol::Other;
                return Err(ValueError::Ignored("FerryMQ listens on no Unix socket"));
            }
            listener.host = Some(host.text.to_owned()).filter(|it| !it.is_empty());
            some(
                &mut listener.port,
                port.port().map_err(|_| expected("a port, and then perhaps an address")),
            )
        },
    ),
    key(
        "port",
        "",
        "The port of the listener that takes what stands under no `listener`",
        |it, value| some(&mut it.mosquitto.listener_at(0).port, value.port()),
    ),
    key("bind_address", "", "That listener's address", |it, value| {
        some(&mut it.mosquitto.listener_at(0).host, value.name())
    }),
    key(
        "bind_interface",
        "",
        "An interface, whose addresses at the start are listened on",
        |it, value| some(&mut it.mosquitto.listener().interface, value.name()),
    ),
    key("socket_domain", "", "`ipv4` or `ipv6`", |it, value| {
        some(&mut it.mosquitto.listener().is_ipv6, value.choice(&[("ipv4", false), ("ipv6", true)]))
    }),
    key(
        "protocol",
        "mqtt",
        "Or `websockets`, on any path. A listener with `http_api` gets a warning, and is not opened",
        |it, value| {
            let choices = [
                ("mqtt", Protocol::Mqtt),
                ("websockets", Protocol::WebSockets),
                ("http_api", Protocol::Other),
            ];
            let (protocol, listener) = (value.choice(&choices)?, it.mosquitto.listener());
            if listener.protocol != Protocol::Other {
                listener.protocol = protocol;
            }
            match protocol {
                Protocol::Other => Err(ValueError::Ignored("FerryMQ has an HTTP API of its own")),
                _ => Ok(()),
            }
        },
    ),
    key("max_connections", "-1", "How many clients the listener may have", |it, value| {
        store(
            &mut it.mosquitto.listener().max_connections,
            limit(value).map(|it| it.map(|it| it as usize)),
        )
    }),
    key(
        "{max_qos,maximum_qos}",
        "2",
        "A subscription is granted no more, and a client that publishes with more is disconnected",
        |it, value| {
            let qos = value.choice(&[
                ("0", Some(Qos::AtMostOnce)),
                ("1", Some(Qos::AtLeastOnce)),
                ("2", None),
            ]);
            store(&mut it.mosquitto.listener().max_qos, qos)
        },
    ),
    key(
        "max_topic_alias",
        "",
        "How many topic aliases a connection has, if not 10",
        |it, value| some(&mut it.mosquitto.listener().max_aliases, value.number(0..=u16::MAX)),
    ),
    key(
        "use_username_as_clientid",
        "false",
        "Whether a client's id is replaced by its user name. One with no name is then refused",
        |it, value| store(&mut it.mosquitto.listener().user_is_client_id, flag(value)),
    ),
    key(
        "enable_proxy_protocol",
        "",
        "With `1` or `2`, each connection must start with a [PROXY header](tls.md#behind-a-proxy) of either version",
        |it, value| {
            store(&mut it.mosquitto.listener().is_proxied, value.number(1..=2).map(|_| true))
        },
    ),
    key(
        "websockets_origin",
        "",
        "An origin whose pages may connect. With none, any may",
        |it, value| {
            it.mosquitto.listener().allowed_origins.push(value.origin()?);
            Ok(())
        },
    ),
];

pub(super) const TLS: &[Key] = &[
    key(
        "certfile",
        "",
        "The server's certificate and then its intermediates, as PEM. This turns TLS on",
        |it, value| some(&mut tls(it).certfile, input(value)),
    ),
    key("keyfile", "", "Its key", |it, value| some(&mut tls(it).keyfile, input(value))),
    key("cafile", "", "The authorities that vouch for clients", |it, value| {
        some(&mut tls(it).cafile, input(value))
    }),
    key("capath", "", "A folder with more of them", |it, value| {
        some(&mut tls(it).capath, input(value))
    }),
    key("require_certificate", "false", "Whether a client must show a certificate", |it, value| {
        store(&mut tls(it).needs_certificate, flag(value))
    }),
    key(
        "crlfile",
        "",
        "A revocation list, which has to be current and must not have that certificate",
        |it, value| some(&mut tls(it).crlfile, input(value)),
    ),
    key(
        "use_identity_as_username",
        "false",
        "Whether the certificate's common name is the user, who then needs no password",
        |it, value| store(&mut tls(it).uses_identity, flag(value)),
    ),
    key(
        "use_subject_as_username",
        "false",
        "The same with its whole subject, such as `CN=door,O=Home`",
        |it, value| store(&mut tls(it).uses_subject, flag(value)),
    ),
    key(
        "tls_version",
        "tlsv1.2",
        "The oldest version that is offered. Or `tlsv1.3`. An older one gets a warning",
        |it, value| {
            let versions = [
                ("tlsv1.3", Some(true)),
                ("tlsv1.2", Some(false)),
                ("tlsv1.1", None),
                ("tlsv1", None),
            ];
            let older = ValueError::Ignored("FerryMQ offers nothing older than TLS 1.2");
            store(&mut tls(it).needs_tls_1_3, value.choice(&versions)?.ok_or(older))
        },
    ),
    key(
        "ciphers",
        "",
        "The [cipher suites](tls.md#versions-and-ciphers) for TLS 1.2, with colons between. A list with OpenSSL's groups, such as `HIGH`, gets a warning",
        |it, value| some(&mut tls(it).ciphers[0], ciphers(value)),
    ),
    key("ciphers_tls1.3", "", "The same for TLS 1.3", |it, value| {
        some(&mut tls(it).ciphers[1], ciphers(value))
    }),
];

pub(super) const ACCESS: &[Key] = &[
    key(
        "per_listener_settings",
        "false",
        "Whether the next five keys count for one listener each. It has to stand before them",
        |it, value| {
            let is_per_listener = flag(value)?;
            if is_per_listener && it.mosquitto.shared != Security::default() {
                return Err(expected("set before allow_anonymous, password_file and acl_file"));
            }
            store(&mut it.mosquitto.is_per_listener, Ok(is_per_listener))
        },
    ),
    key(
        "allow_anonymous",
        "",
        "Whether a client needs no user name. If not set, it needs one once a listener is named",
        |it, value| some(&mut it.mosquitto.security().allow_anonymous, flag(value)),
    ),
    key(
        "password_file",
        "",
        "The [users and their passwords](moving-from-mosquitto.md#passwords)",
        |it, value| some(&mut it.mosquitto.security().password_file, input(value)),
    ),
    key(
        "acl_file",
        "",
        "The [topics that each may use](moving-from-mosquitto.md#access-rules)",
        |it, value| some(&mut it.mosquitto.security().acl_file, input(value)),
    ),
    key(
        "allow_zero_length_clientid",
        "true",
        "Whether a client may leave its id to the broker",
        |it, value| {
            store(
                &mut it.mosquitto.security().needs_client_id,
                flag(value).map(|is_allowed| !is_allowed),
            )
        },
    ),
    key("auto_id_prefix", "", "How such an id starts, if not with `auto-`", |it, value| {
        some(&mut it.mosquitto.security().assigned_id_prefix, Ok(value.text.to_owned()))
    }),
    key("listener_allow_anonymous", "", "`allow_anonymous` for one listener", |it, value| {
        some(&mut it.mosquitto.listener().allow_anonymous, flag(value))
    }),
    key("listener_auto_id_prefix", "", "`auto_id_prefix` for one listener", |it, value| {
        some(&mut it.mosquitto.listener().assigned_id_prefix, Ok(value.text.to_owned()))
    }),
    key(
        "{plugin,auth_plugin,global_plugin,plugin_load,plugin_use}",
        "",
        "FerryMQ loads no plugins, and one may decide who gets in. So this stops the start, and `plugin_opt_…` and `auth_opt_…` mean nothing",
        |_, value| {
            let name = value.text.rsplit(['/', '\\']).next().unwrap_or_default();
            Err(ValueError::NoPlugin(name.to_owned()))
        },
    ),
    key("clientid_prefixes", "", "How every client id has to start", |it, value| {
        store(&mut it.mqtt.client_id_prefix, Ok(value.text.to_owned()))
    }),
];

fn tls(config: &mut Config) -> &mut Tls {
    &mut config.mosquitto.listener().tls
}

fn ciphers(value: &Value) -> Parsed<String> {
    let is_suite = |name: &str| {
        name.contains(['-', '_']) && !name.contains(['+', '!', '@']) && !name.starts_with('-')
    };
    let all_are_suites = value.text.split(':').filter(|it| !it.is_empty()).all(is_suite);
    (all_are_suites.then(|| value.text.to_owned())).ok_or(ValueError::Ignored(
        "FerryMQ takes only the names of suites, and has none without ECDHE and AES-GCM or ChaCha20",
    ))
}

/// Decides which listeners open, as Mosquitto does.
pub(super) fn finish(mosquitto: &mut Mosquitto, warnings: &mut Vec<String>) -> Result<(), String> {
    let default = mem::take(mosquitto.listener_at(0));
    mosquitto.listeners.remove(0);
    mosquitto.is_local_only =
        mosquitto.listeners.is_empty() && default.port.is_none() && default.host.is_none();
    if mosquitto.is_local_only {
        let ports = if mosquitto.local_ports.is_empty() {
            &[USUAL_PORT][..]
        } else {
            &mosquitto.local_ports
        };
        let host = Some("localhost".to_owned());
        let local = Listener { host, interface: None, ..default };
        mosquitto.listeners =
            ports.iter().map(|port| Listener { port: Some(*port), ..local.clone() }).collect();
        warnings.push("no listener is named, so only this machine can connect".to_owned());
    } else if opens(&default) {
        mosquitto.listeners.insert(0, default);
    } else if default != Listener::default() {
        warnings.push(
            "a listener's keys that stand before the first listener of a file have no effect"
                .to_owned(),
        );
    }
    if !mosquitto.is_local_only && !mosquitto.local_ports.is_empty() {
        warnings.push("-p has no effect: the settings name a listener".to_owned());
    }
    mosquitto.listeners.retain(|it| it.protocol != Protocol::Other);
    for listener in &mosquitto.listeners {
        listener
            .tls
            .check()
            .map_err(|cause| format!("the listener {}: {cause}", listener.name()))?;
    }
    for (name, security) in mosquitto.realms() {
        let has_certificates = mosquitto
            .listeners
            .iter()
            .any(|it| mosquitto.realm_of(it) == name && it.tls.certificate_name().is_some());
        if security.allow_anonymous == Some(false)
            && security.password_file.is_none()
            && !has_certificates
        {
            let place =
                if name.is_empty() { String::new() } else { format!(" on the listener {name}") };
            warnings.push(format!(
                "no client can log in{place}; set password_file, or allow_anonymous true"
            ));
        }
    }
    Ok(())
}

/// Whether Mosquitto opens its default listener beside named ones. Most of its keys make it so.
fn opens(default: &Listener) -> bool {
    let Listener { interface, max_aliases, allow_anonymous, assigned_id_prefix, .. } =
        default.clone();
    let Security { password_file, needs_client_id, .. } = &default.security;
    let unopened = Listener {
        interface,
        max_aliases,
        allow_anonymous,
        assigned_id_prefix,
        tls: Tls { needs_tls_1_3: default.tls.needs_tls_1_3, ..Tls::default() },
        security: default.security.clone(),
        ..Listener::default()
    };
    *default != unopened || password_file.is_some() || *needs_client_id
}
