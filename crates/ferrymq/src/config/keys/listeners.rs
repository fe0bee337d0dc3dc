//! Where each service listens, and whom it lets connect.

use std::net::IpAddr;

use super::{Key, key, some, store};
use crate::config::Config;
use crate::config::partial::OldManagement;
use crate::config::value::{Parsed, Value, expected};
use crate::service::{Address, Addresses, Service};

pub(super) const KEYS: &[Key] = &[
    key(
        "{,mqtt.,stomp.}listeners.tcp.<name>",
        "",
        "A port, or `address:port`. Several names give several listeners. With none, the ports are 5672, 1883 and 61613",
        |it, value| name_listener(&mut it.services[value.service].plain, value),
    ),
    key(
        "{,mqtt.,stomp.}listeners.ssl.<name>",
        "",
        "The same with TLS, by `ssl_options.*`. The customary ports are 5671, 8883 and 61614",
        |it, value| name_listener(&mut it.services[value.service].secure, value),
    ),
    key("{,mqtt.,stomp.}listeners.tcp", "", "`none` turns the plain listeners off", |it, value| {
        value.none().map(|()| it.services[value.service].plain.is_off = true)
    }),
    key("{,mqtt.,stomp.}listeners.ssl", "", "`none` turns the TLS listeners off", |it, value| {
        value.none().map(|()| it.services[value.service].secure.is_off = true)
    }),
    key(
        "{web_mqtt.tcp,web_stomp.tcp,web_stomp,management.tcp,prometheus.tcp,ums.tcp,web_stomp_examples.tcp}.port",
        "",
        "The port of the plain listener: 15675, 15674, 15672, 15692, 8888 and 15670 unless set",
        |it, value| some(&mut it.services[value.service].plain.sole().port, value.port()),
    ),
    key(
        "{web_mqtt,web_stomp,management,prometheus,ums,web_stomp_examples}.tcp.ip",
        "",
        "Its address",
        |it, value| some(&mut it.services[value.service].plain.sole().ip, value.ip()),
    ),
    key(
        "{web_mqtt,web_stomp,management,prometheus,ums}.tcp.listener",
        "",
        "Both as `address:port`, or `none`",
        |it, value| place_listener(&mut it.services[value.service].plain, value),
    ),
    key(
        "{web_mqtt,web_stomp,management,prometheus,ums}.ssl.port",
        "",
        "The port of the TLS listener, which a `certfile` alone puts on 15676, 15673, 15671, 15691 and 8443. Management and UMS then have no plain listener, unless their `tcp.*` keys ask for one",
        |it, value| some(&mut it.services[value.service].secure.sole().port, value.port()),
    ),
    key("{web_mqtt,web_stomp,management,prometheus,ums}.ssl.ip", "", "Its address", |it, value| {
        some(&mut it.services[value.service].secure.sole().ip, value.ip())
    }),
    key(
        "{web_mqtt,web_stomp,management,prometheus,ums}.ssl.listener",
        "",
        "Both as `address:port`, or `none`",
        |it, value| place_listener(&mut it.services[value.service].secure, value),
    ),
    key(
        "management.listener.port",
        "",
        "The older way to give management its port",
        |it, value| some(&mut it.old_management.address.port, value.port()),
    ),
    key("management.listener.ip", "", "Its address", |it, value| {
        some(&mut it.old_management.address.ip, value.ip())
    }),
    key(
        "management.listener.ssl",
        "false",
        "Whether it has TLS. `management.listener.ssl_opts.*` are the same as `management.ssl.*`",
        |it, value| store(&mut it.old_management.is_tls, value.flag()),
    ),
    key(
        "{handshake_timeout,mqtt.login_timeout,stomp.login_timeout}",
        "10000",
        "Milliseconds from connecting to being logged in, with the PROXY, TLS and WebSocket handshakes",
        |it, value| {
            let time = value.milliseconds()?;
            match value.service {
                Service::Mqtt => it.services[Service::WebMqtt].login_time = time,
                Service::Stomp => it.services[Service::WebStomp].login_time = time,
                _ => {}
            }
            store(&mut it.services[value.service].login_time, Ok(time))
        },
    ),
    key(
        "{imq.jms,imq.wsjms,imq.portmapper,ums,management,prometheus,web_stomp_examples}.login_timeout",
        "10000",
        "The same for the other services. On HTTP it is the time for the head of the first request",
        |it, value| store(&mut it.services[value.service].login_time, value.milliseconds()),
    ),
    key(
        "{connection_max,ranch_connection_max,max_connections,mqtt.max_connections,stomp.max_connections,web_mqtt.max_connections,web_stomp.max_connections,imq.jms.max_connections,imq.wsjms.max_connections,imq.portmapper.max_connections,ums.max_connections,management.max_connections,management.tcp.max_connections,management.ssl.max_connections,prometheus.max_connections,prometheus.tcp.max_connections,prometheus.ssl.max_connections,web_stomp_examples.max_connections}",
        "infinity",
        "How many connections the service may have, on all its listeners. One more is [refused](limits.md#past-a-limit)",
        |it, value| {
            let limit = &mut it.services[value.service].max_connections;
            store(limit, value.limit().map(|asked| asked.min(*limit)))
        },
    ),
    key(
        "{,mqtt.,stomp.,web_mqtt.,web_stomp.,management.,ums.}proxy_protocol",
        "false",
        "Whether each connection must start with a [PROXY header](tls.md#behind-a-proxy)",
        |it, value| store(&mut it.services[value.service].is_proxied, value.flag()),
    ),
    key(
        "trusted_proxies.<name>",
        "",
        "An address, or a network such as `10.0.0.0/8`, that may connect where a PROXY header is needed. With none, loopback and the private networks may",
        |it, value| {
            let network =
                value.text.parse().or_else(|_| value.text.parse::<IpAddr>().map(Into::into));
            let network =
                network.map_err(|_| expected("an IP address, or a network such as 10.0.0.0/8"))?;
            it.proxies.trusted.push(network);
            Ok(())
        },
    ),
    key(
        "{tcp_listen_options,mqtt.tcp_listen_options,stomp.tcp_listen_options,web_mqtt.tcp,web_stomp.tcp}.backlog",
        "65535",
        "How many connections may wait to be accepted, up to the kernel's limit",
        |it, value| {
            store(&mut it.services[value.service].socket.backlog, value.number(1..=i32::MAX))
        },
    ),
    key("{,mqtt.,stomp.}tcp_listen_options.nodelay", "true", "`TCP_NODELAY`", |it, value| {
        store(&mut it.services[value.service].socket.nodelay, value.flag())
    }),
    key("{,mqtt.,stomp.}tcp_listen_options.keepalive", "false", "`SO_KEEPALIVE`", |it, value| {
        store(&mut it.services[value.service].socket.keepalive, value.flag())
    }),
    key("{,mqtt.,stomp.}tcp_listen_options.sndbuf", "", "`SO_SNDBUF`, in bytes", |it, value| {
        some(&mut it.services[value.service].socket.send_buffer, value.size(1..=1 << 30))
    }),
    key("{,mqtt.,stomp.}tcp_listen_options.recbuf", "", "`SO_RCVBUF`, in bytes", |it, value| {
        some(&mut it.services[value.service].socket.receive_buffer, value.size(1..=1 << 30))
    }),
];

pub(super) const WEBSOCKET: &[Key] = &[
    key("{web_mqtt,web_stomp}.ws_path", "/ws", "The path of the WebSocket", |it, value| {
        store(&mut it.services[value.service].websocket.path, value.url_path())
    }),
    key(
        "{web_mqtt,web_stomp}.allow_origins.<name>",
        "",
        "An [origin](tls.md#allowed-origins) whose pages may connect, also as the stock `guest`. With none, any may connect",
        |it, value| {
            it.services[value.service].websocket.allowed_origins.push(value.origin()?);
            Ok(())
        },
    ),
    key("{web_mqtt,web_stomp}.allow_origins", "", "`none` empties that list", |it, value| {
        value.none().map(|()| it.services[value.service].websocket.allowed_origins.clear())
    }),
    key(
        "{web_mqtt,web_stomp}.hsts.policy",
        "",
        "A `Strict-Transport-Security` header for the answer to an upgrade",
        |it, value| {
            let is_header = value.text.bytes().all(|it| it == b' ' || it.is_ascii_graphic());
            let policy = is_header.then(|| value.text.to_owned());
            let policy = policy.ok_or_else(|| expected("a policy such as max-age=31536000"));
            some(&mut it.services[value.service].websocket.strict_transport, policy)
        },
    ),
    key(
        "web_stomp.ws_frame",
        "text",
        "`binary` sends every frame as a binary message, and not only those that are not UTF-8",
        |it, value| {
            let is_binary = value.choice(&[("text", false), ("binary", true)]);
            store(&mut it.services[value.service].websocket.is_binary, is_binary)
        },
    ),
];

fn name_listener(addresses: &mut Addresses, value: &Value) -> Parsed<()> {
    addresses.named.insert(value.label().to_lowercase(), value.address()?);
    Ok(())
}

fn place_listener(addresses: &mut Addresses, value: &Value) -> Parsed<()> {
    addresses.is_off = value.is("none");
    if addresses.is_off { Ok(()) } else { value.address().map(|it| addresses.sole().update(it)) }
}

pub(super) fn finish(config: &mut Config) {
    let system = rustix::system::uname();
    config.broker.login.host_name = Some(system.nodename().to_string_lossy().into_owned());
    let management = &mut config.services[Service::Management];
    match config.old_management {
        OldManagement { address, is_tls: true } => management.secure.sole().update(address),
        OldManagement { address, .. } if address != Address::default() => {
            management.plain.sole().update(address);
        }
        OldManagement { .. } => {}
    }
    for service in Service::ALL.iter().copied().filter(|it| it.info().schemes.is_some()) {
        let settings = &mut config.services[service];
        if settings.tls.certificate_file.is_some() {
            settings.secure.sole();
        }
    }
    // As in RabbitMQ, whose users would not expect passwords to be taken in the clear as well.
    for service in [Service::Management, Service::Ums] {
        let settings = &mut config.services[service];
        let has_tls = !settings.secure.is_off && !settings.secure.named.is_empty();
        settings.plain.is_off |= has_tls && settings.plain.named.is_empty();
    }
}
