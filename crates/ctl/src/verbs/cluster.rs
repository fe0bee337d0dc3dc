//! `cluster status`, which is also rabbitmqctl's `cluster_status`.

use anyhow::Result;
use ferrymq_api::ClusterInfo;
use serde_json::{Value, json};

use super::{Context, Options, tables};
use crate::DataDir;
use crate::links::Tool;
use crate::output::{Formatter, print, print_json};

#[derive(clap::Args)]
#[command(args_override_self = true, mut_args = |option| option.global(true))]
pub struct Cluster {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Shows the nodes, their shards, and whether there is a quorum
    Status,
}

impl Cluster {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let Command::Status = self.command;
        print_status(&Context::new(self.options, data_dir, Tool::Ferrymq)?)
    }
}

pub(super) fn print_status(cx: &Context) -> Result<()> {
    let cluster: ClusterInfo = cx.broker.read("/api/cluster")?;
    let ClusterInfo { name, node, clustered, quorum, nodes, shards } = &cluster;
    if cx.formatter == Formatter::Json {
        return print_json(&with_rabbitmqctl_keys(&cluster));
    }
    cx.preface(format_args!("Cluster status of node {node} ..."));
    if !clustered {
        return print(format_args!(
            "{node} is not in a cluster. The setting cluster.nats.servers makes it a node of one."
        ));
    }
    let ownerless = shards.iter().filter(|owner| owner.is_none()).count();
    let lines = [
        format!("Cluster name: {name}"),
        format!("This node: {node}"),
        format!("Quorum: {}", if *quorum { "yes" } else { "no" }),
        format!("Shards: {}, of which {ownerless} have no owner", shards.len()),
        String::new(),
    ];
    lines.iter().try_for_each(print)?;
    let nodes: Vec<_> = nodes.iter().map(|it| json!(it)).collect();
    cx.table(&tables::NODES.default_columns()?, &nodes)
}

/// Scripts wait on these for a cluster to form.
fn with_rabbitmqctl_keys(cluster: &ClusterInfo) -> Value {
    let running = cluster.nodes.iter().filter(|it| it.running);
    let mut whole = json!(cluster);
    whole["cluster_name"] = json!(cluster.name);
    whole["disk_nodes"] = cluster.nodes.iter().map(|it| &*it.name).collect();
    whole["running_nodes"] = running.map(|it| &*it.name).collect();
    whole["partitions"] = json!({});
    whole
}
