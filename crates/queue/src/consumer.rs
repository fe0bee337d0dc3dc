//! One consumer: its credit, its buffer of dispatched messages, and what it has not yet settled.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrymq_task::Uptime;

use crate::consumer_options::{ConsumerMetadata, ConsumerOptions, ConsumerSpec};
use crate::consumer_ref::ConsumerWaker;
use crate::delivery::Delivery;
use crate::effects::Effects;
use crate::selection::Selection;
use crate::stream::reader::Reader;
use crate::unacked::Unacked;

/// A consumer's buffer stops growing at this weight, which is all that a stalled client keeps from
/// the others.
pub const MAX_BUFFER_WEIGHT: usize = 256 << 10;
/// What a queue and a protocol together keep for a delivery until it is settled.
pub const BOOKKEEPING_WEIGHT: usize = 256;
/// Deliveries are timed in groups, each of which spans this part of the timeout.
const TIMED_GROUPS: u32 = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ConsumerRole {
    Subscriber,
    /// A subscriber that waits to become the single active one.
    Standby,
    /// A `basic.get`, which wants one message or to hear that there is none.
    Get,
    /// A consumer that gets nothing more, but may still settle what it holds.
    Cancelled,
}

/// The position among the messages of a consumer that does not simply take what is next.
pub(crate) enum ReadCursor {
    Selection(Selection),
    Reader(Reader),
}

pub(crate) struct Consumer {
    pub waker: ConsumerWaker,
    pub spec: ConsumerSpec,
    pub metadata: ConsumerMetadata,
    pub role: ConsumerRole,
    pub priority: i64,
    pub cursor: Option<Box<ReadCursor>>,
    /// The messages that have been dispatched to the consumer, and not yet collected.
    buffer: Vec<Delivery>,
    buffer_weight: usize,
    /// The most messages that the connection has said it has room for.
    window: usize,
    unacked: Unacked<Delivery>,
    unacked_weight: usize,
    max_unacked_size: usize,
    next_serial: u64,
    timed: VecDeque<TimedGroup>,
    /// The timeout that the consumer has exceeded.
    pub timed_out: Option<Duration>,
    pub in_rotation: bool,
    /// Whether the inbox names the consumer already.
    is_marked_ready: bool,
}

/// Deliveries below the serial `end`, made between two times.
struct TimedGroup {
    end: u64,
    first: Uptime,
    last: Uptime,
}

impl Consumer {
    pub(crate) fn new(
        waker: ConsumerWaker,
        options: ConsumerOptions,
        cursor: Option<ReadCursor>,
        first_serial: u64,
    ) -> Self {
        Self {
            waker,
            spec: options.spec,
            metadata: options.metadata,
            role: if options.is_get { ConsumerRole::Get } else { ConsumerRole::Subscriber },
            priority: options.priority,
            cursor: cursor.map(Box::new),
            buffer: Vec::new(),
            buffer_weight: 0,
            window: usize::MAX,
            unacked: Unacked::default(),
            unacked_weight: 0,
            max_unacked_size: options.max_unacked_size,
            next_serial: first_serial,
            timed: VecDeque::new(),
            timed_out: None,
            in_rotation: false,
            is_marked_ready: false,
        }
    }

    /// How many more messages can be dispatched to the consumer, whatever their weight.
    #[inline]
    pub(crate) fn credit(&self) -> usize {
        let limit = match (self.role, self.spec.prefetch as usize) {
            (ConsumerRole::Cancelled | ConsumerRole::Standby, _) => 0,
            (ConsumerRole::Get, _) => 1,
            (_, prefetch @ 1..) if self.spec.acknowledges => prefetch - self.unacked.len(),
            _ => usize::MAX,
        };
        limit.min(self.window).saturating_sub(self.buffer.len())
    }

    #[inline]
    pub(crate) fn has_capacity(&self) -> bool {
        self.buffer_weight < MAX_BUFFER_WEIGHT && self.credit() > 0 && !self.is_over_unacked_limit()
    }

    /// A consumer that holds little goes on whatever the others of its connection hold. So one that
    /// is stopped always has something to settle, and that is what starts it again.
    #[inline]
    fn is_over_unacked_limit(&self) -> bool {
        self.unacked_weight > MAX_BUFFER_WEIGHT
            && self.waker.inbox.unacked.load(Ordering::Relaxed) > self.max_unacked_size
    }

    /// Buffers up to `max_messages` messages, of about `expected` in all. Returns whether there was
    /// one.
    #[inline]
    pub(crate) fn dispatch(
        &mut self,
        max_messages: usize,
        expected: usize,
        mut next: impl FnMut(Option<&mut ReadCursor>) -> Option<Delivery>,
    ) -> bool {
        let before = self.buffer.len();
        for _ in 0..max_messages {
            let Some(delivery) = next(self.cursor.as_deref_mut()) else { break };
            if self.buffer.is_empty() {
                self.buffer.reserve(max_messages.min(expected).min(1024));
            }
            self.buffer_weight += delivery.message.weight();
            self.buffer.push(delivery);
            if self.buffer_weight >= MAX_BUFFER_WEIGHT {
                break;
            }
        }
        self.buffer.len() > before
    }

    #[inline]
    pub(crate) fn mark_ready(&mut self, effects: &mut Effects) {
        if !mem::replace(&mut self.is_marked_ready, true) {
            effects.wakers.push(self.waker.clone());
        }
    }

    /// Starts a collection with room for `limit` messages. Returns the buffered ones that exceed
    /// it.
    pub(crate) fn start_collecting(&mut self, limit: usize) -> Vec<Delivery> {
        self.is_marked_ready = true;
        self.window = limit;
        let excess = self.buffer.split_off(limit.min(self.buffer.len()));
        self.buffer_weight -= excess.iter().map(|it| it.message.weight()).sum::<usize>();
        excess
    }

    /// Hands over the buffer, with the serial of its first message.
    pub(crate) fn finish_collecting(&mut self) -> (u64, Vec<Delivery>) {
        let first_serial = self.next_serial;
        let weight = self.buffer_weight;
        let buffer = self.take_buffer();
        self.is_marked_ready = false;
        self.window -= buffer.len();
        self.next_serial += buffer.len() as u64;
        if self.spec.acknowledges {
            for (serial, delivery) in (first_serial..).zip(&buffer) {
                self.unacked.push(serial, delivery.clone());
            }
            let weight = weight + buffer.len() * BOOKKEEPING_WEIGHT;
            self.unacked_weight += weight;
            self.waker.inbox.unacked.fetch_add(weight, Ordering::Relaxed);
        }
        (first_serial, buffer)
    }

    pub(crate) fn unacked(&self) -> &Unacked<Delivery> {
        &self.unacked
    }

    /// Hands over the unsettled deliveries among `serials`, and returns how many there were.
    #[inline]
    pub(crate) fn settle(
        &mut self,
        serials: Range<u64>,
        mut settled: impl FnMut(Delivery),
    ) -> usize {
        let mut count = 0;
        let mut weight = 0;
        self.unacked.remove(serials, |_, delivery| {
            count += 1;
            weight += delivery.message.weight() + BOOKKEEPING_WEIGHT;
            settled(delivery);
        });
        self.unacked_weight -= weight;
        self.waker.inbox.unacked.fetch_sub(weight, Ordering::Relaxed);
        count
    }

    /// Nothing is dispatched to the consumer until it next collects.
    pub(crate) fn pause(&mut self) {
        self.window = 0;
    }

    pub(crate) fn take_buffer(&mut self) -> Vec<Delivery> {
        self.buffer_weight = 0;
        mem::take(&mut self.buffer)
    }

    /// All that is neither ready nor settled because of this consumer.
    pub(crate) fn outstanding(&self) -> impl Iterator<Item = &Delivery> {
        self.buffer.iter().chain(self.unacked.values())
    }

    pub(crate) fn outstanding_len(&self) -> usize {
        self.buffer.len() + self.unacked.len()
    }

    /// Starts the clock for the deliveries that were just collected, which must be settled within
    /// `timeout`.
    pub(crate) fn start_timing(&mut self, now: Uptime, timeout: Option<Duration>) {
        self.drop_settled_groups();
        let end = self.next_serial;
        let span = timeout.map_or(Duration::MAX, |it| it / TIMED_GROUPS);
        match self.timed.back_mut().filter(|group| now.since(group.first) <= span) {
            Some(group) => {
                group.end = end;
                group.last = now;
            }
            None => self.timed.push_back(TimedGroup { end, first: now, last: now }),
        }
    }

    /// When the consumer collected its oldest unacked delivery, or a little later.
    pub(crate) fn oldest_unacked_at(&mut self) -> Option<Uptime> {
        self.drop_settled_groups();
        self.timed.front().map(|group| group.last)
    }

    fn drop_settled_groups(&mut self) {
        let oldest = self.unacked.first_key().unwrap_or(u64::MAX);
        while self.timed.pop_front_if(|group| group.end <= oldest).is_some() {}
    }
}
