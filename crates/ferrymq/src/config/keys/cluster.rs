//! Being a node of a cluster.

use std::net::IpAddr;

use ferrymq_nats::NodeTimeout;

use super::{Key, key, some, store};
use crate::config::Config;
use crate::config::value::{Parsed, Value, expected};

pub(super) const KEYS: &[Key] = &[
    key(
        "cluster.nats.servers",
        "",
        "The NATS servers, with commas between. This makes the broker a node of a [cluster](cluster.md)",
        |it, value| store(&mut it.cluster.servers, urls(value, &["nats", "tls"])),
    ),
    key("cluster.nats.username", "", "Its user in NATS", |it, value| {
        some(&mut it.cluster.username, value.name())
    }),
    key("cluster.nats.password", "", "That user's password", |it, value| {
        some(&mut it.cluster.password, value.password())
    }),
    key("cluster.nats.token", "", "Or a token", |it, value| {
        some(&mut it.cluster.token, value.password())
    }),
    key("cluster.nats.credentials_file", "", "Or a `.creds` file", |it, value| {
        some(&mut it.cluster.credentials_file, value.path())
    }),
    key(
        "cluster.nats.ssl_options.cacertfile",
        "",
        "The authorities of the servers' certificates, if they are not the system's",
        |it, value| some(&mut it.cluster.cacertfile, value.path()),
    ),
    key(
        "cluster.nats.ssl_options.certfile",
        "",
        "The node's certificate, for servers that want one",
        |it, value| some(&mut it.cluster.certfile, value.path()),
    ),
    key("cluster.nats.ssl_options.keyfile", "", "Its key", |it, value| {
        some(&mut it.cluster.keyfile, value.path())
    }),
    key(
        "cluster.nats.monitoring",
        "",
        "The servers' monitoring URLs, where a node sees whether they sync always and how full they are. Without it, port 8222 of each server",
        |it, value| store(&mut it.cluster.monitoring, urls(value, &["http"])),
    ),
    key(
        "cluster.nats.assume_sync_always",
        "false",
        "States that every server has `sync_interval: always`, so that a node joins although it can check none",
        |it, value| store(&mut it.cluster.assumes_sync_always, value.flag()),
    ),
    key(
        "cluster.nats.allow_no_login",
        "false",
        "Whether a node accepts a server on another machine that asks for no login",
        |it, value| store(&mut it.cluster.allows_no_login, value.flag()),
    ),
    key(
        "cluster.direct",
        "true",
        "Whether nodes [connect to each other](cluster.md#direct-connections), and so spare NATS most messages",
        |it, value| store(&mut it.cluster.is_direct, value.flag()),
    ),
    key(
        "cluster.direct.ip",
        "",
        "The address on which a node listens for that, and which it tells the others. Without it, the one that reaches NATS",
        |it, value| {
            let one = |ip: IpAddr| {
                (!ip.is_unspecified())
                    .then_some(Some(ip))
                    .ok_or_else(|| expected("one address of this machine"))
            };
            store(&mut it.cluster.direct_ip, value.ip().and_then(one))
        },
    ),
    key("cluster.direct.port", "", "Its port. Without it, any that is free", |it, value| {
        store(&mut it.cluster.direct_port, value.port())
    }),
    key(
        "cluster.shards",
        "64",
        "How many replicated shards there are. It counts only when the cluster is founded",
        |it, value| {
            store(&mut it.cluster.shards, value.number(1..=ferrymq_nats::Settings::MAX_SHARDS))
        },
    ),
    key(
        "cluster.shard_sessions_at",
        "100000",
        "Once a virtual host has this many queues, those of its new MQTT sessions and their subscriptions are [kept in shards](cluster.md#many-sessions)",
        |it, value| store(&mut it.broker.shard_sessions_at, value.number(0..=usize::MAX)),
    ),
    key(
        "cluster.node_timeout",
        "6500",
        "Milliseconds, from 6000 to 300000, after which a silent node is [expelled](cluster.md#the-node-timeout). A node that is cut off for twice as long, and at least 30 s, starts over",
        |it, value| {
            let millis = value.number(NodeTimeout::MILLISECONDS);
            store(&mut it.cluster.node_timeout, millis.map(NodeTimeout::from_millis))
        },
    ),
];

pub(super) fn check(config: &Config) -> Result<(), String> {
    let it = &config.cluster;
    let pairs = [
        (["username", "password"], [it.username.is_some(), it.password.is_some()]),
        (
            ["ssl_options.certfile", "ssl_options.keyfile"],
            [it.certfile.is_some(), it.keyfile.is_some()],
        ),
    ];
    match pairs.into_iter().find(|(_, [one, other])| one != other) {
        Some(([set, missing], [true, _]) | ([missing, set], _)) => {
            Err(format!("cluster.nats.{set} needs cluster.nats.{missing}"))
        }
        None => Ok(()),
    }
}

/// Each is a host and a port, and has the first of `schemes` if it names none.
fn urls(value: &Value, schemes: &[&str]) -> Parsed<Vec<String>> {
    let url = |entry: Value| {
        let text = entry.text.trim_end_matches('/').to_ascii_lowercase();
        let (scheme, place) = text.split_once("://").unwrap_or((schemes[0], &text));
        let is_place = |it: u8| it.is_ascii_alphanumeric() || b".-_:[]".contains(&it);
        (schemes.contains(&scheme) && !place.is_empty() && place.bytes().all(is_place))
            .then(|| format!("{scheme}://{place}"))
    };
    let urls = value.list().map(url).collect::<Option<Vec<_>>>().filter(|it| !it.is_empty());
    let schemes = schemes.join(":// or ");
    urls.ok_or_else(|| {
        expected(format!("{schemes}:// URLs with commas between, and no user or path"))
    })
}
