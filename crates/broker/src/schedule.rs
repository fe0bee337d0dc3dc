//! Messages that wait for their time, in a timing wheel whose buckets are queues of the log.
//!
//! A bucket holds what is due within one span of time, in order of arrival. When a wide bucket's
//! span begins, its messages move to the 64 narrower ones within it. When the narrowest one's has
//! passed, its messages are routed. Each move is one append and all reading is sequential. Memory
//! holds nothing for any one message, and a restart reads none.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::BufMut;
use ferrymq_store::{Backlog, Id, MAX_RUN_BYTES, MAX_RUN_MESSAGES, Page, Read, Records, Target};
use parking_lot::{Mutex, MutexGuard};

use crate::cluster::RETRY_AFTER;
use crate::codec::{Cursor, Malformed, Put, utf8};
use crate::message::Parts;
use crate::queue::{Batch, Queues, Treatment};
use crate::refusal::Resource;
use crate::tap::Lookout;
use crate::timers::Timer;
use crate::{Broker, Discard, Message, Timestamp, Value};

/// The header by which an `x-delayed-message` exchange holds a message back, in milliseconds.
pub(crate) const DELAY: &str = "x-delay";

/// The narrowest span.
const TICK_MILLIS: u64 = 16;
const LEVEL_BITS: u32 = 6;
/// Its spans are 35 years wide.
const TOP_LEVEL: u8 = 6;
/// A bucket's id has its level where a queue's has a number drawn at random.
pub(crate) const BUCKET_IDS: Range<u64> = 0..TOP_LEVEL as u64 + 1;

/// A message, and the exchange where its routing goes on when it is due.
pub(crate) struct Postponed {
    pub due: Timestamp,
    pub vhost: Arc<str>,
    pub exchange: Arc<str>,
    pub message: Message,
    /// Whether it waits because of [`DELAY`].
    pub is_delay: bool,
}

/// Buckets are emptied in this order: by start, and the widest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    first_tick: u64,
    levels_below_top: u8,
}

impl Span {
    fn around(tick: u64, level: u8) -> Self {
        let shift = u32::from(level) * LEVEL_BITS;
        Self { first_tick: tick >> shift << shift, levels_below_top: TOP_LEVEL - level }
    }

    fn level(self) -> u8 {
        TOP_LEVEL - self.levels_below_top
    }

    fn id(self) -> Id {
        Id { boot: self.level().into(), serial: self.first_tick }
    }

    fn start(self) -> Timestamp {
        Timestamp(self.first_tick.saturating_mul(TICK_MILLIS))
    }
}

/// The first tick that is not before `due`.
fn tick(due: Timestamp) -> u64 {
    due.0.div_ceil(TICK_MILLIS)
}

#[derive(Default)]
pub(crate) struct Schedule(Mutex<Wheel>);

#[derive(Default)]
pub(crate) struct Wheel {
    buckets: BTreeMap<Span, Range<u64>>,
    /// For all buckets together, so that one that is emptied and filled again never repeats one.
    next_seq: u64,
    messages: u64,
    /// About how much all buckets hold.
    bytes: u64,
    is_reading: bool,
    timer: Option<(Span, Timer)>,
}

impl Broker {
    /// How many messages wait for their time on this node, in all virtual hosts.
    pub fn delayed_messages(&self) -> u64 {
        self.schedule.0.lock().messages
    }
}

impl Schedule {
    /// Takes its buckets from among what the log held.
    pub(crate) fn recover(&self, backlogs: &mut BTreeMap<Id, Backlog>, broker: &Broker) {
        let mut wheel = self.0.lock();
        for (id, backlog) in backlogs.extract_if(.., |id, _| BUCKET_IDS.contains(&id.boot)) {
            wheel.next_seq = wheel.next_seq.max(backlog.seqs.end);
            wheel.messages += backlog.messages;
            wheel.bytes += backlog.bytes;
            wheel.buckets.insert(Span::around(id.serial, id.boot as u8), backlog.seqs);
        }
        wheel.set_timer(broker);
    }

    /// About how much of the disk the delayed messages take.
    pub(crate) fn bytes(&self) -> u64 {
        self.0.lock().bytes
    }

    /// Keep the guard until `records` are appended.
    pub(crate) fn add(
        &self,
        postponed: Vec<Postponed>,
        broker: &Broker,
        records: &mut Records,
    ) -> MutexGuard<'_, Wheel> {
        let (mut wheel, now) = (self.0.lock(), tick(broker.now()));
        let encoded: Vec<_> =
            postponed.iter().map(|it| (wheel.span_for(tick(it.due), now), it.encode())).collect();
        wheel.enqueue(encoded.iter().map(|(span, bytes)| (*span, &bytes[..])), records);
        wheel.set_timer(broker);
        wheel
    }

    /// Reads from the first bucket if it is due, and otherwise waits for it.
    fn turn(&self, broker: &Arc<Broker>) {
        let mut wheel = self.0.lock();
        wheel.timer = None;
        let first = wheel
            .buckets
            .first_key_value()
            .filter(|(span, _)| span.start() <= broker.now() && !wheel.is_reading);
        let Some((span, seqs)) = first.map(|(span, seqs)| (*span, seqs.clone())) else {
            return wheel.set_timer(broker);
        };
        wheel.is_reading = true;
        let (weak, start) = (Arc::downgrade(broker), seqs.start);
        let done = move |page| {
            weak.upgrade()
                .into_iter()
                .zip([page])
                .for_each(|(it, page)| it.schedule.take_page(&it, span, start, page))
        };
        broker.log().read(Read {
            queue: span.id(),
            seqs,
            max_bytes: MAX_RUN_BYTES,
            done: Box::new(done),
        });
    }

    fn take_page(&self, broker: &Arc<Broker>, span: Span, start: u64, page: Page) {
        let mut records = Records::default();
        records.settle(span.id(), start..page.next);
        let mut wheel;
        if let Some(narrower) = span.level().checked_sub(1) {
            let due = |bytes| Timestamp(Cursor::new(bytes).u64().unwrap_or_default());
            wheel = self.0.lock();
            wheel.enqueue(
                page.messages
                    .iter()
                    .map(|(_, it)| (Span::around(tick(due(it)), narrower), &it[..])),
                &mut records,
            );
            broker.log().append(&records);
        } else {
            let (mut batch, now) = (Batch::default(), broker.now());
            batch.records = records;
            for (_, bytes) in &page.messages {
                match Postponed::decode(bytes) {
                    Ok(postponed) => postponed.release(broker, now, false, &mut batch),
                    Err(Malformed) => {
                        broker.shard.discards.note(Discard::Damaged, 1, "the delayed messages")
                    }
                }
            }
            if batch.apply(std::iter::empty(), broker, now).has_failed {
                let again = |broker: &Arc<Broker>| {
                    broker.schedule.0.lock().is_reading = false;
                    broker.schedule.turn(broker);
                };
                return broker.shard.timers.after(RETRY_AFTER, again).detach();
            }
            wheel = self.0.lock();
        }
        let rest = wheel.buckets.remove(&span).map(|seqs| page.next..seqs.end);
        wheel.buckets.extend(rest.filter(|seqs| !seqs.is_empty()).map(|seqs| (span, seqs)));
        wheel.messages = wheel.messages.saturating_sub(page.messages.len() as u64);
        let taken = page.messages.iter().map(|(_, it)| it.len() as u64).sum();
        wheel.bytes = if wheel.buckets.is_empty() { 0 } else { wheel.bytes.saturating_sub(taken) };
        wheel.is_reading = false;
        drop(wheel);
        self.turn(broker);
    }
}

impl Wheel {
    /// The widest span that starts after `now`. A message joins an even wider bucket if one is
    /// still there, so that it cannot overtake what is due at the same time.
    fn span_for(&self, due: u64, now: u64) -> Span {
        let level =
            (due.saturating_sub(now).max(1).ilog2() / LEVEL_BITS).min(TOP_LEVEL.into()) as u8;
        let mut wider = (level..=TOP_LEVEL).rev().map(|level| Span::around(due, level));
        wider.find(|span| self.buckets.contains_key(span)).unwrap_or(Span::around(due, level))
    }

    fn enqueue<'a>(
        &mut self,
        messages: impl Iterator<Item = (Span, &'a [u8])>,
        records: &mut Records,
    ) {
        let mut messages: Vec<_> = messages.collect();
        messages.sort_by_key(|(span, _)| *span);
        self.messages += messages.len() as u64;
        self.bytes += messages.iter().map(|(_, it)| it.len() as u64).sum::<u64>();
        let (mut bytes, mut count) = (0, 0);
        let is_one_run = |(span, last): &(Span, &[u8]), (next_span, next): &(Span, &[u8])| {
            (bytes, count) = (bytes + last.len(), count + 1);
            let is_same = span == next_span
                && count < MAX_RUN_MESSAGES
                && bytes + next.len() <= MAX_RUN_BYTES;
            (bytes, count) = if is_same { (bytes, count) } else { (0, 0) };
            is_same
        };
        for run in messages.chunk_by(is_one_run) {
            let (span, first) = (run[0].0, self.next_seq);
            self.next_seq += run.len() as u64;
            self.buckets.entry(span).or_insert(first..first).end = self.next_seq;
            records.enqueue(
                &[Target { queue: span.id(), first, durable: true }],
                run.iter().map(|(_, it)| *it),
            );
        }
    }

    fn set_timer(&mut self, broker: &Broker) {
        let first = self.buckets.keys().next().filter(|_| !self.is_reading).copied();
        if first != self.timer.as_ref().map(|(span, _)| *span) {
            let turn = |broker: &Arc<Broker>| broker.schedule.turn(broker);
            self.timer = first.map(|span| (span, broker.shard.timers.set(span.start(), turn)));
        }
    }
}

impl Postponed {
    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.message.weight());
        out.put_u64(self.due.0);
        out.put_u8(self.is_delay.into());
        out.put_varbytes(self.vhost.as_bytes());
        out.put_varbytes(self.exchange.as_bytes());
        out.put_slice(self.message.as_bytes());
        out
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut input = Cursor::new(bytes);
        Ok(Self {
            due: Timestamp(input.u64()?),
            is_delay: input.u8()? != 0,
            vhost: utf8(input.bytes()?)?.into(),
            exchange: utf8(input.bytes()?)?.into(),
            message: Message::decode(input.rest())?,
        })
    }

    /// A message that is older than its virtual host is taken for one of a deleted namesake. A
    /// clock that has been set back must not make it look so.
    pub(crate) fn date_after_its_vhost(&mut self, broker: &Broker) {
        let created = broker.catalog.read().vhosts.get(&self.vhost).map(|it| it.created);
        if let Some(published) = created.filter(|it| *it > self.message.published()) {
            self.message = Message::new(&Parts { published, ..self.message.parts() });
        }
    }

    /// Routes it by the bindings of now. Its time to live starts only here.
    pub(crate) fn release(
        self,
        broker: &Broker,
        now: Timestamp,
        after_sync: bool,
        batch: &mut Batch,
    ) {
        let Self { vhost, exchange, mut message, .. } = self;
        let discard = || {
            let exchange = Resource::exchange(&vhost, &exchange);
            broker.shard.discards.note(Discard::DelayedUnroutable, 1, exchange);
        };
        if broker
            .catalog
            .read()
            .vhosts
            .get(&vhost)
            .is_none_or(|it| it.created > message.published())
        {
            return discard();
        }
        // As in RabbitMQ's plugin, the sign says that the delay is over.
        if let Some(delay) = message.properties().delay().filter(|_| self.is_delay) {
            message = message.with_header(DELAY, Value::Integer(-delay));
        }
        let mut parts = message.parts();
        parts.published = now;
        let message = Message::new(&parts);
        let is_put_off = |batch: &mut Batch| {
            let found = broker.find_queues(&vhost, &exchange, &message, None);
            found.is_ok_and(|it| it.puts_off([&vhost, &exchange], &message, now, batch))
        };
        if broker.cluster().is_some() && is_put_off(batch) {
            return;
        } else if !self.is_delay {
            broker.retain_if_asked(&vhost, &message, None, batch);
        }
        let Ok(found) = broker.find_queues(&vhost, &exchange, &message, None) else {
            return discard();
        };
        if found.is_empty() && !message.is_retained() {
            discard();
        }
        found.show(&mut Lookout::new("delay"), &message, now);
        found.postpone(&vhost, &message, now, batch);
        if !found.queues.is_empty() {
            let priority = message.properties().priority;
            batch.push(
                &Queues::new(found.queues),
                message,
                Treatment { priority, after_sync, insists: true },
            );
        }
    }
}
