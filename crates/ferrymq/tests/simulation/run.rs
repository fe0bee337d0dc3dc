//! One seed: several lives of the broker that each end badly, and a last one in which all is well.

use std::rc::Rc;

use ferrymq_broker::Broker;
use ferrymq_store::Workers;
use ferrymq_store::disk::{Disk, SimulatedDisk};
use rustix::io::Errno;

use crate::audit::{audit, declare_topology};
use crate::clients::{self, Actor, LONGEST_DELAY, have_finished};
use crate::node::{Deployment, Down, Node};
use crate::world::{Event, EventCounts, Topology, World};

struct Run {
    world: Rc<World>,
    disk: SimulatedDisk,
    actors: Vec<Actor>,
    segment_bytes: u64,
    /// The paces are in percent. A slow journal leaves more unsynced, and a slow checkpoint more to replay.
    journal_pace: u64,
    checkpoint_pace: u64,
    has_started: bool,
}

/// Panics at the first fault. Returns a digest of all that was sent, received and written.
pub(crate) fn run(seed: u64, disk: SimulatedDisk) -> (u64, EventCounts) {
    // The journal draws its salts from this thread's generator.
    fastrand::seed(seed);
    let world = Rc::new(World::new(seed, Topology::OneMachine));
    let mut run = Run {
        actors: clients::choose_clients(&world),
        segment_bytes: world.pick(&[4 << 10, 8 << 10, 32 << 10]),
        journal_pace: world.pick(&[15, 50, 100]),
        checkpoint_pace: world.pick(&[20, 100]),
        has_started: false,
        disk,
        world: world.clone(),
    };
    for _ in 0..world.number(2..6) {
        run.live();
    }
    run.wind_down().unwrap_or_else(|Down| panic!("the store has failed on a sound disk"));
    world.summary()
}

impl Run {
    fn start(&mut self) -> Result<Node, Down> {
        self.has_started = true;
        self.world.trace("broker", "starts", &self.disk.digest().to_be_bytes());
        self.world.set_well(true);
        let open = |setup, replay| Broker::open(setup, replay).unwrap().0;
        Node::start(&self.world, &self.disk, self.segment_bytes, open)
    }

    fn live(&mut self) {
        let world = self.world.clone();
        let is_first = !self.has_started;
        if !is_first {
            self.plan_faults();
        }
        let mut node = self.start().ok();
        let recovered = node.as_mut().ok_or(Down).and_then(|node| match is_first {
            true => declare_topology(node, &world).map(|()| self.plan_faults()),
            false if world.chance(75) => audit(node, &world),
            false => Ok(()),
        });
        match (&mut node, recovered) {
            (Some(node), Ok(())) => self.serve(node),
            _ => world.count(Event::CrashInRecovery),
        }
        self.crash(node);
    }

    fn plan_faults(&self) {
        let world = &self.world;
        let disk = &self.disk;
        // Recovery takes about 30 changes.
        let moment = || world.number(0..world.pick(&[35, 120, 250]));
        if world.chance(65) {
            disk.fail_after(moment());
        }
        if world.chance(25) {
            disk.falter_after(moment(), Errno::NOSPC, world.number(1..5) as u32);
        }
        if world.chance(15) {
            disk.falter_after(moment(), Errno::IO, 1);
        }
    }

    fn serve(&mut self, node: &mut Node) {
        let world = self.world.clone();
        let outcome = (0..world.number(50..700)).try_for_each(|_| self.step(node));
        if outcome.is_ok() && world.chance(15) {
            self.actors.iter().for_each(|actor| actor.connection.lose_broker());
            if node.stop().is_ok() {
                world.count(Event::CleanStop);
            }
        } else if world.chance(80) {
            // The process takes a moment to end, and clients believe all that it says until then.
            for actor in &mut self.actors {
                actor.connection.serve(&node.machine);
                actor.poll();
            }
        }
    }

    fn step(&mut self, node: &mut Node) -> Result<(), Down> {
        let world = &self.world;
        let index = world.number(0..self.actors.len() as u64) as usize;
        let actor = &mut self.actors[index];
        match world.number(0..100) {
            0..62 => {
                actor.poll();
                actor.connection.serve(&node.machine);
                if world.chance(80) {
                    actor.poll();
                }
            }
            62..78 if world.chance(self.journal_pace) => {
                let calls = if world.chance(60) { u64::MAX } else { world.number(1..6) };
                _ = (0..calls).all(|_| node.log.forward_one());
                node.step(Workers::step_journal)?;
            }
            78..83 if world.chance(self.checkpoint_pace) => {
                _ = node.step(Workers::step_checkpoint)?
            }
            83..92 => while node.step(Workers::step_read)? && world.chance(70) {},
            92..96 => _ = node.machine.broker.timers.run_next(),
            96..98 => world.pass(world.number(0..world.pick(&[20, 400]))),
            98.. => {
                world.count(Event::CutConnection);
                actor.connection.cut();
            }
            _ => {}
        }
        Ok(())
    }

    fn crash(&mut self, node: Option<Node>) {
        let world = &self.world;
        let files = self.disk.list().unwrap();
        files.iter().filter(|it| it.ends_with(".pack")).for_each(|_| world.count(Event::Pack));
        let (event, disk) = match world.chance(25) {
            true => (Event::Kill, self.disk.after_kill()),
            false => (Event::PowerCut, self.disk.after_power_cut(world.number(0..u64::MAX))),
        };
        world.trace("broker", &format!("ends: {event:?}"), b"");
        world.count(event);
        self.disk = disk;
        self.actors.iter().for_each(|actor| actor.connection.lose_broker());
        drop(node);
        world.pass(world.number(1..world.pick(&[10, 3000])));
    }

    /// Every client finishes what it was doing, and MQTT's subscribers take all that is theirs.
    fn wind_down(&mut self) -> Result<(), Down> {
        let world = self.world.clone();
        let mut node = self.start()?;
        audit(&mut node, &world)?;
        world.is_winding_down.set(true);
        for round in 0.. {
            for actor in &mut self.actors {
                actor.poll();
                actor.connection.serve(&node.machine);
                actor.poll();
            }
            // Again and again, since a client may have had a delayed message on its way.
            world.pass(if round < 10 { LONGEST_DELAY } else { 0 });
            node.settle()?;
            if have_finished(&self.actors, &world, round) {
                break;
            }
        }
        self.crash(Some(node));
        let mut node = self.start()?;
        audit(&mut node, &world)?;
        self.crash(Some(node));
        world.trace("disk", "holds", &self.disk.digest().to_be_bytes());
        Ok(())
    }
}
