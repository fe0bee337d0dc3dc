//! Getting entries to whatever keeps them: the shared catalogue, a session's shard, or this node.

use std::mem;
use std::sync::atomic::Ordering;

use ferrymq_store::Records;
use parking_lot::Mutex;

use super::{Cluster, Event, Promise, Roll, Site, Work};
use crate::catalog::Slot;
use crate::entry::{Entry, Kind};

/// Publishers are held back while this many retained messages have yet to be shared.
const CONGESTED_TOPICS: usize = 16 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Keeper {
    Catalogue,
    Shard(u16),
    ThisNode,
}

/// While this lasts, no other node changes the catalogue.
pub(crate) struct Pen<'a>(&'a Cluster);

impl Drop for Pen<'_> {
    fn drop(&mut self) {
        self.0.fabric.lay_down_pen();
    }
}

#[derive(Default)]
pub(super) struct Unshared {
    /// The session entries that edits have sent to their shards.
    entries: Mutex<Vec<Promise>>,
    /// Where this node has changed the retained message.
    retained: Mutex<(Vec<Slot>, Promise)>,
}

impl Cluster {
    pub(crate) fn pen(&self) -> Pen<'_> {
        self.fabric.take_pen();
        Pen(self)
    }

    /// For a record with that key, or for one that is no entry.
    pub(crate) fn keeper(&self, key: Option<&[u8]>) -> Keeper {
        let Some(mut entry) = key.and_then(|key| Entry::new(key, &[]).ok()) else {
            return Keeper::ThisNode;
        };
        match entry.kind {
            Kind::Delivered | Kind::Lifetimes | Kind::Attempts | Kind::Prepared => Keeper::ThisNode,
            kind if Kind::OF_SESSIONS.contains(&kind) => {
                let [vhost, client_id] = [(); 2].map(|()| entry.name().unwrap_or_default());
                Keeper::Shard(self.shard_of(vhost, client_id))
            }
            _ => Keeper::Catalogue,
        }
    }

    /// Ends an edit, under the catalogue's lock. Leaves in `records` what this node keeps.
    pub(crate) fn share(&self, records: &mut Records, roll: &Roll) {
        for (keeper, part) in mem::take(records).sorted(|key| self.keeper(key)) {
            match keeper {
                Keeper::Catalogue => self.advance(self.fabric.share(&part), roll),
                Keeper::Shard(shard) => {
                    let sent = self.commission([(Site::Shard(shard), Work::of_entries(part))]);
                    let mut entries = self.unshared.entries.lock();
                    entries.retain(Promise::is_open);
                    entries.extend(sent.into_iter().map(|it| it.promise));
                }
                Keeper::ThisNode => *records = part,
            }
        }
    }

    /// The catalogue, which is still locked, has reached that edition.
    pub(crate) fn advance(&self, edition: u64, roll: &Roll) {
        let has_changed = *self.roll.read() != *roll;
        let members = has_changed.then(|| {
            self.roll.write().clone_from(roll);
            let members: Vec<_> = roll.values().flatten().copied().collect();
            self.fabric.note_members(members.clone());
            members
        });
        // First, or a frame to this very node might wait for an edition that it has.
        self.post(Event::Edition { edition, members });
        self.edition.store(edition, Ordering::Release);
    }

    /// Kept once all that edits here have done or seen is committed, and holds on every node.
    pub(crate) fn settled(&self) -> Promise {
        let mut parts = self.unshared.entries.lock().clone();
        let promise = Promise::default();
        parts.push(promise.clone());
        let edition = self.edition.load(Ordering::Acquire);
        self.fabric
            .when_everywhere(edition, Box::new(move |outcome| promise.decide(outcome.is_ok())));
        Promise::all(parts)
    }

    /// `None` if what this node has routed went by the cluster's catalogue. Otherwise it may have been
    /// expelled unawares, and must acknowledge nothing until this is kept.
    pub(crate) fn doubt(&self) -> Option<Promise> {
        (!self.fabric.is_in_good_standing()).then(|| {
            let promise = Promise::default();
            let same = promise.clone();
            self.fabric
                .when_in_good_standing(Box::new(move |outcome| same.decide(outcome.is_ok())));
            promise
        })
    }

    /// Has every node take what these topics hold here by the time this node has the pen. So all
    /// end with the same, whoever publishes last. Also returns whether sharing is behind.
    pub(crate) fn share_retained(&self, topics: Vec<Slot>) -> (Promise, bool) {
        if topics.is_empty() {
            return (Promise::decided(true), false);
        }
        let (waiting, promise) = &mut *self.unshared.retained.lock();
        if waiting.is_empty() {
            let broker = self.broker.upgrade();
            // On a thread of its own, since the fabric's may all be waiting for this.
            std::thread::spawn(move || {
                let Some((broker, cluster)) =
                    broker.as_ref().and_then(|it| Some((it, it.cluster()?)))
                else {
                    return;
                };
                let (promise, _) = broker.edit(|edit| {
                    let (topics, promise) = mem::take(&mut *cluster.unshared.retained.lock());
                    drop(broker.catalog.retained.save(topics, &mut edit.records));
                    promise
                });
                cluster.settled().then(move |is_kept| promise.decide(is_kept));
            });
        }
        waiting.extend(topics);
        (promise.clone(), waiting.len() > CONGESTED_TOPICS)
    }
}
