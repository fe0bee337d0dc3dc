//! What a group of queues shares: one log, one clock, and one budget of memory for their backlogs.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use ferrymq_store::Log;

use crate::bounded_log::BoundedLog;
use crate::discards::Discards;
use crate::figures::Traffic;
use crate::timers::Timers;
use crate::{Broker, Clock};

/// Past this, queues keep only what their consumers are about to take.
const BUDGET: usize = 32 << 20;

#[derive(Clone)]
pub(crate) struct Shard {
    pub log: Arc<dyn Log>,
    pub clock: Arc<dyn Clock>,
    pub timers: Timers,
    /// For what a queue needs routed or deleted.
    pub broker: Weak<Broker>,
    /// What its queues have counted, those that are gone too.
    pub queue_totals: Arc<Traffic>,
    pub discards: Arc<Discards>,
    pub warnings: BoundedLog,
    resident: Arc<AtomicUsize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Memory {
    Plenty,
    /// Half the budget is used. The rest is for queues that have consumers.
    Tight,
    Spent,
}

impl Shard {
    pub(crate) fn new(log: Arc<dyn Log>, clock: Arc<dyn Clock>, broker: Weak<Broker>) -> Self {
        let timers = Timers::new(clock.clone());
        let warnings = BoundedLog::new(timers.clone());
        let discards = Arc::new(Discards::new(warnings.clone()));
        let (queue_totals, resident) = (Arc::default(), Arc::default());
        Self { log, clock, timers, broker, queue_totals, discards, warnings, resident }
    }

    /// A replicated shard, which shares all but the log with the node's own.
    pub(crate) fn beside(&self, log: Arc<dyn Log>) -> Self {
        Self { log, ..self.clone() }
    }

    pub(super) fn memory(&self) -> Memory {
        match self.resident.load(Ordering::Relaxed) {
            used if used < BUDGET / 2 => Memory::Plenty,
            used if used < BUDGET => Memory::Tight,
            _ => Memory::Spent,
        }
    }

    /// One queue's backlog went from holding `before` bytes in memory to holding `after`.
    pub(super) fn account(&self, before: usize, after: usize) {
        if after != before {
            self.resident.fetch_add(after.wrapping_sub(before), Ordering::Relaxed);
        }
    }
}
