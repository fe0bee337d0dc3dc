//! One life of the broker's process, whose background work goes a step at a time.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use ferrymq_broker::{Broker, BrokerSetup, Settings};
use ferrymq_store::disk::SimulatedDisk;
use ferrymq_store::{Error, Opened, Replay, Store, StoredEntries, Workers};
use ferrymq_task::poll_once;

use crate::delayed_log::DelayedLog;
use crate::support::Machine;
use crate::world::{Event, World};

/// The store has failed, so the process ends.
pub(crate) struct Down;

/// No call waits more often than this.
const MAX_WAITS: usize = 10;

/// One machine, or all the nodes of a cluster.
pub(crate) trait Deployment {
    fn nodes(&self) -> Vec<&Node>;

    /// Does all that can be done with no client and no passing of time.
    fn settle(&mut self) -> Result<(), Down>;

    fn finish<T>(&mut self, call: impl Future<Output = T>) -> Result<T, Down> {
        let mut call = pin!(call);
        for _ in 0..MAX_WAITS {
            match poll_once(&mut call, Waker::noop()) {
                Some(answer) => return Ok(answer),
                None => self.settle()?,
            }
        }
        panic!("a call is never answered");
    }

    fn sync(&mut self) -> Result<(), Down> {
        self.settle()?;
        let syncs: Vec<_> = self.nodes().iter().map(|it| it.machine.broker.sync()).collect();
        self.settle()?;
        assert!(syncs.iter().all(|it| it.has_succeeded()), "a sync is never answered");
        Ok(())
    }
}

pub(crate) struct Node {
    pub machine: Machine,
    pub log: Arc<DelayedLog>,
    world: Rc<World>,
}

impl Node {
    /// `open` makes the broker from what its store holds.
    pub(crate) fn start(
        world: &Rc<World>,
        disk: &SimulatedDisk,
        segment_bytes: u64,
        open: impl FnOnce(BrokerSetup, Replay<StoredEntries>) -> Arc<Broker>,
    ) -> Result<Self, Down> {
        let opened = Store::open(Arc::new(disk.clone()), ferrymq_store::Settings { segment_bytes });
        let Opened { store, replay, workers } = opened.map_err(|error| down(world, &error))?;
        let log = Arc::new(DelayedLog::new(store));
        let setup = BrokerSetup {
            settings: Settings {
                shard_sessions_at: world.shard_sessions_at.get(),
                ..Settings::default()
            },
            log: log.clone(),
            clock: world.clock.clone(),
            secret: world.secret(),
        };
        let machine = Machine::assemble(open(setup, replay), disk.clone(), workers);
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

    /// Every session must be gone by now.
    pub(crate) fn stop(&mut self) -> Result<(), Down> {
        self.machine.broker.close();
        while self.log.forward_one() {}
        self.log.store.close();
        while self.step(Workers::step_journal)? {}
        Ok(())
    }
}

impl Deployment for Node {
    fn nodes(&self) -> Vec<&Node> {
        vec![self]
    }

    fn settle(&mut self) -> Result<(), Down> {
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
    world.set_well(false);
    world.trace("store", "failed", text.as_bytes());
    if text.contains("os error") {
        world.count(Event::FatalDiskError);
    } else {
        assert!(text.contains("the power is off"), "the store has failed: {text}");
    }
    Down
}
