//! What memory has of the retained messages: all their topics, and some of the messages.

use std::sync::Arc;

use ferrymq_message::topic_order::{sort_key, topic_of};
use ferrymq_message::{Timestamp, topic};
use ferrymq_task::Timer;
use hashbrown::HashMap;

use crate::message_cache::MessageCache;
use crate::retained::index::{NEVER, SortedTopics, Summary};
use crate::retained::key::RetainedKey;
use crate::retained::message::RetainedMessage;

/// The memory for messages that could be read from the log again.
const CACHE_BYTES: usize = 8 << 20;

pub(crate) struct RetainedState {
    pub(super) topics: HashMap<Arc<str>, SortedTopics>,
    /// The version of the last message that was retained.
    pub(super) version: u64,
    /// The messages that cannot be read from the log, by their versions.
    unlogged: HashMap<u64, RetainedMessage>,
    cache: MessageCache<u64, RetainedMessage>,
    /// The timer for removing what has expired, and when that was last done.
    pub(super) sweep: Option<Timer>,
    pub(super) last_sweep: Timestamp,
}

impl RetainedState {
    pub(super) fn new() -> Self {
        Self {
            topics: HashMap::new(),
            version: 0,
            unlogged: HashMap::new(),
            cache: MessageCache::new(CACHE_BYTES),
            sweep: None,
            last_sweep: Timestamp::default(),
        }
    }

    pub(super) fn summary(&self, key: &RetainedKey) -> Option<Summary> {
        self.topics.get(&key.vhost)?.get(&sort_key(&key.topic)).copied()
    }

    pub(super) fn in_memory(&self, version: u64) -> Option<&RetainedMessage> {
        self.unlogged(version).or_else(|| self.cache.get(&version))
    }

    pub(super) fn unlogged(&self, version: u64) -> Option<&RetainedMessage> {
        self.unlogged.get(&version)
    }

    /// The message stays in memory until it is [logged](Self::note_logged).
    pub(super) fn insert(&mut self, key: &RetainedKey, retained: RetainedMessage) -> Summary {
        self.version += 1;
        let message = &retained.message;
        let summary = Summary {
            version: self.version,
            since: self.version,
            published: message.published(),
            expires: message.expires().unwrap_or(NEVER),
            size: message.as_bytes().len() as u32,
            body_size: message.body().len() as u32,
            has_own_key: message.mqtt_topic().is_none()
                && message.routing_key() != topic::to_key(&key.topic).as_bytes(),
        };
        let topics = self.topics.entry(key.vhost.clone()).or_default();
        let replaced = topics.insert(&sort_key(&key.topic), |previous| Summary {
            since: previous.map_or(summary.since, |it| it.since),
            ..summary
        });
        if let Some(replaced) = replaced {
            self.forget(replaced.version);
        }
        self.unlogged.insert(summary.version, retained);
        summary
    }

    /// A read of the log from now on finds the message of that version.
    pub(super) fn note_logged(&mut self, version: u64) {
        if let Some(retained) = self.unlogged.remove(&version) {
            self.cache(version, retained);
        }
    }

    pub(super) fn cache(&mut self, version: u64, retained: RetainedMessage) {
        let weight = retained.message.weight() + retained.author.as_ref().map_or(0, |it| it.len());
        self.cache.insert(version, retained, weight);
    }

    pub(super) fn remove(&mut self, key: &RetainedKey) {
        let topics = self.topics.get_mut(&key.vhost);
        if let Some(removed) = topics.and_then(|it| it.remove(&sort_key(&key.topic))) {
            self.forget(removed.version);
        }
    }

    /// Returns the topics that had a message.
    pub(super) fn remove_all(&mut self, vhost: &str) -> Vec<RetainedKey> {
        let Some((vhost, topics)) = self.topics.remove_entry(vhost) else { return Vec::new() };
        let mut keys = Vec::new();
        for (key, summary) in topics.iter() {
            self.forget(summary.version);
            keys.push(RetainedKey { vhost: vhost.clone(), topic: topic_of(key) });
        }
        keys
    }

    /// Removes about `limit` expired messages of each virtual host, and returns their topics sorted.
    pub(super) fn remove_expired(&mut self, now: Timestamp, limit: usize) -> Vec<RetainedKey> {
        let mut keys = Vec::new();
        for (vhost, topics) in &mut self.topics {
            for key in topics.take_expired(now, limit) {
                keys.push(RetainedKey { vhost: vhost.clone(), topic: topic_of(&key) });
            }
        }
        keys.sort_unstable();
        for key in &keys {
            self.remove(key);
        }
        keys
    }

    fn forget(&mut self, version: u64) {
        self.unlogged.remove(&version);
        self.cache.remove(&version);
    }
}
