//! Running a command on a queue under its lock.

use std::sync::Arc;

use ferrymq_message::{Message, Timestamp};
use ferrymq_store::{Page, Position, Read, Records};
use ferrymq_task::{Due, Uptime};
use parking_lot::MutexGuard;

use crate::effects::{Effects, PageRequest};
use crate::local::{DeferredEffects, LocalQueue, StateAndTimers};
use crate::state::QueueState;

/// A locked queue, between the start of a command and its end.
pub(crate) struct LockedQueue<'a> {
    local: &'a LocalQueue,
    pub inner: MutexGuard<'a, StateAndTimers>,
    pub effects: Effects,
    /// The weight of what the queue held in memory when it was locked.
    weight_in_memory: usize,
}

impl LockedQueue<'_> {
    pub(crate) fn run<T>(&mut self, command: impl FnOnce(&mut QueueState, &mut Effects) -> T) -> T {
        command(&mut self.inner.queue, &mut self.effects)
    }

    /// Lets the queue do what is due, and unlocks it. What the command enqueued must be in the
    /// log by now. Records go there under the lock, so a later read sees all that the queue knows.
    pub(crate) fn finish(mut self, deferred: &mut DeferredEffects) {
        let local = self.local;
        let context = local.context();
        let request = self.inner.queue.advance(&mut self.effects);
        if self.effects.has_records() {
            let mut records = Records::default();
            self.effects.move_records_to(&mut records);
            deferred.note_append(context.log.append(&records).position);
        }
        self.inner.queue.record(&self.effects, &context.queue_totals);
        context.account(self.weight_in_memory, self.inner.queue.weight_in_memory());
        for &(reason, count) in &self.effects.discards {
            context.discards.note(reason, count, local.resource());
        }
        if let Some(due) = self.effects.wall_wakeup {
            local.wake_at(due.into(), &mut self.inner);
        }
        if let Some(due) = self.effects.steady_wakeup {
            local.wake_at(due.into(), &mut self.inner);
        }
        deferred.add(local, &self.inner.queue, self.effects);
        drop(self.inner);
        if let Some(request) = request {
            local.start_read(request);
        }
    }
}

impl LocalQueue {
    pub(crate) fn lock(&self, now: Timestamp, uptime: Uptime) -> LockedQueue<'_> {
        let mut inner = self.0.inner.lock();
        inner.queue.roll_window(now);
        let effects = Effects::new(now, uptime, self.context().memory());
        LockedQueue {
            local: self,
            weight_in_memory: inner.queue.weight_in_memory(),
            inner,
            effects,
        }
    }

    pub(crate) fn lock_now(&self) -> LockedQueue<'_> {
        let timers = &self.context().timers;
        self.lock(timers.now(), timers.uptime())
    }

    /// Runs a command that enqueues nothing. Also returns the last append that followed from it.
    pub(crate) fn run<T>(
        &self,
        command: impl FnOnce(&mut QueueState, &mut Effects) -> T,
    ) -> (T, Position) {
        let mut deferred = DeferredEffects::default();
        let mut locked = self.lock_now();
        let result = locked.run(command);
        locked.finish(&mut deferred);
        (result, deferred.execute())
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
        let Some(host) = self.0.host.upgrade() else { return };
        // Every command asks anew for the timers that the queue needs.
        self.0.inner.lock().timers = None;
        let generation = host.routes_generation();
        self.run(|queue, effects| {
            if let Some(backlog) = queue.backlog() {
                backlog.check_routes(generation, effects.uptime);
            }
        });
    }

    fn start_read(&self, PageRequest { id, seqs, max_bytes }: PageRequest) {
        let local = self.clone();
        let start = seqs.start;
        let done = Box::new(move |page: Page| {
            local.report_damage(&page);
            local.run(|queue, effects| queue.finish_read(id, start, page, effects));
        });
        self.context().log.read(Read { queue: id, seqs, max_bytes, done });
    }

    fn report_damage(&self, page: &Page) {
        let damaged = page.messages.iter().filter(|(_, bytes)| !Message::is_whole(bytes)).count();
        if damaged > 0 {
            let event =
                "read damaged messages: each is delivered as a body, with the header x-damaged";
            self.context().warnings.warn(event, damaged as u64, self.resource());
        }
    }
}
