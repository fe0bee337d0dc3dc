//! The one thread that serves this node's sites, and takes in what other sites send back.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, mpsc};

use ferrymq_store::Replay;

use super::frame::Shipment;
use super::host::{Caller, Host};
use super::{Answer, Cluster, Frame, NodeId, Request, ShardLog, Site};
use crate::{Broker, UnreadableEntry};

/// After this many events it sends what has been committed, however many more there are.
const EVENTS_PER_ROUND: usize = 64;

pub(crate) enum Event {
    /// It waits, with all behind it from that node, until the catalogue has that edition.
    Frame {
        from: NodeId,
        edition: u64,
        frame: Frame,
    },
    /// With the members, if they have changed.
    Edition {
        edition: u64,
        members: Option<Vec<NodeId>>,
    },
    Host {
        shard: u16,
        epoch: u64,
        log: Arc<dyn ShardLog>,
        replay: Replay,
        refuse: Box<dyn FnOnce(UnreadableEntry) + Send>,
    },
    Unhost(u16),
    /// A queue of that site has something for that node's consumer.
    Rung(Site, (NodeId, u64)),
    Committed(Site),
}

pub struct Dispatcher {
    broker: Arc<Broker>,
    cluster: Arc<Cluster>,
    events: mpsc::Receiver<Event>,
    edition: u64,
    members: Vec<NodeId>,
    early: HashMap<NodeId, VecDeque<(u64, Frame)>>,
    hosts: HashMap<Site, Host>,
    /// The sites that may have something to send.
    stirred: Vec<Site>,
}

impl Dispatcher {
    pub(crate) fn new(
        broker: Arc<Broker>,
        cluster: Arc<Cluster>,
        events: mpsc::Receiver<Event>,
    ) -> Self {
        let own = Host::of_node(&broker, &cluster);
        let hosts = HashMap::from([(Site::Node(cluster.id), own)]);
        let (members, early, stirred) = Default::default();
        Self { broker, cluster, events, edition: 0, members, early, hosts, stirred }
    }

    /// Runs for as long as the process does.
    pub fn run(mut self) {
        while let Ok(first) = self.events.recv() {
            self.handle(first);
            for _ in 1..EVENTS_PER_ROUND {
                let Ok(event) = self.events.try_recv() else { break };
                self.handle(event);
            }
            self.stirred.sort_unstable();
            self.stirred.dedup();
            for site in self.stirred.drain(..) {
                self.hosts.get_mut(&site).into_iter().for_each(Host::send_committed);
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Frame { from, edition, frame } => {
                if edition > self.edition || self.early.contains_key(&from) {
                    self.early.entry(from).or_default().push_back((edition, frame));
                } else {
                    self.take(from, frame);
                }
            }
            Event::Edition { edition, members } => {
                self.edition = edition;
                members.into_iter().for_each(|members| self.change_members(members));
                for (from, frames) in std::mem::take(&mut self.early) {
                    for (edition, frame) in frames {
                        self.handle(Event::Frame { from, edition, frame });
                    }
                }
            }
            Event::Host { shard, epoch, log, replay, refuse } => {
                let host = Host::of_shard(&self.broker, &self.cluster, shard, epoch, log, replay);
                let host = match host {
                    Ok(host) => host,
                    Err(entry) => return refuse(entry),
                };
                self.members.iter().for_each(|member| host.announce(*member));
                // It may have lost the shard again while it made ready, and then nobody would write to it.
                host.test_fence();
                self.hosts.insert(Site::Shard(shard), host);
            }
            Event::Unhost(shard) => {
                self.hosts.remove(&Site::Shard(shard)).into_iter().for_each(Host::close)
            }
            Event::Rung(site, consumer) => {
                self.hosts.get_mut(&site).into_iter().for_each(|host| host.serve(consumer));
                self.stirred.push(site);
            }
            Event::Committed(site) => self.stirred.push(site),
        }
    }

    fn take(&mut self, from: NodeId, frame: Frame) {
        // What an expelled node says must not count: others have taken up its work.
        if !self.members.contains(&from) {
            return;
        }
        let cluster = &self.cluster;
        match frame {
            Frame::Shipment(Shipment { runs, orders, .. }) => {
                for (order, places) in orders {
                    let (site, call) = (order.site, order.call);
                    self.stirred.push(site);
                    if let Some(host) =
                        self.hosts.get_mut(&site).filter(|it| it.epoch == order.epoch)
                    {
                        let caller = Caller { cluster: cluster.clone(), node: from, site, call };
                        host.apply(caller, order, places.iter().map(|at| &*runs[*at]));
                    }
                }
            }
            Frame::Request { site, epoch, call, request } => {
                let caller = Caller { cluster: cluster.clone(), node: from, site, call };
                self.take_request(caller, epoch, request);
            }
            Frame::Answer { site, call, answer } => cluster.note_answer(call, site, answer),
            Frame::Done { site, epoch, number } => cluster.note_done(site, epoch, number),
            Frame::Share { consumer, share } => cluster.proxies.take_share(consumer, share),
            Frame::Opened { shard, epoch, done } => {
                let site = Site::Shard(shard);
                if cluster.note_owner(site, from, epoch, done) {
                    cluster.proxies.reseat(site, Some(epoch));
                }
                self.hosts
                    .get(&site)
                    .filter(|host| host.epoch < epoch)
                    .into_iter()
                    .for_each(Host::test_fence);
            }
        }
    }

    fn take_request(&mut self, caller: Caller, epoch: u64, request: Request) {
        match request {
            Request::Ask { service, question } => {
                let service = self.cluster.services.read().get(&*service).cloned();
                match service {
                    Some(service) => {
                        service(question, Box::new(move |it| caller.answer(Answer::Bytes(it))))
                    }
                    None => caller.answer(Answer::No),
                }
            }
            Request::Surrender { vhost, client_id } => self.cluster.spawn(move |broker| {
                broker.sessions.surrender(broker, vhost, client_id, caller.node);
                caller.answer_once_settled(Answer::Yes);
            }),
            request => {
                self.stirred.push(caller.site);
                if let Some(host) = self.hosts.get_mut(&caller.site).filter(|it| it.epoch == epoch)
                {
                    host.take(caller, request);
                }
            }
        }
    }

    fn change_members(&mut self, members: Vec<NodeId>) {
        let before = std::mem::replace(&mut self.members, members);
        for gone in before.iter().filter(|it| !self.members.contains(it)) {
            self.early.remove(gone);
            self.cluster.conclude(|errands| errands.lose(*gone));
            self.cluster.proxies.reseat(Site::Node(*gone), None);
            self.hosts.values_mut().for_each(|host| host.lose(*gone));
        }
        for host in self.hosts.values() {
            self.members
                .iter()
                .filter(|it| !before.contains(it))
                .for_each(|new| host.announce(*new));
            // A node that has gone may have taken the shard, and told only some of the others.
            host.test_fence();
        }
        self.cluster.spawn(|broker| broker.sessions.adopt_orphans(broker));
    }
}
