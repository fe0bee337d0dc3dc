//! `--check`: what the source has that this broker would not serve. It changes nothing on either.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ferrymq_api::{ImportReport, PluginState};
use serde_json::Value;

use super::definitions;
use super::source::Source;
use crate::Control;
use crate::http::{items, text, typed};
use crate::output::print;

/// Why FerryMQ cannot give what a plugin of that name does, if it cannot.
pub type WhyUnavailable = fn(&str) -> Option<String>;

/// A RabbitMQ that has just started names its plugins only with its first statistics.
const STATISTICS_TIME: Duration = Duration::from_secs(12);
const PROTOCOLS: [&str; 7] =
    ["AMQP 0-9", "AMQP 0-8", "MQTT", "STOMP", "Web MQTT", "Web STOMP", "Direct"];

pub(super) fn run(
    source: &Source,
    broker: &Control,
    why_unavailable: WhyUnavailable,
) -> Result<()> {
    let definitions = definitions::read(source)?;
    let report = broker.post("/control/definitions?dry_run=true&every_fault=true", &definitions)?;
    let sections = [
        ("Clients", clients(source, &definitions)?),
        ("Plugins", plugins(source, broker, why_unavailable)?),
        ("Definitions", typed::<ImportReport>(report)?.warnings),
        ("Queues", queues(source)?),
    ];
    let count: usize = sections.iter().map(|(_, lines)| lines.len()).sum();
    for (heading, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
        print(format_args!("{heading}:"))?;
        lines.iter().try_for_each(|line| print(format_args!("  {line}")))?;
    }
    ensure!(count == 0, "{count} thing(s) at the source would not be served as they are");
    print("FerryMQ would serve all that the source has now.")
}

/// Connections of one user and host with the same fault share a line.
fn clients(source: &Source, definitions: &Value) -> Result<Vec<String>> {
    let users: BTreeSet<_> =
        items(&definitions["users"]).iter().map(|it| text(&it["name"])).collect();
    let mut counts = BTreeMap::<_, usize>::new();
    for connection in items(&source.get("/api/connections?columns=protocol,user,peer_host")?) {
        let [protocol, user, host] =
            ["protocol", "user", "peer_host"].map(|it| text(&connection[it]));
        let fault = if !protocol.is_empty() && !PROTOCOLS.iter().any(|it| protocol.starts_with(it))
        {
            format!("FerryMQ does not speak {protocol}")
        } else if !users.contains(user) && !protocol.starts_with("Direct") {
            "that user comes from a login back end, which has to be set up here too".to_owned()
        } else {
            continue;
        };
        *counts.entry(format!("of '{user}' from {host}: {fault}")).or_default() += 1;
    }
    Ok(counts.iter().map(|(line, count)| format!("{count} connection(s) {line}")).collect())
}

fn plugins(
    source: &Source,
    broker: &Control,
    why_unavailable: WhyUnavailable,
) -> Result<Vec<String>> {
    let deadline = Instant::now() + STATISTICS_TIME;
    let nodes = loop {
        let nodes = source.get("/api/nodes?columns=enabled_plugins")?;
        if items(&nodes).iter().any(|it| it["enabled_plugins"].is_array()) {
            break nodes;
        } else if Instant::now() > deadline {
            return Ok(vec!["the source does not say which it has".to_owned()]);
        }
        thread::sleep(STATISTICS_TIME / 20);
    };
    let names = items(&nodes).iter().flat_map(|it| items(&it["enabled_plugins"])).map(text);
    let here: Vec<PluginState> = broker.read("/control/plugins")?;
    let fault = |name: &str| {
        let is_off = here.iter().any(|it| it.name == name && !it.enabled);
        why_unavailable(name).or_else(|| is_off.then(|| format!("{name} is not enabled here")))
    };
    Ok(names.collect::<BTreeSet<_>>().into_iter().filter_map(fault).collect())
}

fn queues(source: &Source) -> Result<Vec<String>> {
    let listed = source.get("/api/queues?columns=vhost,name,exclusive,auto_delete")?;
    let is_left = |it: &&Value| {
        text(&it["name"]).starts_with("amq.")
            && it["exclusive"] != true
            && it["auto_delete"] != true
    };
    let describe = |it: &Value| {
        format!(
            "{} in {}: nobody can declare a queue of that name",
            text(&it["name"]),
            text(&it["vhost"])
        )
    };
    Ok(items(&listed).iter().filter(is_left).map(describe).collect())
}
