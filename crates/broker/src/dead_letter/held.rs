//! Holding dead letters back, in order, until this node has the routes that a cluster keeps in shards.
//!
//! They are still in their queue's log meanwhile.

use std::collections::{HashMap, VecDeque};

use ferrymq_queue::DeadLetterMove;
use ferrymq_store::Id;
use ferrymq_task::Promise;
use parking_lot::Mutex;

/// A queue's further letters go on without their routes, and wait on disk.
const MAX_WEIGHT: usize = 64 << 20;

#[derive(Default)]
pub(crate) struct HeldDeadLetters {
    by_queue: Mutex<HashMap<Id, Held>>,
}

#[derive(Default)]
struct Held {
    /// Each has a promise that its routes are loaded.
    moves: VecDeque<(DeadLetterMove, Promise)>,
    weight: usize,
}

pub(super) enum Holding {
    /// The caller moves the letters now.
    No(DeadLetterMove),
    /// The caller has to take this queue's moves with [`HeldDeadLetters::next`], until there are none.
    First,
    Behind,
}

impl HeldDeadLetters {
    pub(super) fn hold(&self, moving: DeadLetterMove, routes: Promise) -> Holding {
        let mut by_queue = self.by_queue.lock();
        let holding = match by_queue.get(&moving.queue.id) {
            None if !routes.has_succeeded() => Holding::First,
            Some(held) if held.weight < MAX_WEIGHT => Holding::Behind,
            _ => return Holding::No(moving),
        };
        let held = by_queue.entry(moving.queue.id).or_default();
        held.weight += weight(&moving);
        held.moves.push_back((moving, routes));
        holding
    }

    /// Later moves are held behind the one that this returns, until the next call.
    pub(super) fn next(&self, queue: Id) -> Option<(DeadLetterMove, Promise)> {
        let mut by_queue = self.by_queue.lock();
        let held = by_queue.get_mut(&queue)?;
        let next = held.moves.pop_front();
        match &next {
            Some((moving, _)) => held.weight -= weight(moving),
            None => _ = by_queue.remove(&queue),
        }
        next
    }
}

fn weight(moving: &DeadLetterMove) -> usize {
    moving.dead_letters.letters.iter().map(|it| it.delivery.message.weight()).sum()
}
