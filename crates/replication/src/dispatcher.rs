//! A thread that serves some of the locations that run here. A node's first also takes in what
//! other locations send back.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::sync::{Arc, mpsc};

use ferrymq_broker::{Alarm, Broker, Core, Sessions};
use ferrymq_catalog::NodeId;

use crate::caller::Caller;
use crate::cluster::Cluster;
use crate::dispatch_queues::DispatcherEvent;
use crate::handover::Handover;
use crate::owner::LocationOwner;
use crate::placement::Location;
use crate::responder::Responder;
use crate::sharded::updates;
use crate::transport::ShardTakeover;
use crate::wire::{Batches, Frame, NumberedBatch, Request, WireAlarm};

/// After this many events it sends what has been committed, however many more there are.
const EVENTS_PER_ROUND: usize = 64;

pub struct Dispatcher {
    is_first: bool,
    core: Arc<Core>,
    sessions: Arc<Sessions>,
    cluster: Arc<Cluster>,
    events: mpsc::Receiver<DispatcherEvent>,
    revision: u64,
    members: Arc<[NodeId]>,
    /// For each shard, whether this node ought to run it.
    assigned_shards: Vec<bool>,
    /// Frames that wait for a revision of the catalogue, by their sender.
    early: BTreeMap<NodeId, VecDeque<(u64, Frame)>>,
    owners: BTreeMap<Location, LocationOwner>,
    /// The locations that may have something to send at the end of this round.
    active: BTreeSet<Location>,
    /// The alarms of other nodes.
    alarms: BTreeMap<NodeId, Alarm>,
}

impl Dispatcher {
    /// The first dispatcher is given the owner of the node's own store.
    pub(crate) fn new(
        own_store: Option<LocationOwner>,
        broker: &Broker,
        cluster: Arc<Cluster>,
        events: mpsc::Receiver<DispatcherEvent>,
    ) -> Self {
        let is_first = own_store.is_some();
        let owners = own_store.map(|it| (Location::Node(cluster.id()), it)).into_iter().collect();
        Self {
            is_first,
            core: broker.shared(),
            sessions: broker.sessions.clone(),
            owners,
            assigned_shards: vec![false; cluster.members.shards.into()],
            cluster,
            events,
            revision: 0,
            members: Arc::default(),
            early: BTreeMap::new(),
            active: BTreeSet::new(),
            alarms: BTreeMap::new(),
        }
    }

    /// Runs for as long as the process does, on a thread of its own.
    pub fn run(mut self) {
        while let Ok(first) = self.events.recv() {
            self.run_round(first);
        }
    }

    /// Handles what has arrived, for a caller that has no thread to give. Returns whether anything had.
    pub fn step(&mut self) -> bool {
        self.events.try_recv().map(|first| self.run_round(first)).is_ok()
    }

    fn run_round(&mut self, first: DispatcherEvent) {
        self.handle(first);
        for _ in 1..EVENTS_PER_ROUND {
            let Ok(event) = self.events.try_recv() else { break };
            self.handle(event);
        }
        while let Some(location) = self.active.pop_first() {
            if let Some(owner) = self.owners.get_mut(&location) {
                owner.send_committed();
            }
        }
    }

    fn handle(&mut self, event: DispatcherEvent) {
        match event {
            DispatcherEvent::Frame { from, revision, frame } => {
                if revision > self.revision || self.early.contains_key(&from) {
                    self.early.entry(from).or_default().push_back((revision, frame));
                } else {
                    self.take_frame(from, frame);
                }
            }
            DispatcherEvent::Revision { revision, members } => {
                self.revision = revision;
                if let Some(members) = members {
                    self.change_members(members);
                }
                for (from, frames) in mem::take(&mut self.early) {
                    for (revision, frame) in frames {
                        self.handle(DispatcherEvent::Frame { from, revision, frame });
                    }
                }
            }
            DispatcherEvent::OpenShard(takeover) => self.open_shard(takeover),
            DispatcherEvent::CloseShard(shard) => {
                if let Some(owner) = self.owners.remove(&Location::Shard(shard)) {
                    owner.close();
                }
            }
            DispatcherEvent::ShardOpened(shard, epoch) => {
                let owner = self.owners.get_mut(&Location::Shard(shard));
                if let Some(outdated) = owner.filter(|it| it.epoch < epoch) {
                    outdated.probe_ownership();
                }
            }
            DispatcherEvent::ConsumerReady(location, consumer) => {
                if let Some(owner) = self.owners.get_mut(&location) {
                    owner.send_deliveries(consumer);
                }
                self.active.insert(location);
            }
            DispatcherEvent::Committed(location) => _ = self.active.insert(location),
            DispatcherEvent::EndOfPeriod(location) => {
                self.owners.get_mut(&location).into_iter().for_each(LocationOwner::end_period)
            }
            DispatcherEvent::AdoptSessions(location) => {
                self.owners
                    .get_mut(&location)
                    .into_iter()
                    .for_each(LocationOwner::end_adoption_delay);
                self.owners.get(&location).into_iter().for_each(|it| self.adopt_sessions(it));
            }
            DispatcherEvent::RemoveOrphans(shard) => {
                let location = Location::Shard(shard);
                self.owners.get_mut(&location).into_iter().for_each(LocationOwner::remove_orphans);
                self.active.insert(location);
            }
            DispatcherEvent::RemovePrepared(shard, prefix) => {
                if let Some(owner) = self.owners.get_mut(&Location::Shard(shard)) {
                    owner.remove_prepared(&prefix);
                }
            }
        }
    }

    fn open_shard(
        &mut self,
        ShardTakeover { shard, epoch, log, replay, on_unreadable }: ShardTakeover,
    ) {
        let mut owner = match LocationOwner::of_shard(
            self.core.clone(),
            self.cluster.clone(),
            shard,
            epoch,
            log,
            replay,
        ) {
            Ok(owner) => owner,
            Err(entry) => return on_unreadable(entry),
        };
        for member in &*self.members {
            owner.announce(*member);
        }
        // This node may have lost the shard again while it made ready, and then nobody would write
        // to it.
        owner.note_members(self.members.clone(), &self.assigned_shards);
        self.adopt_sessions(&owner);
        self.owners.insert(Location::Shard(shard), owner);
        self.active.insert(Location::Shard(shard));
    }

    fn take_frame(&mut self, from: NodeId, frame: Frame) {
        // What an expelled node says must not count: others have taken up its work.
        if !self.members.contains(&from) {
            return;
        }
        let cluster = &self.cluster;
        match frame {
            Frame::Alarm(alarm) => {
                self.alarms.remove(&from);
                self.alarms.extend(alarm.map(|WireAlarm(it)| (from, it)));
                self.core.alarms.set_elsewhere(self.alarms.values().next().copied());
            }
            Frame::Batches(Batches { messages, batches, .. }) => {
                // This has the node watch its memory and disk, although no client publishes here.
                _ = self.core.alarms.admit_message();
                for (numbered, indexes) in batches {
                    let NumberedBatch { location, epoch, call, .. } = numbered;
                    self.active.insert(location);
                    if let Some(owner) =
                        self.owners.get_mut(&location).filter(|it| it.epoch == epoch)
                    {
                        let caller =
                            Caller { cluster: cluster.clone(), node: from, location, call };
                        owner.apply(caller, numbered, indexes.iter().map(|at| &messages[*at]));
                    }
                }
            }
            Frame::Request { location, epoch, call, request } => {
                let caller = Caller { cluster: cluster.clone(), node: from, location, call };
                self.take_request(caller, epoch, request);
            }
            Frame::Response { location, call, response } => {
                cluster.calls.note_response(location, call, response)
            }
            Frame::Committed { location, epoch, number } => {
                cluster.calls.note_committed(location, epoch, number)
            }
            Frame::Update { shard, epoch, number, update } => {
                updates::receive(cluster, shard, epoch, number, update)
            }
            Frame::Deliveries { consumer, deliveries } => {
                cluster.consumers.deliver(consumer, deliveries)
            }
            Frame::ShardOpened { shard, epoch, committed } => {
                let location = Location::Shard(shard);
                cluster.watches.note_new_owner(shard, epoch);
                if cluster.calls.note_owner(location, from, epoch, committed) {
                    cluster.watches.renew(shard);
                    cluster.consumers.reattach(location, Some(epoch));
                }
                cluster.sender.post(DispatcherEvent::ShardOpened(shard, epoch));
            }
        }
    }

    fn take_request(&mut self, caller: Caller, epoch: u64, request: Request) {
        match request {
            Request::Rpc { name, request } => {
                let responder = Responder::new(move |response| caller.respond(response));
                let handler = self.cluster.rpc_handlers.read().get(&*name).cloned();
                if let Some(handler) = handler {
                    handler(request, responder);
                }
            }
            Request::HandOver(key) => {
                let handover = self.handover();
                self.core.timers.spawn_later(async move {
                    caller.respond(handover.hand_over(&key).await.into())
                });
            }
            request => {
                self.active.insert(caller.location);
                if let Some(owner) =
                    self.owners.get_mut(&caller.location).filter(|it| it.epoch == epoch)
                {
                    owner.serve(caller, request);
                }
            }
        }
    }

    fn change_members(&mut self, members: Vec<NodeId>) {
        let before = mem::replace(&mut self.members, members.into());
        self.assigned_shards = self.cluster.assigned_shards();
        for gone in before.iter().filter(|it| !self.members.contains(it)) {
            self.early.remove(gone);
            if self.is_first {
                self.cluster.calls.note_departure(*gone);
                self.cluster.consumers.reattach(Location::Node(*gone), None);
            }
            for owner in self.owners.values_mut() {
                owner.note_departure(*gone);
            }
        }
        for owner in self.owners.values_mut() {
            for new in self.members.iter().filter(|it| !before.contains(it)) {
                owner.announce(*new);
            }
            owner.note_members(self.members.clone(), &self.assigned_shards);
        }
        self.owners.values().for_each(|it| self.adopt_sessions(it));
        self.active.extend(self.owners.keys());
        if self.is_first {
            self.share_alarms();
        }
    }

    fn adopt_sessions(&self, owner: &LocationOwner) {
        let unheld = owner.unheld_sessions();
        if !unheld.is_empty() {
            self.core.timers.spawn_later(self.handover().adopt(unheld));
        }
    }

    fn share_alarms(&mut self) {
        self.alarms.retain(|node, _| self.members.contains(node));
        self.core.alarms.set_elsewhere(self.alarms.values().next().copied());
        let others: Vec<_> =
            self.members.iter().copied().filter(|it| *it != self.cluster.id()).collect();
        let sender = self.cluster.sender.clone();
        self.core.alarms.listen(move |alarm| {
            for node in &others {
                sender.send(*node, Frame::Alarm(alarm.map(WireAlarm)));
            }
        });
    }

    fn handover(&self) -> Handover {
        Handover {
            cluster: self.cluster.clone(),
            core: self.core.clone(),
            sessions: self.sessions.clone(),
        }
    }
}
