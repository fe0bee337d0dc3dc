//! What commands leave to be done once no queue is locked: waking consumers, moving dead letters,
//! and deleting queues that have expired.

use std::mem;
use std::time::Duration;

use ferrymq_store::Position;
use ferrymq_task::Timers;

use crate::consumer_ref::ConsumerWaker;
use crate::dead_letter::DeadLetters;
use crate::effects::Effects;
use crate::local::{DeadLetterMove, DeferredEffects, LocalQueue};
use crate::state::QueueState;

/// Of the dead letters that other dead letters cause, this many are moved in one go. A timer takes
/// up the rest, so that queues which feed each other do not keep a connection's thread.
const MAX_CASCADED_LETTERS: usize = 1024;

impl DeferredEffects {
    pub(crate) fn note_append(&mut self, position: Position) {
        self.position = self.position.max(position);
    }

    #[inline]
    pub(crate) fn add(&mut self, local: &LocalQueue, queue: &QueueState, effects: Effects) {
        self.wakers.extend(effects.wakers);
        let mut add_move = |dead_letters| {
            self.moves.push_back(DeadLetterMove {
                queue: local.clone(),
                rules: queue.rules.clone(),
                dead_letters,
            });
        };
        if !effects.retries.is_empty() {
            add_move(DeadLetters { is_retry: true, ..DeadLetters::new(effects.retries) });
        }
        if !effects.dead_letters.is_empty() {
            add_move(DeadLetters::new(effects.dead_letters));
        }
        if queue.expires_at().is_some_and(|end| end <= effects.uptime) {
            self.expired.push(local.clone());
        }
    }

    /// Does all that was deferred, and returns the last append. A dead letter may push another out
    /// of a full queue.
    #[inline]
    pub fn execute(mut self) -> Position {
        if self.needs_host() {
            let own_letters: usize =
                self.moves.iter().map(|it| it.dead_letters.letters.len()).sum();
            self.call_host(own_letters + MAX_CASCADED_LETTERS);
        }
        self.wakers.iter().for_each(ConsumerWaker::wake);
        self.position
    }

    /// Wakes the consumers now, and leaves to a timer what needs the catalogue. So the caller may
    /// have that locked. Returns the last append so far.
    pub fn execute_later(mut self, timers: &Timers) -> Position {
        let position = self.position;
        mem::take(&mut self.wakers).iter().for_each(ConsumerWaker::wake);
        if self.needs_host() {
            timers.after(Duration::ZERO, move || self.execute_rest()).detach();
        }
        position
    }

    #[inline]
    fn needs_host(&self) -> bool {
        !(self.moves.is_empty() && self.expired.is_empty())
    }

    fn execute_rest(mut self) {
        self.call_host(MAX_CASCADED_LETTERS);
        self.wakers.iter().for_each(ConsumerWaker::wake);
    }

    /// Moves about `budget` dead letters now, and leaves the rest to a timer.
    fn call_host(&mut self, mut budget: usize) {
        while let Some(next) = self.moves.pop_front_if(|_| budget > 0) {
            budget = budget.saturating_sub(next.dead_letters.letters.len());
            if let Some(host) = next.queue.0.host.upgrade() {
                host.move_dead_letters(next, self);
            }
        }
        if let Some(next) = self.moves.front() {
            let timers = next.queue.context().timers.clone();
            let rest = Self { moves: mem::take(&mut self.moves), ..Self::default() };
            rest.execute_later(&timers);
        }
        for queue in mem::take(&mut self.expired) {
            if let Some(host) = queue.0.host.upgrade() {
                host.delete_expired(queue);
            }
        }
    }
}

impl DeadLetterMove {
    /// The letters have arrived by way of another log, so their queue lets go of them.
    pub fn finish(self) {
        self.queue.run(|queue, effects| queue.finish_move(&self.dead_letters, effects));
    }

    /// Routes the letters anew after `delay`, unless their queue is deleted.
    pub fn retry_after(self, delay: Duration) {
        if !self.queue.inspect(|queue| queue.is_deleted) {
            let timers = self.queue.context().timers.clone();
            let again = DeferredEffects { moves: [self].into(), ..DeferredEffects::default() };
            timers.after(delay, move || _ = again.execute()).detach();
        }
    }
}
