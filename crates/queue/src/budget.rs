//! The one budget of memory for the messages of all queues, ready or with consumers.
//!
//! Nothing is refused for want of it. As it fills, queues keep less, and leave the rest to the log.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The budget until the machine's memory is known.
const DEFAULT_LIMIT: usize = 32 << 20;
/// Idle queues keep messages in memory while less than this, and half the budget, is in use.
const MAX_FOR_IDLE_QUEUES: usize = 16 << 20;

/// A message counts once for each queue that holds it, since any of them may be the last.
pub struct MemoryBudget {
    limit: AtomicUsize,
    used: AtomicUsize,
}

/// How much of the budget is in use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MemoryPressure {
    Low,
    /// The rest is for queues that are being drained.
    High,
    /// Each queue keeps only what it is about to hand out.
    Exhausted,
}

/// A part of the budget, which is given back when this is dropped.
pub(crate) struct Reservation {
    budget: Arc<MemoryBudget>,
    weight: usize,
}

impl Default for MemoryBudget {
    fn default() -> Self {
        Self { limit: AtomicUsize::new(DEFAULT_LIMIT), used: AtomicUsize::new(0) }
    }
}

impl MemoryBudget {
    pub fn set_limit(&self, bytes: usize) {
        self.limit.store(bytes, Ordering::Relaxed);
    }

    pub fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    /// A holder of messages went from holding `before` bytes in memory to holding `after`.
    #[inline]
    pub fn account(&self, before: usize, after: usize) {
        if after != before {
            self.used.fetch_add(after.wrapping_sub(before), Ordering::Relaxed);
        }
    }

    pub(crate) fn reserve(self: &Arc<Self>, weight: usize) -> Reservation {
        self.account(0, weight);
        Reservation { budget: self.clone(), weight }
    }

    #[inline]
    pub(crate) fn pressure(&self) -> MemoryPressure {
        let limit = self.limit.load(Ordering::Relaxed);
        match self.used() {
            used if used < MAX_FOR_IDLE_QUEUES.min(limit / 2) => MemoryPressure::Low,
            used if used < limit => MemoryPressure::High,
            _ => MemoryPressure::Exhausted,
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.account(self.weight, 0);
    }
}
