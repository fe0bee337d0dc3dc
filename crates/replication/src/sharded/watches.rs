//! The partitions that this node watches in each shard, and its own edits that are on their way there.
//!
//! A node's own edit holds here at once, and the shard does not tell of it again. So while one is on its
//! way, nothing that the shard says of that session can be applied. The session is loaded anew afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use ferrymq_broker::SessionKey;
use ferrymq_catalog::Partition;
use ferrymq_task::{Promise, Resolver, Timer};
use parking_lot::{Mutex, MutexGuard};

use crate::calls::Calls;
use crate::placement::Location;
use crate::wire::{Request, WirePartition};

pub(crate) type PartitionKey = (Arc<str>, Partition);

pub(crate) struct Watches {
    pub calls: Arc<Calls>,
    /// By shard. One is locked after the catalogue, and before the calls.
    shards: Box<[Mutex<ShardWatches>]>,
    /// The latest load of all sessions in each virtual host. This is locked before a shard.
    loads_of_all: Mutex<BTreeMap<Arc<str>, Promise>>,
}

#[derive(Default)]
pub(crate) struct ShardWatches {
    /// Only the owner of this epoch is believed.
    pub epoch: u64,
    /// A shard that runs here has all its sessions loaded.
    pub runs_here: bool,
    /// Each has a load with it while a snapshot is awaited.
    pub watched: BTreeMap<PartitionKey, Option<Box<Load>>>,
    /// The sessions that may have definitions here.
    pub present: BTreeSet<SessionKey>,
    edits: BTreeMap<SessionKey, EditsInFlight>,
}

/// When unused partitions are next [unloaded](super::unloading).
#[derive(Default)]
pub(crate) struct Sweeps {
    /// It runs while any partition is watched.
    pub next: Option<Timer>,
    pub topic_loads: usize,
}

pub(crate) struct Load {
    promise: Promise,
    pub resolver: Resolver,
}

#[derive(Default)]
struct EditsInFlight {
    count: usize,
    has_missed_update: bool,
}

pub(crate) fn partition_of(session: &SessionKey) -> PartitionKey {
    (session.vhost.clone(), Partition::Session(session.client_id.clone()))
}

impl ShardWatches {
    /// Whether the shard keeps that session up to date here.
    pub(crate) fn covers(&self, session: &SessionKey) -> bool {
        self.runs_here
            || self.watched.contains_key(&partition_of(session))
            || self.watched.contains_key(&(session.vhost.clone(), Partition::AllSessions))
    }

    /// Whether an update of that session has to be left out. It is then loaded anew later.
    pub(crate) fn defers(&mut self, session: &SessionKey) -> bool {
        let Some(edits) = self.edits.get_mut(session) else { return false };
        edits.has_missed_update = true;
        self.await_snapshot(partition_of(session));
        true
    }

    fn await_snapshot(&mut self, key: PartitionKey) -> Promise {
        self.watched.entry(key).or_default().get_or_insert_with(Load::new).promise.clone()
    }
}

impl Load {
    fn new() -> Box<Self> {
        let (promise, resolver) = Promise::pending();
        Box::new(Self { promise, resolver })
    }
}

impl Watches {
    pub(crate) fn new(calls: Arc<Calls>) -> Arc<Self> {
        Arc::new(Self {
            shards: (0..calls.members.shards).map(|_| Mutex::default()).collect(),
            loads_of_all: Mutex::default(),
            calls,
        })
    }

    pub(crate) fn lock(&self, shard: u16) -> MutexGuard<'_, ShardWatches> {
        self.shards[usize::from(shard)].lock()
    }

    pub(crate) fn shards_of(&self, vhost: &str, partition: &Partition) -> Range<u16> {
        match partition {
            Partition::AllSessions => 0..self.calls.members.shards,
            Partition::Session(name) | Partition::Topics(name) => {
                let shard = self.calls.members.shard_of(vhost, name);
                shard..shard + 1
            }
        }
    }

    /// A promise that the partition is loaded. `is_loaded` says whether the catalogue has it now.
    pub(crate) fn load(&self, key: &PartitionKey, is_loaded: bool) -> Promise {
        if key.1 != Partition::AllSessions {
            return self.load_from_shards(key, is_loaded);
        }
        // A second load would ask again the shards that have answered the first, and neither might ever end.
        let mut loads = self.loads_of_all.lock();
        loads.retain(|_, load| load.is_pending());
        loads.entry(key.0.clone()).or_insert_with(|| self.load_from_shards(key, is_loaded)).clone()
    }

    /// The virtual hosts whose sessions are all being loaded.
    pub(crate) fn loading_all(&self) -> BTreeSet<Arc<str>> {
        let loads = self.loads_of_all.lock();
        loads.iter().filter(|(_, load)| load.is_pending()).map(|(vhost, _)| vhost.clone()).collect()
    }

    fn load_from_shards(&self, key: &PartitionKey, is_loaded: bool) -> Promise {
        let load = |shard| {
            let mut watches = self.lock(shard);
            match watches.watched.get(key) {
                Some(Some(load)) => load.promise.clone(),
                Some(None) if is_loaded => Promise::succeeded(),
                _ if self.calls.is_halted() => Promise::failed(),
                _ => {
                    self.ask(shard, vec![key.clone()], false);
                    watches.await_snapshot(key.clone())
                }
            }
        };
        Promise::all(self.shards_of(&key.0, &key.1).map(load).collect())
    }

    /// A shard has a new owner, which may have changes that the last one never told of. Call this before
    /// anything is asked of the new one.
    pub(crate) fn note_new_owner(&self, shard: u16, epoch: u64) {
        let mut watches = self.lock(shard);
        if watches.epoch < epoch {
            watches.epoch = epoch;
            watches.watched.values_mut().for_each(|it| _ = it.get_or_insert_with(Load::new));
        }
    }

    /// Tells a shard's new owner all that this node watches there.
    pub(crate) fn renew(&self, shard: u16) {
        let watches = self.lock(shard);
        self.ask(shard, watches.watched.keys().cloned().collect(), true);
    }

    /// An edit of that session has been sent, and lasts until `committed` ends. The catalogue is still locked.
    pub(crate) fn note_edit(
        self: &Arc<Self>,
        shard: u16,
        session: SessionKey,
        committed: &Promise,
    ) {
        {
            let mut watches = self.lock(shard);
            watches.edits.entry(session.clone()).or_default().count += 1;
            watches.present.insert(session.clone());
        }
        let this = self.clone();
        committed.then(move |_| this.end_edit(shard, &session));
    }

    /// All loads fail, since their resolvers are dropped.
    pub(crate) fn halt(&self) {
        for shard in &self.shards {
            let _loads: Vec<_> = shard.lock().watched.values_mut().map(Option::take).collect();
        }
    }

    fn end_edit(&self, shard: u16, session: &SessionKey) {
        let mut watches = self.lock(shard);
        let Some(edits) = watches.edits.get_mut(session) else { return };
        edits.count -= 1;
        if edits.count == 0 && watches.edits.remove(session).is_some_and(|it| it.has_missed_update)
        {
            self.ask(shard, vec![partition_of(session)], false);
        }
    }

    /// A shard that has no owner is asked when it has one again. The shard's watches are locked, which
    /// keeps their requests in order.
    fn ask(&self, shard: u16, keys: Vec<PartitionKey>, is_renewal: bool) {
        let partitions = keys.into_iter().map(WirePartition::from).collect();
        self.calls.notify(Location::Shard(shard), Request::Watch { partitions, is_renewal });
    }
}
