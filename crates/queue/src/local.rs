//! A queue that runs on this node: its lock, and executing what its commands ask for.

use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use ferrymq_store::{Log, Position};
use ferrymq_task::{BoundedLog, Timer, Timers};
use parking_lot::Mutex;

use crate::budget::{MemoryBudget, Reservation};
use crate::dead_letter::DeadLetters;
use crate::discards::Discards;
use crate::effects::Wakers;
use crate::measure::ScanRounds;
use crate::queue_type::QueueType;
use crate::rules::QueueRules;
use crate::spec::{QueueIdentity, RecentDeclarations};
use crate::state::{QueueRead, QueueState};
use crate::stats::NodeTotals;
use crate::stored::StoredQueue;

/// What a group of queues shares: one log, and with all others the timers, the host and the budget.
#[derive(Clone)]
pub struct QueueContext {
    pub log: Arc<dyn Log>,
    /// The number of the replicated shard whose log that is.
    pub shard: Option<u16>,
    pub timers: Timers,
    pub totals: Arc<NodeTotals>,
    pub discards: Arc<Discards>,
    pub warnings: BoundedLog,
    pub memory: Arc<MemoryBudget>,
    pub(crate) host: Weak<dyn QueueHost>,
    pub(crate) declarations: Arc<Mutex<RecentDeclarations>>,
    pub(crate) scan_rounds: Arc<Mutex<ScanRounds>>,
}

/// What queues need of whoever routes messages and keeps the catalogue. No queue is locked when
/// these are called.
pub trait QueueHost: Send + Sync {
    /// Takes dead letters to their queues. What that causes in this log goes to `deferred`.
    fn move_dead_letters(
        self: Arc<Self>,
        dead_letters: DeadLetterMove,
        deferred: &mut DeferredEffects,
    );

    /// Deletes a queue that has gone unused for too long, unless it is used meanwhile.
    fn delete_expired(self: Arc<Self>, queue: LocalQueue);

    /// A number that rises whenever a route may have changed.
    fn routes_generation(&self) -> u64;
}

#[derive(Clone)]
pub struct LocalQueue(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    identity: QueueIdentity,
    pub kind: QueueType,
    context: Arc<QueueContext>,
    /// A copy of [`QueueRules::may_refuse`], which routing reads without the lock.
    pub may_refuse: AtomicBool,
    pub inner: Mutex<StateAndTimers>,
}

/// What a queue's lock guards.
pub(crate) struct StateAndTimers {
    pub queue: QueueState,
    pub timers: Option<Box<QueueTimers>>,
}

/// A timer is set again only for an earlier time. One that fires too soon finds nothing to do.
#[derive(Default)]
pub(crate) struct QueueTimers {
    pub wall: Option<Timer>,
    pub steady: Option<Timer>,
}

/// Dead letters on their way from `queue`, with the rules that it had when they left.
pub struct DeadLetterMove {
    pub queue: LocalQueue,
    pub rules: Arc<QueueRules>,
    pub dead_letters: DeadLetters,
}

/// A read that a queue has asked for, and that starts once the log has all that the queue knows.
pub(crate) struct PendingRead {
    pub queue: LocalQueue,
    pub read: QueueRead,
    /// The page counts against the budget while it is on its way.
    pub reservation: Reservation,
}

/// What commands on the queues of one log leave to be done once no queue is locked.
#[derive(Default)]
pub struct DeferredEffects {
    pub(crate) wakers: Wakers,
    pub(crate) reads: Vec<PendingRead>,
    pub(crate) moves: VecDeque<DeadLetterMove>,
    pub(crate) expired: Vec<LocalQueue>,
    /// The last append so far.
    pub(crate) position: Position,
}

impl LocalQueue {
    pub fn new(
        mut identity: QueueIdentity,
        stored: StoredQueue,
        context: Arc<QueueContext>,
    ) -> Self {
        context.declarations.lock().share_with(&mut identity);
        let mut queue = QueueState::new(&identity, context.timers.uptime());
        queue.recover(stored, context.timers.now());
        Self(Arc::new(Shared {
            kind: identity.spec.queue_type(),
            identity,
            context,
            may_refuse: AtomicBool::new(false),
            inner: Mutex::new(StateAndTimers { queue, timers: None }),
        }))
    }

    pub fn context(&self) -> &Arc<QueueContext> {
        &self.0.context
    }

    /// Looks at the queue without changing it.
    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&QueueState) -> T) -> T {
        look(&self.0.inner.lock().queue)
    }
}

impl Deref for LocalQueue {
    type Target = QueueIdentity;

    #[inline]
    fn deref(&self) -> &QueueIdentity {
        &self.0.identity
    }
}

/// A queue whose shard moves away is dropped with its messages.
impl Drop for Shared {
    fn drop(&mut self) {
        self.context.memory.account(self.inner.get_mut().queue.memory(), 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_with_a_paged_backlog_takes_one_small_allocation() {
        let with_reference_counts = size_of::<Shared>() + 2 * size_of::<usize>();
        assert!(with_reference_counts <= 320, "{with_reference_counts}");
    }
}
