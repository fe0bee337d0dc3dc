//! All sessions of this node, and their lives without a connection: waiting, ending and recovery.
//!
//! Whoever starts, ends or moves a session holds its [`SessionGuard`], and may wait meanwhile. The
//! map is locked only to look up, add or remove an entry, so no session holds up another.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ferrymq_message::codec::Malformed;
use ferrymq_message::{Refusal, Timestamp};
use ferrymq_queue::CloseReason;
use ferrymq_store::{Entry, Position, Records};
use ferrymq_task::KeyedLock;
use parking_lot::Mutex;

use crate::batch::Batch;
use crate::core::Core;
use crate::replication::WriteLease;
use crate::session::key::SessionKey;
use crate::session::locked::LockedSession;
use crate::session::ownership::{SessionGuard, SessionOwnership};
use crate::session::state::{SessionEntry, SessionState};
use crate::session::subscriptions::TopicFilter;

pub struct Sessions {
    pub(super) core: Arc<Core>,
    pub(super) entries: Mutex<HashMap<SessionKey, Arc<Mutex<SessionEntry>>>>,
    locks: KeyedLock<SessionKey>,
    ownership: Arc<dyn SessionOwnership>,
    /// Whether a check for sessions that have long been offline is due.
    pub(super) is_watched: AtomicBool,
    /// Where the last stored session ended in the log. Its entry is gone at once, but its client
    /// must not be told that it has no session before this commits.
    last_deletion: Mutex<Position>,
}

impl Sessions {
    pub(crate) fn new(core: Arc<Core>, ownership: Arc<dyn SessionOwnership>) -> Self {
        Self {
            core,
            entries: Mutex::default(),
            locks: KeyedLock::default(),
            ownership,
            is_watched: AtomicBool::new(false),
            last_deletion: Mutex::default(),
        }
    }

    pub async fn lock(&self, key: &SessionKey) -> SessionGuard {
        self.locks.lock(key).await
    }

    /// Whether the session is in this node's memory.
    pub fn contains(&self, key: &SessionKey) -> bool {
        self.entries.lock().contains_key(key)
    }

    /// Takes a session into memory from its stored entries, as a restart would.
    pub async fn load(
        self: &Arc<Self>,
        guard: &SessionGuard,
        entries: &[(Vec<u8>, Vec<u8>)],
    ) -> Result<(), Malformed> {
        let entry = SessionEntry::new(guard.key());
        let mut batch = Batch::default();
        {
            let state = &mut entry.lock().state;
            for (key, value) in entries {
                let mut stored = Entry::new(key, value)?;
                SessionKey::of_entry(&mut stored)?;
                state.recover(stored)?;
            }
            self.resume(state, &mut batch.queues.records);
        }
        self.entries.lock().insert(guard.key().clone(), entry);
        batch.apply(&self.core, self.core.now()).finish().await;
        Ok(())
    }

    /// For a session that has been loaded after its node was lost. Its memberships and its
    /// subscriptions are in different logs, so it may be in a group that it does not know of.
    pub async fn leave_unknown_groups(&self, guard: &SessionGuard) {
        let key = guard.key();
        let Some(entry) = self.find(key) else { return };
        let mut groups = self.core.catalog.read().groups_of(&key.vhost, &key.client_id);
        for known in entry.lock().state.subscriptions.shared().filter_map(TopicFilter::group_queue)
        {
            groups.retain(|queue| *queue != known);
        }
        for queue in groups {
            self.core.edit(|edit| edit.leave_group(key, &queue)).await;
        }
    }

    /// Closes and forgets a session that goes on at another node.
    pub async fn evict(self: &Arc<Self>, guard: &SessionGuard) {
        let Some(entry) = self.entries.lock().remove(guard.key()) else { return };
        self.disconnect(&entry, Some(CloseReason::TakenOver)).await;
        self.publish_will_and_expire(&entry).await;
        entry.lock().state.timer = None;
    }

    pub(crate) async fn end_all(self: &Arc<Self>, vhost: &str) {
        let mut keys: Vec<_> =
            self.entries.lock().keys().filter(|it| *it.vhost == *vhost).cloned().collect();
        keys.sort_unstable();
        for key in keys {
            self.end(key).await;
        }
    }

    pub(crate) fn recover(&self, mut stored: Entry) -> Result<(), Malformed> {
        let key = SessionKey::of_entry(&mut stored)?;
        self.entries
            .lock()
            .entry(key)
            .or_insert_with_key(SessionEntry::new)
            .lock()
            .state
            .recover(stored)
    }

    /// Clients that were connected at a crash count as having lost their connections just now.
    pub(crate) fn resume_after_restart(
        self: &Arc<Self>,
        lease: &WriteLease,
        records: &mut Records,
    ) {
        // The entries are sorted, so that wills which are due together are always published in the
        // same order.
        let entries: BTreeMap<_, _> = self.entries.lock().clone().into_iter().collect();
        for entry in entries.values() {
            // A session is locked before the catalogue, here as everywhere.
            let state = &entry.lock().state;
            self.core.edit_with(lease, |edit| edit.rejoin_groups(state));
        }
        self.core.edit_with(lease, |edit| edit.clean_up_groups());
        for entry in entries.values() {
            self.resume(&mut entry.lock().state, records);
        }
        self.watch_offline_sessions();
    }

    pub(super) async fn acquire(&self, key: SessionKey) -> Result<SessionGuard, Refusal> {
        self.ownership.acquire(key, self.locks.clone()).await
    }

    pub(super) fn find(&self, key: &SessionKey) -> Option<Arc<Mutex<SessionEntry>>> {
        self.entries.lock().get(key).cloned()
    }

    pub(super) fn find_or_add(&self, guard: &SessionGuard) -> Arc<Mutex<SessionEntry>> {
        self.entries.lock().entry(guard.key().clone()).or_insert_with_key(SessionEntry::new).clone()
    }

    pub(super) fn last_deletion(&self) -> Position {
        *self.last_deletion.lock()
    }

    /// The connection of that epoch has ended.
    pub(super) async fn detach(
        self: Arc<Self>,
        entry: Arc<Mutex<SessionEntry>>,
        connection_epoch: u64,
    ) {
        let key = entry.lock().state.key.clone();
        let guard = self.lock(&key).await;
        let is_attached = {
            let entry = entry.lock();
            entry.connection_epoch == connection_epoch && entry.connection.is_some()
        };
        if is_attached {
            self.disconnect(&entry, None).await;
            if self.publish_will_and_expire(&entry).await {
                self.forget(&guard);
            }
        }
    }

    /// Ends a session before its time. Returns whether there was one.
    pub(super) async fn end(self: &Arc<Self>, key: SessionKey) -> bool {
        let this = self.clone();
        let ending = async move {
            let guard = this.lock(&key).await;
            let Some(entry) = this.find(&key) else { return false };
            this.disconnect(
                &entry,
                Some(CloseReason::Forced("the session has been deleted".into())),
            )
            .await;
            entry.lock().state.expires_at = Some(Timestamp::default());
            this.publish_will_and_expire(&entry).await;
            this.forget(&guard);
            true
        };
        self.core.timers.to_completion(ending).await
    }

    /// Takes the connection from a session, if it has one, and closes it for `reason`.
    /// The caller holds the session's guard.
    pub(super) async fn disconnect(
        &self,
        entry: &Mutex<SessionEntry>,
        reason: Option<CloseReason>,
    ) {
        let mut gateway = {
            let SessionEntry { state, connection, .. } = &mut *entry.lock();
            let Some(mut connection) = connection.take() else { return };
            if let Some(reason) = reason {
                connection.gateway.inbox.close(reason);
            }
            state.start_waiting(self.core.now());
            if state.expiry > 0 {
                // What came from a shared subscription at QoS 1 goes back, for another member to
                // take.
                let own_consumers = connection.own_consumers;
                LockedSession { state, connection: &mut connection }
                    .move_in_flight_to_session(|consumer| own_consumers.contains(&Some(consumer)));
                state.in_flight.start_over();
                state.save(connection.gateway.records());
            }
            connection.gateway
        };
        gateway.shut_down().await;
        let state = &mut entry.lock().state;
        state.logged = state.logged.max(gateway.tickets.appended);
    }

    /// Publishes the will and ends the session, if their times have come. Returns whether it has
    /// ended. The caller holds the session's guard, and the session has no connection.
    pub(super) async fn publish_will_and_expire(
        self: &Arc<Self>,
        entry: &Mutex<SessionEntry>,
    ) -> bool {
        let now = Some(self.core.now());
        let (key, has_ended, will) = {
            let state = &mut entry.lock().state;
            let has_ended = state.expires_at <= now;
            (state.key.clone(), has_ended, state.will.take_if(|will| has_ended || will.due <= now))
        };
        if let Some(will) = will {
            let position = will.publish(&self.core, &key).await;
            let state = &mut entry.lock().state;
            state.logged = state.logged.max(position);
        }
        if !has_ended {
            self.set_timer(&mut entry.lock().state);
            self.watch_offline_sessions();
        } else if entry.lock().state.is_in_catalog() {
            let lease = self.core.replication.write_lease().await;
            let state = &mut entry.lock().state;
            let ((), position) = self.core.edit_with(&lease, |edit| edit.delete_session(state));
            state.logged = state.logged.max(position);
            if state.is_stored {
                let mut last_deletion = self.last_deletion.lock();
                *last_deletion = state.logged.max(*last_deletion);
            }
        }
        has_ended
    }

    fn forget(&self, guard: &SessionGuard) {
        let _entry = self.entries.lock().remove(guard.key());
        self.ownership.release(guard.key());
    }

    /// Starts the timer of a session that has been read from a log.
    fn resume(self: &Arc<Self>, state: &mut SessionState, records: &mut Records) {
        if state.expires_at.is_none() {
            state.start_waiting(self.core.now());
            state.save(records);
        }
        self.set_timer(state);
    }

    fn set_timer(self: &Arc<Self>, state: &mut SessionState) {
        let due = state.will.iter().map(|will| will.due).chain([state.expires_at]).flatten().min();
        let this = self.clone();
        let key = state.key.clone();
        let on_due = move || this.core.timers.spawn(this.clone().on_timer(key));
        state.timer = due.map(|due| Box::new(self.core.timers.set(due, on_due)));
    }

    async fn on_timer(self: Arc<Self>, key: SessionKey) {
        let guard = self.lock(&key).await;
        let offline = self.find(&key).filter(|entry| entry.lock().connection.is_none());
        if let Some(entry) = offline
            && self.publish_will_and_expire(&entry).await
        {
            self.forget(&guard);
        }
    }
}
