//! One life of the broker's process, whose background work goes a step at a time.

use std::rc::Rc;
use std::sync::Arc;

use ferrymq_broker::Settings;
use ferrymq_store::disk::SimulatedDisk;
use ferrymq_store::{Error, Opened, Store, Workers};

use crate::delayed_log::DelayedLog;
use crate::support::Machine;
use crate::world::{Event, World};

/// The store has failed, so the process ends.
pub(crate) struct Down;

pub(crate) struct Node {
    pub machine: Machine,
    pub log: Arc<DelayedLog>,
    world: Rc<World>,
}

impl Node {
    pub(crate) fn start(
        world: &Rc<World>,
        disk: &SimulatedDisk,
        segment_bytes: u64,
        life: u8,
    ) -> Result<Self, Down> {
        let opened = Store::open(Arc::new(disk.clone()), ferrymq_store::Settings { segment_bytes });
        let Opened { store, replay, workers } = opened.map_err(|error| down(world, &error))?;
        let log = Arc::new(DelayedLog::new(store));
        let clock = world.clock.clone();
        let parts = (log.clone() as _, replay, workers);
        let machine = Machine::assemble(disk.clone(), parts, Settings::default(), clock, life);
        Ok(Self { machine, log, world: world.clone() })
    }

    /// Returns whether the worker has something to do.
    pub(crate) fn step(
        &mut self,
        worker: fn(&mut Workers) -> ferrymq_store::Result<bool>,
    ) -> Result<bool, Down> {
        match worker(&mut self.machine.workers) {
            Ok(has_worked) => Ok(has_worked),
            Err(error) if self.machine.workers.have_ended() => Err(down(&self.world, &error)),
            Err(_) => {
                self.world.count(Event::FullDiskOutlasted);
                Ok(true)
            }
        }
    }

    /// Does all that can be done with no client and no passing of time.
    pub(crate) fn settle(&mut self) -> Result<(), Down> {
        loop {
            while self.log.forward_one() {}
            let has_worked = self.step(Workers::step_journal)?
                | self.step(Workers::step_read)?
                | self.step(Workers::step_checkpoint)?
                | self.machine.broker.timers.run_next();
            if !(has_worked || self.log.forward_one()) {
                return Ok(());
            }
        }
    }

    pub(crate) fn sync(&mut self) -> Result<(), Down> {
        self.settle()?;
        self.machine.broker.sync();
        self.settle()
    }

    /// Every session must be gone by now.
    pub(crate) fn stop(&mut self) -> Result<(), Down> {
        self.machine.broker.close();
        while self.log.forward_one() {}
        self.log.store.close();
        while self.step(Workers::step_journal)? {}
        Ok(())
    }
}

/// What is left waiting refers to the queues, and they to the log. By now the disk takes no write.
impl Drop for Node {
    fn drop(&mut self) {
        self.log.store.close();
        while !self.machine.workers.have_ended() {
            _ = self.machine.workers.step_journal();
        }
        while self.log.forward_one() {}
    }
}

/// The store may fail only for what the disk has just done to it.
fn down(world: &World, error: &Error) -> Down {
    let text = error.to_string();
    world.trace("store", "failed", text.as_bytes());
    if text.contains("os error") {
        world.count(Event::FatalDiskError);
    } else {
        assert!(text.contains("the power is off"), "the store has failed: {text}");
    }
    Down
}
