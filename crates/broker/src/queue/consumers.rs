//! A queue's consumers, and whose turn it is.
//!
//! The queue deals into each consumer's share, by priority and then in turn, and rings its bell.
//! The consumer's connection then collects the whole share under one lock.

use std::collections::VecDeque;
use std::mem;

use slab::Slab;

use super::Delivery;
use super::consumer::{Consumer, Place, Role};
use super::effects::Effects;

/// A consumer's number in its queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Seat(pub(super) usize);

#[derive(Default)]
pub(super) struct Consumers {
    seats: Slab<Consumer>,
    /// By priority, and then by turn. Every hungry consumer is here; one that is not leaves at
    /// its turn.
    rotation: VecDeque<Seat>,
    /// Those that have a [`Place`], the one that has waited longest for a read first.
    placed: VecDeque<Seat>,
    /// Set if there is only a single active subscriber: the others, oldest first.
    #[expect(clippy::box_collection, reason = "few queues have one")]
    standby: Option<Box<VecDeque<Seat>>>,
    subscribers: u32,
    getters: u32,
    /// The subscriber, if it is the only one there has been since the queue last had none.
    sole: Option<Seat>,
}

impl Consumers {
    pub(super) fn new(single_active: bool) -> Self {
        Self { standby: single_active.then(Box::default), ..Self::default() }
    }

    pub(super) fn subscribers(&self) -> u32 {
        self.subscribers
    }

    /// Whether anybody is waiting for messages.
    pub(super) fn is_attended(&self) -> bool {
        self.subscribers + self.getters > 0
    }

    /// Whether anybody takes whatever is next.
    pub(super) fn has_takers(&self) -> bool {
        (self.subscribers + self.getters) as usize > self.placed.len()
    }

    pub(super) fn has_places(&self) -> bool {
        !self.placed.is_empty()
    }

    pub(super) fn is_exclusive(&self) -> bool {
        self.sole.is_some_and(|sole| self.seats[sole.0].spec.exclusive)
    }

    /// Whether the only subscriber would rather lose messages than have more than `ready` wait.
    pub(super) fn sheds(&self, ready: u64) -> bool {
        self.sole.map(|sole| &self.seats[sole.0]).is_some_and(|consumer| {
            (1..=ready).contains(&consumer.spec.shed_above.into())
                && consumer.bell.inbox.is_stalled()
        })
    }

    pub(super) fn get(&mut self, seat: Seat) -> &mut Consumer {
        &mut self.seats[seat.0]
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Consumer> {
        self.seats.iter().map(|(_, consumer)| consumer)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (Seat, &mut Consumer)> {
        self.seats.iter_mut().map(|(seat, consumer)| (Seat(seat), consumer))
    }

    pub(super) fn for_each_place(&mut self, mut visit: impl FnMut(&mut Place)) {
        self.placed.iter().for_each(|seat| {
            self.seats[seat.0].place.as_deref_mut().into_iter().for_each(&mut visit)
        });
    }

    /// The first hungry consumer that needs something read. It then goes last.
    pub(super) fn next_to_read<T>(
        &mut self,
        needs: impl Fn(&Place) -> Option<T>,
    ) -> Option<(Seat, T)> {
        let (index, need) = self.placed.iter().enumerate().find_map(|(index, seat)| {
            let consumer = Some(&self.seats[seat.0]).filter(|it| it.is_hungry())?;
            Some((index, needs(consumer.place.as_deref()?)?))
        })?;
        let seat = self.placed.remove(index)?;
        self.placed.push_back(seat);
        Some((seat, need))
    }

    pub(super) fn add(&mut self, mut consumer: Consumer) -> Seat {
        if self.seats.capacity() == 0 {
            // Most queues never have a second.
            self.seats.reserve_exact(1);
            self.rotation.reserve_exact(1);
        }
        let seat = Seat(self.seats.vacant_key());
        if consumer.role == Role::Getter {
            self.getters += 1;
        } else {
            if let Some(standby) = self.standby.as_mut().filter(|_| self.subscribers > 0) {
                consumer.role = Role::Standby;
                standby.push_back(seat);
            }
            self.sole = (self.subscribers == 0).then_some(seat);
            self.subscribers += 1;
        }
        self.placed.extend(consumer.place.is_some().then_some(seat));
        self.seats.insert(consumer);
        self.refresh(seat);
        seat
    }

    /// Returns whether it was a subscriber.
    pub(super) fn retire(&mut self, seat: Seat) -> bool {
        let consumer = &mut self.seats[seat.0];
        let role = mem::replace(&mut consumer.role, Role::Retired);
        let is_another = |it: &Seat| *it != seat;
        if mem::take(&mut consumer.in_rotation) {
            self.rotation.retain(is_another);
        }
        if consumer.place.take().is_some() {
            self.placed.retain(is_another);
        }
        self.sole = self.sole.filter(is_another);
        match (role, &mut self.standby) {
            (Role::Standby, Some(standby)) => standby.retain(is_another),
            (Role::Subscriber, Some(standby)) => {
                if let Some(heir) = standby.pop_front() {
                    self.seats[heir.0].role = Role::Subscriber;
                    self.refresh(heir);
                }
            }
            _ => {}
        }
        let was_subscriber = matches!(role, Role::Subscriber | Role::Standby);
        self.subscribers -= u32::from(was_subscriber);
        self.getters -= u32::from(role == Role::Getter);
        was_subscriber
    }

    /// A consumer that has retired needs none.
    pub(super) fn set_place(&mut self, seat: Seat, place: Option<Place>) {
        let consumer = &mut self.seats[seat.0];
        if consumer.role != Role::Retired {
            self.placed.retain(|it| *it != seat);
            self.placed.extend(place.is_some().then_some(seat));
            consumer.place = place.map(Box::new);
            self.refresh(seat);
        }
    }

    /// Frees the seat of a retired consumer.
    pub(super) fn remove(&mut self, seat: Seat) {
        self.seats.remove(seat.0);
    }

    /// To be called when a consumer may have become hungry.
    pub(super) fn refresh(&mut self, seat: Seat) {
        let consumer = &mut self.seats[seat.0];
        if consumer.is_hungry() && !mem::replace(&mut consumer.in_rotation, true) {
            self.enter_rotation(seat);
        }
    }

    /// Deals from `next`, which has about `expected` messages, until they or the credit run out.
    #[inline]
    pub(super) fn deal(
        &mut self,
        expected: usize,
        effects: &mut Effects,
        mut next: impl FnMut(Option<&mut Place>, &mut Effects) -> Option<Delivery>,
    ) {
        // Those before `at` are hungry, but there is nothing for them.
        let mut at = 0;
        while let Some(&seat) = self.rotation.get(at) {
            let consumer = &mut self.seats[seat.0];
            if !consumer.is_hungry() {
                consumer.in_rotation = false;
                self.rotation.remove(at);
                continue;
            }
            // With nobody to take turns with, it takes all that it can at once.
            let turn = if at + 1 == self.rotation.len() { consumer.credit() } else { 1 };
            if consumer.deal(turn, expected, |place| next(place, effects)) {
                consumer.ring(effects);
                self.rotation.remove(at);
                self.enter_rotation(seat);
            } else if self.placed.is_empty() {
                return;
            } else {
                at += 1;
            }
        }
    }

    /// Tells those who wait for one message that the queue has none.
    pub(super) fn ring_getters(&mut self, effects: &mut Effects) {
        if self.getters > 0 {
            for seat in &self.rotation {
                let consumer = &mut self.seats[seat.0];
                if consumer.role == Role::Getter {
                    consumer.ring(effects);
                }
            }
        }
    }

    /// Last among those of its priority.
    #[inline]
    fn enter_rotation(&mut self, seat: Seat) {
        let goes_before =
            |other: &Seat| self.seats[other.0].priority >= self.seats[seat.0].priority;
        if self.rotation.back().is_none_or(goes_before) {
            self.rotation.push_back(seat);
        } else {
            self.rotation.insert(self.rotation.partition_point(goes_before), seat);
        }
    }
}
