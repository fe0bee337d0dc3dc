//! `cluster status`, which is also rabbitmqctl's `cluster_status`.

use anyhow::Result;
use serde_json::{Value, json};

use super::columns::Columns;
use super::{Context, Options};
use crate::DataDir;
use crate::http::{items, text};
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
    let cluster = cx.broker.get("/api/cluster")?;
    let (node, nodes) = (text(&cluster["node"]), items(&cluster["nodes"]));
    if cx.formatter == Formatter::Json {
        return print_json(&with_rabbitmqctl_keys(&cluster));
    }
    cx.preface(format_args!("Cluster status of node {node} ..."));
    if cluster["clustered"] != true {
        return print(format_args!(
            "{node} is not in a cluster. The setting cluster.nats.servers makes it a node of one."
        ));
    }
    let shards = items(&cluster["shards"]);
    let ownerless = shards.iter().filter(|owner| owner.is_null()).count();
    let lines = [
        format!("Cluster name: {}", text(&cluster["name"])),
        format!("This node: {node}"),
        format!("Quorum: {}", if cluster["quorum"] == true { "yes" } else { "no" }),
        format!("Shards: {}, of which {ownerless} have no owner", shards.len()),
        String::new(),
    ];
    lines.iter().try_for_each(print)?;
    cx.table(&Columns::plain("name running shards"), nodes)
}

/// Scripts wait on these for a cluster to form.
fn with_rabbitmqctl_keys(cluster: &Value) -> Value {
    let (mut whole, nodes) = (cluster.clone(), items(&cluster["nodes"]));
    let running = nodes.iter().filter(|it| it["running"] == true);
    whole["cluster_name"] = cluster["name"].clone();
    whole["disk_nodes"] = nodes.iter().map(|it| it["name"].clone()).collect();
    whole["running_nodes"] = running.map(|it| it["name"].clone()).collect();
    whole["partitions"] = json!({});
    whole
}
