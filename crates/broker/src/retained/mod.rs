//! Retained messages: the last one for each topic of the MQTT exchange.

pub(crate) mod key;
pub(crate) mod scan;

use std::collections::{BTreeMap, btree_map};
use std::sync::Arc;

use ferrymq_message::Message;
use ferrymq_message::codec::{Cursor, Malformed, Put, utf8};
use ferrymq_message::topic_order::sort_key;
use ferrymq_queue::{Discard, QueueContext};
use ferrymq_store::{Entry, Records};
use ferrymq_task::Timer;
use hashbrown::HashMap;
use parking_lot::{RwLock, RwLockReadGuard};

use crate::batch::Batch;
use crate::replication::Replication;
use crate::retained::key::RetainedKey;
use crate::settings::Settings;

pub struct RetainedMessages {
    state: RwLock<RetainedState>,
    mqtt_exchange: Box<[u8]>,
    context: Arc<QueueContext>,
    replication: Arc<dyn Replication>,
}

#[derive(Default)]
pub struct RetainedState {
    /// The messages of each virtual host, by [`sort_key`].
    topics: HashMap<Arc<str>, BTreeMap<Box<[u8]>, RetainedMessage>>,
    /// This rises with each message that is retained.
    version: u64,
}

struct RetainedMessage {
    message: Message,
    /// The MQTT client that published the message.
    author: Option<Arc<str>>,
    version: u64,
    /// The version at which the topic last went from having no message to having one.
    since: u64,
    _expiry: Option<Box<Timer>>,
}

impl RetainedState {
    fn get(&self, key: &RetainedKey) -> Option<&RetainedMessage> {
        self.topics.get(&key.vhost)?.get(&sort_key(&key.topic))
    }

    fn remove(&mut self, key: &RetainedKey) -> bool {
        self.topics
            .get_mut(&key.vhost)
            .is_some_and(|topics| topics.remove(&sort_key(&key.topic)).is_some())
    }
}

impl RetainedMessages {
    pub(crate) fn new(
        settings: &Settings,
        context: Arc<QueueContext>,
        replication: Arc<dyn Replication>,
    ) -> Self {
        Self {
            state: RwLock::default(),
            mqtt_exchange: settings.mqtt_exchange.as_bytes().into(),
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
        let mut state = self.state.write();
        self.insert(&mut state, &key, message.clone(), author.cloned());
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
        if let Some((vhost, topics)) = state.topics.remove_entry(vhost) {
            let key = |kept: &RetainedMessage| RetainedKey {
                vhost: vhost.clone(),
                topic: kept.message.topic().into_owned(),
            };
            self.replication.log_retained_removals(topics.values().map(key).collect());
        }
    }

    /// Logs what these topics hold now. Keep the guard until `records` are appended: then the log
    /// ends with the value that memory has, whichever of two publishers flushes last.
    pub fn save(
        &self,
        mut keys: Vec<RetainedKey>,
        records: &mut Records,
    ) -> RwLockReadGuard<'_, RetainedState> {
        keys.sort_unstable();
        keys.dedup();
        let state = self.state.read();
        let mut value = Vec::new();
        for key in keys {
            let Some(RetainedMessage { message, author, .. }) = state.get(&key) else {
                records.delete(&key.entry_key());
                continue;
            };
            value.clear();
            value.put_varbytes(author.as_deref().unwrap_or_default().as_bytes());
            value.put_varbytes(message.as_bytes());
            records.put(&key.entry_key(), &value);
        }
        state
    }

    pub(crate) fn recover(self: &Arc<Self>, mut entry: Entry) -> Result<(), Malformed> {
        let key = RetainedKey::of_entry(&mut entry)?;
        self.insert_stored(&mut self.state.write(), &key, entry.value)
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
            Some(value) => self.insert_stored(&mut state, key, value)?,
            None => _ = state.remove(key),
        }
        Ok(())
    }

    /// The size of the messages of each virtual host. This looks at every one.
    pub(crate) fn bytes(&self) -> Vec<(Arc<str>, u64)> {
        let size = |kept: &RetainedMessage| kept.message.as_bytes().len() as u64;
        let state = self.state.read();
        state
            .topics
            .iter()
            .map(|(vhost, topics)| (vhost.clone(), topics.values().map(size).sum()))
            .collect()
    }

    fn insert_stored(
        self: &Arc<Self>,
        state: &mut RetainedState,
        key: &RetainedKey,
        mut value: Cursor,
    ) -> Result<(), Malformed> {
        let author = Some(utf8(value.bytes()?)?).filter(|it| !it.is_empty()).map(Into::into);
        self.insert(state, key, Message::decode(value.bytes()?)?, author);
        Ok(())
    }

    fn insert(
        self: &Arc<Self>,
        state: &mut RetainedState,
        key: &RetainedKey,
        message: Message,
        author: Option<Arc<str>>,
    ) {
        state.version += 1;
        let version = state.version;
        let expiry = message.expires().map(|due| {
            let this = self.clone();
            let key = key.clone();
            Box::new(self.context.timers.set(due, move || this.expire(key, version)))
        });
        let kept = RetainedMessage { message, author, version, since: version, _expiry: expiry };
        match state.topics.entry(key.vhost.clone()).or_default().entry(sort_key(&key.topic)) {
            btree_map::Entry::Vacant(place) => _ = place.insert(kept),
            btree_map::Entry::Occupied(mut old) => {
                _ = old.insert(RetainedMessage { since: old.get().since, ..kept })
            }
        }
    }

    fn expire(&self, key: RetainedKey, version: u64) {
        let mut state = self.state.write();
        if state.get(&key).is_some_and(|kept| kept.version == version) {
            state.remove(&key);
            let place = format_args!("the retained messages of vhost '{}'", key.vhost);
            self.context.discards.note(Discard::Expired, 1, place);
            self.replication.log_retained_removals(vec![key]);
        }
    }
}
