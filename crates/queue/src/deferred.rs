//! What commands leave to be done once no queue is locked: waking consumers, starting reads,
//! moving dead letters, and deleting queues that have expired.

use std::mem;
use std::time::Duration;

use ferrymq_store::Position;
use ferrymq_task::Timers;

use crate::consumer_ref::ConsumerWaker;
use crate::dead_letter::DeadLetters;
use crate::effects::{Effects, Wakers};
use crate::local::{DeadLetterMove, DeferredEffects, LocalQueue, PendingRead};
use crate::state::{QueueRead, QueueState};

/// Of the dead letters that other dead letters cause, this many are moved in one go. A timer takes
/// up the rest, so that queues which feed each other do not keep a connection's thread.
const MAX_CASCADED_LETTERS: usize = 1024;

impl DeferredEffects {
    pub(crate) fn note_append(&mut self, position: Position) {
        self.position = self.position.max(position);
    }

    #[inline]
    pub(crate) fn add_wakers(&mut self, wakers: Wakers) {
        if self.wakers.is_empty() {
            self.wakers = wakers;
        } else {
            self.wakers.extend(wakers);
        }
    }

    pub(crate) fn add_read(&mut self, local: &LocalQueue, read: QueueRead) {
        let reservation = local.context().memory.reserve(read.request.expected_bytes);
        self.reads.push(PendingRead { queue: local.clone(), read, reservation });
    }

    /// Takes the dead letters of a command, and notes whether its queue has expired.
    #[inline]
    pub(crate) fn add_work_for_host(
        &mut self,
        local: &LocalQueue,
        queue: &QueueState,
        effects: &mut Effects,
    ) {
        let mut add_move = |dead_letters| {
            self.moves.push_back(DeadLetterMove {
                queue: local.clone(),
                rules: queue.rules.clone(),
                dead_letters,
            });
        };
        if !effects.retries.is_empty() {
            let retries = mem::take(&mut effects.retries);
            add_move(DeadLetters { is_retry: true, ..DeadLetters::new(retries) });
        }
        if !effects.dead_letters.is_empty() {
            add_move(DeadLetters::new(mem::take(&mut effects.dead_letters)));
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
        self.start_reads();
        self.wakers.iter().for_each(ConsumerWaker::wake);
        self.position
    }

    /// Wakes the consumers now, and leaves to a timer what needs the catalogue. So the caller may
    /// have that locked. Returns the last append so far.
    pub fn execute_later(mut self, timers: &Timers) -> Position {
        let position = self.position;
        mem::take(&mut self.wakers).iter().for_each(ConsumerWaker::wake);
        if self.needs_host() {
            // The reads wait too, or pages could become dead letters faster than those are moved.
            timers.after(Duration::ZERO, move || self.execute_rest()).detach();
        } else {
            self.start_reads();
        }
        position
    }

    #[inline]
    fn needs_host(&self) -> bool {
        !(self.moves.is_empty() && self.expired.is_empty())
    }

    #[inline]
    fn start_reads(&mut self) {
        for read in mem::take(&mut self.reads) {
            read.start();
        }
    }

    fn execute_rest(mut self) {
        self.call_host(MAX_CASCADED_LETTERS);
        self.start_reads();
        self.wakers.iter().for_each(ConsumerWaker::wake);
    }

    /// Moves about `budget` dead letters now, and leaves the rest to a timer.
    fn call_host(&mut self, mut budget: usize) {
        // A panic of the host must not leave a queue waiting for a read that never began.
        self.start_reads();
        while let Some(next) = self.moves.pop_front_if(|_| budget > 0) {
            budget = budget.saturating_sub(next.dead_letters.letters.len());
            if let Some(host) = next.queue.context().host.upgrade() {
                host.move_dead_letters(next, self);
            }
        }
        if let Some(next) = self.moves.front() {
            let timers = next.queue.context().timers.clone();
            let rest = Self { moves: mem::take(&mut self.moves), ..Self::default() };
            rest.execute_later(&timers);
        }
        for queue in mem::take(&mut self.expired) {
            if let Some(host) = queue.context().host.upgrade() {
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
