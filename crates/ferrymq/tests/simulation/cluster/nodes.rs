//! The cluster as a whole: striking it with faults, and bringing it to rest.

use std::rc::Rc;

use ferrymq_replication::Cluster;

use super::host::Host;
use super::member::{Member, Pace};
use super::network::{Network, Route};
use crate::node::{Deployment, Down, Node};
use crate::world::{Event, World};

/// A cluster that is left alone must be well again within this many milliseconds.
const MAX_RECOVERY: u64 = 30_000;
/// It must come to rest within this many rounds, in which no time passes.
const MAX_ROUNDS: usize = 5_000;
/// This is longer than the broker waits before it tries anything again that a fault has held up.
const RETRY_TIME: u64 = 31_000;

pub(super) struct Nodes {
    pub hosts: Vec<Host>,
    pub network: Network,
    world: Rc<World>,
}

impl Nodes {
    pub(super) fn new(world: &Rc<World>, nodes: usize, shards: usize) -> Self {
        Self {
            hosts: (0..nodes).map(|it| Host::new(format!("node-{it:02}"), world)).collect(),
            network: Network::new(shards),
            world: world.clone(),
        }
    }

    /// Returns whether that machine had anything to do.
    pub(super) fn step(&mut self, index: usize, pace: Pace) -> bool {
        let has_worked = self.hosts[index].step(&mut self.network, pace);
        self.update();
        has_worked
    }

    pub(super) fn pass(&mut self, millis: u64) {
        self.world.pass(millis);
        self.update();
    }

    /// The machine that is well, and whose node has edits of the catalogue that are not in the log yet.
    pub(super) fn amid_edit(&self) -> Option<usize> {
        let has_edits = |member: &Member| !member.transport.state().edits.is_empty();
        self.hosts
            .iter()
            .position(|host| host.is_well(&self.network) && host.member().is_some_and(has_edits))
    }

    /// Gives that machine a fault, which lasts for `millis`.
    pub(super) fn strike(&mut self, index: usize, millis: u64) {
        let world = self.world.clone();
        let until = world.now() + millis;
        let host = &mut self.hosts[index];
        let name = host.name.clone();
        let note = |event: Event| {
            world.trace(&name, &format!("{event:?} until {until}"), b"");
            world.count(event);
        };
        match world.number(0..14) {
            0..3 => {
                note(Event::Freeze);
                host.frozen_until = until;
            }
            3..6 => {
                note(Event::CutOff);
                host.cut_off_until = until;
            }
            6 => {
                note(Event::LostQuorum);
                self.hosts.iter_mut().for_each(|host| host.cut_off_until = until);
            }
            choice => {
                host.down_until = if world.chance(50) { until } else { 0 };
                match choice {
                    7..9 => host.kill(&mut self.network),
                    9..12 => host.cut_power(&mut self.network),
                    _ => host.start_stopping(),
                }
            }
        }
        self.update();
    }

    /// A frame of a node that has ended is never sent again, and so all behind it are lost too.
    pub(super) fn lose_frame(&mut self) {
        let world = &self.world;
        let mut busy = self.network.routes.values_mut().filter(|it| !it.frames.is_empty());
        if let Some(route) = busy.find(|_| world.chance(50)) {
            world.count(Event::LostFrame);
            route.resend_at = Some(world.now() + world.number(1..600));
        }
    }

    pub(super) fn cut_all_power(&mut self) {
        for host in &mut self.hosts {
            host.cut_power(&mut self.network);
        }
        self.update();
    }

    /// Ends every fault, and waits until all nodes are members again.
    pub(super) fn heal(&mut self) {
        self.world.trace("cluster", "heals", b"");
        for host in &mut self.hosts {
            host.frozen_until = 0;
            host.cut_off_until = 0;
            host.down_until = 0;
        }
        self.network.routes.values_mut().for_each(Route::resend_now);
        self.update();
        let deadline = self.world.now() + MAX_RECOVERY;
        self.run_until_idle();
        while !self.is_well() {
            assert!(self.world.now() < deadline, "the cluster does not recover");
            self.pass(500);
            self.run_until_idle();
        }
    }

    /// For a cluster that has healed and has no clients: lets it finish all that it has begun.
    pub(super) fn come_to_rest(&mut self) {
        for _ in 0..2 {
            self.run_until_idle();
            self.pass(RETRY_TIME);
        }
        self.run_until_idle();
        for (Host { name, .. }, node) in self.hosts.iter().zip(self.nodes()) {
            let broker = &node.machine.broker;
            let cluster = Cluster::of(broker).unwrap();
            assert!(broker.timers.when_idle().has_succeeded(), "a task of {name} never ends");
            assert!(
                cluster.forwarded_committed().has_succeeded(),
                "a batch of {name} never commits"
            );
            assert!(cluster.shards().iter().all(Option::is_some), "{name} lacks a shard's owner");
        }
    }

    pub(super) fn run_until_idle(&mut self) {
        for _ in 0..MAX_ROUNDS {
            let mut has_worked = false;
            for host in &mut self.hosts {
                has_worked |= host.step(&mut self.network, &|| true);
                host.update(&mut self.network);
            }
            self.update();
            if !has_worked {
                return;
            }
        }
        panic!("the nodes never stop working");
    }

    fn update(&mut self) {
        for host in &self.hosts {
            host.update(&mut self.network);
        }
        self.world.set_well(self.is_well());
    }

    /// Whether all nodes run, and each counts them all and no earlier run as members.
    fn is_well(&self) -> bool {
        let ids = self.hosts.iter().filter_map(|host| Some(host.member()?.id));
        let knows_all = |host: &Host| {
            host.member()
                .is_some_and(|it| it.transport.state().members.iter().copied().eq(ids.clone()))
        };
        self.hosts.iter().all(|host| host.is_well(&self.network) && knows_all(host))
    }
}

impl Deployment for Nodes {
    fn nodes(&self) -> Vec<&Node> {
        self.hosts.iter().map(|host| &host.member().expect("the cluster has healed").node).collect()
    }

    fn settle(&mut self) -> Result<(), Down> {
        self.run_until_idle();
        Ok(())
    }
}
