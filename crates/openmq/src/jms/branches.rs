//! An XA branch stays with its connection, and once it is prepared with that connection's node. Its
//! transaction manager may come back through any other connection or node.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Core, Decision, Gateway};
use ferrymq_replication::{Cluster, RemotePrincipal, Rpc};
use serde::{Deserialize, Serialize};

use super::open_branches::{BranchAction, BranchOutcome, OpenBranches};
use crate::error::{OpenMqError, Status};

/// This limits the wait for a disk, or for the connection of a branch, that has stopped answering.
const MAX_WAIT: Duration = Duration::from_secs(30);

type Xid = Vec<u8>;

const RECOVER: Rpc<RemotePrincipal, Option<Vec<Xid>>> = Rpc::new("xa-recover");
/// The answer is that of [`act_here`].
const ACT: Rpc<(RemotePrincipal, Xid, Action), Option<Result<bool, String>>> = Rpc::new("xa-act");

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Action {
    Prepare,
    Commit,
    RollBack,
}

/// Answers the other nodes of a cluster.
pub(crate) fn register_branch_rpcs(open_branches: &Arc<OpenBranches>) {
    let core = &open_branches.core;
    RECOVER.register(core, core, |core, user| async move {
        let mut gateway = open_gateway(&core, user)?;
        let prepared = gateway.prepared().await;
        sync(gateway).await.then_some(prepared)
    });
    ACT.register(core, open_branches, |open_branches, (user, xid, action)| async move {
        let mut gateway = open_gateway(&open_branches.core, user)?;
        let was_here = act_here(&mut gateway, &open_branches, &xid, action).await;
        sync(gateway).await.then_some(was_here)
    });
}

/// Leaves out the branches of a node that is down, which a later scan finds.
pub(super) async fn prepared(gateway: &mut Gateway) -> Vec<Xid> {
    let user = RemotePrincipal::new(gateway.principal());
    let mut answers = RECOVER.call_others(gateway.core(), &user);
    let others = answers.all().await.into_iter().filter_map(|(_, it)| it).flatten();
    gateway.prepared().await.into_iter().chain(others).collect()
}

/// Acts on a branch that is prepared, or is open on another connection. Returns whether there was
/// such a branch.
pub(super) async fn act(
    gateway: &mut Gateway,
    open_branches: &OpenBranches,
    xid: &[u8],
    action: Action,
) -> Result<bool, OpenMqError> {
    if xid.is_empty() {
        return Ok(false);
    }
    let refused = |reason| Status::Conflict.because(reason);
    let was_here = act_here(gateway, open_branches, xid, action).await.map_err(refused)?;
    let broker = gateway.core();
    let Some(cluster) = Cluster::of(broker).filter(|_| !was_here) else { return Ok(was_here) };
    let mut silent: Vec<_> = cluster.nodes().into_iter().map(|it| it.name).collect();
    silent.retain(|it| it != cluster.name());
    let question = (RemotePrincipal::new(gateway.principal()), xid.to_vec(), action);
    let mut answers = ACT.call_others(broker, &question);
    while let Some((node, was_there)) = answers.next().await {
        match was_there.transpose().map_err(refused)? {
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

/// Returns whether this node had the branch, or else why it cannot be prepared.
async fn act_here(
    gateway: &mut Gateway,
    open_branches: &OpenBranches,
    xid: &[u8],
    action: Action,
) -> Result<bool, String> {
    let first_step = match action {
        Action::Prepare | Action::Commit => BranchAction::Prepare,
        Action::RollBack => BranchAction::RollBack,
    };
    let user = gateway.principal().clone();
    let timers = gateway.core().timers.clone();
    match timers.timeout(MAX_WAIT, open_branches.ask(&user, xid, first_step)).await {
        Some(BranchOutcome::Done) if action == Action::RollBack => return Ok(true),
        Some(BranchOutcome::Done | BranchOutcome::NotOpen) => {}
        Some(BranchOutcome::Refused(reason)) => return Err(reason),
        None => return Err("the connection of the branch does not answer".to_owned()),
    }
    Ok(match action {
        Action::Prepare => gateway.is_prepared(xid).await,
        Action::Commit => gateway.decide(xid, Decision::Commit).await,
        Action::RollBack => gateway.decide(xid, Decision::RollBack).await,
    })
}

fn open_gateway(core: &Core, user: RemotePrincipal) -> Option<Gateway> {
    let vhost = &core.settings.default_vhost;
    Gateway::for_request(core, user.into_principal(), vhost, "jms", Arc::default()).ok()
}

/// Returns whether all that the gateway has done became safe in time.
async fn sync(mut gateway: Gateway) -> bool {
    let timers = gateway.core().timers.clone();
    timers.timeout(MAX_WAIT, gateway.sync()).await == Some(true)
}
