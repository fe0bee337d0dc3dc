//! What commands leave to be done once no queue is locked: ringing bells, moving dead letters,
//! and deleting queues whose lease has ended.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_store::Position;
use smallvec::SmallVec;

use super::batch::Batch;
use super::dead_letter_move::DeadLetterMove;
use super::effects::Effects;
use super::state::Queue;
use super::{Bell, Conditions, QueueHandle, Shard};
use crate::Broker;
use crate::cluster::RETRY_AFTER;

/// Of the dead letters that other dead letters cause, this many are moved in one go. A timer takes
/// up the rest, so that queues which feed each other do not keep a connection's thread.
const MAX_KNOCK_ON_LETTERS: usize = 1024;

#[derive(Default)]
pub(super) struct Aftermath {
    bells: SmallVec<[Bell; 2]>,
    moves: VecDeque<DeadLetterMove>,
    expired: Vec<QueueHandle>,
    position: Position,
}

impl Aftermath {
    pub(super) fn note(&mut self, position: Position) {
        self.position = self.position.max(position);
    }

    /// Takes on what is left to do in another shard. Returns the last append there.
    pub(super) fn inherit(&mut self, other: Self) -> Position {
        self.bells.extend(other.bells);
        self.moves.extend(other.moves);
        self.expired.extend(other.expired);
        other.position
    }

    #[inline]
    pub(super) fn take_over(&mut self, handle: &QueueHandle, queue: &Queue, effects: Effects) {
        self.bells.extend(effects.bells);
        for (dead, is_retry) in [(effects.retries, true), (effects.dying, false)] {
            if !dead.is_empty() {
                let rules = queue.rules.clone();
                self.moves.push_back(DeadLetterMove::new(handle.clone(), rules, dead, is_retry));
            }
        }
        if queue.lease_end().is_some_and(|end| end <= effects.uptime) {
            self.expired.push(handle.clone());
        }
    }

    /// Returns the last append of it all. A dead letter may push another out of a full queue.
    #[inline]
    pub(super) fn carry_out(self, shard: &Shard) -> Position {
        self.carry_on(shard, usize::MAX)
    }

    /// For a caller that has the catalogue locked, which moves and deletions need.
    pub(super) fn carry_out_or_defer(self, shard: &Shard) {
        if self.needs_catalog() {
            let task = move |broker: &Arc<Broker>| _ = self.carry_out(&broker.shard);
            shard.timers.after(Duration::ZERO, task).detach();
        } else {
            self.carry_out(shard);
        }
    }

    #[inline]
    fn needs_catalog(&self) -> bool {
        !(self.moves.is_empty() && self.expired.is_empty())
    }

    /// The first `due_now` moves are made whatever their size.
    fn carry_on(mut self, shard: &Shard, due_now: usize) -> Position {
        let broker = self.needs_catalog().then(|| shard.broker.upgrade()).flatten();
        if let Some(broker) = broker {
            let mut budget = MAX_KNOCK_ON_LETTERS
                + self.moves.iter().take(due_now).map(|it| it.letters.len()).sum::<usize>();
            while let Some(next) = self.moves.pop_front_if(|_| budget > 0) {
                budget = budget.saturating_sub(next.letters.len());
                self.make_move(next, shard, &broker);
            }
            if !self.moves.is_empty() {
                let rest = Self { moves: mem::take(&mut self.moves), ..Self::default() };
                let task = move |broker: &Arc<Broker>| _ = rest.carry_on(&broker.shard, 0);
                shard.timers.after(Duration::ZERO, task).detach();
            }
            for queue in &self.expired {
                let if_expired = Conditions { if_expired: true, ..Conditions::default() };
                match broker.cluster() {
                    Some(cluster) => cluster.delete_soon(queue.clone(), if_expired),
                    None => _ = broker.edit(|edit| edit.delete_queue(queue, if_expired)),
                }
            }
        }
        self.bells.iter().for_each(|bell| bell.inbox.ring(bell.consumer));
        self.position
    }

    fn make_move(&mut self, mut letters: DeadLetterMove, shard: &Shard, broker: &Arc<Broker>) {
        let now = broker.now();
        if letters.lacks_dead_message_queue(broker, now) {
            if let Some(cluster) = broker.cluster() {
                return cluster.spawn(|broker| move_once_queue_is_made(letters, broker));
            }
            broker.provide_dead_message_queue(&letters.queue.vhost);
        }
        let is_own = |it: &Shard| std::ptr::eq(it, &*broker.shard);
        let starts_here = is_own(shard) && is_own(letters.queue.shard());
        let mut batch = Batch::default();
        let step = letters.route(broker, now, &mut batch);
        if let Some(cluster) = broker.cluster().filter(|_| !(starts_here && batch.stays_here())) {
            batch.forward(broker, cluster, now, self).then(|is_kept| conclude(letters, is_kept));
        } else {
            batch.apply_steps(vec![step], 0, &broker.shard, broker, now, self);
        }
    }
}

/// For letters that went to another log. Unless they arrived, they are sent again.
fn conclude(letters: DeadLetterMove, has_arrived: bool) {
    if has_arrived {
        letters.queue.run(|queue, effects| queue.finish_move(&letters, effects));
    } else {
        move_after(RETRY_AFTER, letters);
    }
}

/// In a cluster a new queue needs the other nodes, so this runs on a thread that may wait.
fn move_once_queue_is_made(letters: DeadLetterMove, broker: &Arc<Broker>) {
    broker.provide_dead_message_queue(&letters.queue.vhost);
    broker.sync(Box::new(|outcome| match outcome {
        Ok(()) => move_after(Duration::ZERO, letters),
        Err(_) => move_after(RETRY_AFTER, letters),
    }));
}

fn move_after(delay: Duration, letters: DeadLetterMove) {
    if !letters.queue.inspect(|queue| queue.is_deleted) {
        let timers = letters.queue.shard().timers.clone();
        let again = Aftermath { moves: [letters].into(), ..Aftermath::default() };
        timers.after(delay, move |broker| _ = again.carry_out(&broker.shard)).detach();
    }
}
