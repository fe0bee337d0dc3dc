//! A queue's consumers, and whose turn it is.
//!
//! The queue dispatches into each consumer's buffer, by priority and then in turn, and wakes it.
//! The consumer's connection then collects the whole buffer under one lock.

use std::collections::VecDeque;
use std::mem;

use slab::Slab;

use crate::consumer::{Consumer, ConsumerRole, ReadCursor};
use crate::consumer_ref::ConsumerSlot;
use crate::delivery::Delivery;
use crate::effects::Effects;

#[derive(Default)]
pub(crate) struct Consumers {
    slots: Slab<Consumer>,
    /// The consumers by priority, and then by turn. Every one that has capacity is here. One that
    /// has none leaves at its turn.
    rotation: VecDeque<ConsumerSlot>,
    /// The consumers that have a [`ReadCursor`], first the one that has waited longest for a read.
    with_cursor: VecDeque<ConsumerSlot>,
    /// In a queue with a single active consumer, the other subscribers, oldest first.
    #[expect(clippy::box_collection, reason = "few queues have one")]
    standby: Option<Box<VecDeque<ConsumerSlot>>>,
    subscribers: u32,
    gets: u32,
    /// The subscriber, if it is the only one there has been since the queue last had none.
    sole_subscriber: Option<ConsumerSlot>,
}

impl Consumers {
    pub(crate) fn new(single_active: bool) -> Self {
        Self { standby: single_active.then(Box::default), ..Self::default() }
    }

    pub(crate) fn subscribers(&self) -> u32 {
        self.subscribers
    }

    /// Whether there is a subscriber or a get.
    pub(crate) fn has_consumers(&self) -> bool {
        self.subscribers + self.gets > 0
    }

    /// Whether some consumer takes whatever is next, with no cursor of its own.
    pub(crate) fn has_head_consumers(&self) -> bool {
        (self.subscribers + self.gets) as usize > self.with_cursor.len()
    }

    pub(crate) fn has_cursors(&self) -> bool {
        !self.with_cursor.is_empty()
    }

    pub(crate) fn is_exclusive(&self) -> bool {
        self.sole_subscriber
            .is_some_and(|sole_subscriber| self.slots[sole_subscriber.0].spec.exclusive)
    }

    /// Whether the only subscriber would rather lose messages than have more than `ready` wait.
    pub(crate) fn drops_when_stalled(&self, ready: u64) -> bool {
        self.sole_subscriber.map(|sole_subscriber| &self.slots[sole_subscriber.0]).is_some_and(
            |consumer| {
                (1..=ready).contains(&consumer.spec.drop_when_stalled_above.into())
                    && consumer.waker.inbox.is_stalled()
            },
        )
    }

    pub(crate) fn get(&mut self, slot: ConsumerSlot) -> &mut Consumer {
        &mut self.slots[slot.0]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Consumer> {
        self.slots.iter().map(|(_, consumer)| consumer)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (ConsumerSlot, &mut Consumer)> {
        self.slots.iter_mut().map(|(slot, consumer)| (ConsumerSlot(slot), consumer))
    }

    pub(crate) fn for_each_cursor(&mut self, mut visit: impl FnMut(&mut ReadCursor)) {
        for slot in &self.with_cursor {
            if let Some(cursor) = &mut self.slots[slot.0].cursor {
                visit(cursor);
            }
        }
    }

    /// The first consumer that has capacity and needs something read. It then goes last.
    pub(crate) fn next_to_read<T>(
        &mut self,
        needs: impl Fn(&ReadCursor) -> Option<T>,
    ) -> Option<(ConsumerSlot, T)> {
        let (index, need) = self.with_cursor.iter().enumerate().find_map(|(index, slot)| {
            let consumer = Some(&self.slots[slot.0]).filter(|it| it.has_capacity())?;
            Some((index, needs(consumer.cursor.as_deref()?)?))
        })?;
        let slot = self.with_cursor.remove(index)?;
        self.with_cursor.push_back(slot);
        Some((slot, need))
    }

    pub(crate) fn add(&mut self, mut consumer: Consumer) -> ConsumerSlot {
        if self.slots.capacity() == 0 {
            // Most queues never have a second.
            self.slots.reserve_exact(1);
            self.rotation.reserve_exact(1);
        }
        let slot = ConsumerSlot(self.slots.vacant_key());
        if consumer.role == ConsumerRole::Get {
            self.gets += 1;
        } else {
            if let Some(standby) = self.standby.as_mut().filter(|_| self.subscribers > 0) {
                consumer.role = ConsumerRole::Standby;
                standby.push_back(slot);
            }
            self.sole_subscriber = (self.subscribers == 0).then_some(slot);
            self.subscribers += 1;
        }
        if consumer.cursor.is_some() {
            self.with_cursor.push_back(slot);
        }
        self.slots.insert(consumer);
        self.reenter_rotation(slot);
        slot
    }

    /// Stops dispatching to a consumer. Returns whether it was a subscriber.
    pub(crate) fn cancel(&mut self, slot: ConsumerSlot) -> bool {
        let consumer = &mut self.slots[slot.0];
        let role = mem::replace(&mut consumer.role, ConsumerRole::Cancelled);
        let is_another = |it: &ConsumerSlot| *it != slot;
        if mem::take(&mut consumer.in_rotation) {
            self.rotation.retain(is_another);
        }
        if consumer.cursor.take().is_some() {
            self.with_cursor.retain(is_another);
        }
        self.sole_subscriber = self.sole_subscriber.filter(is_another);
        match (role, &mut self.standby) {
            (ConsumerRole::Standby, Some(standby)) => standby.retain(is_another),
            (ConsumerRole::Subscriber, Some(standby)) => {
                if let Some(successor) = standby.pop_front() {
                    self.slots[successor.0].role = ConsumerRole::Subscriber;
                    self.reenter_rotation(successor);
                }
            }
            _ => {}
        }
        let was_subscriber = matches!(role, ConsumerRole::Subscriber | ConsumerRole::Standby);
        self.subscribers -= u32::from(was_subscriber);
        self.gets -= u32::from(role == ConsumerRole::Get);
        was_subscriber
    }

    /// Gives a consumer a new cursor, unless it is cancelled and so needs none.
    pub(crate) fn set_cursor(&mut self, slot: ConsumerSlot, cursor: Option<ReadCursor>) {
        let consumer = &mut self.slots[slot.0];
        if consumer.role != ConsumerRole::Cancelled {
            self.with_cursor.retain(|it| *it != slot);
            if cursor.is_some() {
                self.with_cursor.push_back(slot);
            }
            consumer.cursor = cursor.map(Box::new);
            self.reenter_rotation(slot);
        }
    }

    /// Frees the slot of a cancelled consumer.
    pub(crate) fn remove(&mut self, slot: ConsumerSlot) {
        self.slots.remove(slot.0);
    }

    /// Puts a consumer back in the rotation, if it has capacity again.
    pub(crate) fn reenter_rotation(&mut self, slot: ConsumerSlot) {
        let consumer = &mut self.slots[slot.0];
        if consumer.has_capacity() && !mem::replace(&mut consumer.in_rotation, true) {
            self.enter_rotation(slot);
        }
    }

    /// Dispatches from `next`, which has about `expected` messages, until they or the credit run
    /// out.
    #[inline]
    pub(crate) fn dispatch(
        &mut self,
        expected: usize,
        effects: &mut Effects,
        mut next: impl FnMut(Option<&mut ReadCursor>, &mut Effects) -> Option<Delivery>,
    ) {
        // The consumers before `at` have capacity, but there is nothing for them.
        let mut at = 0;
        while let Some(&slot) = self.rotation.get(at) {
            let consumer = &mut self.slots[slot.0];
            if !consumer.has_capacity() {
                consumer.in_rotation = false;
                self.rotation.remove(at);
                continue;
            }
            // With nobody to take turns with, a consumer takes all that it can at once.
            let max_messages = if at + 1 == self.rotation.len() { consumer.credit() } else { 1 };
            if consumer.dispatch(max_messages, expected, |cursor| next(cursor, effects)) {
                consumer.mark_ready(effects);
                self.rotation.remove(at);
                self.enter_rotation(slot);
            } else if self.with_cursor.is_empty() {
                return;
            } else {
                at += 1;
            }
        }
    }

    /// Tells the waiting gets that the queue has no message.
    pub(crate) fn wake_gets(&mut self, effects: &mut Effects) {
        if self.gets > 0 {
            for slot in &self.rotation {
                let consumer = &mut self.slots[slot.0];
                if consumer.role == ConsumerRole::Get {
                    consumer.mark_ready(effects);
                }
            }
        }
    }

    /// Puts a consumer last among those of its priority.
    #[inline]
    fn enter_rotation(&mut self, slot: ConsumerSlot) {
        let goes_before =
            |other: &ConsumerSlot| self.slots[other.0].priority >= self.slots[slot.0].priority;
        if self.rotation.back().is_none_or(goes_before) {
            self.rotation.push_back(slot);
        } else {
            self.rotation.insert(self.rotation.partition_point(goes_before), slot);
        }
    }
}
