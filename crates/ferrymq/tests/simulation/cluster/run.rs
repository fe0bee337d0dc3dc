//! One seed: several periods of work amid faults, and a last one in which all is well.

use std::rc::Rc;

use super::host::Host;
use super::member::on_sound_disk;
use super::network::NODE_TIMEOUT;
use super::nodes::Nodes;
use crate::audit::{audit, declare_topology};
use crate::clients::{self, Actor, LONGEST_DELAY, have_finished};
use crate::world::{Event, EventCounts, Topology, World};

/// How many milliseconds a round of winding down takes.
const ROUND_TIME: u64 = 200;

struct Run {
    world: Rc<World>,
    actors: Vec<Actor>,
    /// For each actor, the machine that its client knows.
    homes: Vec<usize>,
    nodes: Nodes,
    /// For each machine, how often in a hundred a worker of its node takes its step.
    paces: Vec<u64>,
}

/// Panics at the first fault. Returns a digest of all that was sent, received and logged.
pub(crate) fn run(seed: u64, node_count: usize) -> (u64, EventCounts) {
    // The journal draws its salts from this thread's generator.
    fastrand::seed(seed);
    let world = Rc::new(World::new(seed, Topology::Cluster));
    let actors = clients::choose_clients(&world);
    // The sessions are in the catalogue, in shards, or first in the one and then in the others.
    world.shard_sessions_at.set(world.pick(&[usize::MAX, 0, 0, 12]));
    let any_host = || world.number(0..node_count as u64) as usize;
    let mut run = Run {
        homes: actors.iter().map(|_| any_host()).collect(),
        actors,
        nodes: Nodes::new(&world, node_count, world.pick(&[1, 3, 5]) * node_count / 3),
        paces: (0..node_count).map(|_| world.pick(&[35, 70, 90])).collect(),
        world: world.clone(),
    };
    run.nodes.heal();
    on_sound_disk(declare_topology(&mut run.nodes, &world));
    for _ in 0..world.number(1..4) {
        run.work_amid_faults();
        if world.chance(40) {
            run.nodes.heal();
            run.audit();
        }
    }
    run.nodes.heal();
    run.wind_down();
    run.audit();
    run.nodes.cut_all_power();
    run.nodes.heal();
    run.audit();
    run.nodes.cut_all_power();
    world.summary()
}

impl Run {
    fn work_amid_faults(&mut self) {
        let world = self.world.clone();
        let steps_per_fault = world.pick(&[200, 600, 600, 5_000]);
        for _ in 0..world.number(500..3_000) {
            let actor = world.number(0..self.actors.len() as u64) as usize;
            let host = self.any_host();
            // An edit is under way so briefly that few faults would come during one by chance.
            match (world.number(0..steps_per_fault), self.nodes.amid_edit()) {
                (0, _) => {
                    let at_least = world.pick(&[0, 2_000, NODE_TIMEOUT, 2 * NODE_TIMEOUT]);
                    self.nodes.strike(host, at_least + world.number(1..3_000));
                }
                (1..12, Some(editor)) => {
                    self.nodes.strike(editor, NODE_TIMEOUT + world.number(1..5_000))
                }
                _ => {}
            }
            match world.number(0..200) {
                0..80 => self.serve(actor),
                80..191 => self.step_some_hosts(host),
                191..198 => self.nodes.pass(world.number(0..world.pick(&[20, 400, 2_000]))),
                198 => self.nodes.lose_frame(),
                _ => {
                    world.count(Event::CutConnection);
                    self.actors[actor].connection.cut();
                }
            }
        }
    }

    fn any_host(&self) -> usize {
        self.world.number(0..self.paces.len() as u64) as usize
    }

    /// A third of them, so that a large cluster gets as far as a small one.
    fn step_some_hosts(&mut self, first: usize) {
        let count = self.paces.len();
        for host in (first..first + count / 3).map(|it| it % count) {
            self.nodes.step(host, &|| self.world.chance(self.paces[host]));
        }
    }

    /// Every client finishes what it was doing, and MQTT's subscribers take all that is theirs.
    fn wind_down(&mut self) {
        self.world.is_winding_down.set(true);
        for round in 0.. {
            for actor in 0..self.actors.len() {
                self.serve(actor);
            }
            self.nodes.run_until_idle();
            if round % 20 == 19 && !self.actors.iter().any(Actor::is_busy) {
                // The leap is a fault too, since a subscriber's CONNECT may time out in it.
                self.world.set_well(false);
                self.nodes.pass(LONGEST_DELAY);
            }
            self.nodes.pass(ROUND_TIME);
            self.nodes.run_until_idle();
            if have_finished(&self.actors, &self.world, round) {
                return;
            }
        }
    }

    /// Gives a client a turn, and then its session.
    fn serve(&mut self, index: usize) {
        let actor = &mut self.actors[index];
        let home = &mut self.homes[index];
        let hosts = &mut self.nodes.hosts;
        let name = actor.connection.name;
        actor.poll();
        if actor.roams && actor.connection.is_dialling() && self.world.chance(50) {
            hosts[*home].clients.remove(name);
            *home = self.world.number(0..hosts.len() as u64) as usize;
            actor.connection.note_move();
        }
        let host = &mut hosts[*home];
        let Some(member) = host.serving() else { return };
        if actor.connection.is_dialling() {
            self.world.trace(name, "connects to", host.name.as_bytes());
        }
        actor.connection.serve(&member.node.machine);
        host.clients.insert(name, actor.connection.clone());
        if self.world.chance(80) {
            actor.poll();
        }
    }

    fn audit(&mut self) {
        self.nodes.hosts.iter_mut().for_each(Host::disconnect_clients);
        self.actors.iter().for_each(|actor| actor.connection.lose_broker());
        self.nodes.come_to_rest();
        on_sound_disk(audit(&mut self.nodes, &self.world));
        // No request is left on any node, so even a client that does not roam may move now.
        self.homes = self.actors.iter().map(|_| self.any_host()).collect();
    }
}
