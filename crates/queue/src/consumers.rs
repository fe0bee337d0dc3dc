//! A queue's consumers. Most queues have none or one, and only several need a [`RoundRobin`].
//!
//! The queue dispatches into each consumer's buffer, and wakes it. The consumer's connection then
//! collects the whole buffer under one lock.

use ferrymq_task::Uptime;

use crate::consumer::{Consumer, ConsumerRole, ReadCursor};
use crate::consumer_ref::ConsumerSlot;
use crate::delivery::Delivery;
use crate::delivery_list::SharedRun;
use crate::effects::Effects;
use crate::round_robin::RoundRobin;

/// A consumer that is alone has this slot, and keeps it as the first of a round robin.
const FIRST_SLOT: ConsumerSlot = ConsumerSlot(0);
const NEVER: Uptime = Uptime(u64::MAX);

#[derive(Default)]
pub(crate) struct Consumers(Option<Box<Attached>>);

struct Attached {
    members: Members,
    /// No consumer times out before this.
    next_timeout: Uptime,
}

enum Members {
    One(Consumer),
    Many(Box<RoundRobin>),
}

impl Consumers {
    /// Whether there is none, not even one that is cancelled.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub(crate) fn registered(&self) -> u32 {
        self.count(Consumer::is_registered, RoundRobin::registered)
    }

    /// Whether there is a registered consumer or a get.
    #[inline]
    pub(crate) fn has_consumers(&self) -> bool {
        self.registered() + self.gets() > 0
    }

    /// Whether some consumer takes whatever is next, with no cursor of its own.
    #[inline]
    pub(crate) fn has_head_consumers(&self) -> bool {
        self.registered() + self.gets() > self.cursors()
    }

    #[inline]
    pub(crate) fn has_cursors(&self) -> bool {
        self.cursors() > 0
    }

    /// Whether dispatching may take a test of very many messages.
    pub(crate) fn test_messages(&self) -> bool {
        let tests = |it: &Consumer| it.cursor.as_ref().is_some_and(|it| it.tests_messages());
        self.one().is_some_and(tests) || self.many().is_some_and(|it| it.with_cursor().any(tests))
    }

    /// The weight of all that the consumers hold.
    #[inline]
    pub(crate) fn weight(&self) -> usize {
        self.one().map_or(0, Consumer::weight) + self.many().map_or(0, RoundRobin::weight)
    }

    pub(crate) fn is_exclusive(&self) -> bool {
        self.sole_registered().is_some_and(|it| it.spec.exclusive)
    }

    /// Whether the only registered consumer would rather lose messages than have more than `ready` wait.
    #[inline]
    pub(crate) fn drops_when_stalled(&self, ready: u64) -> bool {
        self.sole_registered().is_some_and(|consumer| {
            (1..=ready).contains(&consumer.spec.drop_when_stalled_above.into())
                && consumer.waker.inbox.is_stalled()
        })
    }

    #[inline]
    pub(crate) fn next_timeout(&self) -> Option<Uptime> {
        self.0.as_ref().map(|it| it.next_timeout).filter(|it| *it != NEVER)
    }

    /// This does nothing if there is no consumer.
    #[inline]
    pub(crate) fn set_next_timeout(&mut self, due: Option<Uptime>) {
        if let Some(attached) = &mut self.0 {
            attached.next_timeout = due.unwrap_or(NEVER);
        }
    }

    #[inline]
    pub(crate) fn find(&self, slot: ConsumerSlot) -> Option<&Consumer> {
        self.one().filter(|_| slot == FIRST_SLOT).or_else(|| self.many()?.get(slot))
    }

    #[inline]
    pub(crate) fn get(&self, slot: ConsumerSlot) -> &Consumer {
        self.find(slot).expect("a slot is used only until it is removed")
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (ConsumerSlot, &Consumer)> {
        let one = self.one().map(|consumer| (FIRST_SLOT, consumer));
        one.into_iter().chain(self.many().into_iter().flat_map(RoundRobin::iter))
    }

    /// The consumers that could take another message now.
    #[inline]
    pub(crate) fn with_capacity(&self) -> impl Iterator<Item = &Consumer> {
        let scheduled = self.many().into_iter().flat_map(RoundRobin::scheduled);
        self.one().into_iter().chain(scheduled).filter(|it| it.has_capacity())
    }

    #[inline]
    pub(crate) fn update<T>(
        &mut self,
        slot: ConsumerSlot,
        change: impl FnOnce(&mut Consumer) -> T,
    ) -> T {
        match self.members().expect("a slot is used only until it is removed") {
            Members::One(consumer) => change(consumer),
            Members::Many(round_robin) => round_robin.update(slot, change),
        }
    }

    pub(crate) fn for_each_cursor(&mut self, mut visit: impl FnMut(&mut ReadCursor)) {
        match self.members() {
            Some(Members::One(Consumer { cursor: Some(cursor), .. })) => visit(cursor),
            Some(Members::Many(round_robin)) => round_robin.for_each_cursor(visit),
            _ => {}
        }
    }

    /// A consumer that has capacity and `needs` something read, which it then awaits.
    pub(crate) fn next_to_read<T>(
        &mut self,
        needs: impl Fn(&ReadCursor) -> Option<T>,
    ) -> Option<(ConsumerSlot, T)> {
        let needs = |it: &Consumer| needs(it.cursor.as_deref().filter(|_| it.has_capacity())?);
        let (slot, need) = match self.members()? {
            Members::One(consumer) => (FIRST_SLOT, needs(consumer)?),
            Members::Many(round_robin) => round_robin.next_to_read(needs)?,
        };
        self.update(slot, |it| it.awaits_page = true);
        Some((slot, need))
    }

    /// `single_active` says whether only one consumer of the queue is served at a time.
    pub(crate) fn add(&mut self, consumer: Consumer, single_active: bool) -> ConsumerSlot {
        let Some(attached) = self.0.take() else {
            let members = Members::One(consumer);
            self.0 = Some(Box::new(Attached { members, next_timeout: NEVER }));
            return FIRST_SLOT;
        };
        let mut round_robin = match attached.members {
            Members::Many(round_robin) => round_robin,
            Members::One(first) => {
                let mut round_robin = Box::new(RoundRobin::new(single_active));
                round_robin.add(first);
                round_robin
            }
        };
        let slot = round_robin.add(consumer);
        let members = Members::Many(round_robin);
        self.0 = Some(Box::new(Attached { members, next_timeout: attached.next_timeout }));
        slot
    }

    /// Stops dispatching to a consumer.
    pub(crate) fn cancel(&mut self, slot: ConsumerSlot) {
        match self.members() {
            Some(Members::Many(round_robin)) => round_robin.cancel(slot),
            _ => self.update(slot, |consumer| {
                consumer.role = ConsumerRole::Cancelled;
                consumer.cursor = None;
            }),
        }
    }

    /// Gives a consumer a new cursor, unless it is cancelled and so needs none.
    pub(crate) fn set_cursor(&mut self, slot: ConsumerSlot, cursor: Option<ReadCursor>) {
        if self.get(slot).role != ConsumerRole::Cancelled {
            let cursor = cursor.map(Box::new);
            match self.members() {
                Some(Members::Many(round_robin)) => round_robin.set_cursor(slot, cursor),
                _ => self.update(slot, |it| it.cursor = cursor),
            }
        }
    }

    /// Frees the slot of a cancelled consumer.
    pub(crate) fn remove(&mut self, slot: ConsumerSlot) {
        if let Some(Members::Many(round_robin)) = self.members() {
            round_robin.remove(slot);
        }
        if self.many().is_none_or(RoundRobin::is_empty) {
            self.0 = None;
        }
    }

    /// Dispatches from `next`, which has about `expected` messages, until they or the credit run
    /// out. Returns their weight.
    #[inline]
    pub(crate) fn dispatch(
        &mut self,
        expected: usize,
        effects: &mut Effects,
        next: impl FnMut(Option<&mut ReadCursor>, &mut Effects) -> Option<Delivery>,
    ) -> usize {
        match self.members() {
            Some(Members::One(consumer)) if consumer.has_capacity() => {
                consumer.dispatch(consumer.credit(), expected, effects, next)
            }
            Some(Members::Many(round_robin)) => round_robin.dispatch(expected, effects, next),
            _ => 0,
        }
    }

    /// Dispatches the first of `deliveries`, which have this `weight` in all, for as long as there
    /// is credit. No consumer has a cursor. Returns how many were dispatched, and their weight.
    #[inline]
    pub(crate) fn dispatch_arrived(
        &mut self,
        mut deliveries: impl ExactSizeIterator<Item = Delivery> + Clone,
        share: impl FnOnce() -> Option<SharedRun>,
        weight: usize,
        effects: &mut Effects,
    ) -> (usize, usize) {
        let count = deliveries.len();
        if let Some(Members::One(consumer)) = self.members()
            && consumer.dispatch_all(deliveries.clone(), share, weight, effects)
        {
            return (count, weight);
        }
        let weight = self.dispatch(count, effects, |_, _| deliveries.next());
        (count - deliveries.len(), weight)
    }

    /// Tells the waiting gets that the queue has no message.
    #[inline]
    pub(crate) fn wake_gets(&mut self, effects: &mut Effects) {
        if self.gets() > 0 {
            match self.members() {
                Some(Members::One(get)) if get.has_capacity() => get.mark_ready(effects),
                Some(Members::Many(round_robin)) => round_robin.wake_gets(effects),
                _ => {}
            }
        }
    }

    #[inline]
    fn gets(&self) -> u32 {
        self.count(|it| it.role == ConsumerRole::Get, RoundRobin::gets)
    }

    #[inline]
    fn cursors(&self) -> u32 {
        self.count(|it| it.cursor.is_some(), RoundRobin::cursors)
    }

    #[inline]
    fn sole_registered(&self) -> Option<&Consumer> {
        self.one().filter(|it| it.is_registered()).or_else(|| self.many()?.sole_registered())
    }

    /// How many consumers are of some kind, which a round robin keeps count of.
    #[inline]
    fn count(&self, is_counted: fn(&Consumer) -> bool, counted: fn(&RoundRobin) -> u32) -> u32 {
        u32::from(self.one().is_some_and(is_counted)) + self.many().map_or(0, counted)
    }

    #[inline]
    fn one(&self) -> Option<&Consumer> {
        match &self.0.as_ref()?.members {
            Members::One(consumer) => Some(consumer),
            Members::Many(_) => None,
        }
    }

    #[inline]
    fn many(&self) -> Option<&RoundRobin> {
        match &self.0.as_ref()?.members {
            Members::One(_) => None,
            Members::Many(round_robin) => Some(round_robin),
        }
    }

    #[inline]
    fn members(&mut self) -> Option<&mut Members> {
        self.0.as_mut().map(|it| &mut it.members)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_consumer_that_is_alone_takes_one_small_allocation() {
        assert!(size_of::<Attached>() <= 160, "{}", size_of::<Attached>());
    }
}
