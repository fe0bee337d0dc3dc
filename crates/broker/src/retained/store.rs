//! The retained messages of one log.
//!
//! Memory has their topics. On one machine the messages themselves are read from their entries when
//! somebody needs them. A shard's owner keeps them all.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_message::Timestamp;
use ferrymq_message::codec::Malformed;
use ferrymq_queue::{Discard, QueueContext};
use ferrymq_store::{Entry, LocalLog, Records};
use ferrymq_task::Due;
use parking_lot::{RwLock, RwLockWriteGuard};

use crate::retained::index::{NEVER, SortedTopics};
use crate::retained::key::RetainedKey;
use crate::retained::message::RetainedMessage;
use crate::retained::state::RetainedState;

/// Scans pass over what has expired, so it is removed no more often than this.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// After about this many removals, a sweep lets others have the lock.
const SWEEP_TOPICS: usize = 4096;

pub(crate) struct RetainedStore {
    pub(super) state: RwLock<RetainedState>,
    pub(super) context: Arc<QueueContext>,
    /// Where a message is read that memory does not have.
    pub(super) entries: Option<Arc<dyn LocalLog>>,
}

impl RetainedStore {
    pub(super) fn new(context: Arc<QueueContext>, entries: Option<Arc<dyn LocalLog>>) -> Self {
        Self { state: RwLock::new(RetainedState::new()), context, entries }
    }

    /// Gives a topic its message, or clears it. The caller sees to the log.
    pub(super) fn set(self: &Arc<Self>, key: &RetainedKey, retained: Option<RetainedMessage>) {
        let mut state = self.state.write();
        match retained {
            Some(retained) => _ = self.insert(&mut state, key, retained),
            None => state.remove(key),
        }
    }

    pub(super) fn in_memory(&self, key: &RetainedKey) -> Option<RetainedMessage> {
        let state = self.state.read();
        state.in_memory(state.summary(key)?.version).cloned()
    }

    pub(super) fn remove_all(&self, vhost: &str) {
        let mut state = self.state.write();
        self.log_removals(&state.remove_all(vhost));
    }

    pub(super) fn stop_sweeping(&self) {
        self.state.write().sweep = None;
    }

    /// Logs what these topics hold now, unless an earlier append has. Keep the guard until `records`
    /// are appended: then the log ends with the last value, whichever of two publishers flushes last.
    pub(crate) fn save(
        &self,
        mut keys: Vec<RetainedKey>,
        records: &mut Records,
    ) -> RwLockWriteGuard<'_, RetainedState> {
        keys.sort_unstable();
        keys.dedup();
        let mut state = self.state.write();
        let mut value = Vec::new();
        for key in keys {
            let Some(summary) = state.summary(&key) else {
                records.delete(&key.entry_key());
                continue;
            };
            if let Some(retained) = state.unlogged(summary.version) {
                value.clear();
                retained.encode(&mut value);
                records.put(&key.entry_key(), &value);
            }
            state.note_logged(summary.version);
        }
        state
    }

    pub(crate) fn recover(self: &Arc<Self>, mut entry: Entry) -> Result<(), Malformed> {
        let key = RetainedKey::of_entry(&mut entry)?;
        let retained = RetainedMessage::decode(&mut entry.value)?;
        let mut state = self.state.write();
        let version = self.insert(&mut state, &key, retained);
        state.note_logged(version);
        Ok(())
    }

    /// The size of the messages of each virtual host. This looks at every topic.
    pub(crate) fn bytes(&self) -> Vec<(Arc<str>, u64)> {
        let sum = |topics: &SortedTopics| topics.iter().map(|(_, it)| u64::from(it.size)).sum();
        let state = self.state.read();
        state.topics.iter().map(|(vhost, topics)| (vhost.clone(), sum(topics))).collect()
    }

    /// How many messages a virtual host has, and the size of their bodies. This looks at each topic.
    pub(crate) fn volume(&self, vhost: &str) -> (u64, u64) {
        let state = self.state.read();
        let summaries = state.topics.get(vhost).into_iter().flat_map(SortedTopics::iter);
        summaries
            .fold((0, 0), |(count, bytes), (_, it)| (count + 1, bytes + u64::from(it.body_size)))
    }

    /// Returns the message's version.
    fn insert(
        self: &Arc<Self>,
        state: &mut RetainedState,
        key: &RetainedKey,
        retained: RetainedMessage,
    ) -> u64 {
        let summary = state.insert(key, retained);
        self.sweep_by(state, summary.expires.max(state.last_sweep + SWEEP_INTERVAL));
        summary.version
    }

    /// The caller has the state locked, so that no later message of these topics is logged first.
    fn log_removals(&self, keys: &[RetainedKey]) {
        let mut records = Records::default();
        keys.iter().for_each(|key| records.delete(&key.entry_key()));
        if !records.is_empty() {
            self.context.log.append(&records);
        }
    }

    fn sweep_by(self: &Arc<Self>, state: &mut RetainedState, due: Timestamp) {
        if due < NEVER && state.sweep.as_ref().is_none_or(|timer| Due::from(due) < timer.due()) {
            let this = self.clone();
            state.sweep = Some(self.context.timers.set(due, move || this.sweep()));
        }
    }

    fn sweep(self: &Arc<Self>) {
        let now = self.context.timers.now();
        let mut state = self.state.write();
        let expired = state.remove_expired(now, SWEEP_TOPICS);
        for of_vhost in expired.chunk_by(|one, other| one.vhost == other.vhost) {
            let place = format_args!("the retained messages of vhost '{}'", of_vhost[0].vhost);
            self.context.discards.note(Discard::Expired, of_vhost.len() as u64, &place);
        }
        self.log_removals(&expired);
        state.sweep = None;
        state.last_sweep = now;
        let first = state.topics.values().map(SortedTopics::first_expiry).min().unwrap_or(NEVER);
        let due = if first <= now { now } else { first.max(now + SWEEP_INTERVAL) };
        self.sweep_by(&mut state, due);
    }
}
