//! What a group of queues shares: one log, the timers, and one budget of memory for their backlogs.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ferrymq_store::{Id, Log, Page, Position, Read, Records};
use ferrymq_task::{BoundedLog, Pending, Promise, Timers};
use futures_channel::oneshot;

use crate::discards::Discards;
use crate::effects::MemoryPressure;
use crate::stats::Traffic;

/// The memory for all backlogs. Past it, queues keep only what their consumers are about to take.
const BUDGET: usize = 32 << 20;

#[derive(Clone)]
pub struct QueueContext {
    pub log: Arc<dyn Log>,
    pub timers: Timers,
    /// What the queues have counted, including those that are gone.
    pub queue_totals: Arc<Traffic>,
    pub discards: Arc<Discards>,
    pub warnings: BoundedLog,
    /// The weight of the ready messages that are in memory.
    weight_in_memory: Arc<AtomicUsize>,
}

impl QueueContext {
    pub fn new(log: Arc<dyn Log>, timers: Timers) -> Self {
        let warnings = BoundedLog::new(timers.clone());
        Self {
            log,
            timers,
            queue_totals: Arc::default(),
            discards: Arc::new(Discards::new(warnings.clone())),
            warnings,
            weight_in_memory: Arc::default(),
        }
    }

    /// The context of queues that share everything with these but the log.
    pub fn with_log(&self, log: Arc<dyn Log>) -> Self {
        Self { log, ..self.clone() }
    }

    /// The position of all that has been appended to the log so far.
    pub fn end_of_log(&self) -> Position {
        self.log.append(&Records::default()).position
    }

    /// A promise that the log commits `position`.
    pub fn when_committed(&self, position: Position) -> Promise {
        let (promise, resolver) = Promise::pending();
        self.log.on_commit(position, Box::new(|outcome| resolver.resolve(outcome.is_ok())));
        promise
    }

    /// Starts a read of the log at once. The page is `None` if the log closes first.
    pub fn read(&self, queue: Id, seqs: Range<u64>, max_bytes: usize) -> Pending<Option<Page>> {
        let (sender, page) = oneshot::channel();
        let done = Box::new(|page| _ = sender.send(page));
        self.log.read(Read { queue, seqs, max_bytes, done });
        Box::pin(async { page.await.ok() })
    }

    pub(crate) fn memory(&self) -> MemoryPressure {
        match self.weight_in_memory.load(Ordering::Relaxed) {
            used if used < BUDGET / 2 => MemoryPressure::Low,
            used if used < BUDGET => MemoryPressure::High,
            _ => MemoryPressure::Exhausted,
        }
    }

    /// One queue's backlog went from holding `before` bytes in memory to holding `after`.
    pub(crate) fn account(&self, before: usize, after: usize) {
        if after != before {
            self.weight_in_memory.fetch_add(after.wrapping_sub(before), Ordering::Relaxed);
        }
    }
}
