//! Running commands on queues under their locks.

use std::mem;
use std::sync::Arc;

use ferrymq_message::Timestamp;
use ferrymq_store::{Appended, Position, Records};
use ferrymq_task::Due;
use parking_lot::MutexGuard;
use smallvec::SmallVec;

use crate::effects::Effects;
use crate::local::{DeferredEffects, LocalQueue, QueueContext, StateAndTimers};
use crate::state::QueueState;
use crate::stats::Stat;

pub(crate) type LockedQueue<'a> = MutexGuard<'a, StateAndTimers>;

/// Commands on queues of one log, in the order of their locks, with one append for them all.
///
/// The log must get a queue's records in order, and before anybody can act on them. So a queue that
/// has any stays locked until the append, and nothing else is kept for it.
pub(crate) struct Commands<'a> {
    context: &'a QueueContext,
    effects: Effects,
    /// How many messages the queues have taken in.
    enqueued: u64,
    still_locked: SmallVec<[LockedQueue<'a>; 1]>,
}

impl<'a> Commands<'a> {
    #[inline]
    pub(crate) fn new(context: &'a QueueContext, now: Timestamp) -> Self {
        Self {
            context,
            effects: Effects::new(now, context.timers.uptime()),
            enqueued: 0,
            still_locked: SmallVec::new(),
        }
    }

    /// Runs a command on `local`, which is `locked`, and lets the queue do all that is due.
    #[inline]
    pub(crate) fn run<T>(
        &mut self,
        local: &LocalQueue,
        mut locked: LockedQueue<'a>,
        deferred: &mut DeferredEffects,
        command: impl FnOnce(&mut QueueState, &mut Effects) -> T,
    ) -> T {
        self.effects.start_command(local.id, self.context.memory.pressure());
        locked.queue.roll_meter(self.effects.now);
        let memory = locked.queue.memory();
        let result = command(&mut locked.queue, &mut self.effects);
        self.finish_command(local, locked, memory, deferred);
        result
    }

    /// Appends `records`, and behind them those of the commands, unless there are none.
    #[inline]
    pub(crate) fn append(&mut self, mut records: Records) -> Option<Appended> {
        self.effects.move_records_to(&mut records);
        (!records.is_empty()).then(|| self.context.log.append(&records))
    }

    /// Unlocks the queues, after the [`append`](Self::append).
    #[inline]
    pub(crate) fn finish(self, appended: Option<Appended>, deferred: &mut DeferredEffects) {
        drop(self.still_locked);
        if self.enqueued > 0 {
            self.context.totals.add_enqueued(self.enqueued);
        }
        if let Some(appended) = appended {
            deferred.note_append(appended.position);
        }
        deferred.add_wakers(self.effects.wakers);
    }

    /// `memory` is what the queue took of the budget before its command.
    fn finish_command(
        &mut self,
        local: &LocalQueue,
        mut locked: LockedQueue<'a>,
        memory: usize,
        deferred: &mut DeferredEffects,
    ) {
        let Self { context, effects, .. } = self;
        if let Some(read) = locked.queue.advance(effects) {
            deferred.add_read(local, read);
        }
        context.memory.account(memory, locked.queue.memory());
        for (stat, amount) in effects.counts.iter() {
            locked.queue.meter.add(stat, amount);
            if stat == Stat::Published {
                self.enqueued += amount;
            } else if stat.is_loss() {
                let strategy = locked.queue.rules.dead_letter_strategy();
                let losses = context.totals.of_losses(local.spec.queue_type(), strategy);
                losses.add(effects.now, [(stat as usize, amount)]);
            }
        }
        for (reason, count) in effects.discards.drain(..) {
            context.discards.note(reason, count, &**local);
        }
        match (effects.wall_wakeup, effects.steady_wakeup) {
            // Consumers may soon need the timers again, and setting one costs more than keeping it.
            (None, None) if locked.queue.consumers.is_empty() => locked.timers = None,
            (wall, steady) => {
                for due in [wall.map(Due::from), steady.map(Due::from)].into_iter().flatten() {
                    local.wake_at(due, &mut locked);
                }
            }
        }
        deferred.add_work_for_host(local, &locked.queue, effects);
        if mem::take(&mut effects.awaits_append) {
            self.still_locked.push(locked);
        }
    }
}

impl LocalQueue {
    #[inline]
    pub(crate) fn lock(&self) -> LockedQueue<'_> {
        self.0.inner.lock()
    }

    /// Runs a command that enqueues nothing. Also returns the last append that followed from it.
    #[inline]
    pub(crate) fn run<T>(
        &self,
        command: impl FnOnce(&mut QueueState, &mut Effects) -> T,
    ) -> (T, Position) {
        let (result, deferred) = self.run_locked(self.lock(), command);
        (result, deferred.execute())
    }

    /// As [`run`](Self::run), but what follows from the command is left to the caller.
    #[inline]
    pub(crate) fn run_locked<'a, T>(
        &'a self,
        locked: LockedQueue<'a>,
        command: impl FnOnce(&mut QueueState, &mut Effects) -> T,
    ) -> (T, DeferredEffects) {
        let context = self.context();
        let mut deferred = DeferredEffects::default();
        let mut commands = Commands::new(context, context.timers.now());
        let result = commands.run(self, locked, &mut deferred, command);
        let appended = commands.append(Records::default());
        commands.finish(appended, &mut deferred);
        (result, deferred)
    }

    pub(crate) fn wake_at(&self, due: Due, inner: &mut StateAndTimers) {
        let timers = inner.timers.get_or_insert_default();
        let timer = match due {
            Due::Wall(_) => &mut timers.wall,
            Due::Steady(_) => &mut timers.steady,
        };
        if timer.as_ref().is_none_or(|timer| due < timer.due()) {
            let shared = Arc::downgrade(&self.0);
            *timer = Some(self.context().timers.set(due, move || {
                if let Some(shared) = shared.upgrade() {
                    Self(shared).on_timer();
                }
            }));
        }
    }

    fn on_timer(&self) {
        let Some(host) = self.context().host.upgrade() else { return };
        // Every command asks anew for the timers that the queue needs.
        self.lock().timers = None;
        let generation = host.routes_generation();
        self.run(|queue, effects| {
            if let Some(backlog) = queue.backlog() {
                backlog.check_routes(generation, effects.uptime);
            }
        });
    }
}
