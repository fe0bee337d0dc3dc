//! The nodes and shards of a cluster. A single machine is one node, and has no shards.

use std::collections::HashMap;
use std::sync::Arc;

use ferrymq_api::{ClusterInfo, ClusterNode, Listing, NodeInfo, NodeStatus};
use ferrymq_replication::{Cluster, Rpc};

use super::overview::exchange_types;
use crate::answer::{Answer, Error, deleted, document};
use crate::call::ApiCall;
use crate::listing::{Item, Listed, list_of, narrowed};
use crate::state::State;

const STATUS: Rpc<(), NodeStatus> = Rpc::new("node-status");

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
    let name = call.part("name");
    if name == &**call.node_name() {
        let status = call.on_blocking_pool(|call| Ok(own_status(&call.state))).await?;
        return narrowed(call, describe(name.into(), Some(status)));
    }
    let node = describe_all(call).await?.into_iter().find(|it| *it.name == *name);
    narrowed(call, node.ok_or_else(Error::not_found)?)
}

pub(crate) async fn forget(call: &ApiCall) -> Answer {
    let admin = call.administer()?;
    let cluster = Cluster::of(call.broker()).ok_or_else(Error::not_found)?;
    deleted(cluster.forget_node(&admin, call.part("name")).await?)
}

/// Each node's name, and whether it runs.
pub(super) fn known_nodes(call: &ApiCall) -> Vec<(Arc<str>, bool)> {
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

fn describe(name: Arc<str>, status: Option<NodeStatus>) -> NodeInfo {
    NodeInfo { name, kind: "disc", running: status.is_some(), status }
}

fn own_status(state: &State) -> NodeStatus {
    let resources = state.node.resources();
    let plugins = state.node.plugins().into_iter().filter(|(_, is_enabled)| *is_enabled);
    NodeStatus {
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
    }
}
