//! A queue as a state machine, with no lock, socket or clock.

use std::ops::Range;
use std::sync::Arc;

use ferrymq_store::{Id, Page, Target};

use super::backlog::{Backlog, Purpose, Stored};
use super::batch::Run;
use super::consumer::{Bell, Consumer, Place, Role};
use super::consumers::Consumers;
use super::dead_letter_move::DeadLetterMove;
use super::effects::{Death, Effects, Fetch};
use super::facts::Meter;
use super::selection::Selection;
use super::stream::{Reader, Stream};
use super::{
    Collected, Delivery, Identity, Outcome, QueueCounts, QueueType, Rules, Seat, Supply, Terms,
    arguments, split_lane_id,
};
use crate::{Discard, Figure, Timestamp, Uptime, Value};

pub(super) const EVERY_SERIAL: Range<u64> = 0..u64::MAX;

pub(super) struct Queue {
    pub contents: Contents,
    pub consumers: Consumers,
    pub rules: Arc<Rules>,
    /// Whom the one read that may be under way is for.
    reading: Option<Reading>,
    /// When it was last declared, or last had a consumer.
    pub last_used: Uptime,
    /// No consumer times out before this.
    pub next_timeout: Option<Uptime>,
    /// Made when there is first something to count.
    pub meter: Option<Box<Meter>>,
    has_lost_subscriber: bool,
    pub is_deleted: bool,
}

pub(super) enum Contents {
    Backlog(Backlog),
    Stream(Box<Stream>),
}

#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Backlog(Purpose),
    Retention,
    Consumer(Seat),
    /// Its consumer has gone.
    Nobody,
}

pub(super) enum Admission {
    Taken(Option<Logging>),
    /// The queue is full.
    Refused,
}

/// What the log has to do for a run.
pub(super) struct Logging {
    pub target: Target,
    /// [`Queue::release`] is due once it commits.
    pub held: bool,
}

impl Queue {
    pub(super) fn new(identity: &Identity, now: Uptime) -> Self {
        Self {
            contents: match identity.spec.queue_type() {
                QueueType::Stream => Contents::Stream(Box::new(Stream::new(identity.id))),
                _ => Contents::Backlog(Backlog::new(identity)),
            },
            consumers: Consumers::new(
                identity.spec.get(&arguments::SINGLE_ACTIVE).is_some_and(Value::is_true),
            ),
            rules: Arc::default(),
            reading: None,
            last_used: now,
            next_timeout: None,
            meter: None,
            has_lost_subscriber: false,
            is_deleted: false,
        }
    }

    pub(super) fn recover(&mut self, stored: Stored, now: Timestamp) {
        match &mut self.contents {
            Contents::Backlog(backlog) => backlog.recover(stored, now),
            Contents::Stream(stream) => stream.recover(&stored),
        }
    }

    pub(super) fn delivery_marks(&self) -> Vec<(Id, u64)> {
        match &self.contents {
            Contents::Backlog(backlog) => backlog.delivery_marks().collect(),
            Contents::Stream(_) => Vec::new(),
        }
    }

    pub(super) fn counts(&self) -> QueueCounts {
        let messages = match &self.contents {
            Contents::Backlog(backlog) => backlog.len(),
            Contents::Stream(stream) => stream.len(),
        };
        QueueCounts { messages, consumers: self.consumers.subscribers() }
    }

    pub(super) fn has_room(&self, count: u64, bytes: u64) -> bool {
        match &self.contents {
            Contents::Backlog(backlog) => backlog.has_room(count, bytes, &self.rules),
            Contents::Stream(_) => true,
        }
    }

    pub(super) fn resident(&self) -> usize {
        match &self.contents {
            Contents::Backlog(backlog) => backlog.resident(),
            Contents::Stream(stream) => stream.resident,
        }
    }

    /// When it is to be deleted, unless it is used before.
    pub(super) fn lease_end(&self) -> Option<Uptime> {
        self.rules
            .expires
            .filter(|_| !self.consumers.is_attended() && !self.is_deleted)
            .map(|it| self.last_used + it)
    }

    pub(super) fn enqueue(&mut self, run: &Run, effects: &mut Effects) -> Admission {
        let admission = match &mut self.contents {
            _ if self.is_deleted => Admission::Taken(None),
            Contents::Backlog(backlog) if self.consumers.sheds(backlog.len()) => {
                effects.count(Figure::Shed, run.messages.len());
                effects.count_discards(Discard::SlowSubscriber, run.messages.len() as u64);
                Admission::Taken(None)
            }
            Contents::Backlog(backlog) => {
                backlog.enqueue(run, &self.rules, &mut self.consumers, effects)
            }
            Contents::Stream(stream) => Admission::Taken(Some(stream.append(run))),
        };
        if !matches!(admission, Admission::Refused) {
            effects.count(Figure::Published, run.messages.len());
        }
        admission
    }

    /// The run that went to `target` is synced, and so is every run before it.
    pub(super) fn release(&mut self, target: Target, effects: &mut Effects) {
        match &mut self.contents {
            Contents::Backlog(backlog) => backlog.release(
                split_lane_id(target.queue).1,
                target.first,
                &self.rules,
                &mut self.consumers,
                effects,
            ),
            Contents::Stream(stream) => stream.holds.release(target.first),
        }
    }

    /// Ends every command: does all that is due, and says what to read from the log.
    pub(super) fn advance(&mut self, effects: &mut Effects) -> Option<Fetch> {
        if self.is_deleted {
            return None;
        }
        self.time_out_consumers(effects);
        self.deal(effects);
        match &mut self.contents {
            Contents::Backlog(backlog) => backlog.keep_up(&self.rules, effects),
            Contents::Stream(stream) => {
                stream.keep_up(&self.rules, self.consumers.is_attended(), effects)
            }
        }
        if self.counts().messages == 0 {
            self.consumers.ring_getters(effects);
        }
        self.lease_end().into_iter().chain(self.next_timeout).for_each(|due| effects.wake_at(due));
        let (reading, fetch) = self.reading.is_none().then(|| self.next_read(effects))??;
        self.reading = Some(reading);
        Some(fetch)
    }

    pub(super) fn finish_read(&mut self, lane: Id, start: u64, page: Page, effects: &mut Effects) {
        let (priority, reading) =
            (split_lane_id(lane).1, self.reading.take().filter(|_| !self.is_deleted));
        match (reading, &mut self.contents) {
            (Some(Reading::Backlog(purpose)), Contents::Backlog(backlog)) => {
                backlog.finish_read(purpose, priority, start, page, &self.rules, effects);
            }
            (Some(Reading::Retention), Contents::Stream(stream)) => stream.finish_oldest_read(page),
            (Some(Reading::Consumer(seat)), contents) => {
                match (self.consumers.get(seat).place.as_deref_mut(), contents) {
                    (Some(Place::Selection(it)), Contents::Backlog(backlog)) => {
                        backlog.finish_selection_read(it, priority, start, page)
                    }
                    (Some(Place::Reader(reader)), _) => reader.finish_read(start, page),
                    _ => {}
                }
            }
            _ => {}
        }
    }

    pub(super) fn add_consumer(&mut self, bell: Bell, mut terms: Terms, first_serial: u64) -> Seat {
        let selector = terms.selector.take();
        let place = match (&self.contents, terms.reading.take()) {
            (Contents::Stream(stream), Some((start, filter))) => {
                Some(Place::Reader(Reader::new(stream, start, filter, selector)))
            }
            _ => Selection::new(selector.map(Arc::new), terms.filter.take()).map(Place::Selection),
        };
        self.consumers.add(Consumer::new(bell, terms, place, first_serial))
    }

    pub(super) fn collect(&mut self, seat: Seat, limit: usize, effects: &mut Effects) -> Collected {
        let excess = self.consumers.get(seat).start_collecting(limit);
        self.put_back(seat, excess);
        self.consumers.refresh(seat);
        self.deal(effects);

        let ready = self.counts().messages;
        let consumer = self.consumers.get(seat);
        let (first_serial, deliveries) = consumer.finish_collecting();
        if let Contents::Backlog(backlog) = &mut self.contents {
            backlog.note_delivered(&deliveries, consumer.spec.acknowledges, effects);
        }
        if consumer.spec.acknowledges && !consumer.spec.is_patient && !deliveries.is_empty() {
            consumer.start_timing(effects.uptime, self.rules.consumer_timeout);
            self.next_timeout =
                self.next_timeout.or(self.rules.consumer_timeout.map(|it| effects.uptime + it));
        }
        let is_answered = consumer.role == Role::Getter && (ready == 0 || !deliveries.is_empty());
        let figure = Figure::of_delivery(consumer.role == Role::Getter, consumer.spec.acknowledges);
        let counts = match deliveries.len() {
            0 => [(Figure::FetchedNothing, is_answered.into()), (figure, 0)],
            len => [
                (figure, len),
                (Figure::Redelivered, deliveries.iter().filter(|it| it.redelivered).count()),
            ],
        };
        counts.into_iter().for_each(|(figure, amount)| effects.count(figure, amount));
        let counted = Some((effects.now, counts.map(|(figure, amount)| (figure, amount as u64))));
        let supply = match consumer.timed_out {
            Some(timeout) => Supply::TimedOut(timeout),
            None if is_answered || self.is_deleted || consumer.role == Role::Retired => {
                Supply::Ended
            }
            None => Supply::Open,
        };
        if supply == Supply::Ended {
            self.cancel(seat, effects.uptime);
        }
        self.consumers.refresh(seat);
        Collected { deliveries, first_serial, ready, supply, counted }
    }

    /// Serials that the consumer does not hold are passed over. In a stream this only gives credit.
    /// Returns how many it acknowledged.
    pub(super) fn settle(
        &mut self,
        seat: Seat,
        serials: Range<u64>,
        outcome: Outcome,
        effects: &mut Effects,
    ) -> usize {
        let (mut failed, rules) = (Vec::new(), &self.rules);
        let settled = self.consumers.get(seat).settle(serials, |delivery| {
            match (&mut self.contents, outcome) {
                (Contents::Backlog(backlog), Outcome::Acknowledge) => {
                    backlog.discard(&delivery, effects)
                }
                (Contents::Backlog(backlog), Outcome::Reject) => {
                    backlog.kill(delivery, Death::Rejected, rules, effects)
                }
                (Contents::Backlog(backlog), Outcome::Expire) => {
                    backlog.kill(delivery, Death::Expired, rules, effects)
                }
                (Contents::Backlog(_), Outcome::Abandon) => {
                    effects.count(Figure::Rejected, 1);
                    effects.dying.push((delivery, Death::Rejected));
                }
                (Contents::Backlog(_), Outcome::Requeue | Outcome::PutBack) => {
                    failed.push(delivery)
                }
                (Contents::Stream(_), _) => {}
            }
        });
        if let Contents::Backlog(backlog) = &mut self.contents {
            for delivery in failed {
                match outcome {
                    Outcome::PutBack => backlog.put_back(delivery, &mut self.consumers),
                    _ => backlog.requeue(delivery, rules, &mut self.consumers, effects),
                }
            }
        }
        self.consumers.refresh(seat);
        let acknowledged = if outcome == Outcome::Acknowledge { settled } else { 0 };
        effects.count(Figure::Acknowledged, acknowledged);
        acknowledged
    }

    /// Lets go of dead letters, since the same append takes them to where they go.
    pub(super) fn finish_move(&mut self, letters: &DeadLetterMove, effects: &mut Effects) {
        if let Contents::Backlog(backlog) = &mut self.contents
            && !self.is_deleted
        {
            backlog.finish_move(letters, effects);
        }
    }

    /// `None` for a stream.
    pub(super) fn backlog(&mut self) -> Option<&mut Backlog> {
        match &mut self.contents {
            Contents::Backlog(backlog) => Some(backlog),
            Contents::Stream(_) => None,
        }
    }

    pub(super) fn waiting_bytes(&self) -> u64 {
        match &self.contents {
            Contents::Backlog(backlog) => backlog.waiting_bytes(),
            Contents::Stream(_) => 0,
        }
    }

    pub(super) fn waiting_dead_letters(&self) -> u64 {
        match &self.contents {
            Contents::Backlog(backlog) => backlog.waiting_dead_letters(),
            Contents::Stream(_) => 0,
        }
    }

    /// Whether it has had a subscriber, and has none now.
    pub(super) fn is_abandoned(&self) -> bool {
        self.has_lost_subscriber && self.consumers.subscribers() == 0 && !self.is_deleted
    }

    /// Deals it nothing more.
    pub(super) fn cancel(&mut self, seat: Seat, now: Uptime) {
        if self.consumers.get(seat).role != Role::Retired {
            self.last_used = now;
        }
        self.has_lost_subscriber |= self.consumers.retire(seat);
        self.take_back_share(seat);
    }

    /// A read that is under way for the consumer comes to nothing.
    pub(super) fn take_back_share(&mut self, seat: Seat) {
        let share = self.consumers.get(seat).take_share();
        self.put_back(seat, share);
        if self.reading == Some(Reading::Consumer(seat)) {
            self.reading = Some(Reading::Nobody);
        }
    }

    pub(super) fn purge(&mut self, effects: &mut Effects) -> u64 {
        let Contents::Backlog(backlog) = &mut self.contents else { return 0 };
        let purged = backlog.len();
        backlog.purge(&mut self.consumers, effects);
        purged
    }

    /// Its consumers find out when they next collect.
    pub(super) fn delete(&mut self, effects: &mut Effects) {
        self.is_deleted = true;
        for (_, consumer) in self.consumers.iter_mut() {
            consumer.take_share();
            consumer.settle(EVERY_SERIAL, drop);
            consumer.ring(effects);
        }
        match &mut self.contents {
            Contents::Backlog(backlog) => backlog.delete(effects),
            Contents::Stream(stream) => stream.delete(effects),
        }
    }

    fn deal(&mut self, effects: &mut Effects) {
        match &mut self.contents {
            _ if self.is_deleted => {}
            Contents::Backlog(backlog) => backlog.deal(&self.rules, &mut self.consumers, effects),
            Contents::Stream(stream) => self.consumers.deal(1, effects, |place, _| match place? {
                Place::Reader(reader) => reader.take_from(stream),
                Place::Selection(_) => None,
            }),
        }
    }

    /// Takes back what a consumer was dealt and never saw.
    fn put_back(&mut self, seat: Seat, deliveries: Vec<Delivery>) {
        match (&mut self.contents, self.consumers.get(seat).place.as_deref_mut()) {
            (Contents::Stream(_), Some(Place::Reader(reader))) => reader.put_back(deliveries),
            (Contents::Stream(_), _) => {}
            (Contents::Backlog(backlog), _) => {
                deliveries.into_iter().for_each(|it| backlog.put_back(it, &mut self.consumers))
            }
        }
    }

    fn next_read(&mut self, effects: &Effects) -> Option<(Reading, Fetch)> {
        let for_consumer = |(seat, fetch)| (Reading::Consumer(seat), fetch);
        let for_backlog = |(purpose, fetch)| (Reading::Backlog(purpose), fetch);
        match &mut self.contents {
            Contents::Backlog(backlog) if backlog.len() == 0 => {
                backlog.waiting_to_read().map(for_backlog)
            }
            Contents::Backlog(backlog) => {
                let selected = |place: &Place| match place {
                    Place::Selection(selection) => backlog.selection_to_read(selection),
                    Place::Reader(_) => None,
                };
                let has_takers = self.consumers.has_takers();
                let read = backlog
                    .waiting_to_read()
                    .or_else(|| backlog.head_to_read(&self.rules, has_takers, effects.memory))
                    .map(for_backlog);
                let read = read.or_else(|| self.consumers.next_to_read(selected).map(for_consumer));
                read.or_else(|| backlog.upkeep_to_read(&self.rules).map(for_backlog))
                    .inspect(|_| backlog.before_read())
            }
            Contents::Stream(stream) => {
                let unread = |place: &Place| match place {
                    Place::Reader(reader) => reader.to_read(stream),
                    Place::Selection(_) => None,
                };
                let read =
                    stream.oldest_to_read(&self.rules).map(|fetch| (Reading::Retention, fetch));
                read.or_else(|| self.consumers.next_to_read(unread).map(for_consumer))
            }
        }
    }

    /// What they hold is requeued at once, since their connections may never act again.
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
            .filter_map(|(seat, it)| Some((seat, it.held_since()? + timeout)));
        let (overdue, waiting): (Vec<_>, Vec<_>) = dues.partition(|(_, due)| *due <= now);
        self.next_timeout = waiting.into_iter().map(|(_, due)| due).min();
        for (seat, _) in overdue {
            let consumer = self.consumers.get(seat);
            consumer.timed_out = Some(timeout);
            consumer.ring(effects);
            self.cancel(seat, now);
            self.settle(seat, EVERY_SERIAL, Outcome::Requeue, effects);
        }
    }
}
