//! Sharing retained messages, which live in the catalogue's log.
//!
//! A node shares what a topic holds at the time when it has the lease. So all nodes end with the
//! same, whoever publishes last.

use std::collections::HashSet;
use std::sync::Arc;

use ferrymq_broker::{Core, Edit, RetainedKey};
use ferrymq_task::{Promise, Resolver};
use parking_lot::Mutex;

use crate::calls::Forwarded;

/// Publishers are held back while this many retained messages have yet to be shared.
const CONGESTED_TOPICS: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct RetainedSharing {
    /// The topics that have changed here and are not in an edit yet. What other nodes say of them
    /// meanwhile is older.
    changed: Mutex<HashSet<RetainedKey>>,
    next_edit: Mutex<Option<NextEdit>>,
}

struct NextEdit {
    keys: Vec<RetainedKey>,
    committed: Promise,
}

impl RetainedSharing {
    pub(crate) fn note_change(&self, key: &RetainedKey) {
        self.changed.lock().insert(key.clone());
    }

    pub(crate) fn has_changed(&self, key: &RetainedKey) -> bool {
        self.changed.lock().contains(key)
    }

    /// Adds these topics to the next edit. The caller may have the retained messages locked.
    pub(crate) fn share(self: &Arc<Self>, keys: Vec<RetainedKey>, core: Arc<Core>) -> Forwarded {
        let mut next_edit = self.next_edit.lock();
        let next = next_edit.get_or_insert_with(|| {
            let (committed, resolver) = Promise::pending();
            core.timers.spawn_later(self.clone().make_edit(core.clone(), resolver));
            NextEdit { keys: Vec::new(), committed }
        });
        next.keys.extend(keys);
        Forwarded {
            committed: next.committed.clone(),
            is_congested: next.keys.len() > CONGESTED_TOPICS,
            accepted: None,
        }
    }

    async fn make_edit(self: Arc<Self>, core: Arc<Core>, resolver: Resolver) {
        let save = |edit: &mut Edit| {
            let keys = self.next_edit.lock().take().map(|it| it.keys).unwrap_or_default();
            let _unchanging = core.retained.save(keys.clone(), &mut edit.records);
            let mut changed = self.changed.lock();
            for key in &keys {
                changed.remove(key);
            }
        };
        core.edit(save).await;
        let committed = Promise::all(core.replication.edits_committed().into_iter().collect());
        committed.then(|is_committed| resolver.resolve(is_committed));
    }
}
