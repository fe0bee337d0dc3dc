//! Several consumers of one queue, and whose turn it is: by priority, and then in turn.

use std::collections::VecDeque;
use std::mem;

use slab::Slab;

use crate::consumer::{Consumer, ConsumerRole, ReadCursor};
use crate::consumer_ref::ConsumerSlot;
use crate::delivery::Delivery;
use crate::effects::Effects;

#[derive(Default)]
pub(crate) struct RoundRobin {
    slots: Slab<Consumer>,
    /// The consumers by priority, and then by turn. Every one that has capacity is here. One that
    /// has none leaves at its turn.
    turns: VecDeque<ConsumerSlot>,
    /// The consumers that have a [`ReadCursor`], first the one that has waited longest for a read.
    with_cursor: VecDeque<ConsumerSlot>,
    /// In a queue with a single active consumer, the other registered ones, oldest first.
    standby: Option<VecDeque<ConsumerSlot>>,
    registered: u32,
    gets: u32,
    /// The registered consumer, if it is the only one there has been since the queue last had none.
    sole_registered: Option<ConsumerSlot>,
    /// The weight of all that the consumers hold.
    weight: usize,
}

impl RoundRobin {
    pub(crate) fn new(single_active: bool) -> Self {
        Self { standby: single_active.then(VecDeque::new), ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    #[inline]
    pub(crate) fn registered(&self) -> u32 {
        self.registered
    }

    #[inline]
    pub(crate) fn gets(&self) -> u32 {
        self.gets
    }

    #[inline]
    pub(crate) fn cursors(&self) -> u32 {
        self.with_cursor.len() as u32
    }

    #[inline]
    pub(crate) fn weight(&self) -> usize {
        self.weight
    }

    #[inline]
    pub(crate) fn sole_registered(&self) -> Option<&Consumer> {
        self.get(self.sole_registered?)
    }

    #[inline]
    pub(crate) fn get(&self, slot: ConsumerSlot) -> Option<&Consumer> {
        self.slots.get(slot.0)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (ConsumerSlot, &Consumer)> {
        self.slots.iter().map(|(slot, consumer)| (ConsumerSlot(slot), consumer))
    }

    /// The consumers that are in the round robin, among which are all that have capacity.
    #[inline]
    pub(crate) fn scheduled(&self) -> impl Iterator<Item = &Consumer> {
        self.turns.iter().map(|slot| &self.slots[slot.0])
    }

    pub(crate) fn with_cursor(&self) -> impl Iterator<Item = &Consumer> {
        self.with_cursor.iter().map(|slot| &self.slots[slot.0])
    }

    /// Changes a consumer, which is back in the round robin afterwards if it has capacity.
    #[inline]
    pub(crate) fn update<T>(
        &mut self,
        slot: ConsumerSlot,
        change: impl FnOnce(&mut Consumer) -> T,
    ) -> T {
        let consumer = &mut self.slots[slot.0];
        self.weight -= consumer.weight();
        let result = change(consumer);
        self.weight += consumer.weight();
        if consumer.has_capacity() && !mem::replace(&mut consumer.in_rotation, true) {
            self.enter(slot);
        }
        result
    }

    pub(crate) fn for_each_cursor(&mut self, mut visit: impl FnMut(&mut ReadCursor)) {
        for slot in &self.with_cursor {
            if let Some(cursor) = &mut self.slots[slot.0].cursor {
                visit(cursor);
            }
        }
    }

    /// The first consumer that `needs` something read. It then goes last.
    pub(crate) fn next_to_read<T>(
        &mut self,
        needs: impl Fn(&Consumer) -> Option<T>,
    ) -> Option<(ConsumerSlot, T)> {
        let (index, need) =
            self.with_cursor().enumerate().find_map(|(index, it)| Some((index, needs(it)?)))?;
        let slot = self.with_cursor.remove(index)?;
        self.with_cursor.push_back(slot);
        Some((slot, need))
    }

    pub(crate) fn add(&mut self, mut consumer: Consumer) -> ConsumerSlot {
        let slot = ConsumerSlot(self.slots.vacant_key());
        if consumer.role == ConsumerRole::Get {
            self.gets += 1;
        } else if consumer.is_registered() {
            if let Some(standby) = self.standby.as_mut().filter(|_| self.registered > 0) {
                consumer.role = ConsumerRole::Standby;
                standby.push_back(slot);
            }
            self.sole_registered = (self.registered == 0).then_some(slot);
            self.registered += 1;
        }
        if consumer.cursor.is_some() {
            self.with_cursor.push_back(slot);
        }
        self.weight += consumer.weight();
        self.slots.insert(consumer);
        self.update(slot, |_| {});
        slot
    }

    /// Stops dispatching to a consumer.
    pub(crate) fn cancel(&mut self, slot: ConsumerSlot) {
        let consumer = &mut self.slots[slot.0];
        self.registered -= u32::from(consumer.is_registered());
        self.gets -= u32::from(consumer.role == ConsumerRole::Get);
        let role = mem::replace(&mut consumer.role, ConsumerRole::Cancelled);
        let is_another = |it: &ConsumerSlot| *it != slot;
        if mem::take(&mut consumer.in_rotation) {
            self.turns.retain(is_another);
        }
        if consumer.cursor.take().is_some() {
            self.with_cursor.retain(is_another);
        }
        self.sole_registered = self.sole_registered.filter(is_another);
        match (role, &mut self.standby) {
            (ConsumerRole::Standby, Some(standby)) => standby.retain(is_another),
            (ConsumerRole::Active, Some(standby)) => {
                if let Some(successor) = standby.pop_front() {
                    self.update(successor, |it| it.role = ConsumerRole::Active);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn set_cursor(&mut self, slot: ConsumerSlot, cursor: Option<Box<ReadCursor>>) {
        self.with_cursor.retain(|it| *it != slot);
        if cursor.is_some() {
            self.with_cursor.push_back(slot);
        }
        self.update(slot, |it| it.cursor = cursor);
    }

    /// Frees the slot of a cancelled consumer.
    pub(crate) fn remove(&mut self, slot: ConsumerSlot) {
        self.weight -= self.slots.remove(slot.0).weight();
    }

    /// Dispatches from `next`, which has about `expected` messages, until they or the credit run
    /// out. Returns their weight.
    #[inline]
    pub(crate) fn dispatch(
        &mut self,
        expected: usize,
        effects: &mut Effects,
        mut next: impl FnMut(Option<&mut ReadCursor>, &mut Effects) -> Option<Delivery>,
    ) -> usize {
        let before = self.weight;
        // The consumers before `at` have capacity, but there is nothing for them.
        let mut at = 0;
        while let Some(&slot) = self.turns.get(at) {
            let consumer = &mut self.slots[slot.0];
            if !consumer.has_capacity() {
                consumer.in_rotation = false;
                self.turns.remove(at);
                continue;
            }
            // With nobody to take turns with, a consumer takes all that it can at once.
            let max_messages = if at + 1 == self.turns.len() { consumer.credit() } else { 1 };
            let weight = consumer.dispatch(max_messages, expected, effects, &mut next);
            if weight > 0 {
                self.weight += weight;
                self.turns.remove(at);
                self.enter(slot);
            } else if self.with_cursor.is_empty() {
                break;
            } else {
                at += 1;
            }
        }
        self.weight - before
    }

    /// Tells the waiting gets that the queue has no message.
    pub(crate) fn wake_gets(&mut self, effects: &mut Effects) {
        for slot in &self.turns {
            let consumer = &mut self.slots[slot.0];
            if consumer.role == ConsumerRole::Get {
                consumer.mark_ready(effects);
            }
        }
    }

    /// Puts a consumer last among those of its priority.
    #[inline]
    fn enter(&mut self, slot: ConsumerSlot) {
        let goes_before =
            |other: &ConsumerSlot| self.slots[other.0].priority >= self.slots[slot.0].priority;
        if self.turns.back().is_none_or(goes_before) {
            self.turns.push_back(slot);
        } else {
            self.turns.insert(self.turns.partition_point(goes_before), slot);
        }
    }
}
