//! Open MQ's keys.

mod services;
mod unsupported;

use std::mem;
use std::net::{IpAddr, ToSocketAddrs};

use ferrymq_openmq::ClientType;
use tracing::level_filters::LevelFilter;

pub(in crate::config) use self::services::ServiceKeys;
pub(super) use self::unsupported::{IGNORED, REFUSED};
use super::protocols::MAX_MESSAGE_BYTES;
use super::{Key, ValueError, key, some, store};
use crate::config::Config;
use crate::config::value::{Parsed, Value, expected};
use crate::open_mq::Transport;

const MAX_SERVICES: usize = 64;

pub(super) const KEYS: &[Key] = &[
    key(
        "imq.service.activelist",
        "",
        "The [services](open-mq-settings.md#services) that listen, with commas between. Unless set, `jms`, `admin` and `wsjms`",
        |it, value| some(&mut it.imq.active, service_names(value)),
    ),
    key("imq.service.list", "", "Names of services besides Open MQ's own", |it, value| {
        store(&mut it.imq.listed, service_names(value))
    }),
    key(
        "imq.<service>.protocoltype",
        "",
        "`tcp`, `tls`, `ws` or `wss`. A service under a name of your own needs it",
        |it, value| {
            let transport = match value.is("http") || value.is("https") {
                true => Ok(None),
                false => value.choice(&Transport::ALL.map(|it| (it.name(), Some(it)))),
            };
            some(&mut it.imq.service(value).transport, transport)
        },
    ),
    key(
        "imq.<service>.servicetype",
        "",
        "`NORMAL`, or `ADMIN` for an [admin service](open-mq-settings.md#the-admin-service)",
        |it, value| {
            let is_admin = value.choice(&[("NORMAL", false), ("ADMIN", true)]);
            some(&mut it.imq.service(value).is_admin, is_admin)
        },
    ),
    key(
        "imq.<service>.{tcp,tls,ws,wss}.port",
        "",
        "Its port, or 0 for a free one. Unless set, `wsjms` has 7670, `wssjms` 7671, `jms` and `admin` the port mapper's, and any other a free one",
        |it, value| some(&mut it.imq.transport(value).port, value.number(0..=u16::MAX)),
    ),
    key(
        "imq.<service>.{tcp,tls,ws,wss}.hostname",
        "",
        "Its address or host name, or `*`. Unless set, `imq.hostname`",
        |it, value| some(&mut it.imq.transport(value).host, host(value)),
    ),
    key(
        "imq.<service>.{tcp,tls,ws,wss}.requireClientAuth",
        "",
        "`true` demands a certificate that the [key store](open-mq-settings.md#the-key-store) trusts. It stops the start of a service without TLS",
        |it, value| store(&mut it.imq.transport(value).needs_certificate, value.flag()),
    ),
    key(
        "imq.<service>.services",
        "",
        "Which of `mqjms`, `mqstomp` and `mqjsonstomp` a WebSocket service has. Unless set, all",
        |it, value| {
            let types: Vec<_> = value.list().map(|it| ClientType::from_name(it.text)).collect();
            let known = ClientType::ALL.into_iter().filter(|it| types.contains(&Some(*it)));
            if it.imq.service(value).client_types.insert(known.collect()).is_empty() {
                return Err(expected("a list of mqjms, mqstomp and mqjsonstomp"));
            } else if types.contains(&None) {
                return Err(ValueError::Partly("an entry is not mqjms, mqstomp or mqjsonstomp"));
            }
            Ok(())
        },
    ),
    key(
        "imq.<service>.allowedOrigins",
        "",
        "The [origins](open-mq-settings.md#allowed-origins) whose pages may connect, with commas between. Unless set, any",
        |it, value| {
            let origins = value.list().map(|it| origin(&it)).collect::<Parsed<Vec<_>>>()?;
            let origins = Some(origins).filter(|it| !it.is_empty());
            let origins = origins.ok_or_else(|| expected("a list of origins, or *"));
            store(&mut it.imq.service(value).allowed_origins, origins)
        },
    ),
    key(
        "imq.hostname",
        "*",
        "The address or host name of all these listeners. `*` is that of `--bind`, or else all addresses",
        |it, value| store(&mut it.imq.host, host(value)),
    ),
    key("imq.portmapper.port", "", "Where `mq://` clients ask: 7676 unless set", |it, value| {
        some(&mut it.imq.mapper.port, value.number(0..=u16::MAX))
    }),
    key("imq.portmapper.hostname", "", "Its address or host name", |it, value| {
        some(&mut it.imq.mapper.host, host(value))
    }),
    key("imq.portmapper.bind", "true", "Whether there is a port mapper", |it, value| {
        store(&mut it.imq.lacks_mapper, value.flag().map(|binds| !binds))
    }),
    key("imq.instancename", "imqbroker", "What the port mapper calls the broker", |it, value| {
        store(&mut it.open_mq.settings.instance_name, plain_name(value))
    }),
    key(
        "imq.jmsra.managed",
        "false",
        "Whether GlassFish has [started the broker](moving-from-open-mq.md#let-glassfish-start-the-broker). Only the listeners that a setting names are then opened",
        |it, value| store(&mut it.open_mq.is_managed, value.flag()),
    ),
    key(
        "imq.imqcmd.user",
        "admin",
        "The administrator of such a broker, who logs in only from its machine",
        |it, value| some(&mut it.imq.administrator, value.name()),
    ),
    key(
        "imq.imqcmd.password",
        "",
        "That administrator's password. Without it there is no such login",
        |it, value| some(&mut it.imq.administrator_password, Ok(value.text.to_owned())),
    ),
    key(
        "imq.autocreate.queue",
        "true",
        "Whether a queue is made when one of Open MQ's clients first names it",
        |it, value| store(&mut it.open_mq.settings.creates_queues, value.flag()),
    ),
    key("imq.autocreate.topic", "true", "The same for a topic", |it, value| {
        store(&mut it.open_mq.settings.creates_topics, value.flag())
    }),
    key(
        "imq.message.max_size",
        "16m",
        "The same as `max_message_size`, where -1 and 0 are the most that it allows",
        |it, value| {
            let is_endless = value.is("-1") || value.is("0");
            let size =
                if is_endless { Ok(MAX_MESSAGE_BYTES) } else { value.size(1..=MAX_MESSAGE_BYTES) };
            store(&mut it.broker.max_message_size, size)
        },
    ),
    key(
        "imq.keystore.file.name",
        "",
        "The key store, JKS or PKCS #12: `keystore` unless set",
        |it, value| store(&mut it.open_mq.key_store, value.path()),
    ),
    key("imq.keystore.password", "", "Opens the key store and its key", |it, value| {
        some(&mut it.open_mq.key_store_password, Ok(value.text.to_owned()))
    }),
    // These lead to files, so `open_mq_sources` has used them by now.
    key(
        "imq.passfile.enabled",
        "false",
        "Whether a file of passwords is read without `-passfile`",
        |_, value| value.flag().map(drop),
    ),
    key("imq.passfile.name", "", "That file: `passfile` unless set", is_path),
    key(
        "imq.{keystore.file,passfile}.dirpath",
        "",
        "The folders of the two: `${imq.etchome}` unless set",
        is_path,
    ),
    key(
        "imq.{home,etchome,instanceshome}",
        "",
        "What [references](open-mq-settings.md#files) in those stand for",
        is_path,
    ),
    key("imq.varhome", "", "The same, and what the admin service says of itself", |it, value| {
        store(&mut it.open_mq.settings.var_home, value.path().map(|_| value.text.to_owned()))
    }),
    key(
        "{imq.log.level,.level}",
        "INFO",
        "The same as `log.default.level`, by Open MQ's or Java's names",
        |it, value| store(&mut it.log.level, level(value)),
    ),
];

/// Works out Open MQ's listeners, and the login of an application server.
pub(super) fn finish(config: &mut Config, warnings: &mut Vec<String>) -> Result<(), String> {
    let mut keys = mem::take(&mut config.imq);
    let user = keys.administrator.take().unwrap_or_else(|| "admin".to_owned());
    match keys.administrator_password.take().filter(|it| !it.is_empty()) {
        Some(password) if config.open_mq.is_managed => {
            config.broker.login.local_administrator = Some((user, password));
        }
        Some(_) => warnings
            .push("imq.imqcmd.password has no effect unless imq.jmsra.managed is true".to_owned()),
        None => {}
    }
    config.open_mq.listeners = keys.into_listeners(config.open_mq.is_managed, warnings)?;
    Ok(())
}

fn is_path(_: &mut Config, value: &Value) -> Parsed<()> {
    value.path().map(drop)
}

/// One that fits in a path, and in a line of the port mapper.
fn plain_name(value: &Value) -> Parsed<String> {
    let is_plain = value.text.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it));
    (value.name().ok().filter(|_| is_plain)).ok_or_else(|| expected("letters, digits, _ and -"))
}

fn service_names(value: &Value) -> Parsed<Vec<String>> {
    let names = value.list().map(|it| plain_name(&it)).collect::<Parsed<Vec<_>>>();
    (names.ok().filter(|names| names.len() <= MAX_SERVICES)).ok_or_else(|| {
        expected(format!("up to {MAX_SERVICES} names with commas between, such as jms,wsjms"))
    })
}

/// As in Java, a name stands for its first IPv4 address, if it has one.
fn host(value: &Value) -> Parsed<Option<IpAddr>> {
    if value.is("*") {
        return Ok(None);
    }
    let resolve = || (value.text, 0).to_socket_addrs().ok()?.min_by_key(|it| it.is_ipv6());
    let ip = value.ip().ok().or_else(|| resolve().map(|address| address.ip()));
    ip.map(Some).ok_or_else(|| expected("an IP address, a host name that resolves, or *"))
}

/// Open MQ takes any URL, and looks only at how it starts.
fn origin(value: &Value) -> Parsed<String> {
    let end = value.text.match_indices('/').nth(2).map_or(value.text.len(), |(at, _)| at);
    let origin = Value { text: &value.text[..end], ..*value }.origin();
    (origin.ok().filter(|it| it != "null"))
        .ok_or_else(|| expected("a list of origins such as https://app.example.com, or *"))
}

fn level(value: &Value) -> Parsed<LevelFilter> {
    value.choice(&[
        ("NONE", LevelFilter::OFF),
        ("OFF", LevelFilter::OFF),
        ("ERROR", LevelFilter::ERROR),
        ("SEVERE", LevelFilter::ERROR),
        ("WARNING", LevelFilter::WARN),
        ("INFO", LevelFilter::INFO),
        ("CONFIG", LevelFilter::INFO),
        ("DEBUG", LevelFilter::DEBUG),
        ("DEBUGMED", LevelFilter::DEBUG),
        ("DEBUGHIGH", LevelFilter::DEBUG),
        ("FINE", LevelFilter::DEBUG),
        ("FINER", LevelFilter::DEBUG),
        ("FINEST", LevelFilter::DEBUG),
        ("ALL", LevelFilter::DEBUG),
    ])
}
