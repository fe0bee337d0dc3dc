//! The sessions of this node by their keys, in shards so that connections seldom meet at a lock.

use std::array;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use ferrymq_task::KeyedLock;
use hashbrown::HashTable;
use parking_lot::Mutex;

use crate::session::key::SessionKey;
use crate::session::state::Session;

const SHARDS: usize = 64;

pub(super) struct SessionMap {
    hasher: RandomState,
    shards: [Shard; SHARDS],
}

#[derive(Default)]
struct Shard {
    sessions: Mutex<HashTable<Arc<Session>>>,
    locks: KeyedLock<SessionKey>,
}

impl SessionMap {
    pub(super) fn new() -> Self {
        Self { hasher: RandomState::new(), shards: array::from_fn(|_| Shard::default()) }
    }

    /// Where the guard of that key is to be had.
    pub(super) fn locks(&self, key: &SessionKey) -> &KeyedLock<SessionKey> {
        &self.locate(key).0.locks
    }

    pub(super) fn get(&self, key: &SessionKey) -> Option<Arc<Session>> {
        let (shard, hash) = self.locate(key);
        shard.sessions.lock().find(hash, |it| it.key == *key).cloned()
    }

    pub(super) fn get_or_insert_with(
        &self,
        key: &SessionKey,
        make: impl FnOnce() -> Arc<Session>,
    ) -> Arc<Session> {
        let (shard, hash) = self.locate(key);
        let mut sessions = shard.sessions.lock();
        let entry = sessions.entry(hash, |it| it.key == *key, |it| self.hasher.hash_one(&it.key));
        entry.or_insert_with(make).get().clone()
    }

    pub(super) fn remove(&self, key: &SessionKey) -> Option<Arc<Session>> {
        let (shard, hash) = self.locate(key);
        let mut sessions = shard.sessions.lock();
        let (removed, _) = sessions.find_entry(hash, |it| it.key == *key).ok()?.remove();
        if sessions.capacity() > 4 * sessions.len().max(64) {
            sessions.shrink_to_fit(|it| self.hasher.hash_one(&it.key));
        }
        Some(removed)
    }

    /// The sessions in no order. No lock is held between two of them.
    pub(super) fn iter(&self) -> impl Iterator<Item = Arc<Session>> {
        self.shards
            .iter()
            .flat_map(|shard| shard.sessions.lock().iter().cloned().collect::<Vec<_>>())
    }

    /// A table goes by the lowest and the highest bits of a hash, so the shard goes by others.
    fn locate(&self, key: &SessionKey) -> (&Shard, u64) {
        let hash = self.hasher.hash_one(key);
        (&self.shards[(hash >> 32) as usize % SHARDS], hash)
    }
}
