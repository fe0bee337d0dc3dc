//! One consumer: its credit, the share that it has been dealt, and what it has not yet settled.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::effects::Effects;
use super::selection::Selection;
use super::stream::Reader;
use super::{ConsumerSpec, Delivery, Label, Terms};
use crate::{ConsumerId, Inbox, Unsettled, Uptime};

/// A share stops growing at this weight, which is all that a stalled client keeps from the others.
pub(super) const SHARE_WEIGHT: usize = 256 << 10;
/// What a queue and a protocol together keep for a delivery until it is settled.
pub(super) const BOOKKEEPING_WEIGHT: usize = 256;
/// Deliveries are timed in groups, each of which spans this part of the timeout.
const TIMED_GROUPS: u32 = 16;

#[derive(Clone)]
pub(crate) struct Bell {
    pub inbox: Arc<Inbox>,
    pub consumer: ConsumerId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Subscriber,
    /// A subscriber that waits to become the single active one.
    Standby,
    /// Wants one message, or to hear that there is none.
    Getter,
    /// Is dealt nothing more, but may still settle what it holds.
    Retired,
}

/// For a consumer that does not simply take what is next: its own place among the messages.
pub(super) enum Place {
    Selection(Selection),
    Reader(Reader),
}

pub(super) struct Consumer {
    pub bell: Bell,
    pub spec: ConsumerSpec,
    pub label: Label,
    pub role: Role,
    pub priority: i64,
    pub place: Option<Box<Place>>,
    /// Dealt, and not yet collected.
    share: Vec<Delivery>,
    share_weight: usize,
    /// The longest share that its connection said it has room for.
    allowance: usize,
    unsettled: Unsettled<Delivery>,
    unsettled_weight: usize,
    max_unacked_size: usize,
    next_serial: u64,
    timed: VecDeque<TimedGroup>,
    pub timed_out: Option<Duration>,
    pub in_rotation: bool,
    rung: bool,
}

/// Deliveries below the serial `end`, made between two times.
struct TimedGroup {
    end: u64,
    first: Uptime,
    last: Uptime,
}

impl Consumer {
    pub(super) fn new(bell: Bell, terms: Terms, place: Option<Place>, first_serial: u64) -> Self {
        Self {
            bell,
            spec: terms.spec,
            label: terms.label,
            role: if terms.is_get { Role::Getter } else { Role::Subscriber },
            priority: terms.priority,
            place: place.map(Box::new),
            share: Vec::new(),
            share_weight: 0,
            allowance: usize::MAX,
            unsettled: Unsettled::default(),
            unsettled_weight: 0,
            max_unacked_size: terms.max_unacked_size,
            next_serial: first_serial,
            timed: VecDeque::new(),
            timed_out: None,
            in_rotation: false,
            rung: false,
        }
    }

    /// How many more messages it can be dealt, weight aside.
    #[inline]
    pub(super) fn credit(&self) -> usize {
        let limit = match (self.role, self.spec.prefetch as usize) {
            (Role::Retired | Role::Standby, _) => 0,
            (Role::Getter, _) => 1,
            (_, prefetch @ 1..) if self.spec.acknowledges => prefetch - self.unsettled.len(),
            _ => usize::MAX,
        };
        limit.min(self.allowance).saturating_sub(self.share.len())
    }

    #[inline]
    pub(super) fn is_hungry(&self) -> bool {
        self.share_weight < SHARE_WEIGHT && self.credit() > 0 && !self.is_overdrawn()
    }

    /// One that holds little goes on whatever the others of its connection hold. So one that is
    /// stopped always has something to settle, and that is what starts it again.
    #[inline]
    fn is_overdrawn(&self) -> bool {
        self.unsettled_weight > SHARE_WEIGHT
            && self.bell.inbox.unsettled.load(Ordering::Relaxed) > self.max_unacked_size
    }

    /// Deals it up to `turn` messages, of about `expected` in all. Returns whether there was one.
    #[inline]
    pub(super) fn deal(
        &mut self,
        turn: usize,
        expected: usize,
        mut next: impl FnMut(Option<&mut Place>) -> Option<Delivery>,
    ) -> bool {
        let before = self.share.len();
        for _ in 0..turn {
            let Some(delivery) = next(self.place.as_deref_mut()) else { break };
            if self.share.is_empty() {
                self.share.reserve(turn.min(expected).min(1024));
            }
            self.share_weight += delivery.message.weight();
            self.share.push(delivery);
            if self.share_weight >= SHARE_WEIGHT {
                break;
            }
        }
        self.share.len() > before
    }

    #[inline]
    pub(super) fn ring(&mut self, effects: &mut Effects) {
        if !mem::replace(&mut self.rung, true) {
            effects.bells.push(self.bell.clone());
        }
    }

    /// Its connection is here, with room for `limit` messages. Returns what exceeds that.
    pub(super) fn start_collecting(&mut self, limit: usize) -> Vec<Delivery> {
        self.rung = true;
        self.allowance = limit;
        let excess = self.share.split_off(limit.min(self.share.len()));
        self.share_weight -= excess.iter().map(|it| it.message.weight()).sum::<usize>();
        excess
    }

    /// Hands over the share, with the serial of its first message.
    pub(super) fn finish_collecting(&mut self) -> (u64, Vec<Delivery>) {
        let (first_serial, weight, share) =
            (self.next_serial, self.share_weight, self.take_share());
        self.rung = false;
        self.allowance -= share.len();
        self.next_serial += share.len() as u64;
        if self.spec.acknowledges {
            (first_serial..)
                .zip(&share)
                .for_each(|(serial, it)| self.unsettled.push(serial, it.clone()));
            let weight = weight + share.len() * BOOKKEEPING_WEIGHT;
            self.unsettled_weight += weight;
            self.bell.inbox.unsettled.fetch_add(weight, Ordering::Relaxed);
        }
        (first_serial, share)
    }

    pub(super) fn unsettled(&self) -> &Unsettled<Delivery> {
        &self.unsettled
    }

    /// Hands over those of `serials` that it holds, and returns how many that was.
    #[inline]
    pub(super) fn settle(
        &mut self,
        serials: Range<u64>,
        mut settled: impl FnMut(Delivery),
    ) -> usize {
        let (mut count, mut weight) = (0, 0);
        self.unsettled.remove(serials, |_, delivery| {
            (count, weight) = (count + 1, weight + delivery.message.weight() + BOOKKEEPING_WEIGHT);
            settled(delivery);
        });
        self.unsettled_weight -= weight;
        self.bell.inbox.unsettled.fetch_sub(weight, Ordering::Relaxed);
        count
    }

    /// It is dealt nothing until it next collects.
    pub(super) fn pause(&mut self) {
        self.allowance = 0;
    }

    pub(super) fn take_share(&mut self) -> Vec<Delivery> {
        self.share_weight = 0;
        mem::take(&mut self.share)
    }

    /// All that is neither ready nor settled because of this consumer.
    pub(super) fn held(&self) -> impl Iterator<Item = &Delivery> {
        self.share.iter().chain(self.unsettled.values())
    }

    pub(super) fn held_len(&self) -> usize {
        self.share.len() + self.unsettled.len()
    }

    /// It has just been handed deliveries that it must settle within `timeout`.
    pub(super) fn start_timing(&mut self, now: Uptime, timeout: Option<Duration>) {
        self.held_since();
        let (end, span) = (self.next_serial, timeout.map_or(Duration::MAX, |it| it / TIMED_GROUPS));
        match self.timed.back_mut().filter(|group| now.since(group.first) <= span) {
            Some(group) => (group.end, group.last) = (end, now),
            None => self.timed.push_back(TimedGroup { end, first: now, last: now }),
        }
    }

    /// When it was handed the oldest delivery that it holds, or a little later.
    pub(super) fn held_since(&mut self) -> Option<Uptime> {
        let oldest = self.unsettled.first_key().unwrap_or(u64::MAX);
        while self.timed.pop_front_if(|group| group.end <= oldest).is_some() {}
        self.timed.front().map(|group| group.last)
    }
}
