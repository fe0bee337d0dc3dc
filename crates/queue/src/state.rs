//! A queue as a state machine, with no lock, socket or clock.

use std::ops::Range;
use std::sync::Arc;

use ferrymq_message::{Timestamp, Value};
use ferrymq_store::{Id, Page, Target};
use ferrymq_task::Uptime;

use crate::arguments;
use crate::backlog::Backlog;
use crate::backlog::reads::ReadReason;
use crate::consumer::{Consumer, ConsumerRole, ReadCursor};
use crate::consumer_options::ConsumerOptions;
use crate::consumer_ref::{ConsumerSlot, ConsumerWaker};
use crate::consumers::Consumers;
use crate::dead_letter::{DeadLetter, DeadLetterReason, DeadLetters};
use crate::delivery::{Collected, ConsumerStatus, Delivery, Outcome, QueueCounts};
use crate::discards::Discard;
use crate::effects::{Effects, PageRequest};
use crate::lane::split_lane_id;
use crate::queue_type::QueueType;
use crate::rules::QueueRules;
use crate::run::{Enqueued, MessageRun};
use crate::selection::Selection;
use crate::spec::QueueIdentity;
use crate::stats::{QueueMeter, Stat};
use crate::stored::StoredQueue;
use crate::stream::Stream;
use crate::stream::reader::Reader;

pub(crate) const EVERY_SERIAL: Range<u64> = 0..u64::MAX;

pub(crate) struct QueueState {
    pub contents: Contents,
    pub consumers: Consumers,
    pub rules: Arc<QueueRules>,
    /// What the read that is under way is for. There is never more than one.
    read_for: Option<ReadFor>,
    /// When the queue was last declared, or last had a consumer.
    pub last_used: Uptime,
    /// No consumer times out before this.
    pub next_timeout: Option<Uptime>,
    /// The meter is made when there is first something to count.
    pub meter: Option<Box<QueueMeter>>,
    has_lost_subscriber: bool,
    pub is_deleted: bool,
}

pub(crate) enum Contents {
    Backlog(Backlog),
    Stream(Box<Stream>),
}

#[derive(Clone, Copy, PartialEq)]
enum ReadFor {
    Backlog(ReadReason),
    Retention,
    Consumer(ConsumerSlot),
    /// The consumer that asked for the read has gone.
    Nobody,
}

impl QueueState {
    pub(crate) fn new(identity: &QueueIdentity, now: Uptime) -> Self {
        Self {
            contents: match identity.spec.queue_type() {
                QueueType::Stream => Contents::Stream(Box::new(Stream::new(identity.id))),
                _ => Contents::Backlog(Backlog::new(identity)),
            },
            consumers: Consumers::new(
                identity.spec.get(&arguments::SINGLE_ACTIVE).is_some_and(Value::is_true),
            ),
            rules: Arc::default(),
            read_for: None,
            last_used: now,
            next_timeout: None,
            meter: None,
            has_lost_subscriber: false,
            is_deleted: false,
        }
    }

    pub(crate) fn recover(&mut self, stored: StoredQueue, now: Timestamp) {
        match &mut self.contents {
            Contents::Backlog(backlog) => backlog.recover(stored, now),
            Contents::Stream(stream) => stream.recover(&stored),
        }
    }

    pub(crate) fn delivery_marks(&self) -> Vec<(Id, u64)> {
        match &self.contents {
            Contents::Backlog(backlog) => backlog.delivery_marks().collect(),
            Contents::Stream(_) => Vec::new(),
        }
    }

    pub(crate) fn counts(&self) -> QueueCounts {
        let messages = match &self.contents {
            Contents::Backlog(backlog) => backlog.len(),
            Contents::Stream(stream) => stream.len(),
        };
        QueueCounts { messages, consumers: self.consumers.subscribers() }
    }

    pub(crate) fn has_room(&self, count: u64, bytes: u64) -> bool {
        match &self.contents {
            Contents::Backlog(backlog) => backlog.has_room(count, bytes, &self.rules),
            Contents::Stream(_) => true,
        }
    }

    pub(crate) fn weight_in_memory(&self) -> usize {
        match &self.contents {
            Contents::Backlog(backlog) => backlog.weight_in_memory(),
            Contents::Stream(stream) => stream.weight_in_memory,
        }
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
            Contents::Stream(stream) => Enqueued::Accepted(Some(stream.append(run))),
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
    pub(crate) fn advance(&mut self, effects: &mut Effects) -> Option<PageRequest> {
        if self.is_deleted {
            return None;
        }
        self.time_out_consumers(effects);
        self.dispatch(effects);
        match &mut self.contents {
            Contents::Backlog(backlog) => backlog.maintain(&self.rules, effects),
            Contents::Stream(stream) => {
                stream.maintain(&self.rules, self.consumers.has_consumers(), effects)
            }
        }
        if self.counts().messages == 0 {
            self.consumers.wake_gets(effects);
        }
        if let Some(due) = self.expires_at() {
            effects.wake_at(due);
        }
        if let Some(due) = self.next_timeout {
            effects.wake_at(due);
        }
        if self.read_for.is_some() {
            return None;
        }
        let (read_for, request) = self.next_read(effects)?;
        self.read_for = Some(read_for);
        Some(request)
    }

    pub(crate) fn finish_read(&mut self, lane: Id, start: u64, page: Page, effects: &mut Effects) {
        let (_, priority) = split_lane_id(lane);
        let read_for = self.read_for.take().filter(|_| !self.is_deleted);
        match (read_for, &mut self.contents) {
            (Some(ReadFor::Backlog(read_reason)), Contents::Backlog(backlog)) => {
                backlog.finish_read(read_reason, priority, start, page, &self.rules, effects);
            }
            (Some(ReadFor::Retention), Contents::Stream(stream)) => stream.finish_oldest_read(page),
            (Some(ReadFor::Consumer(slot)), contents) => {
                match (self.consumers.get(slot).cursor.as_deref_mut(), contents) {
                    (Some(ReadCursor::Selection(it)), Contents::Backlog(backlog)) => {
                        backlog.finish_selection_read(it, priority, start, page)
                    }
                    (Some(ReadCursor::Reader(reader)), _) => reader.finish_read(start, page),
                    _ => {}
                }
            }
            _ => {}
        }
    }

    pub(crate) fn add_consumer(
        &mut self,
        waker: ConsumerWaker,
        mut options: ConsumerOptions,
        first_serial: u64,
    ) -> ConsumerSlot {
        let selector = options.selector.take();
        let cursor = match (&self.contents, options.reader.take()) {
            (Contents::Stream(stream), Some(reader)) => {
                Some(ReadCursor::Reader(Reader::new(stream, reader, selector)))
            }
            _ => Selection::new(selector.map(Arc::new), options.acl.take())
                .map(ReadCursor::Selection),
        };
        self.consumers.add(Consumer::new(waker, options, cursor, first_serial))
    }

    pub(crate) fn collect(
        &mut self,
        slot: ConsumerSlot,
        limit: usize,
        effects: &mut Effects,
    ) -> Collected {
        let excess = self.consumers.get(slot).start_collecting(limit);
        self.put_back(slot, excess);
        self.consumers.reenter_rotation(slot);
        self.dispatch(effects);

        let ready = self.counts().messages;
        let consumer = self.consumers.get(slot);
        let (first_serial, deliveries) = consumer.finish_collecting();
        if let Contents::Backlog(backlog) = &mut self.contents {
            backlog.note_delivered(&deliveries, consumer.spec.acknowledges, effects);
        }
        if consumer.spec.acknowledges && !consumer.spec.has_no_timeout && !deliveries.is_empty() {
            consumer.start_timing(effects.uptime, self.rules.consumer_timeout);
            self.next_timeout =
                self.next_timeout.or(self.rules.consumer_timeout.map(|it| effects.uptime + it));
        }
        let is_answered =
            consumer.role == ConsumerRole::Get && (ready == 0 || !deliveries.is_empty());
        let stat = consumer.spec.delivery_stat(consumer.role == ConsumerRole::Get);
        let counts = match deliveries.len() {
            0 => [(Stat::FetchedNothing, is_answered.into()), (stat, 0)],
            len => [
                (stat, len),
                (Stat::Redelivered, deliveries.iter().filter(|it| it.redelivered).count()),
            ],
        };
        for (stat, amount) in counts {
            effects.count(stat, amount);
        }
        let counted = Some((effects.now, counts.map(|(stat, amount)| (stat, amount as u64))));
        let status = match consumer.timed_out {
            Some(timeout) => ConsumerStatus::TimedOut(timeout),
            None if is_answered || self.is_deleted || consumer.role == ConsumerRole::Cancelled => {
                ConsumerStatus::Ended
            }
            None => ConsumerStatus::Active,
        };
        if status == ConsumerStatus::Ended {
            self.cancel(slot, effects.uptime);
        }
        self.consumers.reenter_rotation(slot);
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
        let settled = self.consumers.get(slot).settle(serials, |delivery| {
            match (&mut self.contents, outcome) {
                (Contents::Backlog(backlog), Outcome::Acknowledge) => {
                    backlog.remove_from_log(&delivery, effects)
                }
                (Contents::Backlog(backlog), Outcome::Reject) => backlog.dead_letter_or_drop(
                    delivery,
                    DeadLetterReason::Rejected,
                    rules,
                    effects,
                ),
                (Contents::Backlog(backlog), Outcome::Expire) => {
                    backlog.dead_letter_or_drop(delivery, DeadLetterReason::Expired, rules, effects)
                }
                (Contents::Backlog(_), Outcome::RejectToDeadMessageQueue) => {
                    effects.count(Stat::Rejected, 1);
                    effects
                        .dead_letters
                        .push(DeadLetter::new(delivery, DeadLetterReason::Rejected));
                }
                (Contents::Backlog(_), Outcome::Requeue | Outcome::PutBack) => {
                    returned.push(delivery)
                }
                (Contents::Stream(_), _) => {}
            }
        });
        if let Contents::Backlog(backlog) = &mut self.contents {
            for delivery in returned {
                match outcome {
                    Outcome::PutBack => backlog.put_back(delivery, &mut self.consumers),
                    _ => backlog.requeue(delivery, rules, &mut self.consumers, effects),
                }
            }
        }
        self.consumers.reenter_rotation(slot);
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

    pub(crate) fn waiting_bytes(&self) -> u64 {
        match &self.contents {
            Contents::Backlog(backlog) => backlog.waiting_bytes(),
            Contents::Stream(_) => 0,
        }
    }

    pub(crate) fn waiting_dead_letters(&self) -> u64 {
        match &self.contents {
            Contents::Backlog(backlog) => backlog.waiting_dead_letters(),
            Contents::Stream(_) => 0,
        }
    }

    /// Whether the queue has had a subscriber, and has none now.
    pub(crate) fn has_lost_all_subscribers(&self) -> bool {
        self.has_lost_subscriber && self.consumers.subscribers() == 0 && !self.is_deleted
    }

    /// Stops dispatching to a consumer, and takes back its buffer.
    pub(crate) fn cancel(&mut self, slot: ConsumerSlot, now: Uptime) {
        if self.consumers.get(slot).role != ConsumerRole::Cancelled {
            self.last_used = now;
        }
        self.has_lost_subscriber |= self.consumers.cancel(slot);
        self.take_back_buffer(slot);
    }

    /// Puts a consumer's buffered messages back. A read that is under way for it comes to nothing.
    pub(crate) fn take_back_buffer(&mut self, slot: ConsumerSlot) {
        let buffer = self.consumers.get(slot).take_buffer();
        self.put_back(slot, buffer);
        if self.read_for == Some(ReadFor::Consumer(slot)) {
            self.read_for = Some(ReadFor::Nobody);
        }
    }

    pub(crate) fn purge(&mut self, effects: &mut Effects) -> u64 {
        let Contents::Backlog(backlog) = &mut self.contents else { return 0 };
        let purged = backlog.len();
        backlog.purge(&mut self.consumers, effects);
        purged
    }

    /// Drops all messages. The consumers find out when they next collect.
    pub(crate) fn delete(&mut self, effects: &mut Effects) {
        self.is_deleted = true;
        for (_, consumer) in self.consumers.iter_mut() {
            consumer.take_buffer();
            consumer.settle(EVERY_SERIAL, drop);
            consumer.mark_ready(effects);
        }
        match &mut self.contents {
            Contents::Backlog(backlog) => backlog.delete(effects),
            Contents::Stream(stream) => stream.delete(effects),
        }
    }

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
                })
            }
        }
    }

    /// Takes back what was dispatched to a consumer and never collected.
    fn put_back(&mut self, slot: ConsumerSlot, deliveries: Vec<Delivery>) {
        match (&mut self.contents, self.consumers.get(slot).cursor.as_deref_mut()) {
            (Contents::Stream(_), Some(ReadCursor::Reader(reader))) => reader.put_back(deliveries),
            (Contents::Stream(_), _) => {}
            (Contents::Backlog(backlog), _) => {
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
            Contents::Backlog(backlog) if backlog.len() == 0 => {
                backlog.waiting_to_read().map(for_backlog)
            }
            Contents::Backlog(backlog) => {
                let selected = |cursor: &ReadCursor| match cursor {
                    ReadCursor::Selection(selection) => backlog.selection_to_read(selection),
                    ReadCursor::Reader(_) => None,
                };
                let has_head_consumers = self.consumers.has_head_consumers();
                let read = backlog
                    .waiting_to_read()
                    .or_else(|| {
                        backlog.head_to_read(&self.rules, has_head_consumers, effects.memory)
                    })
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
        let Some(timeout) =
            self.next_timeout.take_if(|due| *due <= now).and(self.rules.consumer_timeout)
        else {
            return;
        };
        let dues = self
            .consumers
            .iter_mut()
            .filter_map(|(slot, it)| Some((slot, it.oldest_unacked_at()? + timeout)));
        let (overdue, waiting): (Vec<_>, Vec<_>) = dues.partition(|(_, due)| *due <= now);
        self.next_timeout = waiting.into_iter().map(|(_, due)| due).min();
        for (slot, _) in overdue {
            let consumer = self.consumers.get(slot);
            consumer.timed_out = Some(timeout);
            consumer.mark_ready(effects);
            self.cancel(slot, now);
            self.settle(slot, EVERY_SERIAL, Outcome::Requeue, effects);
        }
    }
}
