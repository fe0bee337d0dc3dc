//! An XA branch stays with its connection until it is prepared. Its transaction manager may come back
//! through any other connection or node.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::Principal;
use ferrymq_broker::{Decision, Gateway};
use ferrymq_replication::{RemotePrincipal, Rpc};
use serde::{Deserialize, Serialize};

use super::open_branches::{BranchAction, BranchOutcome, OpenBranches};
use crate::error::{OpenMqError, Status};

/// This limits the wait for a node, or for the connection of a branch, that has stopped answering.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// The answer says whether that node has rolled the branch back, or has it ready for the `Action`.
const ACT: Rpc<(RemotePrincipal, Vec<u8>, Action), Result<bool, String>> =
    Rpc::new("xa-act").with_timeout(MAX_WAIT);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Action {
    Prepare,
    Commit,
    RollBack,
}

/// Answers the other nodes of a cluster.
pub(crate) fn register_branch_rpcs(open_branches: &Arc<OpenBranches>) {
    ACT.register(
        &open_branches.core,
        open_branches,
        |open_branches, (user, xid, action)| async move {
            let (core, user) = (&open_branches.core, user.into_principal());
            if act_on_open(&open_branches, &user, &xid, action).await? && action == Action::RollBack
            {
                return Ok(true);
            }
            let gateway = Gateway::for_request(
                core,
                user,
                &core.settings.default_vhost,
                "jms",
                Arc::default(),
            );
            let Ok(mut gateway) = gateway else { return Ok(false) };
            // This waits for a branch that the node is just preparing.
            let is_prepared =
                gateway.is_prepared(&xid).await.map_err(|it| it.detail.to_string())?;
            Ok(is_prepared && action != Action::RollBack)
        },
    );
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
    let user = gateway.principal().clone();
    let was_open = act_on_open(open_branches, &user, xid, action).await.map_err(refused)?;
    if (was_open && action == Action::RollBack) || act_on_prepared(gateway, xid, action).await? {
        return Ok(true);
    }
    let mut answers =
        ACT.call_others(gateway.core(), &(RemotePrincipal::new(&user), xid.to_vec(), action));
    while let Some((_, was_there)) = answers.next().await {
        if was_there.map_err(refused)? {
            return Ok(action == Action::RollBack || act_on_prepared(gateway, xid, action).await?);
        }
    }
    // Its connection may have prepared it since the first look.
    if act_on_prepared(gateway, xid, action).await? {
        return Ok(true);
    }
    // Told that there is none, a transaction manager would forget the branch for good.
    if let Some(node) = answers.unresponsive_nodes().first() {
        return Err(Status::Error.because(format_args!(
            "the branch may be on the node {node}, which does not answer; try again"
        )));
    }
    Ok(false)
}

/// Rolls back a branch that is open on this node, or else prepares it. Returns whether there was
/// one, or else why it cannot be prepared.
async fn act_on_open(
    open_branches: &OpenBranches,
    user: &Principal,
    xid: &[u8],
    action: Action,
) -> Result<bool, String> {
    let first_step = match action {
        Action::Prepare | Action::Commit => BranchAction::Prepare,
        Action::RollBack => BranchAction::RollBack,
    };
    match open_branches
        .core
        .timers
        .timeout(MAX_WAIT, open_branches.ask(user, xid, first_step))
        .await
    {
        Some(BranchOutcome::Done) => Ok(true),
        Some(BranchOutcome::NotOpen) => Ok(false),
        Some(BranchOutcome::Refused(reason)) => Err(reason),
        None => Err("the connection of the branch does not answer".to_owned()),
    }
}

async fn act_on_prepared(
    gateway: &mut Gateway,
    xid: &[u8],
    action: Action,
) -> Result<bool, OpenMqError> {
    Ok(match action {
        Action::Prepare => gateway.is_prepared(xid).await?,
        Action::Commit => gateway.decide(xid, Decision::Commit).await?,
        Action::RollBack => gateway.decide(xid, Decision::RollBack).await?,
    })
}
