//! `status`. The labels and JSON keys are rabbitmqctl's, wherever FerryMQ has the figure.

use std::net::IpAddr;

use anyhow::Result;
use ferrymq_api::{BrokerSummary, ListenerInfo, Name, NodeStatus};
use indicatif::HumanBytes;
use serde_json::{Value, json};

use super::Context;
use crate::http::path;
use crate::output::{Formatter, print, print_json};

struct Status {
    broker: BrokerSummary,
    node: NodeStatus,
    vhost_count: usize,
    data_dir: String,
}

pub(super) fn print_status(cx: &Context) -> Result<()> {
    let broker: BrokerSummary = cx.broker.read("/api/overview")?;
    let status = Status {
        node: cx.broker.read(path!("/api/nodes/{}", &broker.node))?,
        vhost_count: cx.broker.read::<Vec<Name>>("/api/vhosts?columns=name")?.len(),
        data_dir: cx.broker.data_dir.to_string_lossy().into_owned(),
        broker,
    };
    if cx.formatter == Formatter::Json {
        return print_json(&status.to_json());
    }
    cx.preface(format_args!("Status of node {} ...", status.broker.node));
    status.lines().iter().try_for_each(print)
}

impl Status {
    fn alarms(&self) -> Vec<&str> {
        let alarms = [("memory", self.node.mem_alarm), ("disk", self.node.disk_free_alarm)];
        alarms.into_iter().filter(|(_, is_raised)| *is_raised).map(|(name, _)| name).collect()
    }

    fn lines(&self) -> Vec<String> {
        let Self { broker, node, vhost_count, data_dir } = self;
        let or_none = |list: String| if list.is_empty() { "(none)".to_owned() } else { list };
        let cause = node.disk_free_alarm_cause.as_ref();
        let cause = cause.map(|it| format!("\nCause of the disk alarm: {it}")).unwrap_or_default();
        let disk_free = match node.disk_free {
            Some(free) => HumanBytes(free).to_string(),
            None => "unknown".to_owned(),
        };
        let mut lines = vec![
            format!("FerryMQ version: {}", broker.product_version),
            format!("RabbitMQ version: {}", broker.rabbitmq_version),
            format!("Node name: {}", broker.node),
            format!("OS PID: {}", node.os_pid),
            format!("Uptime (seconds): {}", node.uptime / 1000),
            format!("Node data directory: {data_dir}"),
            format!("Enabled plugins: {}", or_none(node.enabled_plugins.join(", "))),
            String::new(),
            format!("Alarms: {}{cause}", or_none(self.alarms().join(", "))),
            format!("Total memory used: {}", HumanBytes(node.mem_used)),
            format!("Free disk space: {disk_free}"),
            String::new(),
            format!("Connection count: {}", broker.object_totals.connections),
            format!("Queue count: {}", broker.object_totals.queues),
            format!("Virtual host count: {vhost_count}"),
            String::new(),
        ];
        lines.extend(broker.own_listeners().map(listener_line));
        lines
    }

    fn to_json(&self) -> Value {
        let Self { broker, node, vhost_count, data_dir } = self;
        let listeners = broker.own_listeners().map(listener_to_json);
        json!({
            "product_name": broker.product_name,
            "product_version": broker.product_version,
            "rabbitmq_version": broker.rabbitmq_version,
            "node": broker.node,
            "pid": node.os_pid.parse::<u32>().ok(),
            "uptime": node.uptime / 1000,
            "data_directory": data_dir,
            "active_plugins": node.enabled_plugins,
            "alarms": self.alarms(),
            "memory": { "total": { "rss": node.mem_used } },
            "vm_memory_high_watermark_limit": node.mem_limit,
            "disk_free": node.disk_free,
            "disk_free_limit": node.disk_free_limit,
            "disk_alarm_cause": node.disk_free_alarm_cause,
            "file_descriptors": { "total_used": node.fd_used, "total_limit": node.fd_total },
            "totals": {
                "connection_count": broker.object_totals.connections,
                "queue_count": broker.object_totals.queues,
                "virtual_host_count": vhost_count,
            },
            "listeners": listeners.collect::<Value>(),
        })
    }
}

pub(super) fn listener_line(listener: &ListenerInfo) -> String {
    let ListenerInfo { port, protocol, .. } = listener;
    let (interface, purpose) = (interface(listener), purpose(listener));
    format!("Interface: {interface}, port: {port}, protocol: {protocol}, purpose: {purpose}")
}

pub(super) fn listener_to_json(listener: &ListenerInfo) -> Value {
    json!({
        "node": listener.node,
        "protocol": listener.protocol,
        "interface": interface(listener),
        "port": listener.port,
        "purpose": purpose(listener),
    })
}

fn interface(listener: &ListenerInfo) -> String {
    match listener.ip_address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => format!("[{address}]"),
    }
}

fn purpose(listener: &ListenerInfo) -> String {
    format!("{}{}", listener.service, if listener.tls { " over TLS" } else { "" })
}
