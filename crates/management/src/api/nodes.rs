//! The nodes and shards of a cluster. A single machine is one node, and has no shards.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::overview::exchange_types;
use crate::answer::{Answer, Error, deleted, document, found};
use crate::call::Call;
use crate::cluster;
use crate::listing::{named_list, narrowed};

pub(crate) fn cluster(call: &Call) -> Answer {
    let cluster = call.broker().cluster();
    let owners = cluster.map(|it| it.shards()).unwrap_or_default();
    let nodes = roll(call).into_iter().map(|(name, is_running)| {
        let shards = owners.iter().flatten().filter(|it| **it == name).count();
        json!({"name": name, "running": is_running, "shards": shards})
    });
    document(json!({
        "name": call.broker().cluster_name(),
        "node": call.management.machine.node_name,
        "clustered": cluster.is_some(),
        "quorum": cluster.is_none_or(|it| it.has_quorum()),
        "nodes": nodes.collect::<Value>(),
        "shards": owners,
    }))
}

pub(crate) fn all(call: &Call) -> Answer {
    if call.is_relayed {
        return document(describe_own(call)?);
    }
    let name = |node: &Value| node["name"].as_str().unwrap_or_default().to_owned();
    named_list(call, describe_all(call)?, name, Value::clone)
}

pub(crate) fn one(call: &Call) -> Answer {
    let name = call.part("name");
    if call.is_relayed {
        return document(describe_own(call)?);
    } else if name == call.management.machine.node_name {
        return document(narrowed(call, describe_own(call)?));
    }
    found(
        describe_all(call)?.into_iter().find(|it| it["name"] == name).map(|it| narrowed(call, it)),
    )
}

pub(crate) fn forget(call: &Call) -> Answer {
    deleted(call.administer()?.forget_node(call.part("name"))?)
}

/// Each node's name, and whether it runs.
pub(super) fn roll(call: &Call) -> Vec<(Arc<str>, bool)> {
    match call.broker().cluster() {
        Some(cluster) => cluster.nodes().into_iter().map(|it| (it.name, it.is_running)).collect(),
        None => vec![(call.management.machine.node_name.as_str().into(), true)],
    }
}

/// As in RabbitMQ, one that gives no answer has little more than its name.
fn describe_all(call: &Call) -> Result<Vec<Value>, Error> {
    let others = cluster::ask_others(call).filter_map(|(name, reply)| Some((name, reply.json()?)));
    let mut described: HashMap<_, Value> = others.collect();
    described.insert(call.management.machine.node_name.as_str().into(), describe_own(call)?);
    let describe = |(name, _)| {
        described.remove(&name).unwrap_or(json!({"name": name, "type": "disc", "running": false}))
    };
    Ok(roll(call).into_iter().map(describe).collect())
}

fn describe_own(call: &Call) -> Result<Value, Error> {
    let (management, resources) = (&call.management, call.management.resources());
    let plugins = management.node.plugins().into_iter().filter(|(_, is_enabled)| *is_enabled);
    Ok(json!({
        "name": management.machine.node_name,
        "type": "disc",
        "running": true,
        "being_drained": false,
        "partitions": [],
        "os_pid": std::process::id().to_string(),
        "uptime": management.machine.started.elapsed().as_millis() as u64,
        "processors": std::thread::available_parallelism().map_or(1, usize::from),
        "db_dir": management.node.data_dir().to_string_lossy(),
        "enabled_plugins": plugins.map(|(name, _)| name).collect::<Vec<_>>(),
        "exchange_types": exchange_types(),
        "rates_mode": "basic",
        "mem_used": resources.memory,
        "mem_limit": resources.memory_limit,
        "mem_alarm": resources.has_memory_alarm(),
        "disk_free": resources.disk_free.ok(),
        "disk_free_limit": resources.disk_free_limit,
        "disk_free_alarm": resources.has_disk_alarm(),
        "disk_free_alarm_cause": management.machine.disk_alarm_cause(&resources),
        "fd_used": resources.files,
        "fd_total": resources.files_limit,
    }))
}
