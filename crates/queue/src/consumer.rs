//! One consumer: its credit, its buffer of dispatched messages, and what it has not yet settled.

use std::borrow::Cow;
use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrymq_message::TableBuf;
use ferrymq_task::Uptime;
use smallvec::SmallVec;

use crate::consumer_options::{ConsumerMetadata, ConsumerOptions, ConsumerSpec};
use crate::consumer_ref::ConsumerWaker;
use crate::delivery::Delivery;
use crate::delivery_list::{DeliveryList, SharedRun};
use crate::effects::Effects;
use crate::rules::QueueRules;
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
    Active,
    /// A consumer that waits to become the single active one.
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
    /// The serial number of its connection, unless it serves a request over HTTP.
    pub connection: Option<u64>,
    pub tag: Box<[u8]>,
    pub role: ConsumerRole,
    pub priority: i64,
    pub cursor: Option<Box<ReadCursor>>,
    /// Whether the read that is under way is for this consumer's cursor.
    pub awaits_page: bool,
    /// The messages that have been dispatched to the consumer, and not yet collected.
    buffer: DeliveryList,
    buffer_weight: usize,
    /// The most messages that the connection has said it has room for.
    window: u32,
    /// This is never empty.
    delivered: Option<Box<Delivered>>,
    max_unacked_size: usize,
    next_serial: u64,
    extras: Option<Box<Extras>>,
    pub in_rotation: bool,
    /// Whether the inbox names the consumer already.
    is_marked_ready: bool,
}

/// What a consumer has collected and not yet settled.
#[derive(Default)]
struct Delivered {
    unacked: Unacked<Delivery>,
    weight: usize,
    timed: SmallVec<[TimedGroup; 1]>,
}

/// Deliveries below the serial `end`, made between two times.
struct TimedGroup {
    end: u64,
    first: Uptime,
    last: Uptime,
}

/// What most consumers do without.
#[derive(Default)]
struct Extras {
    arguments: TableBuf,
    is_proxy: bool,
    /// The timeout that the consumer has exceeded.
    timed_out: Option<Duration>,
}

impl ReadCursor {
    /// Whether finding the next message may take a test of very many.
    pub(crate) fn tests_messages(&self) -> bool {
        match self {
            Self::Selection(_) => true,
            Self::Reader(reader) => reader.tests_messages(),
        }
    }
}

impl Consumer {
    pub(crate) fn new(
        waker: ConsumerWaker,
        options: ConsumerOptions,
        cursor: Option<ReadCursor>,
        first_serial: u64,
    ) -> Self {
        let ConsumerMetadata { connection, tag, arguments, is_proxy } = options.metadata;
        let has_extras = is_proxy || arguments != TableBuf::default();
        Self {
            waker,
            spec: options.spec,
            connection,
            tag,
            role: if options.is_get { ConsumerRole::Get } else { ConsumerRole::Active },
            priority: options.priority,
            cursor: cursor.map(Box::new),
            awaits_page: false,
            buffer: DeliveryList::default(),
            buffer_weight: 0,
            window: u32::MAX,
            delivered: None,
            max_unacked_size: options.max_unacked_size,
            next_serial: first_serial,
            extras: has_extras.then(|| Box::new(Extras { arguments, is_proxy, timed_out: None })),
            in_rotation: false,
            is_marked_ready: false,
        }
    }

    pub(crate) fn arguments(&self) -> TableBuf {
        self.extras.as_ref().map(|it| it.arguments.clone()).unwrap_or_default()
    }

    /// How long the consumer may hold a delivery.
    #[inline]
    pub(crate) fn timeout(&self, rules: &QueueRules) -> Option<Duration> {
        let arguments = self.extras.as_ref().map(|it| it.arguments.as_table());
        rules.timeout_of(self.spec.is_timed(), arguments.unwrap_or_default())
    }

    /// Whether this stands in for a consumer on some node, which lists it itself.
    pub(crate) fn is_proxy(&self) -> bool {
        self.extras.as_ref().is_some_and(|it| it.is_proxy)
    }

    /// The timeout that the consumer has exceeded.
    #[inline]
    pub(crate) fn timed_out(&self) -> Option<Duration> {
        self.extras.as_ref()?.timed_out
    }

    pub(crate) fn time_out(&mut self, timeout: Duration) {
        self.extras.get_or_insert_default().timed_out = Some(timeout);
    }

    /// Whether the consumer is active or on standby, and so is one that the queue counts.
    #[inline]
    pub(crate) fn is_registered(&self) -> bool {
        matches!(self.role, ConsumerRole::Active | ConsumerRole::Standby)
    }

    /// The weight of all that the consumer holds, in its buffer or unacked.
    #[inline]
    pub(crate) fn weight(&self) -> usize {
        self.buffer_weight + self.unacked_weight()
    }

    /// How many more messages can be dispatched to the consumer, whatever their weight.
    #[inline]
    pub(crate) fn credit(&self) -> usize {
        let limit = match (self.role, self.spec.prefetch as usize) {
            (ConsumerRole::Cancelled | ConsumerRole::Standby, _) => 0,
            (ConsumerRole::Get, _) => 1,
            (_, prefetch @ 1..) if self.spec.acknowledges => prefetch - self.unacked_len(),
            _ => usize::MAX,
        };
        limit.min(self.window as usize).saturating_sub(self.buffer.len())
    }

    #[inline]
    pub(crate) fn has_capacity(&self) -> bool {
        self.buffer_weight < MAX_BUFFER_WEIGHT && self.credit() > 0 && !self.is_over_unacked_limit()
    }

    /// A consumer that holds little goes on whatever the others of its connection hold. So one that
    /// is stopped always has something to settle, and that is what starts it again.
    #[inline]
    fn is_over_unacked_limit(&self) -> bool {
        self.unacked_weight() > MAX_BUFFER_WEIGHT
            && self.waker.inbox.unacked.load(Ordering::Relaxed) > self.max_unacked_size
    }

    /// Buffers up to `max_messages` messages, of about `expected` in all, and wakes the consumer if
    /// there was one. Returns their weight.
    #[inline]
    pub(crate) fn dispatch(
        &mut self,
        max_messages: usize,
        expected: usize,
        effects: &mut Effects,
        mut next: impl FnMut(Option<&mut ReadCursor>, &mut Effects) -> Option<Delivery>,
    ) -> usize {
        let before = self.buffer_weight;
        for _ in 0..max_messages {
            let Some(delivery) = next(self.cursor.as_deref_mut(), effects) else { break };
            let buffer = self.buffer.make_own();
            if buffer.is_empty() {
                buffer.reserve(max_messages.min(expected).min(1024));
            }
            self.buffer_weight += delivery.message.weight();
            buffer.push(delivery);
            if self.buffer_weight >= MAX_BUFFER_WEIGHT {
                break;
            }
        }
        if self.buffer_weight > before {
            self.mark_ready(effects);
        }
        self.buffer_weight - before
    }

    /// Buffers all of `deliveries`, which have this `weight`, or else none. Returns which.
    /// `share` gives them as a shared run, if they can be one.
    #[inline]
    pub(crate) fn dispatch_all(
        &mut self,
        deliveries: impl ExactSizeIterator<Item = Delivery>,
        share: impl FnOnce() -> Option<SharedRun>,
        weight: usize,
        effects: &mut Effects,
    ) -> bool {
        let has_room = self.buffer_weight + weight <= MAX_BUFFER_WEIGHT
            && self.credit() >= deliveries.len()
            && !self.is_over_unacked_limit();
        if has_room {
            let may_share = self.buffer.is_empty() && !self.spec.acknowledges;
            match may_share.then(share).flatten() {
                Some(run) => self.buffer = DeliveryList::Shared(run),
                None => self.buffer.make_own().extend(deliveries),
            }
            self.buffer_weight += weight;
            self.mark_ready(effects);
        }
        has_room
    }

    #[inline]
    pub(crate) fn mark_ready(&mut self, effects: &mut Effects) {
        if !mem::replace(&mut self.is_marked_ready, true) {
            effects.wakers.push(self.waker.clone());
        }
    }

    /// Starts a collection with room for `limit` messages. Returns the buffered ones that exceed
    /// it.
    #[inline]
    pub(crate) fn start_collecting(&mut self, limit: usize) -> Vec<Delivery> {
        self.is_marked_ready = true;
        self.window = limit.try_into().unwrap_or(u32::MAX);
        if self.buffer.len() <= limit {
            return Vec::new();
        }
        let excess = self.buffer.make_own().split_off(limit);
        self.buffer_weight -= excess.iter().map(|it| it.message.weight()).sum::<usize>();
        excess
    }

    /// Hands over the buffer, with the serial of its first message.
    #[inline]
    pub(crate) fn finish_collecting(&mut self) -> (u64, DeliveryList) {
        let first_serial = self.next_serial;
        let weight = self.buffer_weight;
        let buffer = self.take_buffer();
        self.is_marked_ready = false;
        self.window -= buffer.len() as u32;
        self.next_serial += buffer.len() as u64;
        if self.spec.acknowledges && !buffer.is_empty() {
            let delivered = self.delivered.get_or_insert_default();
            for (serial, delivery) in (first_serial..).zip(buffer.own()) {
                delivered.unacked.push(serial, delivery.clone());
            }
            let weight = weight + buffer.len() * BOOKKEEPING_WEIGHT;
            delivered.weight += weight;
            self.waker.inbox.unacked.fetch_add(weight, Ordering::Relaxed);
        }
        (first_serial, buffer)
    }

    /// The unacked deliveries among `serials`.
    pub(crate) fn unacked(&self, serials: Range<u64>) -> impl Iterator<Item = &Delivery> {
        self.delivered.iter().flat_map(move |it| it.unacked.range(serials.clone()))
    }

    #[inline]
    pub(crate) fn unacked_len(&self) -> usize {
        self.delivered.as_ref().map_or(0, |it| it.unacked.len())
    }

    #[inline]
    fn unacked_weight(&self) -> usize {
        self.delivered.as_ref().map_or(0, |it| it.weight)
    }

    /// Hands over the unacked deliveries among `serials`, and returns how many there were.
    #[inline]
    pub(crate) fn settle(
        &mut self,
        serials: Range<u64>,
        mut settled: impl FnMut(Delivery),
    ) -> usize {
        let Some(delivered) = &mut self.delivered else { return 0 };
        let mut count = 0;
        let mut weight = 0;
        delivered.unacked.remove(serials, |_, delivery| {
            count += 1;
            weight += delivery.message.weight() + BOOKKEEPING_WEIGHT;
            settled(delivery);
        });
        delivered.weight -= weight;
        self.waker.inbox.unacked.fetch_sub(weight, Ordering::Relaxed);
        self.delivered.take_if(|it| it.unacked.is_empty());
        count
    }

    /// Nothing is dispatched to the consumer until it next collects.
    pub(crate) fn pause(&mut self) {
        self.window = 0;
    }

    #[inline]
    pub(crate) fn take_buffer(&mut self) -> DeliveryList {
        self.buffer_weight = 0;
        mem::take(&mut self.buffer)
    }

    /// All that is neither ready nor settled because of this consumer.
    pub(crate) fn outstanding(&self) -> impl Iterator<Item = Cow<'_, Delivery>> {
        let unacked = self.delivered.iter().flat_map(|it| it.unacked.values());
        self.buffer.iter().chain(unacked.map(Cow::Borrowed))
    }

    pub(crate) fn outstanding_len(&self) -> usize {
        self.buffer.len() + self.unacked_len()
    }

    /// Starts the clock for the deliveries that were just collected, which must be settled within
    /// `timeout`.
    pub(crate) fn start_timing(&mut self, now: Uptime, timeout: Option<Duration>) {
        let Some(delivered) = &mut self.delivered else { return };
        let oldest = delivered.unacked.first_key().unwrap_or(u64::MAX);
        delivered.timed.retain(|group| group.end > oldest);
        let end = self.next_serial;
        let span = timeout.map_or(Duration::MAX, |it| it / TIMED_GROUPS);
        match delivered.timed.last_mut().filter(|group| now.since(group.first) <= span) {
            Some(group) => {
                group.end = end;
                group.last = now;
            }
            None => delivered.timed.push(TimedGroup { end, first: now, last: now }),
        }
    }

    /// When the consumer collected its oldest unacked delivery, or a little later.
    pub(crate) fn oldest_unacked_at(&self) -> Option<Uptime> {
        let delivered = self.delivered.as_ref()?;
        let oldest = delivered.unacked.first_key()?;
        delivered.timed.iter().find(|group| group.end > oldest).map(|group| group.last)
    }
}
