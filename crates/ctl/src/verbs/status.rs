//! `status`. The labels and JSON keys are rabbitmqctl's, wherever FerryMQ has the figure.

use anyhow::Result;
use indicatif::HumanBytes;
use serde_json::{Value, json};

use super::Context;
use crate::http::{items, own_listeners, path, text};
use crate::output::{Formatter, print, print_json};

pub(super) fn print_status(cx: &Context) -> Result<()> {
    let status = gather(cx)?;
    if cx.formatter == Formatter::Json {
        return print_json(&status);
    }
    cx.preface(format_args!("Status of node {} ...", text(&status["node"])));
    let bytes = |value: &Value| HumanBytes(value.as_u64().unwrap_or(0));
    let list = |value: &Value| match items(value) {
        [] => "(none)".to_owned(),
        names => names.iter().map(text).collect::<Vec<_>>().join(", "),
    };
    let cause = status["disk_alarm_cause"].as_str();
    let cause = cause.map(|it| format!("\nCause of the disk alarm: {it}")).unwrap_or_default();
    let disk_free = match status["disk_free"].as_u64() {
        Some(free) => HumanBytes(free).to_string(),
        None => "unknown".to_owned(),
    };
    let totals = &status["totals"];
    let lines = [
        format!("FerryMQ version: {}", text(&status["product_version"])),
        format!("RabbitMQ version: {}", text(&status["rabbitmq_version"])),
        format!("Node name: {}", text(&status["node"])),
        format!("OS PID: {}", status["pid"]),
        format!("Uptime (seconds): {}", status["uptime"]),
        format!("Node data directory: {}", text(&status["data_directory"])),
        format!("Enabled plugins: {}", list(&status["active_plugins"])),
        String::new(),
        format!("Alarms: {}{cause}", list(&status["alarms"])),
        format!("Total memory used: {}", bytes(&status["memory"]["total"]["rss"])),
        format!("Free disk space: {disk_free}"),
        String::new(),
        format!("Connection count: {}", totals["connection_count"]),
        format!("Queue count: {}", totals["queue_count"]),
        format!("Virtual host count: {}", totals["virtual_host_count"]),
        String::new(),
    ];
    lines.iter().try_for_each(print)?;
    items(&status["listeners"]).iter().try_for_each(|listener| {
        let (interface, protocol) = (text(&listener["interface"]), text(&listener["protocol"]));
        print(format_args!(
            "Interface: {interface}, port: {}, protocol: {protocol}",
            listener["port"]
        ))
    })
}

fn gather(cx: &Context) -> Result<Value> {
    let overview = cx.broker.get("/api/overview")?;
    let node = &cx.broker.get(path!("/api/nodes/{}", text(&overview["node"])))?;
    let vhosts = cx.broker.get("/api/vhosts?columns=name")?;
    let plugins = cx.broker.get("/control/plugins")?;
    let enabled = items(&plugins).iter().filter(|plugin| plugin["enabled"] == true);
    let alarms = [("memory", "mem_alarm"), ("disk", "disk_free_alarm")];
    let raised = alarms.iter().filter(|(_, key)| node[key] == true);
    let listeners = own_listeners(&overview).map(|it| {
        json!({
            "node": node["name"],
            "protocol": it["protocol"],
            "interface": it["ip_address"],
            "port": it["port"],
        })
    });
    Ok(json!({
        "product_name": overview["product_name"],
        "product_version": overview["product_version"],
        "rabbitmq_version": overview["rabbitmq_version"],
        "node": node["name"],
        "pid": text(&node["os_pid"]).parse::<u32>().ok(),
        "uptime": node["uptime"].as_u64().map(|millis| millis / 1000),
        "data_directory": cx.broker.data_dir.to_string_lossy(),
        "active_plugins": enabled.map(|plugin| &plugin["name"]).collect::<Vec<_>>(),
        "alarms": raised.map(|(name, _)| name).collect::<Vec<_>>(),
        "memory": { "total": { "rss": node["mem_used"] } },
        "vm_memory_high_watermark_limit": node["mem_limit"],
        "disk_free": node["disk_free"],
        "disk_free_limit": node["disk_free_limit"],
        "disk_alarm_cause": node["disk_free_alarm_cause"],
        "file_descriptors": { "total_used": node["fd_used"], "total_limit": node["fd_total"] },
        "totals": {
            "connection_count": overview["object_totals"]["connections"],
            "queue_count": overview["object_totals"]["queues"],
            "virtual_host_count": items(&vhosts).len(),
        },
        "listeners": listeners.collect::<Vec<_>>(),
    }))
}
