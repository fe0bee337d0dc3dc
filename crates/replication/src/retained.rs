//! Sharing retained messages, which live in the catalogue's log.
//!
//! A node shares what a topic holds at the time when it has the lease. So all nodes end with the
//! same, whoever publishes last.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ferrymq_broker::{Batch, Core, Edit, RetainedKey, RetainedRoute};
use ferrymq_task::{Promise, Resolver};
use parking_lot::Mutex;

use crate::calls::Forwarded;

/// Publishers are held back while this many retained messages have yet to be shared.
const CONGESTED_TOPICS: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct RetainedSharing {
    /// The topics that have changed here and are not in an edit yet. What other nodes say of them
    /// meanwhile is older. Each has what `remote_edits` was at its change.
    changed: Mutex<HashMap<RetainedKey, u64>>,
    /// How often this node has taken in the edits of others.
    remote_edits: AtomicU64,
    next_edit: Mutex<Option<NextEdit>>,
}

struct NextEdit {
    keys: Vec<RetainedKey>,
    /// Only the last message of a topic counts.
    routes: BTreeMap<RetainedKey, RetainedRoute>,
    committed: Promise,
}

impl RetainedSharing {
    pub(crate) fn note_change(&self, key: &RetainedKey) {
        self.changed.lock().insert(key.clone(), self.remote_edits.load(Ordering::Acquire));
    }

    pub(crate) fn has_changed(&self, key: &RetainedKey) -> bool {
        self.changed.lock().contains_key(key)
    }

    /// Call this after the routes of those edits hold.
    pub(crate) fn note_remote_edits(&self) {
        self.remote_edits.fetch_add(1, Ordering::Release);
    }

    pub(crate) fn share_from(
        self: &Arc<Self>,
        batch: &mut Batch,
        core: &Arc<Core>,
    ) -> Option<Forwarded> {
        let (keys, routes) =
            (mem::take(&mut batch.retained), mem::take(&mut batch.retained_routes));
        (!keys.is_empty()).then(|| self.share(keys, routes, core))
    }

    /// Adds these topics to the next edit. The caller may have the retained messages locked.
    pub(crate) fn share(
        self: &Arc<Self>,
        keys: Vec<RetainedKey>,
        routes: Vec<RetainedRoute>,
        core: &Arc<Core>,
    ) -> Forwarded {
        let mut next_edit = self.next_edit.lock();
        let next = next_edit.get_or_insert_with(|| {
            let (committed, resolver) = Promise::pending();
            core.timers.spawn_later(self.clone().make_edit(core.clone(), resolver));
            NextEdit { keys: Vec::new(), routes: BTreeMap::new(), committed }
        });
        next.keys.extend(keys);
        next.routes.extend(routes.into_iter().map(|it| (it.key.clone(), it)));
        Forwarded {
            committed: next.committed.clone(),
            is_congested: next.keys.len() > CONGESTED_TOPICS,
            accepted: None,
        }
    }

    async fn make_edit(self: Arc<Self>, core: Arc<Core>, resolver: Resolver) {
        let save = |edit: &mut Edit| {
            let (keys, mut routes) =
                self.next_edit.lock().take().map(|it| (it.keys, it.routes)).unwrap_or_default();
            let _unchanging = core.retained.save(keys.clone(), &mut edit.records);
            let (mut changed, remote_edits) =
                (self.changed.lock(), self.remote_edits.load(Ordering::Acquire));
            // Whoever has subscribed here since has found the message among the retained ones.
            routes.retain(|key, _| changed.get(key) != Some(&remote_edits));
            for key in &keys {
                changed.remove(key);
            }
            routes
        };
        let mut late = Batch::default();
        for route in core.edit(save).await.0.into_values() {
            route.add_new_queues(&core, &mut late);
        }
        let mut commits: Vec<_> = core.replication.edits_committed().into_iter().collect();
        if !late.is_empty() {
            commits.push(late.apply(&core, core.now()).finish().await.committed(&core.context));
        }
        Promise::all(commits).then(|is_committed| resolver.resolve(is_committed));
    }
}
