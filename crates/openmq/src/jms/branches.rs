//! A prepared XA branch stays on the node that prepared it, and its transaction manager may come
//! back through any other.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Broker, Core, Decision, Gateway};
use ferrymq_replication::{Cluster, RemotePrincipal, Rpc};

use crate::error::{OpenMqError, Status};

/// This limits the wait for a disk that has stopped answering.
const SYNC_TIME: Duration = Duration::from_secs(30);

type Xid = Vec<u8>;

const RECOVER: Rpc<RemotePrincipal, Option<Vec<Xid>>> = Rpc::new("xa-recover");
/// The flag says whether to commit the branch. The answer is whether it was there.
const DECIDE: Rpc<(RemotePrincipal, Xid, bool), Option<bool>> = Rpc::new("xa-decide");

/// Answers the other nodes of a cluster.
pub(crate) fn register_branch_rpcs(broker: &Arc<Broker>) {
    RECOVER.register(broker, broker, |broker, user| async move {
        let mut gateway = open_gateway(&broker, user)?;
        let prepared = gateway.prepared().await;
        sync(gateway).await.then_some(prepared)
    });
    DECIDE.register(broker, broker, |broker, (user, xid, commits)| async move {
        let mut gateway = open_gateway(&broker, user)?;
        let decision = if commits { Decision::Commit } else { Decision::RollBack };
        let was_here = gateway.decide(&xid, decision).await;
        sync(gateway).await.then_some(was_here)
    });
}

/// Leaves out the branches of a node that is down, which a later scan finds.
pub(super) async fn prepared(gateway: &mut Gateway) -> Vec<Xid> {
    let user = RemotePrincipal::new(gateway.core(), gateway.principal());
    let mut answers = RECOVER.ask_others(gateway.core(), &user);
    let others = answers.all().await.into_iter().filter_map(|(_, it)| it).flatten();
    gateway.prepared().await.into_iter().chain(others).collect()
}

/// Returns whether there was such a branch.
pub(super) async fn decide(
    gateway: &mut Gateway,
    xid: &[u8],
    decision: Decision,
) -> Result<bool, OpenMqError> {
    let commits = decision == Decision::Commit;
    let was_here = gateway.decide(xid, decision).await;
    let broker = gateway.core();
    let Some(cluster) = Cluster::of(broker).filter(|_| !was_here && !xid.is_empty()) else {
        return Ok(was_here);
    };
    let mut silent: Vec<_> = cluster.nodes().into_iter().map(|it| it.name).collect();
    silent.retain(|it| it != cluster.name());
    let question = (RemotePrincipal::new(broker, gateway.principal()), xid.to_vec(), commits);
    let mut answers = DECIDE.ask_others(broker, &question);
    while let Some((node, was_there)) = answers.next().await {
        match was_there {
            Some(true) => return Ok(true),
            Some(false) => silent.retain(|it| *it != node),
            None => {}
        }
    }
    // Told that there is none, a transaction manager would forget the branch for good.
    silent.first().map_or(Ok(false), |node| {
        Err(Status::Error.because(format_args!(
            "the branch may be on the node {node}, which does not answer; try again"
        )))
    })
}

fn open_gateway(core: &Core, user: RemotePrincipal) -> Option<Gateway> {
    let vhost = &core.settings.default_vhost;
    Gateway::for_request(core, user.into_principal(), vhost, "jms", Arc::default()).ok()
}

/// Returns whether all that the gateway has done became safe in time.
async fn sync(mut gateway: Gateway) -> bool {
    let timers = gateway.core().timers.clone();
    timers.timeout(SYNC_TIME, gateway.sync()).await == Some(true)
}
