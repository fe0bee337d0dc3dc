//! A lock for each key, which is awaited and may be held across waits.
//!
//! Callers get it in the order in which they came. So of a client's attempts to connect, the last
//! one ends up with the session.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::promise::{Promise, Resolver};

/// It takes memory only for the keys that are locked.
pub struct KeyedLock<K>(Arc<Mutex<HashMap<K, KeyState>>>);

#[derive(Default)]
struct KeyState {
    /// Those who wait behind the holder, by their numbers.
    waiters: BTreeMap<u64, Resolver>,
    last_number: u64,
}

pub struct KeyGuard<K: Hash + Eq> {
    locks: KeyedLock<K>,
    key: K,
    number: u64,
}

impl<K: Hash + Eq + Clone> KeyedLock<K> {
    pub async fn lock(&self, key: &K) -> KeyGuard<K> {
        let (number, turn) = {
            let mut keys = self.0.lock();
            let state = keys.entry(key.clone()).or_default();
            state.last_number += 1;
            let (turn, resolver) = (state.last_number > 1).then(Promise::pending).unzip();
            if let Some(resolver) = resolver {
                state.waiters.insert(state.last_number, resolver);
            }
            (state.last_number, turn)
        };
        // The guard exists before the wait, so that a caller who gives up leaves the line too.
        let guard = KeyGuard { locks: self.clone(), key: key.clone(), number };
        if let Some(turn) = turn {
            turn.await;
        }
        guard
    }

    /// Whether anybody holds the key's lock or waits for it.
    pub fn is_locked(&self, key: &K) -> bool {
        self.0.lock().contains_key(key)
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
        let mut keys = self.locks.0.lock();
        let Some(KeyState { waiters, .. }) = keys.get_mut(&self.key) else { return };
        if let Some(_own_turn) = waiters.remove(&self.number) {
            return drop(keys);
        }
        let Some((_, next)) = waiters.pop_first() else {
            keys.remove(&self.key);
            return;
        };
        drop(keys);
        next.succeed();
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

    #[test]
    fn callers_get_the_lock_in_the_order_in_which_they_came() {
        let locks = KeyedLock::default();
        let held = poll_once(&mut Box::pin(locks.lock(&1)), Waker::noop());
        let [mut gives_up, mut earlier, mut later] = [(); 3].map(|()| Box::pin(locks.lock(&1)));
        assert!(poll_once(&mut gives_up, Waker::noop()).is_none());
        assert!(poll_once(&mut earlier, Waker::noop()).is_none());
        drop(held);
        drop(gives_up);
        assert!(poll_once(&mut later, Waker::noop()).is_none());
        assert!(poll_once(&mut earlier, Waker::noop()).is_some());
        assert!(poll_once(&mut later, Waker::noop()).is_some());
    }
}
