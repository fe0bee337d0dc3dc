//! The changes to retained messages that this node has routed, and their shards have yet to commit.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use ferrymq_task::{Pending, Promise, Resolver};
use futures_util::future::Shared;
use parking_lot::Mutex;

/// For each shard that has any in flight, the oldest revision of the catalogue that one was routed by.
pub(crate) type OldestChanges = Vec<(u16, u64)>;

#[derive(Default)]
pub(crate) struct RetainedInFlight {
    changes: Mutex<Changes>,
    /// The last time that this node has asked all nodes for theirs.
    pub last_survey: Mutex<Option<Shared<Pending<Arc<Survey>>>>>,
}

#[derive(Default)]
struct Changes {
    /// The shard and the revision of each, by its serial.
    by_serial: BTreeMap<u64, (u16, u64)>,
    last_serial: u64,
    /// Each waits for the changes up to that serial.
    waiters: VecDeque<(u64, Resolver)>,
}

/// What all nodes had in flight, once each had the catalogue up to `revision`.
pub(crate) struct Survey {
    pub revision: u64,
    pub oldest: OldestChanges,
}

/// The change is in flight until this is dropped.
pub(crate) struct Guard {
    all: Arc<RetainedInFlight>,
    serial: u64,
}

impl RetainedInFlight {
    pub(crate) fn add(self: &Arc<Self>, shard: u16, revision: u64) -> Guard {
        let changes = &mut *self.changes.lock();
        changes.last_serial += 1;
        changes.by_serial.insert(changes.last_serial, (shard, revision));
        Guard { all: self.clone(), serial: changes.last_serial }
    }

    pub(crate) fn oldest(&self) -> OldestChanges {
        let mut all: Vec<_> = self.changes.lock().by_serial.values().copied().collect();
        all.sort_unstable();
        all.dedup_by_key(|(shard, _)| *shard);
        all
    }

    /// A promise that all that are in flight now have been committed, or have failed. It succeeds under
    /// the lock of the calls, so only await it.
    pub(crate) fn when_ended(&self) -> Promise {
        let changes = &mut *self.changes.lock();
        if changes.by_serial.is_empty() {
            return Promise::succeeded();
        }
        let (promise, resolver) = Promise::pending();
        changes.waiters.push_back((changes.last_serial, resolver));
        promise
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let changes = &mut *self.all.changes.lock();
        changes.by_serial.remove(&self.serial);
        let oldest = changes.by_serial.keys().next().copied().unwrap_or(u64::MAX);
        while let Some((_, resolver)) = changes.waiters.pop_front_if(|(last, _)| *last < oldest) {
            resolver.succeed();
        }
    }
}
