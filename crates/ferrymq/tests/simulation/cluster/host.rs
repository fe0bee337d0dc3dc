//! The machine that a node runs on: its disk, its clients, what ails it, and its process's lives.

use std::collections::BTreeMap;
use std::mem;
use std::rc::Rc;

use ferrymq_catalog::NodeId;
use ferrymq_store::disk::SimulatedDisk;

use super::member::{Member, Pace, on_sound_disk};
use super::network::{NODE_TIMEOUT, Network};
use crate::connection::Connection;
use crate::world::{Event, World};

/// How long a clean stop waits for the others.
const LEAVING_TIME: u64 = 5_000;

pub(super) struct Host {
    pub name: String,
    /// The connections that go to this machine, by the names of their clients.
    pub clients: BTreeMap<&'static str, Connection>,
    /// The times until which the machine is frozen, is cut off, and stays down once it is.
    pub frozen_until: u64,
    pub cut_off_until: u64,
    pub down_until: u64,
    process: Process,
    stop_deadline: u64,
    disk: SimulatedDisk,
    world: Rc<World>,
}

enum Process {
    Down,
    /// It waits for the catalogue's lease.
    Joining(NodeId),
    Running(Box<Member>),
}

impl Host {
    pub(super) fn new(name: String, world: &Rc<World>) -> Self {
        Self {
            name,
            clients: BTreeMap::new(),
            frozen_until: 0,
            cut_off_until: 0,
            down_until: 0,
            process: Process::Down,
            stop_deadline: 0,
            disk: SimulatedDisk::default(),
            world: world.clone(),
        }
    }

    pub(super) fn member(&self) -> Option<&Member> {
        if let Process::Running(member) = &self.process { Some(member) } else { None }
    }

    /// The node, if it gives its clients turns now. One that has halted does for a moment longer.
    pub(super) fn serving(&self) -> Option<&Member> {
        let is_serving = |it: &&Member| it.ready.has_succeeded() && it.leaving.is_none();
        self.member().filter(is_serving).filter(|_| !self.is_frozen())
    }

    /// Whether the node runs, and nothing is about to take it out of the cluster.
    pub(super) fn is_well(&self, network: &Network) -> bool {
        self.serving().is_some() && self.is_reachable() && !self.is_on_its_way_out(network)
    }

    /// Tells the network and the node what the time and the faults mean for them.
    pub(super) fn update(&self, network: &mut Network) {
        let Some(id) = self.id() else { return };
        let now = self.world.now();
        if self.is_reachable() {
            network.note_present(id);
        } else {
            network.note_absent(id, now);
        }
        if let Some(member) = self.member() {
            member.transport.state().is_in_doubt = network.is_in_doubt(id, now);
        }
        // A node's loss lasts until it has ended and is nobody's member. Until then its clients may be
        // given what the others have taken back, and the others may send it work that will fail.
        let has_ended_member = self
            .member()
            .is_some_and(|it| it.transport.state().members.iter().any(|it| network.has_ended(*it)));
        if has_ended_member || self.is_on_its_way_out(network) {
            self.world.ledger().note_node_loss();
        }
    }

    /// Returns whether there was anything to do.
    pub(super) fn step(&mut self, network: &mut Network, pace: Pace) -> bool {
        let now = self.world.now();
        let is_reachable = self.is_reachable();
        match &mut self.process {
            _ if now < self.frozen_until => false,
            Process::Down if now < self.down_until => false,
            Process::Down => {
                self.process = Process::Joining(NodeId(self.world.number(1..u64::MAX)));
                true
            }
            Process::Joining(id) if network.is_gone(*id) => {
                self.end(network, self.disk.after_kill());
                true
            }
            &mut Process::Joining(id) => is_reachable && pace() && self.join(network, id),
            Process::Running(member) if member.is_halted() => {
                let has_worked = member.step_alone(pace);
                if !has_worked && pace() {
                    self.close(network);
                }
                true
            }
            Process::Running(member) => {
                let has_left = member.leaving.as_ref().map(|it| it.has_succeeded());
                let is_overdue = has_left.is_some() && now > self.stop_deadline;
                if has_left == Some(true) {
                    network.give_up_on(member.id);
                    self.world.count(Event::CleanStop);
                } else if network.absent_for(member.id, now) > 2 * NODE_TIMEOUT {
                    self.world.count(Event::GaveUpWithoutQuorum);
                } else if !is_overdue {
                    return member.step_alone(pace)
                        | (is_reachable && member.step_in_network(network, pace));
                }
                member.halt();
                true
            }
        }
    }

    pub(super) fn start_stopping(&mut self) {
        if self.serving().is_none_or(Member::is_halted) {
            return;
        }
        self.world.trace(&self.name, "is stopping", b"");
        self.disconnect_clients();
        self.stop_deadline = self.world.now() + LEAVING_TIME;
        if let Process::Running(member) = &mut self.process {
            member.start_leaving();
        }
    }

    pub(super) fn kill(&mut self, network: &mut Network) {
        self.world.count(Event::Kill);
        self.end(network, self.disk.after_kill());
    }

    pub(super) fn cut_power(&mut self, network: &mut Network) {
        self.world.count(Event::PowerCut);
        self.end(network, self.disk.after_power_cut(self.world.number(0..u64::MAX)));
    }

    pub(super) fn disconnect_clients(&mut self) {
        mem::take(&mut self.clients).values().for_each(Connection::lose_broker);
    }

    fn join(&mut self, network: &mut Network, id: NodeId) -> bool {
        network.detect_failures(self.world.now());
        if network.catalog.lease_holder != Some(id) {
            return network.request_lease(id);
        }
        self.world.trace(&self.name, "joins", &self.disk.digest().to_be_bytes());
        let member = Member::join(&self.world, network, &self.disk, &self.name, id);
        self.process = Process::Running(Box::new(member));
        true
    }

    /// Ends a node that has halted, as its process does.
    fn close(&mut self, network: &mut Network) {
        self.disconnect_clients();
        if let Process::Running(member) = &mut self.process {
            while member.step_alone(&|| true) {}
            on_sound_disk(member.node.stop());
        }
        self.end(network, self.disk.after_kill());
    }

    fn end(&mut self, network: &mut Network, disk: SimulatedDisk) {
        self.disk = disk;
        self.frozen_until = 0;
        self.disconnect_clients();
        if let Some(id) = self.id() {
            self.world.trace(&self.name, "ends", b"");
            self.world.ledger().note_node_loss();
            network.note_ended(id, self.world.now());
        }
        self.process = Process::Down;
    }

    fn id(&self) -> Option<NodeId> {
        match &self.process {
            Process::Down => None,
            Process::Joining(id) => Some(*id),
            Process::Running(member) => Some(member.id),
        }
    }

    fn is_frozen(&self) -> bool {
        self.world.now() < self.frozen_until
    }

    fn is_reachable(&self) -> bool {
        self.world.now() >= self.frozen_until.max(self.cut_off_until)
            && !self.member().is_some_and(Member::is_halted)
    }

    fn is_on_its_way_out(&self, network: &Network) -> bool {
        self.member()
            .is_some_and(|it| it.is_halted() || it.leaving.is_some() || network.is_gone(it.id))
    }
}
