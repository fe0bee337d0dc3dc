//! What the clients and the scheduler share: chance, time, the ledger and the trace.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, fmt};

use fastrand::Rng;
use ferrymq_message::Timestamp;
use ferrymq_task::{Clock, Uptime};

use crate::ledger::Ledger;

pub(crate) struct SimulatedClock(AtomicU64);

impl Clock for SimulatedClock {
    fn now(&self) -> Timestamp {
        Timestamp(self.0.load(Ordering::Relaxed))
    }

    fn uptime(&self) -> Uptime {
        Uptime(self.now().0)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Topology {
    OneMachine,
    Cluster,
}

pub(crate) struct World {
    pub clock: Arc<SimulatedClock>,
    /// Nothing fails any more, and clients publish nothing more.
    pub is_winding_down: Cell<bool>,
    /// The setting of that name, for the brokers that start from now on.
    pub shard_sessions_at: Cell<usize>,
    topology: Topology,
    /// How often the broker has been struck or has recovered. It is well while this is even.
    health_changes: Cell<u64>,
    rng: RefCell<Rng>,
    ledger: RefCell<Ledger>,
    counts: RefCell<EventCounts>,
    trace: RefCell<DefaultHasher>,
    prints_trace: bool,
}

impl World {
    pub(crate) fn new(seed: u64, topology: Topology) -> Self {
        let clock = Arc::new(SimulatedClock(1_800_000_000_000.into()));
        let prints_trace = env::var("TRACE").is_ok();
        let ledger = RefCell::new(Ledger::new(clock.clone(), topology, prints_trace));
        Self {
            clock,
            is_winding_down: Cell::default(),
            shard_sessions_at: Cell::new(usize::MAX),
            topology,
            health_changes: Cell::default(),
            rng: Rng::with_seed(seed).into(),
            ledger,
            counts: RefCell::default(),
            trace: RefCell::default(),
            prints_trace,
        }
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.topology == Topology::Cluster
    }

    pub(crate) fn now(&self) -> u64 {
        self.clock.now().0
    }

    pub(crate) fn set_well(&self, is_well: bool) {
        if is_well != self.well_period().is_some() {
            self.health_changes.update(|count| count + 1);
        }
    }

    /// Names the present stretch of time in which the broker is well, if it is.
    pub(crate) fn well_period(&self) -> Option<u64> {
        Some(self.health_changes.get()).filter(|count| count.is_multiple_of(2))
    }

    pub(crate) fn secret(&self) -> [u8; 32] {
        std::array::from_fn(|_| self.rng.borrow_mut().u8(..))
    }

    pub(crate) fn ledger(&self) -> RefMut<'_, Ledger> {
        self.ledger.borrow_mut()
    }

    pub(crate) fn number(&self, range: Range<u64>) -> u64 {
        self.rng.borrow_mut().u64(range)
    }

    pub(crate) fn chance(&self, percent: u64) -> bool {
        self.number(0..100) < percent
    }

    pub(crate) fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.number(0..choices.len() as u64) as usize]
    }

    pub(crate) fn pass(&self, millis: u64) {
        self.clock.0.fetch_add(millis, Ordering::Relaxed);
    }

    pub(crate) fn trace(&self, subject: &str, event: &str, bytes: &[u8]) {
        (subject, event, bytes).hash(&mut *self.trace.borrow_mut());
        if self.prints_trace {
            let mut shown = bytes.to_vec();
            shown.dedup_by(|one, other| one == other && one.is_ascii_uppercase());
            println!("{} {subject} {event} {}", self.now(), shown.escape_ascii());
        }
    }

    pub(crate) fn count(&self, event: Event) {
        *self.counts.borrow_mut().0.entry(event).or_default() += 1;
    }

    pub(crate) fn summary(&self) -> (u64, EventCounts) {
        (self.trace.borrow().finish(), self.counts.take())
    }
}

/// What is counted, so that a workload that has stopped reaching one of these is noticed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Event {
    PowerCut,
    Kill,
    CleanStop,
    CrashInRecovery,
    FatalDiskError,
    FullDiskOutlasted,
    CutConnection,
    Audit,
    Pack,
    Confirm,
    Delivery,
    Commit,
    XaDecision,
    Qos2Resent,
    Qos2Delivery,
    DeadLetterFound,
    Definition,
    Refusal,
    Freeze,
    CutOff,
    LostQuorum,
    LostFrame,
    Expulsion,
    GaveUpWithoutQuorum,
    FencedShard,
    FencedCatalog,
}

impl Event {
    const EVERYWHERE: &[Self] = &[
        Self::PowerCut,
        Self::Kill,
        Self::CleanStop,
        Self::CutConnection,
        Self::Audit,
        Self::Confirm,
        Self::Delivery,
        Self::Commit,
        Self::XaDecision,
        Self::Qos2Resent,
        Self::Qos2Delivery,
        Self::DeadLetterFound,
        Self::Definition,
    ];
    const ON_ONE_MACHINE: &[Self] =
        &[Self::CrashInRecovery, Self::FatalDiskError, Self::FullDiskOutlasted, Self::Pack];
    const IN_A_CLUSTER: &[Self] = &[
        Self::Refusal,
        Self::Freeze,
        Self::CutOff,
        Self::LostQuorum,
        Self::LostFrame,
        Self::Expulsion,
        Self::GaveUpWithoutQuorum,
        Self::FencedShard,
        Self::FencedCatalog,
    ];
}

#[derive(Default)]
pub(crate) struct EventCounts(BTreeMap<Event, u64>);

impl EventCounts {
    pub(crate) fn add(&mut self, other: Self) {
        other.0.into_iter().for_each(|(event, count)| *self.0.entry(event).or_default() += count);
    }

    pub(crate) fn assert_that_all_happened(&self, topology: Topology) {
        let own = match topology {
            Topology::OneMachine => Event::ON_ONE_MACHINE,
            Topology::Cluster => Event::IN_A_CLUSTER,
        };
        for event in Event::EVERYWHERE.iter().chain(own) {
            assert!(self.0.contains_key(event), "no seed reaches {event:?}:\n{self}");
        }
    }
}

impl fmt::Display for EventCounts {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(event, count)| writeln!(out, "{count:>12} {event:?}"))
    }
}
