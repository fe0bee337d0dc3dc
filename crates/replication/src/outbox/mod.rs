//! What a log has committed for other logs, until they have it too.
//!
//! An item is an entry of its source, written in one append with whatever has caused it. Whoever runs
//! that log sends each part once the entry is committed, in the order of the items, and deletes the
//! entry when all parts are. A destination logs the [last that it has taken](progress) from each
//! source. So each part takes effect exactly once, whichever of the two fails.

mod item;
pub(crate) mod progress;

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;

use ferrymq_message::codec::Malformed;
use ferrymq_queue::QueueContext;
use ferrymq_store::{Entry, Records};
use ferrymq_task::{Promise, Resolver};
use parking_lot::Mutex;

use self::item::{Item, item_key};
use crate::calls::Calls;
use crate::placement::{Location, Placement};
use crate::split::Parts;
use crate::wire::{ForwardedBatch, OutboxSeq, TransactionId};

pub(crate) struct Outbox {
    source: Placement,
    context: Arc<QueueContext>,
    calls: Arc<Calls>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_seq: OutboxSeq,
    /// The items that are not committed, or are behind one that is not.
    waiting: BTreeMap<OutboxSeq, Waiting>,
    destinations: BTreeMap<Placement, Destination>,
    /// Every item, until its entry is deleted.
    items: BTreeMap<OutboxSeq, Progress>,
    by_transaction: BTreeMap<TransactionId, OutboxSeq>,
    is_closed: bool,
}

struct Waiting {
    parts: Parts,
    is_committed: bool,
}

struct Progress {
    transaction: Option<TransactionId>,
    /// The logs that have yet to commit their parts.
    missing: Vec<Placement>,
    waiters: Vec<Resolver>,
}

#[derive(Default)]
struct Destination {
    /// Where `sent` has gone. A node that has started again is sent it all anew.
    location: Option<Location>,
    sent: BTreeMap<OutboxSeq, ForwardedBatch>,
    unsent: VecDeque<(OutboxSeq, ForwardedBatch)>,
}

/// Drop this once the item's entry is appended.
pub(crate) struct NewItem {
    outbox: Arc<Outbox>,
    seq: OutboxSeq,
}

impl Drop for NewItem {
    fn drop(&mut self) {
        let (outbox, seq) = (self.outbox.clone(), self.seq);
        let context = &self.outbox.context;
        context.when_committed(context.end_of_log()).then(move |is_committed| {
            if is_committed {
                outbox.state.lock().waiting.entry(seq).and_modify(|it| it.is_committed = true);
                // A log's own thread must not be kept, nor be asked to append.
                outbox.later(Outbox::send);
            }
        });
    }
}

impl Outbox {
    /// The `epoch` is above that of all who have run the log before.
    pub(crate) fn new(
        source: Placement,
        epoch: u64,
        context: Arc<QueueContext>,
        calls: Arc<Calls>,
    ) -> Arc<Self> {
        let state = State { last_seq: OutboxSeq { epoch, number: 0 }, ..State::default() };
        Arc::new(Self { source, context, calls, state: Mutex::new(state) })
    }

    pub(crate) fn recover(&self, entry: Entry) -> Result<(), Malformed> {
        let (seq, item) = Item::decode(entry)?;
        self.state.lock().insert(seq, item, true);
        Ok(())
    }

    /// Adds the entry of a new item to `records`.
    pub(crate) fn add(
        self: &Arc<Self>,
        transaction: Option<TransactionId>,
        parts: Parts,
        records: &mut Records,
    ) -> NewItem {
        let item = Item { transaction, parts };
        let value = item.encode();
        let state = &mut *self.state.lock();
        state.last_seq.number += 1;
        records.put(&item_key(state.last_seq), &value);
        state.insert(state.last_seq, item, false);
        NewItem { outbox: self.clone(), seq: state.last_seq }
    }

    pub(crate) fn contains(&self, transaction: TransactionId) -> bool {
        self.state.lock().by_transaction.contains_key(&transaction)
    }

    /// A promise that all logs have their parts. It fails once only logs that are down lack theirs.
    pub(crate) fn when_delivered(self: &Arc<Self>, transaction: TransactionId) -> Promise {
        let (promise, resolver) = Promise::pending();
        {
            let State { items, by_transaction, .. } = &mut *self.state.lock();
            let Some(item) = by_transaction.get(&transaction).and_then(|it| items.get_mut(it))
            else {
                return Promise::succeeded();
            };
            if self.is_held_up(item) {
                return Promise::failed();
            }
            item.waiters.push(resolver);
        }
        promise
    }

    /// A promise that the items so far have been delivered, of those that only shards are waiting for.
    pub(crate) fn when_shards_have_all(&self) -> Promise {
        let mut state = self.state.lock();
        let is_for_shards =
            |it: &&mut Progress| it.missing.iter().all(|it| matches!(it, Placement::Shard(_)));
        let wait = |item: &mut Progress| {
            let (promise, resolver) = Promise::pending();
            item.waiters.push(resolver);
            promise
        };
        Promise::all(state.items.values_mut().filter(is_for_shards).map(wait).collect())
    }

    /// Sends what is committed. Call it also when the members have changed.
    pub(crate) fn send(self: &Arc<Self>) {
        let (mut sent, mut given_up) = (Vec::new(), Vec::new());
        {
            let state = &mut *self.state.lock();
            state.release_committed();
            state.destinations.retain(|_, it| !(it.sent.is_empty() && it.unsent.is_empty()));
            for (placement, destination) in
                state.destinations.iter_mut().filter(|_| !state.is_closed)
            {
                if destination.move_to(self.calls.members.locate(placement)) {
                    let held_up = state.items.values_mut().filter(|it| self.is_held_up(it));
                    given_up.extend(held_up.flat_map(|it| mem::take(&mut it.waiters)));
                }
                if self.calls.members.is_forgotten(placement) {
                    // Its queues have been deleted.
                    let void = destination.unsent.drain(..);
                    sent.extend(
                        void.map(|(seq, _)| (placement.clone(), seq, Promise::succeeded())),
                    );
                }
                let Some(location) = destination.location else { continue };
                // The lock keeps the parts in their order.
                for (seq, mut part) in destination.unsent.drain(..) {
                    part.origin = Some((self.source.clone(), seq));
                    // Even a transient message may have left a lasting trace, such as a dead letter.
                    part.is_durable = true;
                    let forwarded = self.calls.forward([(location, part.clone())]);
                    sent.extend(
                        forwarded.into_iter().map(|it| (placement.clone(), seq, it.committed)),
                    );
                    destination.sent.insert(seq, part);
                }
            }
        }
        given_up.into_iter().for_each(Resolver::fail);
        for (placement, seq, committed) in sent {
            let this = self.clone();
            committed.then(move |is_committed| {
                if is_committed {
                    this.note_delivered(&placement, seq);
                }
            });
        }
    }

    /// The log's next owner goes on.
    pub(crate) fn close(&self) {
        let closed = State { is_closed: true, ..State::default() };
        let _state = mem::replace(&mut *self.state.lock(), closed);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    fn is_held_up(&self, item: &Progress) -> bool {
        item.missing.iter().all(|it| self.calls.members.locate(it).is_none())
    }

    fn later(self: &Arc<Self>, work: fn(&Arc<Self>)) {
        let this = self.clone();
        self.context.timers.spawn_later(async move { work(&this) });
    }

    fn note_delivered(&self, placement: &Placement, seq: OutboxSeq) {
        let mut state = self.state.lock();
        if let Some(destination) = state.destinations.get_mut(placement) {
            destination.sent.remove(&seq);
        }
        let Some(item) = state.items.get_mut(&seq) else { return };
        item.missing.retain(|it| it != placement);
        if item.missing.is_empty()
            && let Some(item) = state.items.remove(&seq)
        {
            item.transaction.map(|it| state.by_transaction.remove(&it));
            drop(state);
            let mut records = Records::default();
            records.delete(&item_key(seq));
            records.allow_waiting();
            self.context.log.append(&records);
            item.waiters.into_iter().for_each(Resolver::succeed);
        } else if let Some(item) = state.items.get_mut(&seq).filter(|it| self.is_held_up(it)) {
            let given_up = mem::take(&mut item.waiters);
            drop(state);
            given_up.into_iter().for_each(Resolver::fail);
        }
    }
}

impl State {
    fn insert(&mut self, seq: OutboxSeq, Item { transaction, parts }: Item, is_committed: bool) {
        let missing = parts.keys().cloned().collect();
        self.items.insert(seq, Progress { transaction, missing, waiters: Vec::new() });
        self.by_transaction.extend(transaction.map(|it| (it, seq)));
        self.waiting.insert(seq, Waiting { parts, is_committed });
    }

    fn release_committed(&mut self) {
        while let Some(first) = self.waiting.first_entry().filter(|it| it.get().is_committed) {
            let (seq, Waiting { parts, .. }) = first.remove_entry();
            for (placement, part) in parts {
                self.destinations.entry(placement).or_default().unsent.push_back((seq, part));
            }
        }
    }
}

impl Destination {
    /// Returns whether its node has gone since the last time.
    fn move_to(&mut self, location: Option<Location>) -> bool {
        let before = mem::replace(&mut self.location, location);
        if before != location {
            mem::take(&mut self.sent).into_iter().rev().for_each(|it| self.unsent.push_front(it));
        }
        before != location && location.is_none()
    }
}
