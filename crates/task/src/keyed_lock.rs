//! A lock for each key, which is awaited and may be held across waits.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use futures_util::lock::{Mutex as AsyncMutex, OwnedMutexGuard};
use parking_lot::Mutex;

/// A set of locks, which takes memory only for the keys that are locked or waited for.
pub struct KeyedLock<K>(Arc<Mutex<HashMap<K, KeyState>>>);

#[derive(Default)]
struct KeyState {
    mutex: Arc<AsyncMutex<()>>,
    /// The holder and those who wait.
    users: usize,
}

pub struct KeyGuard<K: Hash + Eq> {
    /// This is `None` only while the guard's future waits.
    held: Option<OwnedMutexGuard<()>>,
    locks: KeyedLock<K>,
    key: K,
}

impl<K: Hash + Eq + Clone> KeyedLock<K> {
    pub async fn lock(&self, key: &K) -> KeyGuard<K> {
        let mutex = {
            let mut keys = self.0.lock();
            let state = keys.entry(key.clone()).or_default();
            state.users += 1;
            state.mutex.clone()
        };
        // The guard exists before the wait, so that a caller who gives up is counted out too.
        let mut guard = KeyGuard { held: None, locks: self.clone(), key: key.clone() };
        guard.held = Some(mutex.lock_owned().await);
        guard
    }
}

impl<K: Hash + Eq> KeyGuard<K> {
    pub fn key(&self) -> &K {
        &self.key
    }
}

impl<K> Default for KeyedLock<K> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K> Clone for KeyedLock<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Hash + Eq> Drop for KeyGuard<K> {
    fn drop(&mut self) {
        self.held = None;
        let mut keys = self.locks.0.lock();
        match keys.get_mut(&self.key) {
            Some(state) if state.users > 1 => state.users -= 1,
            _ => _ = keys.remove(&self.key),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;
    use crate::pending::poll_once;

    #[test]
    fn only_the_same_key_waits_and_no_key_is_left_behind() {
        let locks = KeyedLock::default();
        let try_lock = |key| poll_once(&mut Box::pin(locks.lock(&key)), Waker::noop());
        let held = try_lock(1).unwrap();
        assert!(try_lock(2).is_some());
        assert!(try_lock(1).is_none());

        let mut waiting = Box::pin(locks.lock(&1));
        assert!(poll_once(&mut waiting, Waker::noop()).is_none());
        drop(held);
        assert!(poll_once(&mut waiting, Waker::noop()).is_some());
        assert!(locks.0.lock().is_empty());
    }
}
