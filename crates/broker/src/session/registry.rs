//! All sessions of this node, and their lives without a connection: waiting, ending and recovery.
//!
//! Whoever starts, ends or moves a session holds its [`SessionGuard`], and may wait meanwhile. The
//! map is locked only to look up, add or remove a session, so no session holds up another.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use ferrymq_catalog::VhostTotal;
use ferrymq_message::codec::Malformed;
use ferrymq_message::{Refusal, Timestamp};
use ferrymq_queue::CloseReason;
use ferrymq_store::{Entry, Position, Records};
use futures_util::{StreamExt, stream};

use crate::batch::Batch;
use crate::core::Core;
use crate::replication::WriteLease;
use crate::session::key::SessionKey;
use crate::session::lease::{await_lease_for, await_loaded, is_sharded};
use crate::session::locked::LockedSession;
use crate::session::map::SessionMap;
use crate::session::ownership::{SessionGuard, SessionOwnership};
use crate::session::state::{LoggedLifetime, Session, SessionInner, SessionState};

/// So many sessions of a virtual host that is deleted end at a time.
const CONCURRENT_ENDINGS: usize = 512;

pub struct Sessions {
    pub(super) core: Arc<Core>,
    pub(super) map: SessionMap,
    ownership: Arc<dyn SessionOwnership>,
    /// Whether a check for sessions that have long been offline is due.
    pub(super) is_watched: AtomicBool,
    /// Where the last stored session ended in the log. Its entry is gone at once, but its client
    /// must not be told that it has no session before this commits.
    last_deletion: AtomicU64,
}

impl Sessions {
    pub(crate) fn new(core: Arc<Core>, ownership: Arc<dyn SessionOwnership>) -> Self {
        Self {
            core,
            map: SessionMap::new(),
            ownership,
            is_watched: AtomicBool::new(false),
            last_deletion: AtomicU64::new(0),
        }
    }

    pub async fn lock(&self, key: &SessionKey) -> SessionGuard {
        self.map.locks(key).lock(key).await
    }

    /// Whether the session is in this node's memory.
    pub fn contains(&self, key: &SessionKey) -> bool {
        self.map.get(key).is_some()
    }

    /// Takes a session into memory from its stored entries, as a restart would.
    pub async fn load(
        self: &Arc<Self>,
        guard: &SessionGuard,
        entries: &[(Vec<u8>, Vec<u8>)],
    ) -> Result<(), Malformed> {
        let session = Session::new(guard.key().clone());
        let mut batch = Batch::default();
        {
            let state = &mut session.lock().state;
            for (key, value) in entries {
                let mut stored = Entry::new(key, value)?;
                SessionKey::of_entry(&mut stored)?;
                state.recover(stored)?;
            }
            self.resume(guard.key(), state, &mut batch.queues.records);
        }
        self.map.get_or_insert_with(guard.key(), || session);
        batch.apply(&self.core, self.core.now()).finish().await;
        Ok(())
    }

    /// Closes and forgets a session that goes on at another node. Returns whether it was here.
    pub async fn unload(self: &Arc<Self>, guard: &SessionGuard) -> bool {
        let Some(session) = self.map.remove(guard.key()) else { return false };
        self.disconnect(&session, Some(CloseReason::TakenOver)).await;
        self.publish_will_and_expire(&session).await;
        session.lock().state.timer = None;
        true
    }

    pub(crate) async fn end_all(self: &Arc<Self>, vhost: &str) {
        let of_vhost = self.map.iter().filter(|it| *it.key.vhost == *vhost);
        let mut keys: Vec<_> = of_vhost.map(|it| it.key.clone()).collect();
        keys.sort_unstable();
        let end = async |key| _ = self.end(key).await;
        stream::iter(keys).for_each_concurrent(CONCURRENT_ENDINGS, end).await;
    }

    pub(crate) fn recover(&self, mut stored: Entry) -> Result<(), Malformed> {
        let mut key = SessionKey::of_entry(&mut stored)?;
        // All the sessions of a virtual host share one copy of its name.
        if let Ok(vhost) = self.core.catalog.read().vhost(&key.vhost) {
            key.vhost = vhost.name.clone();
        }
        self.map.get_or_insert_with(&key, || Session::new(key.clone())).lock().state.recover(stored)
    }

    /// Clients that were connected at a crash count as having lost their connections just now.
    pub(crate) fn resume_after_restart(
        self: &Arc<Self>,
        lease: &WriteLease,
        records: &mut Records,
    ) {
        // The sessions are sorted, so that wills which are due together are always published in the
        // same order.
        let mut sessions: Vec<_> = self.map.iter().collect();
        sessions.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        for session in &sessions {
            // A session is locked before the catalogue, here as everywhere.
            let state = &session.lock().state;
            if state.has_groups() {
                self.core.edit_with(lease, |edit| edit.rejoin_groups(&session.key, state));
            }
        }
        self.core.edit_with(lease, |edit| edit.clean_up_groups());
        for session in &sessions {
            self.resume(&session.key, &mut session.lock().state, records);
        }
        self.watch_offline_sessions();
    }

    pub(super) async fn acquire(&self, key: SessionKey) -> Result<SessionGuard, Refusal> {
        let locks = self.map.locks(&key).clone();
        self.ownership.acquire(key, locks).await
    }

    pub(super) fn find_or_add(&self, guard: &SessionGuard) -> Arc<Session> {
        self.map.get_or_insert_with(guard.key(), || Session::new(guard.key().clone()))
    }

    pub(super) fn last_deletion(&self) -> Position {
        Position(self.last_deletion.load(Ordering::Acquire))
    }

    /// The connection with that serial has ended.
    pub(super) async fn detach(self: Arc<Self>, session: Arc<Session>, serial: u64) {
        let guard = self.lock(&session.key).await;
        let is_attached =
            session.lock().connection.as_ref().is_some_and(|it| it.serial() == serial);
        if is_attached {
            self.disconnect(&session, None).await;
            if self.publish_will_and_expire(&session).await {
                self.forget(&guard);
            }
        }
    }

    /// Ends a session before its time. Returns whether there was one.
    pub(super) async fn end(self: &Arc<Self>, key: SessionKey) -> bool {
        let this = self.clone();
        let ending = async move {
            let guard = this.lock(&key).await;
            let Some(session) = this.map.get(&key) else { return false };
            let reason = CloseReason::Forced("the session has been deleted".into());
            this.disconnect(&session, Some(reason)).await;
            session.lock().state.expires_at = Some(Timestamp::default());
            this.publish_will_and_expire(&session).await;
            this.forget(&guard);
            true
        };
        self.core.timers.to_completion(ending).await
    }

    /// Takes the connection from a session, if it has one, and closes it for `reason`.
    /// The caller holds the session's guard.
    pub(super) async fn disconnect(&self, session: &Session, reason: Option<CloseReason>) {
        let key = &session.key;
        let mut connection = {
            let SessionInner { state, connection } = &mut *session.lock();
            let Some(mut connection) = connection.take() else { return };
            if let Some(reason) = reason {
                connection.gateway.inbox.close(reason);
            }
            state.start_waiting(key, self.core.now(), connection.gateway.records());
            if state.expiry > 0 {
                // What came from a shared subscription at QoS 1 goes back, for another member to
                // take.
                let own_consumers = connection.own_consumers;
                LockedSession { key, state, connection: &mut connection }
                    .move_in_flight_to_session(|consumer| own_consumers.contains(&Some(consumer)));
                state.shrink();
            }
            connection
        };
        connection.gateway.shut_down().await;
        let state = &mut session.lock().state;
        state.logged = state.logged.max(connection.gateway.tickets.appended);
        if state.logged_lifetime == LoggedLifetime::Endless
            && connection.gateway.tickets.has_pending_or_failed_promises()
        {
            state.logged_lifetime = LoggedLifetime::EndlessUnconfirmed;
        }
    }

    /// Publishes the will and ends the session, if their times have come. Returns whether it has
    /// ended. The caller holds the session's guard, and the session has no connection.
    pub(super) async fn publish_will_and_expire(self: &Arc<Self>, session: &Session) -> bool {
        let key = &session.key;
        let now = Some(self.core.now());
        let has_ended = session.lock().state.expires_at <= now;
        let will = session.lock().state.will.take_if(|will| has_ended || will.due <= now);
        if let Some(will) = will {
            let position = will.publish(&self.core, key).await;
            let state = &mut session.lock().state;
            state.logged = state.logged.max(position);
        }
        if !has_ended {
            self.set_timer(key, &mut session.lock().state);
            self.watch_offline_sessions();
        } else if session.lock().state.is_in_catalog() {
            await_loaded(&self.core, key).await;
            let (is_stored, has_groups) = {
                let state = &session.lock().state;
                (state.is_stored, state.has_groups())
            };
            let is_in_one_log =
                !self.core.is_in_cluster() || (is_sharded(&self.core, key) && !has_groups);
            if is_stored && !is_in_one_log {
                self.delete_in_steps(session, has_groups).await;
            } else {
                self.delete_at_once(session, has_groups).await;
            }
        }
        has_ended
    }

    async fn delete_at_once(&self, session: &Session, has_groups: bool) {
        let lease = await_lease_for(&self.core, &session.key, has_groups).await;
        let state = &mut session.lock().state;
        let ((), position) = self.core.edit_with(&lease, |edit| {
            edit.delete_session(&session.key, state);
            if state.is_stored {
                state.erase(&session.key, &mut edit.records);
            }
        });
        state.logged = state.logged.max(position);
        if state.is_stored {
            self.last_deletion.fetch_max(state.logged.0, Ordering::AcqRel);
        }
    }

    /// The session's shard and the catalogue commit apart. So the shard first says that the session
    /// has ended, and whoever finds that after a crash does the rest.
    async fn delete_in_steps(&self, session: &Session, has_groups: bool) {
        let (core, key) = (&self.core, &session.key);
        let mut ending = Batch::default();
        session.lock().state.save_end(key, &mut ending.queues.records);
        if !ending.apply(core, core.now()).finish().await.committed(&core.context).await {
            return;
        }
        let lease = await_lease_for(core, key, has_groups).await;
        {
            let state = &session.lock().state;
            core.edit_with(&lease, |edit| edit.delete_session(key, state));
        }
        drop(lease);
        if core.sync().await {
            let mut erasing = Batch::default();
            session.lock().state.erase(key, &mut erasing.queues.records);
            erasing.apply(core, core.now()).finish().await;
        }
    }

    /// Logs when the client of an endless session left, so that its time offline counts across a
    /// restart.
    pub(super) async fn save_disconnect_time(self: Arc<Self>, key: SessionKey) {
        let _guard = self.lock(&key).await;
        let Some(session) = self.map.get(&key) else { return };
        let mut batch = Batch::default();
        {
            let state = &mut session.lock().state;
            if state.expires_at.is_none() || state.logged_lifetime == LoggedLifetime::Timed {
                return;
            }
            state.logged_lifetime = LoggedLifetime::Timed;
            state.save_lifetime(&key, &mut batch.queues.records);
        }
        batch.apply(&self.core, self.core.now()).finish().await;
    }

    fn forget(&self, guard: &SessionGuard) {
        self.map.remove(guard.key());
        self.ownership.release(guard.key());
    }

    /// Starts the timer of a session that has been read from a log.
    fn resume(self: &Arc<Self>, key: &SessionKey, state: &mut SessionState, records: &mut Records) {
        state.start_waiting(key, self.core.now(), records);
        state.shrink();
        self.set_timer(key, state);
    }

    fn set_timer(self: &Arc<Self>, key: &SessionKey, state: &mut SessionState) {
        state.timer = state.next_deadline().map(|due| {
            let this = self.clone();
            let key = key.clone();
            let on_due = move || this.core.timers.spawn(this.clone().on_timer(key));
            Box::new(self.core.timers.set(due, on_due))
        });
    }

    async fn on_timer(self: Arc<Self>, key: SessionKey) {
        let guard = self.lock(&key).await;
        let offline = self.map.get(&key).filter(|session| session.lock().connection.is_none());
        if let Some(session) = offline
            && self.publish_will_and_expire(&session).await
        {
            self.forget(&guard);
            // A cluster also finds here the sessions that were to end with a lost node's connections.
            if session.lock().state.is_stored
                && let Ok(vhost) = self.core.catalog.read().vhost(&key.vhost)
            {
                vhost.meter.add(VhostTotal::SessionsExpired, 1);
            }
        }
    }
}
