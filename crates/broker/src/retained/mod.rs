//! Retained messages: the last one for each topic of the MQTT exchange.
//!
//! Memory has their topics. On one machine the messages themselves are read from their entries when
//! somebody needs them. A cluster's node has no such entries of its own, and keeps them all.

pub(crate) mod index;
pub(crate) mod key;
mod late_routing;
pub(crate) mod message;
pub(crate) mod read;
pub(crate) mod route;
pub(crate) mod scan;
pub(crate) mod state;

use std::sync::Arc;
use std::time::Duration;

use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_message::{Message, Timestamp};
use ferrymq_queue::{Discard, QueueContext};
use ferrymq_store::{Entry, LocalLog, Records};
use ferrymq_task::Due;
use parking_lot::{RwLock, RwLockWriteGuard};

use crate::batch::Batch;
use crate::replication::{Replication, StorageKind};
use crate::retained::index::{NEVER, SortedTopics};
use crate::retained::key::RetainedKey;
use crate::retained::message::RetainedMessage;
use crate::retained::state::RetainedState;
use crate::settings::Settings;

/// Scans pass over what has expired, so it is removed no more often than this.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// After about this many removals, a sweep lets others have the lock.
const SWEEP_TOPICS: usize = 4096;

pub struct RetainedMessages {
    state: RwLock<RetainedState>,
    mqtt_exchange: Box<[u8]>,
    log: Arc<dyn LocalLog>,
    /// Whether `log` is where the messages are stored.
    are_in_own_log: bool,
    context: Arc<QueueContext>,
    replication: Arc<dyn Replication>,
}

impl RetainedMessages {
    pub(crate) fn new(
        settings: &Settings,
        log: Arc<dyn LocalLog>,
        context: Arc<QueueContext>,
        replication: Arc<dyn Replication>,
    ) -> Self {
        Self {
            state: RwLock::new(RetainedState::new()),
            mqtt_exchange: settings.mqtt_exchange.as_bytes().into(),
            log,
            are_in_own_log: replication.layout().catalog_storage == StorageKind::DataFolder,
            context,
            replication,
        }
    }

    /// Keeps `message` for its topic, to be logged with `batch`. One with no body clears the topic.
    pub(crate) fn retain_if_asked(
        self: &Arc<Self>,
        vhost: &Arc<str>,
        message: &Message,
        author: Option<&Arc<str>>,
        batch: &mut Batch,
    ) {
        if !message.is_retained() || message.exchange() != &*self.mqtt_exchange {
            return;
        }
        let key = RetainedKey { vhost: vhost.clone(), topic: message.topic().into_owned() };
        if message.body().is_empty() {
            self.remove(key, batch);
            return;
        }
        let retained = RetainedMessage { message: message.clone(), author: author.cloned() };
        let mut state = self.state.write();
        self.insert(&mut state, &key, retained);
        self.replication.note_retained_change(&key);
        batch.retained.push(key);
    }

    /// Clears a topic, to be logged with `batch`. Returns whether it had a message.
    pub(crate) fn remove(&self, key: RetainedKey, batch: &mut Batch) -> bool {
        let mut state = self.state.write();
        let had_message = state.remove(&key);
        self.replication.note_retained_change(&key);
        batch.retained.push(key);
        had_message
    }

    pub(crate) fn remove_all(&self, vhost: &str) {
        let mut state = self.state.write();
        self.replication.log_retained_removals(state.remove_all(vhost));
    }

    /// Logs what these topics hold now, unless an earlier append has. Keep the guard until `records`
    /// are appended: then the log ends with the last value, whichever of two publishers flushes last.
    pub fn save(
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
            if self.are_in_own_log {
                state.note_logged(summary.version);
            }
        }
        state
    }

    pub(crate) fn recover(self: &Arc<Self>, mut entry: Entry) -> Result<(), Malformed> {
        let key = RetainedKey::of_entry(&mut entry)?;
        let retained = RetainedMessage::decode(entry.value)?;
        let mut state = self.state.write();
        let version = self.insert(&mut state, &key, retained);
        if self.are_in_own_log {
            state.note_logged(version);
        }
        Ok(())
    }

    /// Takes what another node has saved for a topic: the value of its entry, or `None` if it is
    /// cleared. `has_newer` is asked under the lock whether this node has changed it since.
    pub fn replay_change(
        self: &Arc<Self>,
        key: &RetainedKey,
        value: Option<Cursor>,
        has_newer: impl FnOnce() -> bool,
    ) -> Result<(), Malformed> {
        let mut state = self.state.write();
        match value {
            _ if has_newer() => {}
            Some(value) => _ = self.insert(&mut state, key, RetainedMessage::decode(value)?),
            None => _ = state.remove(key),
        }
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
        self.replication.log_retained_removals(expired);
        state.sweep = None;
        state.last_sweep = now;
        let first = state.topics.values().map(SortedTopics::first_expiry).min().unwrap_or(NEVER);
        let due = if first <= now { now } else { first.max(now + SWEEP_INTERVAL) };
        self.sweep_by(&mut state, due);
    }
}
