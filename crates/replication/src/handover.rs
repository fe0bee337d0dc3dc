//! Which node has an MQTT session in its memory.
//!
//! That is the node where its client last connected, which holds a claim on it in the catalogue and
//! runs it as a single machine would. All that it stores goes to the shard of its client id. A node
//! that wants it has the holder hand over the claim, and then reads it from there.
//!
//! Whoever holds a session's guard may wait for the catalogue and for shards, but never for another
//! node's guard.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Core, Edit, MAX_WAIT, SessionGuard, SessionKey, SessionOwnership, Sessions};
use ferrymq_catalog::{ClaimKind, NodeId};
use ferrymq_message::codec::Malformed;
use ferrymq_message::{Refusal, RefusalKind};
use ferrymq_store::EntryKind;
use ferrymq_task::{KeyedLock, Pending, Uptime};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;

use crate::cluster::Cluster;
use crate::placement::{Location, Placement};
use crate::wire::{Request, Response};

/// How long a node waits for a session that a client is taking on the node that holds it.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(50);

/// The claims of so many sessions are taken in one turn at the lease.
const CONCURRENT_LOADS: usize = 512;

#[derive(Clone)]
pub(crate) struct Handover {
    pub cluster: Arc<Cluster>,
    pub core: Arc<Core>,
    pub sessions: Arc<Sessions>,
}

/// How this node has come by a session's claim.
#[derive(PartialEq)]
enum Claimed {
    /// The claim was free, or this node's already.
    InOrder,
    FromLostNode,
}

/// Why a session could not be read from its shard.
enum LoadError {
    NoAnswer,
    /// One of its entries cannot be read. They all stay stored as they are.
    Damaged,
}

impl SessionOwnership for Cluster {
    fn acquire(
        &self,
        key: SessionKey,
        locks: KeyedLock<SessionKey>,
    ) -> Pending<Result<SessionGuard, Refusal>> {
        Box::pin(Handover::of(self).acquire(key, locks))
    }

    fn release(&self, key: &SessionKey) {
        let handover = Handover::of(self);
        let key = key.clone();
        self.calls.timers.spawn_later(async move {
            let _guard = handover.sessions.lock(&key).await;
            if !handover.sessions.contains(&key) {
                handover.pass_claim(&key, None).await;
            }
        });
    }
}

impl Handover {
    fn of(cluster: &Cluster) -> Self {
        Self { cluster: cluster.shared(), core: cluster.core(), sessions: cluster.sessions() }
    }

    /// Ends the session's connection here, and gives it to `successor` once its shard has all that
    /// was done here. Returns false if `successor` has to ask again.
    pub(crate) async fn hand_over(&self, key: &SessionKey, successor: NodeId) -> bool {
        let guard = self.sessions.lock(key).await;
        // A client here gets the session first. Otherwise two nodes that both want it would pass it
        // back and forth, and neither would ever have it.
        if self.cluster.acquisitions.is_locked(key) {
            return false;
        }
        self.sessions.unload(&guard).await;
        self.pass_claim(key, Some(successor)).await;
        true
    }

    /// Loads this node's part of the sessions whose nodes are gone, and those that it has the claim
    /// of but not in memory, so that their wills are published and they expire.
    pub(crate) async fn load_unowned_sessions(self) {
        // A shard that stays down is waited for only once, so that the others get their turn.
        let silent_shards = Mutex::new(HashSet::new());
        let load = async |key| {
            let shard = self.shard_of(&key);
            if !silent_shards.lock().contains(&shard)
                && let Err(LoadError::NoAnswer) = self.load_unowned(&key).await
            {
                silent_shards.lock().insert(shard);
            }
        };
        stream::iter(self.find_unowned_sessions())
            .for_each_concurrent(CONCURRENT_LOADS, load)
            .await;
        if !silent_shards.lock().is_empty() {
            self.load_unowned_sessions_later();
        }
    }

    async fn load_unowned(&self, key: &SessionKey) -> Result<(), LoadError> {
        let guard = self.sessions.lock(key).await;
        if self.take_claim(key).await.is_ok() {
            self.load(&guard).await?;
            self.sessions.leave_unknown_groups(&guard).await;
        }
        Ok(())
    }

    async fn acquire(
        self,
        key: SessionKey,
        locks: KeyedLock<SessionKey>,
    ) -> Result<SessionGuard, Refusal> {
        let Cluster { calls, acquisitions, .. } = &*self.cluster;
        let deadline = self.core.uptime() + MAX_WAIT;
        let _acquisition = acquisitions.lock(&key).await;
        while self.core.uptime() < deadline {
            let guard = locks.lock(&key).await;
            let holder = match self.take_claim(&key).await {
                Ok(claimed) => match self.load_claimed(&guard, claimed, deadline).await {
                    Ok(()) => return Ok(guard),
                    Err(LoadError::NoAnswer) => break,
                    Err(LoadError::Damaged) => {
                        return Err(RefusalKind::Unavailable
                            .because("this client id's stored session cannot be read"));
                    }
                },
                Err(holder) => holder,
            };
            drop(guard);
            let request =
                Request::HandOver { vhost: key.vhost.clone(), client_id: key.client_id.clone() };
            let response = calls.call(Location::Node(holder), request);
            match self.core.timers.timeout_at(deadline, response).await {
                Some(Some(Response::No)) => self.core.timers.sleep(ASK_AGAIN_AFTER).await,
                Some(_) if !calls.is_halted() => {}
                _ => break,
            }
        }
        self.load_unowned_sessions_later();
        Err(RefusalKind::Unavailable
            .because("the cluster cannot hand over this client id's session now"))
    }

    fn find_unowned_sessions(&self) -> Vec<SessionKey> {
        let members = &self.cluster.members;
        let assigned_shards = members.assigned_shards();
        let definitions = self.core.catalog.read();
        let mut unowned = Vec::new();
        for (claim, holder) in definitions.claims_under(ClaimKind::Session.key(&[])) {
            let Some([vhost, client_id]) = ClaimKind::Session.names(claim) else { continue };
            let is_for_this_node = match holder.filter(|it| members.contains(*it)) {
                Some(holder) => holder == members.own_id,
                None => assigned_shards[usize::from(members.shard_of(vhost, client_id))],
            };
            if is_for_this_node {
                unowned.push(SessionKey { vhost: vhost.into(), client_id: client_id.into() });
            }
        }
        drop(definitions);
        unowned.retain(|key| !self.sessions.contains(key));
        unowned
    }

    /// A hand-over has failed, and may have left this node with a claim but not the session.
    fn load_unowned_sessions_later(&self) {
        let this = self.clone();
        let load = move || this.core.timers.spawn(this.clone().load_unowned_sessions());
        *self.cluster.unowned_session_search.lock() = Some(self.core.timers.after(MAX_WAIT, load));
    }

    /// Loads a session for a client, who is about to change it.
    async fn load_claimed(
        &self,
        guard: &SessionGuard,
        claimed: Claimed,
        deadline: Uptime,
    ) -> Result<(), LoadError> {
        // If the claim were fenced, what the session stores would belong to no node.
        let committed = self.cluster.catalog_log.committed();
        if self.core.timers.timeout_at(deadline, committed).await != Some(true) {
            return Err(LoadError::NoAnswer);
        }
        self.load(guard).await?;
        if claimed == Claimed::FromLostNode {
            self.sessions.leave_unknown_groups(guard).await;
        }
        Ok(())
    }

    /// Brings a session whose claim this node holds into its memory. Damage is logged.
    async fn load(&self, guard: &SessionGuard) -> Result<(), LoadError> {
        let key = guard.key();
        if self.sessions.contains(key) {
            return Ok(());
        }
        let request =
            || Request::Entries(EntryKind::OF_SESSIONS.map(|kind| key.entry_key(kind)).into());
        let Some(Response::Entries(entries)) = self.call_shard(key, request).await else {
            return Err(LoadError::NoAnswer);
        };
        self.sessions.load(guard, &entries).await.map_err(|Malformed| {
            let event = "a stored entry of a session cannot be read; its client is refused";
            self.core.context.warnings.warn(event, 1, key);
            LoadError::Damaged
        })
    }

    /// Fails with the other member that holds the claim, if one does.
    async fn take_claim(&self, key: &SessionKey) -> Result<Claimed, NodeId> {
        let members = &self.cluster.members;
        let claim = claim_key(key);
        let take = |edit: &mut Edit| {
            let holder = edit.definitions.claims.get(&claim).copied().flatten();
            if let Some(other) = holder.filter(|it| *it != members.own_id && members.contains(*it))
            {
                return Err(other);
            }
            edit.claim(claim, Some(members.own_id));
            let is_unowned = holder.is_some_and(|it| it != members.own_id);
            Ok(if is_unowned { Claimed::FromLostNode } else { Claimed::InOrder })
        };
        self.core.edit(take).await.0
    }

    /// If this node holds the claim, gives it to `successor` or else gives it up.
    async fn pass_claim(&self, key: &SessionKey, successor: Option<NodeId>) {
        // The answer means that the shard has committed all that this node has sent it.
        if self.call_shard(key, || Request::Entries(Vec::new())).await.is_none() {
            return self.load_unowned_sessions_later();
        }
        let members = &self.cluster.members;
        let claim = claim_key(key);
        let pass = |edit: &mut Edit| match successor {
            _ if edit.definitions.claims.get(&claim) != Some(&Some(members.own_id)) => {}
            // The successor may have gone since it asked, and then nobody would look for this
            // session.
            Some(successor) if !members.contains(successor) => self.load_unowned_sessions_later(),
            Some(_) => edit.claim(claim, successor),
            None => _ = edit.release_claim(claim),
        };
        self.core.edit(pass).await;
    }

    async fn call_shard(
        &self,
        key: &SessionKey,
        request: impl Fn() -> Request,
    ) -> Option<Response> {
        self.cluster.calls.call_with_retry(&Placement::Shard(self.shard_of(key)), request).await
    }

    fn shard_of(&self, key: &SessionKey) -> u16 {
        self.cluster.members.shard_of(&key.vhost, &key.client_id)
    }
}

fn claim_key(key: &SessionKey) -> Vec<u8> {
    ClaimKind::Session.key(&[&key.vhost, &key.client_id])
}
