//! The nodes and shards of a cluster. A single machine is one node, and has no shards.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use ferrymq_api::{
    ChurnRates, ClusterInfo, ClusterNode, Listing, MemoryBreakdown, MemoryTotals, NodeInfo,
    NodeMemory, NodeStatus,
};
use ferrymq_broker::RABBITMQ_VERSION;
use ferrymq_queue::ByQueueType;
use ferrymq_replication::{Cluster, Rpc};

use super::overview::exchange_types;
use super::stats;
use crate::answer::{Answer, Error, deleted, document};
use crate::call::ApiCall;
use crate::listing::{Item, Listed, list_of, narrowed};
use crate::state::State;

/// Memory is measured as the resident set.
const MEMORY_STRATEGY: &str = "rss";
const STATUS: Rpc<(), Report> = Rpc::new("node-status");

type Report = (NodeStatus, ChurnRates);

pub(crate) fn register_rpcs(state: &Arc<State>) {
    STATUS.register_blocking(&state.broker, state, |state, ()| own_status(&state));
}

pub(crate) async fn cluster(call: &ApiCall) -> Answer<ClusterInfo> {
    let cluster = Cluster::of(call.broker());
    let owners = cluster.map(|it| it.shards()).unwrap_or_default();
    let nodes = known_nodes(call).into_iter().map(|(name, running)| {
        let shards = owners.iter().flatten().filter(|it| **it == name).count();
        ClusterNode { name, running, shards }
    });
    document(ClusterInfo {
        name: call.broker().catalog.cluster_name(),
        node: call.node_name().clone(),
        clustered: cluster.is_some(),
        quorum: cluster.is_none_or(|it| it.has_quorum()),
        nodes: nodes.collect(),
        shards: owners,
    })
}

pub(crate) async fn all(call: &ApiCall) -> Answer<Listing<NodeInfo>> {
    list_of(call, describe_all(call).await?).await
}

pub(crate) async fn one(call: &ApiCall) -> Answer<NodeInfo> {
    let name = named(call)?;
    if name == *call.node_name() {
        let status = call.on_blocking_pool(|call| Ok(own_status(&call.state))).await?;
        return narrowed(call, describe(name, Some(status)));
    }
    let node = describe_all(call).await?.into_iter().find(|it| it.name == name);
    narrowed(call, node.ok_or_else(Error::not_found)?)
}

pub(crate) async fn memory(call: &ApiCall) -> Answer<NodeMemory<MemoryTotals>> {
    document(NodeMemory { memory: own_memory(call).await? })
}

pub(crate) async fn relative_memory(call: &ApiCall) -> Answer<NodeMemory<u64>> {
    let memory = own_memory(call).await?;
    let percent = |bytes: u64| (bytes * 100).div_ceil(memory.total.rss.max(1));
    let memory = MemoryBreakdown {
        queue_procs: percent(memory.queue_procs),
        quorum_queue_procs: percent(memory.quorum_queue_procs),
        stream_queue_procs: percent(memory.stream_queue_procs),
        other_system: percent(memory.other_system),
        strategy: memory.strategy,
        total: percent(memory.total.rss),
    };
    document(NodeMemory { memory })
}

/// It is not found unless the path names this node.
async fn own_memory(call: &ApiCall) -> Result<MemoryBreakdown<MemoryTotals>, Error> {
    if named(call)? != *call.node_name() {
        return Err(Error::not_found());
    }
    call.on_blocking_pool(|call| Ok(memory_breakdown(&call.state))).await
}

/// This looks at every queue.
pub(crate) fn memory_breakdown(state: &State) -> MemoryBreakdown<MemoryTotals> {
    let catalog = &state.broker.catalog;
    let mut by_type = ByQueueType::<u64>::default();
    for vhost in catalog.vhosts() {
        for queue in catalog.iter_queues(&vhost.name) {
            by_type[queue.spec.queue_type() as usize] += queue.figures.memory;
        }
    }
    let [classic, quorum, streams] = by_type;
    let rss = state.node.resources().memory;
    MemoryBreakdown {
        queue_procs: classic,
        quorum_queue_procs: quorum,
        stream_queue_procs: streams,
        other_system: rss.saturating_sub(classic + quorum + streams),
        strategy: MEMORY_STRATEGY,
        total: MemoryTotals { rss, allocated: rss, erlang: rss },
    }
}

/// The node in the path. Tools take RabbitMQ's usual name for granted, so `rabbit@HOST` is the node
/// on that host, and this one if there are several.
pub(super) fn named(call: &ApiCall) -> Result<Arc<str>, Error> {
    let asked = call.part("name");
    let own = call.node_name();
    let first_label = |host: &str| host.split('.').next().unwrap_or(host).to_lowercase();
    let host = asked.strip_prefix("rabbit@").map(first_label);
    let is_meant = |name: &Arc<str>| {
        let is_on_host = name.split_once('@').map(|(_, it)| first_label(it)) == host;
        **name == *asked || (host.is_some() && is_on_host)
    };
    if is_meant(own) || asked == "rabbit@localhost" {
        return Ok(own.clone());
    }
    known_nodes(call).into_iter().map(|(name, _)| name).find(is_meant).ok_or_else(Error::not_found)
}

pub(crate) async fn forget(call: &ApiCall) -> Answer {
    let admin = call.administer()?;
    let cluster = Cluster::of(call.broker()).ok_or_else(Error::not_found)?;
    deleted(cluster.forget_node(&admin, call.part("name")).await?)
}

/// Each node's name, and whether it runs.
pub(crate) fn known_nodes(call: &ApiCall) -> Vec<(Arc<str>, bool)> {
    match Cluster::of(call.broker()) {
        Some(cluster) => cluster.nodes().into_iter().map(|it| (it.name, it.is_running)).collect(),
        None => vec![(call.node_name().clone(), true)],
    }
}

impl Listed for NodeInfo {
    fn name(&self) -> String {
        self.name.to_string()
    }
}

impl Item for NodeInfo {
    type Info = Self;

    fn describe(&self, _: &ApiCall) -> Self {
        self.clone()
    }
}

async fn describe_all(call: &ApiCall) -> Result<Vec<NodeInfo>, Error> {
    let others = STATUS.call_others(call.broker(), &()).all().await;
    let own = call.on_blocking_pool(|call| Ok(own_status(&call.state))).await?;
    let mut statuses = HashMap::<_, _>::from_iter(others);
    statuses.insert(call.node_name().clone(), own);
    let nodes = known_nodes(call).into_iter();
    Ok(nodes.map(|(name, _)| describe(name.clone(), statuses.remove(&name))).collect())
}

fn describe(name: Arc<str>, report: Option<Report>) -> NodeInfo {
    let (status, churn) = report.unzip();
    NodeInfo { name, kind: "disc", running: status.is_some(), status, churn }
}

fn own_status(state: &State) -> Report {
    let resources = state.node.resources();
    let tasks = state.runtime.metrics();
    let text = |path: &PathBuf| path.to_string_lossy().into_owned();
    let plugins = state.node.plugins().into_iter().filter(|(_, is_enabled)| *is_enabled);
    let status = NodeStatus {
        being_drained: false,
        partitions: Vec::new(),
        os_pid: std::process::id().to_string(),
        uptime: state.started.elapsed().as_millis() as u64,
        processors: std::thread::available_parallelism().map_or(1, usize::from),
        db_dir: state.node.data_dir().to_string_lossy().into_owned(),
        enabled_plugins: plugins.map(|(name, _)| name).collect(),
        exchange_types: exchange_types(),
        rates_mode: "basic".to_owned(),
        mem_used: resources.memory,
        mem_limit: resources.memory_limit,
        mem_alarm: resources.memory_alarm.is_some(),
        disk_free: resources.disk_free.ok(),
        disk_free_limit: resources.disk_free_limit,
        disk_free_alarm: resources.disk_alarm.is_some(),
        disk_free_alarm_cause: resources.disk_alarm.map(|it| it.cause),
        fd_used: resources.files,
        fd_total: resources.files_limit,
        sockets_used: (state.broker.connections.count() + state.node.listeners().len()) as u64,
        sockets_total: resources.files_limit,
        proc_used: tasks.num_alive_tasks() as u64,
        proc_total: resources.files_limit,
        run_queue: tasks.global_queue_depth() as u64,
        rabbitmq_version: RABBITMQ_VERSION.to_owned(),
        mem_calculation_strategy: MEMORY_STRATEGY.to_owned(),
        config_files: state.node.config_files().iter().map(text).collect(),
        log_files: state.node.log_file().iter().map(text).collect(),
    };
    (status, stats::churn(&state.broker))
}
