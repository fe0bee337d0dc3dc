//! Waiting for the edits of all nodes. Those of sharded definitions take no lease, which would order them.

use std::sync::Arc;

use ferrymq_broker::Core;
use ferrymq_task::Pending;
use futures_util::future::join_all;

use crate::cluster::Cluster;
use crate::rpc::Rpc;

/// A request is taken only once its node has the caller's revision.
const EDITS_COMMITTED: Rpc<(), bool> = Rpc::new("edits-committed");

pub(crate) fn register(core: &Core, cluster: &Arc<Cluster>) {
    EDITS_COMMITTED.register(
        core,
        cluster,
        |it, ()| async move { it.catalog_log.committed().await },
    );
}

/// This is false if a node goes meanwhile, since a shard may yet take what that has sent.
pub(crate) fn committed(cluster: &Cluster) -> Pending<bool> {
    let answers =
        join_all(cluster.nodes().iter().map(|it| EDITS_COMMITTED.call(cluster, &it.name, &())));
    Box::pin(async { answers.await.into_iter().all(|it| it == Some(true)) })
}
