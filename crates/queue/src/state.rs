//! A queue as a state machine, with no lock, socket or clock.

use std::ops::Range;
use std::sync::Arc;

use ferrymq_message::Timestamp;
use ferrymq_store::{Id, Page, Target};
use ferrymq_task::Uptime;

use crate::backlog::Backlog;
use crate::backlog::reads::ReadReason;
use crate::collected::{Collected, ConsumerStatus};
use crate::consumer::{Consumer, ConsumerRole, ReadCursor};
use crate::consumer_options::ConsumerOptions;
use crate::consumer_ref::{ConsumerSlot, ConsumerWaker};
use crate::consumers::Consumers;
use crate::dead_letter::{DeadLetter, DeadLetterReason, DeadLetters};
use crate::delivery::{Delivery, Outcome, QueueCounts};
use crate::discards::Discard;
use crate::effects::Effects;
use crate::lane_id::split_lane_id;
use crate::page_request::PageRequest;
use crate::queue_meter::QueueMeter;
use crate::queue_type::QueueType;
use crate::rules::QueueRules;
use crate::run::{Enqueued, MessageRun};
use crate::selection::Selection;
use crate::spec::{QueueIdentity, QueueSpec};
use crate::stats::Stat;
use crate::stored::StoredQueue;
use crate::stream::Stream;
use crate::stream::reader::Reader;
use crate::tally::Volume;

pub(crate) const EVERY_SERIAL: Range<u64> = 0..u64::MAX;
/// What consumers hold counts against the budget in steps of this, so that a queue with a few small
/// messages in flight never writes to what all threads share.
const CONSUMERS_MEMORY_STEP: usize = 4 << 10;

pub(crate) struct QueueState {
    pub contents: Contents,
    pub consumers: Consumers,
    pub rules: Arc<QueueRules>,
    /// Whether a read is under way. There is never more than one.
    is_reading: bool,
    /// When the queue was last declared, or last had a consumer.
    pub last_used: Uptime,
    pub meter: QueueMeter,
    has_lost_consumer: bool,
    /// Whether the last requeue was a client's, and not an operator's.
    pub has_client_requeued: bool,
    pub is_deleted: bool,
}

pub(crate) enum Contents {
    Backlog(Backlog),
    Stream(Box<Stream>),
}

/// A read of the log, which comes back to [`QueueState::finish_read`] with its page.
pub(crate) struct QueueRead {
    pub request: PageRequest,
    read_for: ReadFor,
}

enum ReadFor {
    Backlog(ReadReason),
    Retention,
    Consumer(ConsumerSlot),
}

impl QueueState {
    pub(crate) fn new(identity: &QueueIdentity, now: Uptime) -> Self {
        Self {
            contents: match identity.spec.queue_type() {
                QueueType::Stream => Contents::Stream(Box::default()),
                _ => Contents::Backlog(Backlog::new(identity)),
            },
            consumers: Consumers::default(),
            rules: Arc::default(),
            is_reading: false,
            last_used: now,
            meter: QueueMeter::default(),
            has_lost_consumer: false,
            has_client_requeued: false,
            is_deleted: false,
        }
    }

    pub(crate) fn recover(&mut self, stored: StoredQueue, now: Timestamp) {
        match &mut self.contents {
            Contents::Backlog(backlog) => backlog.recover(stored, now),
            Contents::Stream(stream) => stream.recover(&stored),
        }
    }

    pub(crate) fn first_undelivered_by_lane(&self, id: Id) -> Vec<(Id, u64)> {
        match &self.contents {
            Contents::Backlog(backlog) => backlog.first_undelivered_by_lane(id).collect(),
            Contents::Stream(_) => Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn counts(&self) -> QueueCounts {
        let messages = match &self.contents {
            Contents::Backlog(backlog) => backlog.len(),
            Contents::Stream(stream) => stream.len(),
        };
        QueueCounts { messages, consumers: self.consumers.registered() }
    }

    pub(crate) fn has_room(&self, count: u64, bytes: u64) -> bool {
        match &self.contents {
            Contents::Backlog(backlog) => backlog.has_room(count, bytes, &self.rules),
            Contents::Stream(_) => true,
        }
    }

    /// What the queue's messages take of the budget, ready or with consumers.
    #[inline]
    pub(crate) fn memory(&self) -> usize {
        self.ready_memory()
            + self.consumers.weight() / CONSUMERS_MEMORY_STEP * CONSUMERS_MEMORY_STEP
    }

    #[inline]
    pub(crate) fn ready_memory(&self) -> usize {
        match &self.contents {
            Contents::Backlog(backlog) => backlog.memory(),
            Contents::Stream(stream) => stream.weight_in_memory,
        }
    }

    /// Whether any command might have to look at very many messages that it does not hand out.
    pub(crate) fn may_take_long(&self) -> bool {
        self.consumers.test_messages()
            || matches!(&self.contents, Contents::Backlog(backlog) if backlog.may_sweep())
    }

    /// Returns whether the queue may have something to do under its new rules.
    pub(crate) fn set_rules(&mut self, rules: Arc<QueueRules>, now: Uptime) -> bool {
        if rules.expires != self.rules.expires {
            self.last_used = now;
        }
        self.consumers.set_next_timeout(Some(now));
        self.rules = rules;
        let needs_maintenance = match &self.contents {
            Contents::Backlog(backlog) => backlog.needs_maintenance(&self.rules),
            Contents::Stream(stream) => stream.len() > 0,
        };
        needs_maintenance || self.rules.expires.is_some() || !self.consumers.is_empty()
    }

    /// When the queue is to be deleted, unless it is used before.
    pub(crate) fn expires_at(&self) -> Option<Uptime> {
        self.rules
            .expires
            .filter(|_| !self.consumers.has_consumers() && !self.is_deleted)
            .map(|it| self.last_used + it)
    }

    pub(crate) fn enqueue(&mut self, run: &MessageRun, effects: &mut Effects) -> Enqueued {
        let enqueued = match &mut self.contents {
            _ if self.is_deleted => Enqueued::Accepted(None),
            Contents::Backlog(backlog) if self.consumers.drops_when_stalled(backlog.len()) => {
                effects.count(Stat::DroppedWhenStalled, run.messages.len());
                effects.count_discards(Discard::SlowSubscriber, run.messages.len() as u64);
                Enqueued::Accepted(None)
            }
            Contents::Backlog(backlog) => {
                backlog.enqueue(run, &self.rules, &mut self.consumers, effects)
            }
            Contents::Stream(stream) => Enqueued::Accepted(Some(stream.append(run, effects))),
        };
        if !matches!(enqueued, Enqueued::Refused) {
            effects.count(Stat::Published, run.messages.len());
        }
        enqueued
    }

    /// The run that went to `target` is synced, and so is every run before it.
    pub(crate) fn mark_synced(&mut self, target: Target, effects: &mut Effects) {
        match &mut self.contents {
            Contents::Backlog(backlog) => backlog.mark_synced(
                split_lane_id(target.queue).1,
                target.first,
                &self.rules,
                &mut self.consumers,
                effects,
            ),
            Contents::Stream(stream) => stream.unsynced.mark_synced(target.first),
        }
    }

    /// Ends every command: does all that is due, and says what to read from the log.
    pub(crate) fn advance(&mut self, effects: &mut Effects) -> Option<QueueRead> {
        if self.is_deleted {
            return None;
        }
        self.time_out_consumers(effects);
        if let Contents::Backlog(backlog) = &mut self.contents {
            backlog.release_delayed(&mut self.consumers, effects);
        }
        self.dispatch(effects);
        match &mut self.contents {
            Contents::Backlog(backlog) => {
                backlog.maintain(&self.rules, effects);
                backlog.evict(&self.rules, &self.consumers, effects);
            }
            Contents::Stream(stream) => {
                stream.maintain(&self.rules, self.consumers.has_consumers(), effects)
            }
        }
        if self.counts().messages == 0 {
            self.consumers.wake_gets(effects);
        }
        // Once it has expired the host deletes it, which in a cluster may wait for the write lease.
        if let Some(due) = self.expires_at().filter(|due| *due > effects.uptime) {
            effects.wake_at(due);
        }
        if let Some(due) = self.consumers.next_timeout() {
            effects.wake_at(due);
        }
        if self.is_reading {
            return None;
        }
        let (read_for, request) = self.next_read(effects)?;
        self.is_reading = true;
        Some(QueueRead { request, read_for })
    }

    pub(crate) fn finish_read(&mut self, read: QueueRead, page: Page, effects: &mut Effects) {
        let QueueRead { request, read_for } = read;
        self.is_reading = false;
        match (read_for, &mut self.contents) {
            _ if self.is_deleted => {}
            (ReadFor::Backlog(read_reason), Contents::Backlog(backlog)) => {
                backlog.finish_read(read_reason, &request, page, &self.rules, effects);
            }
            (ReadFor::Retention, Contents::Stream(stream)) => stream.finish_oldest_read(page),
            (ReadFor::Consumer(slot), contents)
                if self.consumers.find(slot).is_some_and(|it| it.awaits_page) =>
            {
                self.consumers.update(slot, |consumer| {
                    consumer.awaits_page = false;
                    match (consumer.cursor.as_deref_mut(), contents) {
                        (Some(ReadCursor::Selection(it)), Contents::Backlog(backlog)) => {
                            backlog.finish_selection_read(it, &request, page, effects);
                        }
                        (Some(ReadCursor::Reader(reader)), _) => {
                            reader.finish_read(request.span.seqs.start, page);
                        }
                        _ => {}
                    }
                });
            }
            _ => {}
        }
    }

    pub(crate) fn add_consumer(
        &mut self,
        spec: &QueueSpec,
        waker: ConsumerWaker,
        mut options: ConsumerOptions,
        first_serial: u64,
        now: Uptime,
    ) -> ConsumerSlot {
        let selector = options.selector.take();
        let cursor = match (&self.contents, options.reader.take()) {
            (Contents::Stream(stream), Some(reader)) => {
                Some(ReadCursor::Reader(Reader::new(stream, reader, selector)))
            }
            _ => Selection::new(selector.map(Arc::new), options.acl.take())
                .map(ReadCursor::Selection),
        };
        if let Some(backlog) = self.backlog() {
            backlog.mark_active(now);
        }
        let consumer = Consumer::new(waker, options, cursor, first_serial);
        self.consumers.add(consumer, spec.has_single_active_consumer())
    }

    pub(crate) fn collect(
        &mut self,
        slot: ConsumerSlot,
        limit: usize,
        effects: &mut Effects,
    ) -> Collected {
        let excess = self.consumers.update(slot, |it| it.start_collecting(limit));
        self.put_back(slot, excess);
        self.dispatch(effects);

        let ready = self.counts().messages;
        let (first_serial, deliveries) = self.consumers.update(slot, Consumer::finish_collecting);
        let spec = self.consumers.get(slot).spec;
        if let Contents::Backlog(backlog) = &mut self.contents {
            backlog.note_delivered(&deliveries, spec.acknowledges, effects);
        }
        if spec.acknowledges && !spec.has_no_timeout && !deliveries.is_empty() {
            let timeout = self.consumers.get(slot).timeout(&self.rules);
            self.consumers.update(slot, |it| it.start_timing(effects.uptime, timeout));
            let dues = [self.consumers.next_timeout(), timeout.map(|it| effects.uptime + it)];
            self.consumers.set_next_timeout(dues.into_iter().flatten().min());
        }
        let consumer = self.consumers.get(slot);
        let is_answered =
            consumer.role == ConsumerRole::Get && (ready == 0 || !deliveries.is_empty());
        let stat = consumer.spec.delivery_stat(consumer.role == ConsumerRole::Get);
        let counts = match deliveries.len() {
            0 => [(Stat::FetchedNothing, is_answered.into()), (stat, 0)],
            len => [
                (stat, len),
                (Stat::Redelivered, deliveries.own().iter().filter(|it| it.redelivered).count()),
            ],
        };
        for (stat, amount) in counts {
            effects.count(stat, amount);
        }
        let counted = Some((effects.now, counts.map(|(stat, amount)| (stat, amount as u64))));
        let status = match consumer.timed_out() {
            Some(timeout) => ConsumerStatus::TimedOut(timeout),
            None if is_answered || self.is_deleted || consumer.role == ConsumerRole::Cancelled => {
                ConsumerStatus::Ended
            }
            None => ConsumerStatus::Active,
        };
        if status == ConsumerStatus::Ended {
            self.cancel(slot, effects.uptime);
        }
        Collected { deliveries, first_serial, ready, status, counted }
    }

    /// Serials that the consumer does not hold are passed over. In a stream this only gives credit.
    /// Returns how many were acknowledged.
    pub(crate) fn settle(
        &mut self,
        slot: ConsumerSlot,
        serials: Range<u64>,
        outcome: Outcome,
        effects: &mut Effects,
    ) -> usize {
        let rules = &self.rules;
        let mut returned = Vec::new();
        let on_settled = |delivery| match (&mut self.contents, outcome) {
            (Contents::Backlog(backlog), Outcome::Acknowledge) => {
                backlog.remove_from_log(&delivery, effects)
            }
            (Contents::Backlog(backlog), Outcome::Reject) => {
                backlog.dead_letter_or_drop(delivery, DeadLetterReason::Rejected, rules, effects)
            }
            (Contents::Backlog(backlog), Outcome::Expire) => {
                backlog.dead_letter_or_drop(delivery, DeadLetterReason::Expired, rules, effects)
            }
            (Contents::Backlog(_), Outcome::RejectToDeadMessageQueue) => {
                effects.count(Stat::Rejected, 1);
                effects.dead_letters.push(DeadLetter::new(delivery, DeadLetterReason::Rejected));
            }
            (Contents::Backlog(_), Outcome::Requeue | Outcome::Return | Outcome::PutBack) => {
                returned.push(delivery)
            }
            (Contents::Stream(_), _) => {}
        };
        let settled = self.consumers.update(slot, |it| it.settle(serials, on_settled));
        if !returned.is_empty() && outcome != Outcome::PutBack {
            self.has_client_requeued = !self.consumers.get(slot).spec.is_for_operator;
        }
        if let Contents::Backlog(backlog) = &mut self.contents {
            for delivery in returned {
                match outcome {
                    Outcome::PutBack => backlog.put_back(delivery, &mut self.consumers),
                    _ => backlog.requeue(delivery, outcome, rules, &mut self.consumers, effects),
                }
            }
        }
        let acknowledged = if outcome == Outcome::Acknowledge { settled } else { 0 };
        effects.count(Stat::Acknowledged, acknowledged);
        acknowledged
    }

    /// Lets go of dead letters, since the same append takes them to where they go.
    pub(crate) fn finish_move(&mut self, letters: &DeadLetters, effects: &mut Effects) {
        if let Contents::Backlog(backlog) = &mut self.contents
            && !self.is_deleted
        {
            backlog.finish_move(letters, effects);
        }
    }

    /// The ready messages, or `None` for a stream.
    pub(crate) fn backlog(&mut self) -> Option<&mut Backlog> {
        match &mut self.contents {
            Contents::Backlog(backlog) => Some(backlog),
            Contents::Stream(_) => None,
        }
    }

    pub(crate) fn waiting_dead_letters(&self) -> u64 {
        match &self.contents {
            Contents::Backlog(backlog) => backlog.waiting_dead_letters(),
            Contents::Stream(_) => 0,
        }
    }

    /// The messages that wait to be delivered again.
    pub(crate) fn delayed(&self) -> Volume {
        match &self.contents {
            Contents::Backlog(backlog) => backlog.delayed(),
            Contents::Stream(_) => Volume::default(),
        }
    }

    /// Whether the queue has had a registered consumer, and has none now.
    pub(crate) fn has_lost_all_consumers(&self) -> bool {
        self.has_lost_consumer && self.consumers.registered() == 0 && !self.is_deleted
    }

    /// Stops dispatching to a consumer, and takes back its buffer.
    pub(crate) fn cancel(&mut self, slot: ConsumerSlot, now: Uptime) {
        let consumer = self.consumers.get(slot);
        if consumer.role != ConsumerRole::Cancelled {
            self.last_used = now;
        }
        self.has_lost_consumer |= consumer.is_registered();
        self.consumers.cancel(slot);
        self.take_back_buffer(slot);
    }

    /// Puts a consumer's buffered messages back. A read that is under way for it comes to nothing.
    pub(crate) fn take_back_buffer(&mut self, slot: ConsumerSlot) {
        let buffer = self.consumers.update(slot, |consumer| {
            consumer.awaits_page = false;
            consumer.take_buffer().into_vec()
        });
        self.put_back(slot, buffer);
    }

    pub(crate) fn purge(&mut self, effects: &mut Effects) -> u64 {
        let Contents::Backlog(backlog) = &mut self.contents else { return 0 };
        let purged = backlog.len() + backlog.delayed().messages;
        backlog.purge(&self.consumers, effects);
        purged
    }

    /// Drops all messages. The consumers find out when they next collect.
    pub(crate) fn delete(&mut self, effects: &mut Effects) {
        self.is_deleted = true;
        for slot in self.consumers.iter().map(|(slot, _)| slot).collect::<Vec<_>>() {
            self.consumers.update(slot, |consumer| {
                consumer.take_buffer();
                consumer.settle(EVERY_SERIAL, drop);
                consumer.mark_ready(effects);
            });
        }
        match &mut self.contents {
            Contents::Backlog(backlog) => backlog.delete(effects),
            Contents::Stream(stream) => stream.delete(effects),
        }
    }

    #[inline]
    fn dispatch(&mut self, effects: &mut Effects) {
        match &mut self.contents {
            _ if self.is_deleted => {}
            Contents::Backlog(backlog) => {
                backlog.dispatch(&self.rules, &mut self.consumers, effects)
            }
            Contents::Stream(stream) => {
                self.consumers.dispatch(1, effects, |cursor, _| match cursor? {
                    ReadCursor::Reader(reader) => reader.take_from(stream),
                    ReadCursor::Selection(_) => None,
                });
            }
        }
    }

    /// Takes back what was dispatched to a consumer and never collected.
    fn put_back(&mut self, slot: ConsumerSlot, deliveries: Vec<Delivery>) {
        match &mut self.contents {
            Contents::Stream(_) => self.consumers.update(slot, |consumer| {
                if let Some(ReadCursor::Reader(reader)) = consumer.cursor.as_deref_mut() {
                    reader.put_back(deliveries);
                }
            }),
            Contents::Backlog(backlog) => {
                for delivery in deliveries {
                    backlog.put_back(delivery, &mut self.consumers);
                }
            }
        }
    }

    fn next_read(&mut self, effects: &Effects) -> Option<(ReadFor, PageRequest)> {
        let for_consumer = |(slot, request)| (ReadFor::Consumer(slot), request);
        let for_backlog = |(read_reason, request)| (ReadFor::Backlog(read_reason), request);
        match &mut self.contents {
            Contents::Backlog(backlog) if !backlog.has_paged() => {
                backlog.waiting_to_read().map(for_backlog)
            }
            Contents::Backlog(backlog) => {
                let selected = |cursor: &ReadCursor| match cursor {
                    ReadCursor::Selection(selection) => {
                        backlog.selection_to_read(selection, effects)
                    }
                    ReadCursor::Reader(_) => None,
                };
                let read = backlog
                    .waiting_to_read()
                    .or_else(|| backlog.head_to_read(&self.rules, &self.consumers, effects))
                    .map(for_backlog);
                let read = read.or_else(|| self.consumers.next_to_read(selected).map(for_consumer));
                read.or_else(|| backlog.maintenance_to_read(&self.rules).map(for_backlog))
                    .inspect(|_| backlog.before_read())
            }
            Contents::Stream(stream) => {
                let unread = |cursor: &ReadCursor| match cursor {
                    ReadCursor::Reader(reader) => reader.to_read(stream),
                    ReadCursor::Selection(_) => None,
                };
                let read =
                    stream.oldest_to_read(&self.rules).map(|request| (ReadFor::Retention, request));
                read.or_else(|| self.consumers.next_to_read(unread).map(for_consumer))
            }
        }
    }

    /// Cancels the consumers that are overdue. What they hold is requeued at once, since their
    /// connections may never act again.
    fn time_out_consumers(&mut self, effects: &mut Effects) {
        let now = effects.uptime;
        if self.consumers.next_timeout().is_none_or(|due| due > now) {
            return;
        }
        let dues = self.consumers.iter().filter_map(|(slot, consumer)| {
            let timeout = consumer.timeout(&self.rules)?;
            Some((slot, timeout, consumer.oldest_unacked_at()? + timeout))
        });
        let (overdue, waiting): (Vec<_>, Vec<_>) = dues.partition(|(.., due)| *due <= now);
        self.consumers.set_next_timeout(waiting.into_iter().map(|(.., due)| due).min());
        for (slot, timeout, _) in overdue {
            self.consumers.update(slot, |consumer| {
                consumer.time_out(timeout);
                consumer.mark_ready(effects);
            });
            self.cancel(slot, now);
            self.settle(slot, EVERY_SERIAL, Outcome::Requeue, effects);
        }
    }
}
