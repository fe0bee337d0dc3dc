//! The checks of rabbitmq-diagnostics that probes and supervisors make.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};

use anyhow::{Context as _, Result};
use ferrymq_api::{BrokerSummary, ListenerInfo, NodeAlarms};
use serde_json::json;

use super::node::{self, CHECK_TIMEOUT};
use super::{Context, Options, cluster, status};
use crate::DataDir;
use crate::http::path;
use crate::links::Tool;
use crate::output::{Formatter, print, print_json};

#[derive(clap::Args)]
#[command(args_override_self = true, mut_args = |option| option.global(true))]
pub struct Diagnostics {
    #[command(subcommand)]
    check: Check,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
enum Check {
    /// Succeeds if the broker answers, healthy or not
    Ping,
    /// Shows the broker's version, memory, disk, totals and listeners
    Status,
    /// Shows the nodes of the cluster, their shards, and whether there is a quorum
    ClusterStatus,
    /// Prints the release of RabbitMQ that the broker stands in for
    ServerVersion,
    /// Lists the alarms of all nodes
    #[command(name = "alarms")]
    ListAlarms,
    /// Lists the broker's listeners
    Listeners,
    /// Succeeds if no certificate of a listener ends within some time
    #[command(name = "check_certificate_expiration")]
    Certificates {
        #[arg(long, default_value_t = 4)]
        within: u32,
        #[arg(long, default_value = "weeks", value_parser = ["days", "weeks", "months", "years"])]
        unit: String,
    },
    /// Succeeds if the broker has started, and its journal gets synced
    #[command(name = "check_running", visible_aliases = ["is_running", "check_virtual_hosts"])]
    Running,
    /// Succeeds if memory and disk are within their limits
    #[command(name = "check_local_alarms")]
    LocalAlarms,
    /// The same, on every node of a cluster
    #[command(name = "check_alarms")]
    Alarms,
    /// Succeeds if every listener takes a connection
    #[command(name = "check_port_connectivity")]
    Connectivity,
    /// Succeeds if the broker listens on a port
    #[command(name = "check_port_listener")]
    Port { port: u16 },
    /// Succeeds if the broker listens for a protocol, such as amqp or mqtt
    #[command(name = "check_protocol_listener")]
    Protocol { protocol: String },
}

impl Diagnostics {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let cx = &mut Context::new(self.options, data_dir, Tool::Rabbitmqctl)?;
        cx.broker.timeout = cx.timeout.unwrap_or(CHECK_TIMEOUT);
        let ask = |check: &str| cx.broker.get(&format!("/api/health/checks/{check}"));
        let finding = match self.check {
            Check::Ping => return node::Verb::Ping.run(cx),
            Check::Status => return status::print_status(cx),
            Check::ClusterStatus => return cluster::print_status(cx),
            Check::ServerVersion => {
                let broker: BrokerSummary = cx.broker.read("/api/overview")?;
                cx.preface(format_args!("Asking node {} for its RabbitMQ version...", broker.node));
                return node::Verb::Version.run(cx);
            }
            Check::ListAlarms => return print_alarms(cx),
            Check::Listeners => return print_listeners(cx),
            Check::Certificates { within, unit } => {
                let node = cx.broker.read::<BrokerSummary>("/api/overview")?.node;
                cx.preface(format_args!(
                    "Checking certificate expiration for all certificates on node {node} ..."
                ));
                ask(&format!("certificate-expiration/{within}/{unit}"))?;
                format!("No certificates are expiring within {within} {unit}.")
            }
            Check::Running => {
                ask("is-in-service")?;
                "FerryMQ is fully booted and running".to_owned()
            }
            Check::Alarms => {
                ask("alarms")?;
                "FerryMQ reported no local alarms".to_owned()
            }
            Check::LocalAlarms => {
                ask("local-alarms")?;
                "FerryMQ reported no local alarms".to_owned()
            }
            Check::Connectivity => {
                format!("Successfully connected to ports {}", connect_to_each(cx)?.join(", "))
            }
            Check::Port { port } => {
                ask(&format!("port-listener/{port}"))?;
                format!("A listener for port {port} is running")
            }
            Check::Protocol { protocol } => {
                ask(path!("protocol-listener/{}", &protocol))?;
                format!("A listener for protocol {protocol} is running")
            }
        };
        match cx.formatter {
            Formatter::Json => print_json(&json!({"result": "ok", "message": finding})),
            _ => print(finding),
        }
    }
}

fn print_alarms(cx: &Context) -> Result<()> {
    let own = cx.broker.read::<BrokerSummary>("/api/overview")?.node;
    cx.preface(format_args!("Asking node {own} to report any known resource alarms ..."));
    let (mut local, mut global) = (Vec::new(), Vec::new());
    for node in cx.broker.read::<Vec<NodeAlarms>>("/api/nodes")? {
        let kinds = [("Memory", node.mem_alarm), ("Free disk space", node.disk_free_alarm)];
        let raised = kinds.into_iter().filter(|(_, is_raised)| *is_raised);
        let lines = if node.name == own { &mut local } else { &mut global };
        lines.extend(raised.map(|(kind, _)| format!("{kind} alarm on node {}", node.name)));
    }
    match (cx.formatter, local.is_empty() && global.is_empty()) {
        (Formatter::Json, true) => print_json(&json!({"result": "ok", "node": own, "alarms": []})),
        (Formatter::Json, false) => {
            let message = format!("Node {own} reported alarms");
            print_json(
                &json!({"result": "ok", "local": local, "global": global, "message": message}),
            )
        }
        (_, true) => print(format_args!("Node {own} reported no alarms, local or clusterwide")),
        (_, false) => local.iter().chain(&global).try_for_each(print),
    }
}

fn print_listeners(cx: &Context) -> Result<()> {
    let broker: BrokerSummary = cx.broker.read("/api/overview")?;
    let node = &broker.node;
    if cx.formatter == Formatter::Json {
        let listeners: Vec<_> = broker.own_listeners().map(status::listener_to_json).collect();
        return print_json(&json!({"result": "ok", "node": node, "listeners": listeners}));
    }
    cx.preface(format_args!("Asking node {node} to report its protocol listeners ..."));
    broker.own_listeners().map(status::listener_line).try_for_each(print)
}

/// Returns the ports.
fn connect_to_each(cx: &Context) -> Result<Vec<String>> {
    let connect = |listener: &ListenerInfo| {
        let address = local_address(listener);
        TcpStream::connect_timeout(&address, cx.broker.timeout)
            .with_context(|| format!("cannot connect to {address}"))?;
        Ok(address.port().to_string())
    };
    cx.broker.read::<BrokerSummary>("/api/overview")?.own_listeners().map(connect).collect()
}

/// Where this machine reaches the listener.
fn local_address(listener: &ListenerInfo) -> SocketAddr {
    let ip = match listener.ip_address {
        // Such a listener takes IPv4 too, and a container often has no IPv6 loopback.
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) | IpAddr::V6(Ipv6Addr::UNSPECIFIED) => {
            Ipv4Addr::LOCALHOST.into()
        }
        named => named,
    };
    SocketAddr::new(ip, listener.port)
}
