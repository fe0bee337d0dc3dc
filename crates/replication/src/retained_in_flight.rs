//! The changes to retained messages that this node has routed, and their shards have yet to commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_task::Pending;
use futures_util::future::Shared;
use parking_lot::Mutex;

/// For each shard that has any in flight, the oldest revision of the catalogue that one was routed by.
pub(crate) type OldestChanges = Vec<(u16, u64)>;

#[derive(Default)]
pub(crate) struct RetainedInFlight {
    /// How many there are for each shard and revision.
    counts: Mutex<BTreeMap<(u16, u64), usize>>,
    /// The last time that this node has asked all nodes for theirs.
    pub last_survey: Mutex<Option<Shared<Pending<Arc<Survey>>>>>,
}

/// What all nodes had in flight, once each had the catalogue up to `revision`.
pub(crate) struct Survey {
    pub revision: u64,
    pub oldest: OldestChanges,
}

/// The change is in flight until this is dropped.
pub(crate) struct Guard {
    all: Arc<RetainedInFlight>,
    key: (u16, u64),
}

impl RetainedInFlight {
    pub(crate) fn add(self: &Arc<Self>, shard: u16, revision: u64) -> Guard {
        let key = (shard, revision);
        *self.counts.lock().entry(key).or_default() += 1;
        Guard { all: self.clone(), key }
    }

    pub(crate) fn oldest(&self) -> OldestChanges {
        let mut keys: Vec<_> = self.counts.lock().keys().copied().collect();
        keys.dedup_by_key(|(shard, _)| *shard);
        keys
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let mut counts = self.all.counts.lock();
        let count = counts.entry(self.key).or_insert(1);
        *count -= 1;
        if *count == 0 {
            counts.remove(&self.key);
        }
    }
}
