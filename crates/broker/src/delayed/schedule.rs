//! The delayed messages of one log, in a timing wheel whose buckets are queues of the log.
//!
//! A bucket holds what is due within one span of time, in order of arrival. When a wide bucket's
//! span begins, its messages move to the 64 narrower ones within it. When the narrowest one's has
//! passed, its messages are routed. Each move is one append and all reading is sequential. Memory
//! holds nothing for any one message, and a restart reads none.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use ferrymq_message::Timestamp;
use ferrymq_message::codec::Cursor;
use ferrymq_queue::QueueContext;
use ferrymq_store::{Backlog, Id, MAX_RUN_BYTES, MAX_RUN_MESSAGES, Page, Records};
use ferrymq_task::Timer;
use parking_lot::{Mutex, MutexGuard};

use crate::delayed::message::DelayedMessage;
use crate::replication::RETRY_AFTER;

/// The narrowest span.
const TICK_MILLIS: u64 = 16;
const LEVEL_BITS: u32 = 6;
/// The widest level, whose spans are 35 years wide.
const TOP_LEVEL: u8 = 6;
/// A bucket's id has its level where a queue's has a number drawn at random.
pub(crate) const BUCKET_IDS: Range<u64> = 0..TOP_LEVEL as u64 + 1;

/// Buckets are emptied in this order: by start, and the widest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Span {
    first_tick: u64,
    levels_below_top: u8,
}

impl Span {
    fn around(tick: u64, level: u8) -> Self {
        let shift = u32::from(level) * LEVEL_BITS;
        Self { first_tick: tick >> shift << shift, levels_below_top: TOP_LEVEL - level }
    }

    pub(super) fn level(self) -> u8 {
        TOP_LEVEL - self.levels_below_top
    }

    pub(super) fn id(self) -> Id {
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

/// Starts routing what is due in a schedule.
pub(crate) type RouteDue = Arc<dyn Fn(Arc<Schedule>) + Send + Sync>;

pub(crate) struct Schedule {
    wheel: Mutex<Wheel>,
    pub context: Arc<QueueContext>,
    /// A timer calls this when the first bucket is due.
    on_due: Arc<dyn Fn() + Send + Sync>,
}

/// A bucket that is due, and that its reader has to itself. If this is dropped unfinished, as by a
/// panic, the bucket is read again later.
pub(super) struct DueBucket<'a> {
    delayed: &'a Schedule,
    pub span: Span,
    pub seqs: Range<u64>,
    is_finished: bool,
}

impl DueBucket<'_> {
    /// The messages of `page` have left the bucket.
    pub(super) fn finish(mut self, page: &Page) {
        self.is_finished = true;
        self.delayed.finish_reading(self.span, page);
    }
}

impl Drop for DueBucket<'_> {
    fn drop(&mut self) {
        if !self.is_finished {
            self.delayed.retry_reading(self.span);
        }
    }
}

#[derive(Default)]
pub(crate) struct Wheel {
    buckets: BTreeMap<Span, Range<u64>>,
    /// One sequence for all buckets, so that one that is emptied and filled again never repeats a
    /// number.
    next_seq: u64,
    messages: u64,
    /// About how much all buckets hold.
    bytes: u64,
    is_reading: bool,
    timer: Option<(Span, Timer)>,
}

impl Schedule {
    pub(super) fn new(context: Arc<QueueContext>, route_due: RouteDue) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            let on_due = move || {
                if let Some(schedule) = this.upgrade() {
                    route_due(schedule);
                }
            };
            Self { wheel: Mutex::default(), context, on_due: Arc::new(on_due) }
        })
    }

    pub(super) fn count(&self) -> u64 {
        self.wheel.lock().messages
    }

    /// About how much of the disk the messages take.
    pub(crate) fn bytes(&self) -> u64 {
        self.wheel.lock().bytes
    }

    /// Takes the buckets from among what the log held. None is read until it [resumes](Self::resume).
    pub(crate) fn recover(&self, backlogs: &mut BTreeMap<Id, Backlog>) {
        let mut wheel = self.wheel.lock();
        for (id, backlog) in backlogs.extract_if(.., |id, _| BUCKET_IDS.contains(&id.boot)) {
            wheel.next_seq = wheel.next_seq.max(backlog.seqs.end);
            wheel.messages += backlog.messages;
            wheel.bytes += backlog.bytes;
            wheel.buckets.insert(Span::around(id.serial, id.boot as u8), backlog.seqs);
        }
        wheel.is_reading = true;
    }

    pub(super) fn resume(&self) {
        let mut wheel = self.wheel.lock();
        wheel.is_reading = false;
        self.set_timer(&mut wheel);
    }

    /// Adds `messages` to their buckets. Keep the guard until `records` are appended.
    pub(crate) fn add(
        &self,
        messages: Vec<DelayedMessage>,
        records: &mut Records,
    ) -> MutexGuard<'_, Wheel> {
        let mut wheel = self.wheel.lock();
        let now = tick(self.context.timers.now());
        let encoded: Vec<_> =
            messages.iter().map(|it| (wheel.span_for(tick(it.due), now), it.encode())).collect();
        wheel.enqueue(encoded.iter().map(|(span, bytes)| (*span, &bytes[..])), records);
        self.set_timer(&mut wheel);
        wheel
    }

    /// The first bucket, if it is due and nobody is reading. Otherwise the timer waits for it.
    pub(super) fn start_reading(&self) -> Option<DueBucket<'_>> {
        let mut wheel = self.wheel.lock();
        wheel.timer = None;
        let first = wheel.buckets.first_key_value();
        let due = first
            .filter(|(span, _)| span.start() <= self.context.timers.now() && !wheel.is_reading);
        let due = due.map(|(span, seqs)| DueBucket {
            delayed: self,
            span: *span,
            seqs: seqs.clone(),
            is_finished: false,
        });
        wheel.is_reading |= due.is_some();
        self.set_timer(&mut wheel);
        due
    }

    /// Moves a page of a wide bucket to the buckets of `level`. `records` settle the page.
    pub(super) fn narrow(&self, page: &Page, level: u8, mut records: Records) {
        let due = |bytes| Timestamp(Cursor::new(bytes).u64().unwrap_or_default());
        let messages =
            page.messages.iter().map(|(_, it)| (Span::around(tick(due(it)), level), &it[..]));
        let mut wheel = self.wheel.lock();
        wheel.enqueue(messages, &mut records);
        self.context.log.append(&records);
    }

    fn finish_reading(&self, span: Span, page: &Page) {
        let mut wheel = self.wheel.lock();
        let rest = wheel.buckets.remove(&span).map(|seqs| page.next..seqs.end);
        if let Some(seqs) = rest.filter(|seqs| !seqs.is_empty()) {
            wheel.buckets.insert(span, seqs);
        }
        wheel.messages = wheel.messages.saturating_sub(page.messages.len() as u64);
        let taken = page.messages.iter().map(|(_, it)| it.len() as u64).sum();
        wheel.bytes = if wheel.buckets.is_empty() { 0 } else { wheel.bytes.saturating_sub(taken) };
        wheel.is_reading = false;
        self.set_timer(&mut wheel);
    }

    fn retry_reading(&self, span: Span) {
        let on_due = self.on_due.clone();
        let mut wheel = self.wheel.lock();
        wheel.is_reading = false;
        wheel.timer = Some((span, self.context.timers.after(RETRY_AFTER, move || on_due())));
    }

    fn set_timer(&self, wheel: &mut Wheel) {
        let first = wheel.buckets.keys().next().filter(|_| !wheel.is_reading).copied();
        if first != wheel.timer.as_ref().map(|(span, _)| *span) {
            let on_due = self.on_due.clone();
            wheel.timer =
                first.map(|span| (span, self.context.timers.set(span.start(), move || on_due())));
        }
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
        let mut bytes = 0;
        let mut count = 0;
        let is_one_run = |(span, last): &(Span, &[u8]), (next_span, next): &(Span, &[u8])| {
            bytes += last.len();
            count += 1;
            let is_same = span == next_span
                && count < MAX_RUN_MESSAGES
                && bytes + next.len() <= MAX_RUN_BYTES;
            if !is_same {
                bytes = 0;
                count = 0;
            }
            is_same
        };
        for run in messages.chunk_by(is_one_run) {
            let (span, _) = run[0];
            let first = self.next_seq;
            self.next_seq += run.len() as u64;
            self.buckets.entry(span).or_insert(first..first).end = self.next_seq;
            records.enqueue(
                &[ferrymq_store::Target { queue: span.id(), first, durable: true }],
                run.iter().map(|(_, it)| *it),
            );
        }
    }
}
