//! A broker with a set clock, on a simulated disk or on none.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ferrymq_broker::{Broker, BrokerSetup, Settings};
use ferrymq_message::Timestamp;
use ferrymq_store::disk::SimulatedDisk;
use ferrymq_store::{
    Appended, EntryRead, LocalLog, Log, OnCommit, Opened, Position, Read, Records, Replay, Store,
    StoredEntries, Workers,
};
use ferrymq_task::{Clock, Uptime};

/// When the conversations in `tests/samples/openmq` were recorded. Open MQ's ids count from it.
const START: u64 = 0x01a2_ae17_0000;
/// A dead letter may go round for ever, and a test has to end.
const MAX_TIMERS_AT_ONCE: usize = 50;

pub struct Machine {
    pub broker: Arc<Broker>,
    clock: Arc<SetClock>,
    workers: Option<Workers>,
}

struct SetClock(AtomicU64);

impl Clock for SetClock {
    fn now(&self) -> Timestamp {
        Timestamp(self.0.load(Ordering::Relaxed))
    }

    fn uptime(&self) -> Uptime {
        Uptime(self.now().0)
    }
}

/// Commits at once, and never answers a read. Opening a real store takes far longer than most
/// conversations do.
struct NoLog;

impl Log for NoLog {
    fn append(&self, _: &Records) -> Appended {
        Appended { position: Position(0), congested: false }
    }

    fn committed(&self) -> Position {
        Position(0)
    }

    fn on_commit(&self, _: Position, done: OnCommit) {
        done(Ok(()));
    }

    fn read(&self, _: Read) {}
}

impl LocalLog for NoLog {
    fn read_entries(&self, _: EntryRead) {}
}

impl Machine {
    pub fn without_disk() -> Self {
        Self::open(Arc::new(NoLog), Replay::default(), None, 0).expect("there is nothing to read")
    }

    /// Each start on the same disk needs another `boot`.
    pub fn on(disk: &SimulatedDisk, boot: u8) -> anyhow::Result<Self> {
        // So small that a short conversation reaches a checkpoint.
        let settings = ferrymq_store::Settings { segment_bytes: 1 << 10 };
        let Opened { store, replay, workers } = Store::open(Arc::new(disk.clone()), settings)?;
        Self::open(store, replay, Some(workers), boot)
    }

    fn open(
        log: Arc<dyn LocalLog>,
        replay: Replay<StoredEntries>,
        workers: Option<Workers>,
        boot: u8,
    ) -> anyhow::Result<Self> {
        let settings = Settings { max_message_size: 1 << 20, ..Settings::default() };
        let clock = Arc::new(SetClock(START.into()));
        let setup = BrokerSetup { settings, log, clock: clock.clone(), secret: [boot; 32] };
        let (broker, _) = Broker::open(setup, replay)?;
        Ok(Self { broker, clock, workers })
    }

    pub(crate) fn wait(&self, millis: u64) {
        self.clock.0.fetch_add(millis, Ordering::Relaxed);
    }

    /// Does what the timers and the store have to do.
    pub fn work(&mut self) -> ferrymq_store::Result<()> {
        _ = (0..MAX_TIMERS_AT_ONCE).all(|_| self.broker.timers.run_next());
        self.workers.as_mut().map_or(Ok(()), Workers::run_until_idle)
    }
}
