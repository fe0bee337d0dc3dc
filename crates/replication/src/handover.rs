//! Moving an MQTT session into the memory of the node that needs it.
//!
//! That is the node where its client last connected, which holds a [claim](crate::session_claims) on
//! it and runs it as a single machine would. All that it stores goes to the shard of its client id.
//! A node that wants it has the holder release the claim, and then gets both from that shard.
//!
//! Whoever holds a session's guard may wait for the catalogue and for shards, but never for another
//! node's guard.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Core, MAX_WAIT, SessionGuard, SessionKey, SessionOwnership, Sessions};
use ferrymq_catalog::{NodeId, Partition};
use ferrymq_message::codec::Malformed;
use ferrymq_message::{Refusal, RefusalKind};
use ferrymq_task::{KeyedLock, Pending, Promise};
use futures_util::{StreamExt, stream};

use crate::cluster::Cluster;
use crate::placement::{Location, Placement};
use crate::wire::{Release, Request, Response};

/// How long a node waits for a session that a client is taking on the node that holds it.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(50);

/// So many sessions of one shard are adopted at a time.
const CONCURRENT_ADOPTIONS: usize = 256;

#[derive(Clone)]
pub(crate) struct Handover {
    pub cluster: Arc<Cluster>,
    pub core: Arc<Core>,
    pub sessions: Arc<Sessions>,
}

/// Why a session has not come into this node's memory.
enum LoadError {
    HeldBy(NodeId),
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
        Handover::of(self).release_later(key.clone(), Release::Ended);
    }
}

impl Handover {
    fn of(cluster: &Cluster) -> Self {
        Self { cluster: cluster.shared(), core: cluster.core(), sessions: cluster.sessions() }
    }

    /// Ends the session's connection here, and releases its claim. Returns false if the node that
    /// wants it has to ask again.
    pub(crate) async fn hand_over(&self, key: &SessionKey) -> bool {
        let guard = self.sessions.lock(key).await;
        // A client here gets the session first. Otherwise two nodes that both want it would pass it
        // back and forth, and neither would ever have it.
        if self.cluster.acquisitions.is_locked(key) {
            return false;
        }
        let was_loaded = self.sessions.unload(&guard).await;
        self.release(&guard, if was_loaded { Release::HandedOver } else { Release::NotLoaded })
            .await
    }

    /// Loads sessions that no node holds, so that their wills are published and they expire.
    pub(crate) async fn adopt(self, keys: Vec<SessionKey>) {
        let adopt = async |key| {
            let guard = self.sessions.lock(&key).await;
            // After any error, another node has the session or its shard offers it again.
            if self.load(&guard).await.is_ok() {
                _ = self.load_definitions(&key);
            }
        };
        stream::iter(keys).for_each_concurrent(CONCURRENT_ADOPTIONS, adopt).await;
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
            let holder = match self.load(&guard).await {
                Ok(()) => return Ok(guard),
                Err(LoadError::HeldBy(holder)) => holder,
                Err(LoadError::NoAnswer) => break,
                Err(LoadError::Damaged) => {
                    return Err(RefusalKind::Unavailable
                        .because("this client id's stored session cannot be read"));
                }
            };
            drop(guard);
            let response = calls.call(Location::Node(holder), Request::HandOver(key.clone()));
            match self.core.timers.timeout_at(deadline, response).await {
                Some(Some(Response::Yes)) => {}
                // A holder that has left may still be a member for the shard's owner.
                Some(_) if !calls.is_halted() => self.core.timers.sleep(ASK_AGAIN_AFTER).await,
                _ => break,
            }
        }
        Err(RefusalKind::Unavailable
            .because("the cluster cannot hand over this client id's session now"))
    }

    /// Claims a session, and brings it into this node's memory. Damage is logged.
    async fn load(&self, guard: &SessionGuard) -> Result<(), LoadError> {
        let key = guard.key();
        let is_loaded = self.sessions.contains(key);
        let request = || Request::ClaimSession { key: key.clone(), wants_entries: !is_loaded };
        let (entries, may_be_half_changed) = match self.call_shard(key, request).await {
            Some(Response::Claimed { .. }) if is_loaded => return Ok(()),
            Some(Response::Claimed { entries, may_be_half_changed }) => {
                (entries, may_be_half_changed)
            }
            Some(Response::HeldBy(holder)) => return Err(LoadError::HeldBy(holder)),
            _ => {
                // The claim may have been granted all the same.
                self.release_later(key.clone(), Release::NotLoaded);
                return Err(LoadError::NoAnswer);
            }
        };
        self.sessions.load(guard, &entries).await.map_err(|Malformed| {
            let event = "a stored entry of a session cannot be read; its client is refused";
            self.core.context.warnings.warn(event, 1, key);
            LoadError::Damaged
        })?;
        if may_be_half_changed {
            self.sessions.reconcile(guard).await;
            self.await_routes(key).await;
        }
        Ok(())
    }

    /// Those that its shard keeps stay here for as long as the session does.
    fn load_definitions(&self, key: &SessionKey) -> Promise {
        self.core.replication.load(&key.vhost, &Partition::Session(key.client_id.clone()))
    }

    /// The last holder may have died before its subscriptions held on every node. A SUBSCRIBE that is
    /// sent again changes nothing, and so would be answered at once.
    async fn await_routes(&self, key: &SessionKey) {
        let timers = &self.core.timers;
        timers.fail_after(MAX_WAIT, &self.load_definitions(key)).await;
        let prefixes = self
            .core
            .catalog
            .read()
            .vhost(&key.vhost)
            .map(|it| it.sharded_prefixes(&key.client_id))
            .unwrap_or_default();
        if !prefixes.is_empty() {
            timers
                .fail_after(MAX_WAIT, &self.cluster.catalog_log.routes_committed(key, &prefixes))
                .await;
        }
    }

    /// Releases the claim, unless the session is in memory again by then.
    fn release_later(&self, key: SessionKey, release: Release) {
        let this = self.clone();
        self.core.timers.spawn_later(async move {
            let guard = this.sessions.lock(&key).await;
            if !this.sessions.contains(&key) {
                this.release(&guard, release).await;
            }
        });
    }

    /// Returns whether the shard has answered. If not, it is asked again later.
    async fn release(&self, guard: &SessionGuard, release: Release) -> bool {
        let key = guard.key();
        // The next holder must find all that this one has done to the catalogue. The shard takes the
        // request behind all that this node has sent there.
        let edits = self.core.timers.fail_after(MAX_WAIT, &self.cluster.catalog_log.committed());
        let request = || Request::ReleaseSession { key: key.clone(), release };
        let is_released = edits.await && self.call_shard(key, request).await.is_some();
        if !is_released && !self.cluster.calls.is_halted() {
            let (this, key) = (self.clone(), key.clone());
            self.core.timers.after(MAX_WAIT, move || this.release_later(key, release)).detach();
        }
        is_released
    }

    async fn call_shard(
        &self,
        key: &SessionKey,
        request: impl Fn() -> Request,
    ) -> Option<Response> {
        let shard = self.cluster.members.shard_of(&key.vhost, &key.client_id);
        self.cluster.calls.call_with_retry(&Placement::Shard(shard), request).await
    }
}
