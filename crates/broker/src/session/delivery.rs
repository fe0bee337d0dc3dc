//! Sending a session's messages, and following each to its last acknowledgement.
//!
//! A message at QoS 1 stays in its queue's custody. One at QoS 2 moves into the session, with its
//! packet id and in one append, before it is sent: after a crash it goes out again under that id.

use super::flights::{Custody, Flight};
use super::subscriptions::topic_in_group;
use super::{Filter, Publication, Session};
use crate::entry::Kind;
use crate::routing::Pattern;
use crate::{ConsumerId, Discard, Message, Outcome, Qos, Supply, Ticket, Timestamp};

/// The connection, as a session writes to it.
pub trait Sink {
    fn has_room(&self) -> bool;

    /// Returns false if the client cannot take a packet that large. It then counts as delivered.
    fn publish(&mut self, publication: &Publication, sending: Sending) -> bool;

    /// As [`publish`](Self::publish), at QoS 0 and with no flag or subscription identifier.
    fn publish_plain(&mut self, message: &Message, now: Timestamp) -> bool;

    /// Sends a PUBREL again.
    fn release(&mut self, id: u16);
}

#[derive(Debug, Clone, Copy)]
pub struct Sending {
    /// Zero at QoS 0.
    pub id: u16,
    pub duplicate: bool,
    /// The packet must not leave before this is safe.
    pub after: Option<Ticket>,
    pub now: Timestamp,
}

/// Somebody deleted a queue that the session needs. Connecting again makes it anew.
#[derive(Debug)]
pub struct QueueDeleted;

impl Session<'_> {
    /// Sends what is due, as far as the sink and the window have room.
    pub fn deliver(&mut self, sink: &mut impl Sink) -> Result<(), QueueDeleted> {
        let is_current = self.resend(sink) && self.send_retained(sink);
        let is_behind = !is_current || self.connection.precedence.is_some();
        let mut has_caught_up = std::mem::replace(&mut self.connection.is_catching_up, is_behind);
        let (inbox, qos0) = (self.connection.link.inbox.clone(), self.connection.own[0]);
        if let Some(consumer) = qos0.filter(|_| is_current && is_behind && sink.has_room()) {
            has_caught_up = true;
            self.send_collected(consumer, true, sink)?;
        }
        loop {
            let is_open = is_current && self.connection.precedence.is_none();
            if is_open && (std::mem::take(&mut has_caught_up) || self.room() > 0) {
                self.connection.link.feed_starved();
            }
            let Some(consumer) = sink.has_room().then(|| inbox.next_ready()).flatten() else {
                return Ok(());
            };
            self.send_collected(consumer, is_open || (is_current && Some(consumer) == qos0), sink)?;
        }
    }

    /// The client's PUBACK, PUBREC with an error, or PUBCOMP, for a flight at that `stage`: the
    /// QoS of its PUBLISH, or `None` after its PUBREL. Returns whether there was such a flight.
    pub fn complete(&mut self, id: u16, stage: Option<Qos>) -> bool {
        let is_at_stage =
            |flight: &mut Flight| flight.publication.as_ref().map(|it| it.qos) == stage;
        let is_known = self.state.flights.get(id).is_some_and(is_at_stage);
        if is_known && let Some(flight) = self.state.flights.remove(id) {
            self.discharge(id, flight.custody);
        }
        is_known
    }

    /// The client's PUBREC. Returns whether `id` is in flight at QoS 2. The PUBREL goes behind a
    /// ticket, because after it the message must never be sent again.
    pub fn received(&mut self, id: u16) -> bool {
        match self.state.flights.get(id).map(|flight| flight.publication.as_ref().map(|it| it.qos))
        {
            Some(Some(Qos::ExactlyOnce)) => {
                self.state.flights.remove(id);
                self.keep(id, None);
                true
            }
            stage => stage == Some(None),
        }
    }

    /// Takes the flights that `from` picks out of their queues' custody and into the session's.
    pub(super) fn park(&mut self, from: impl Fn(ConsumerId) -> bool) {
        let (state, link) = (&mut *self.state, &mut self.connection.link);
        for id in state.flights.ids() {
            let Some(flight) = state.flights.get(id) else { continue };
            match flight.custody {
                Custody::Queue(consumer, serial) if from(consumer) => {
                    link.settle(consumer, serial..serial + 1, Outcome::Acknowledge);
                }
                Custody::Nobody => {}
                Custody::Queue(..) | Custody::Entry => continue,
            }
            flight.custody = if state.is_stored { Custody::Entry } else { Custody::Nobody };
            if state.is_stored {
                link.records()
                    .put(&state.client.key_of(Kind::Flight, &id.to_be_bytes()), &flight.encode());
            }
        }
    }

    /// What was sent under earlier rights is not sent again to a user who may not read it.
    pub(super) fn drop_unreadable_flights(&mut self) {
        let filters = self.state.subscriptions.iter().filter_map(|(it, _)| Filter::parse(it));
        let patterns = filters.map(|it| Pattern::Filter(it.topics));
        let Some(filter) = self.connection.link.topic_filter(patterns) else { return };
        for id in self.state.flights.ids() {
            let publication = self.state.flights.get(id).and_then(|it| it.publication.as_ref());
            if let Some(qos) = publication.filter(|it| !filter.admits(&it.message)).map(|it| it.qos)
            {
                self.complete(id, Some(qos));
                self.note_discard(Discard::Forbidden);
            }
        }
    }

    /// How many more messages the subscriptions of a lane may be sent now.
    pub(super) fn room_at(&self, lane: usize) -> usize {
        if lane == 0 { usize::MAX } else { self.room() }
    }

    fn room(&self) -> usize {
        usize::from(self.connection.window).saturating_sub(self.state.flights.in_transit())
    }

    /// Returns whether nothing is left to resend.
    fn resend(&mut self, sink: &mut impl Sink) -> bool {
        while sink.has_room()
            && let has_room = self.room() > 0
            && let Some(id) = self.state.flights.next_to_resend(has_room)
        {
            let sending =
                Sending { id, duplicate: true, after: None, now: self.connection.link.now() };
            match self.state.flights.get(id).and_then(|flight| flight.publication.as_ref()) {
                Some(publication) if !sink.publish(publication, sending) => {
                    let stage = Some(publication.qos);
                    self.complete(id, stage);
                    self.note_discard(Discard::TooLarge);
                }
                Some(_) => {}
                None => sink.release(id),
            }
        }
        self.state.flights.are_all_sent()
    }

    /// Unless it `may_send` the consumer takes nothing, so its queue deals to others.
    fn send_collected(
        &mut self,
        consumer: ConsumerId,
        may_send: bool,
        sink: &mut impl Sink,
    ) -> Result<(), QueueDeleted> {
        let lane = self.connection.own.iter().position(|own| *own == Some(consumer));
        let group = self.connection.shared.get(&consumer).cloned();
        let shared = group.as_ref().and_then(|it| self.state.subscriptions.get(it));
        let group = group.as_deref().and_then(Filter::parse);
        let Some(lane) = lane.or(shared.map(|options| options.lane())) else { return Ok(()) };
        let limit = if may_send { self.room_at(lane) } else { 0 };
        let collected = self.connection.link.collect(consumer, limit);
        if collected.supply == Supply::Ended {
            return Err(QueueDeleted);
        }
        let (acknowledges, now) = (lane > 0 || shared.is_some(), self.connection.link.now());
        if may_send && !acknowledges {
            self.note_qos0_progress(collected.deliveries.len());
        }
        for (serial, delivery) in (collected.first_serial..).zip(collected.deliveries) {
            if !acknowledges && self.state.subscriptions.leave_plain(&delivery.message) {
                if !sink.publish_plain(&delivery.message, now) {
                    self.note_discard(Discard::TooLarge);
                }
                continue;
            }
            let publication = match shared.zip(group) {
                Some((options, filter)) => {
                    let topic = topic_in_group(filter, &delivery.message);
                    Publication { topic, ..options.apply(delivery.message) }
                }
                None => {
                    self.state.subscriptions.apply(lane, delivery.message, &self.state.client.id)
                }
            };
            let custody =
                if acknowledges { Custody::Queue(consumer, serial) } else { Custody::Nobody };
            self.send(publication, custody, sink);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn send(
        &mut self,
        publication: Publication,
        custody: Custody,
        sink: &mut impl Sink,
    ) {
        let (qos, now) = (publication.qos, self.connection.link.now());
        let id = if qos == Qos::AtMostOnce { 0 } else { self.state.flights.next_id() };
        let after = (qos == Qos::ExactlyOnce && self.state.is_stored)
            .then(|| self.connection.link.ticket());
        let is_sent = sink.publish(&publication, Sending { id, duplicate: false, after, now });
        if !is_sent {
            self.note_discard(Discard::TooLarge);
        }
        match qos {
            Qos::AtLeastOnce if is_sent => {
                _ = self.state.flights.add(id, Some(publication), custody)
            }
            Qos::ExactlyOnce if is_sent => {
                self.keep(id, Some(publication));
                self.discharge(id, custody);
            }
            _ => self.discharge(id, custody),
        }
    }

    #[cold]
    fn note_discard(&self, reason: Discard) {
        self.connection.link.broker().shard.discards.note(reason, 1, &self.state.client);
    }

    /// Adds a flight that is in the session's own custody.
    fn keep(&mut self, id: u16, publication: Option<Publication>) {
        let key = self.state.stored_key(Kind::Flight, &id.to_be_bytes());
        let custody = if key.is_some() { Custody::Entry } else { Custody::Nobody };
        let flight = self.state.flights.add(id, publication, custody);
        if let Some(key) = key {
            self.connection.link.records().put(&key, &flight.encode());
        }
    }

    #[inline]
    fn discharge(&mut self, id: u16, custody: Custody) {
        let link = &mut self.connection.link;
        match custody {
            Custody::Queue(consumer, serial) => {
                link.settle(consumer, serial..serial + 1, Outcome::Acknowledge)
            }
            Custody::Entry => {
                link.records().delete(&self.state.client.key_of(Kind::Flight, &id.to_be_bytes()))
            }
            Custody::Nobody => {}
        }
    }
}
