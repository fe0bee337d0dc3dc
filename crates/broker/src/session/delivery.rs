//! Sending a session's messages, and following each to its last acknowledgement.
//!
//! A message at QoS 1 stays in its queue. One at QoS 2 moves into the session, with its
//! packet id and in one append, before it is sent: after a crash it goes out again under that id.

use ferrymq_message::{Message, Pattern, Qos, Timestamp};
use ferrymq_queue::{ConsumerId, ConsumerStatus, Discard, Outcome};
use ferrymq_store::EntryKind;

use crate::gateway::ticket_tracker::Ticket;
use crate::mqtt_queues::SessionQueue;
use crate::session::in_flight::{InFlight, OutgoingPublish, StoredIn};
use crate::session::locked::LockedSession;
use crate::session::subscriptions::{TopicFilter, topic_in_group};

/// The connection, as a session writes to it.
pub trait PacketSink {
    fn has_room(&self) -> bool;

    /// Sends a PUBLISH. Returns false if the client cannot take a packet that large. It then counts
    /// as delivered.
    fn publish(&mut self, publication: &OutgoingPublish, sending: Sending) -> bool;

    /// As [`publish`](Self::publish), at QoS 0 and with no flag or subscription identifier.
    fn publish_plain(&mut self, message: &Message, now: Timestamp) -> bool;

    /// Sends a PUBREL again.
    fn send_pubrel(&mut self, id: u16);
}

#[derive(Debug, Clone, Copy)]
pub struct Sending {
    /// The packet id, which is zero at QoS 0.
    pub id: u16,
    pub duplicate: bool,
    /// The packet must not leave before this is safe.
    pub after: Option<Ticket>,
    pub now: Timestamp,
}

/// A packet with which the client ends a delivery.
#[derive(Debug, Clone, Copy)]
pub enum FinalAck {
    Puback,
    PubrecWithError,
    Pubcomp,
}

/// Somebody deleted a queue that the session needs. Connecting again makes it anew.
#[derive(Debug)]
pub struct QueueDeleted;

impl LockedSession<'_> {
    /// Sends what is due, as far as the sink and the window have room.
    pub fn deliver(&mut self, sink: &mut impl PacketSink) -> Result<(), QueueDeleted> {
        let is_current = self.take_qos0_count() && self.resend(sink) && self.send_retained(sink);
        let is_behind = !is_current || self.connection.qos0_drain.is_some();
        let mut has_caught_up = std::mem::replace(&mut self.connection.is_catching_up, is_behind);
        let inbox = self.connection.gateway.inbox.clone();
        let qos0 = self.connection.own_consumer(SessionQueue::Qos0);
        if let Some(consumer) = qos0.filter(|_| is_current && is_behind && sink.has_room()) {
            has_caught_up = true;
            self.send_collected(consumer, is_current, sink)?;
        }
        loop {
            let is_open = is_current && self.connection.qos0_drain.is_none();
            if is_open && (std::mem::take(&mut has_caught_up) || self.room() > 0) {
                self.connection.gateway.resume_consumers();
            }
            let Some(consumer) = sink.has_room().then(|| inbox.next_ready()).flatten() else {
                return Ok(());
            };
            self.send_collected(consumer, is_open || (is_current && Some(consumer) == qos0), sink)?;
        }
    }

    /// Returns whether the message `id` was in flight, at the stage that `ack` ends.
    pub fn on_final_ack(&mut self, id: u16, ack: FinalAck) -> bool {
        let publish_qos = match ack {
            FinalAck::Puback => Some(Qos::AtLeastOnce),
            FinalAck::PubrecWithError => Some(Qos::ExactlyOnce),
            FinalAck::Pubcomp => None,
        };
        let is_at_stage =
            |outgoing: &mut InFlight| outgoing.publication.as_ref().map(|it| it.qos) == publish_qos;
        let is_known = self.state.in_flight.get(id).is_some_and(is_at_stage);
        if is_known {
            self.end_in_flight(id);
        }
        is_known
    }

    /// The client's PUBREC. Returns whether `id` is in flight at QoS 2. The PUBREL goes behind a
    /// ticket, because after it the message must never be sent again.
    pub fn on_pubrec(&mut self, id: u16) -> bool {
        match self
            .state
            .in_flight
            .get(id)
            .map(|outgoing| outgoing.publication.as_ref().map(|it| it.qos))
        {
            Some(Some(Qos::ExactlyOnce)) => {
                self.state.in_flight.remove(id);
                self.keep_in_session(id, None);
                true
            }
            stage => stage == Some(None),
        }
    }

    /// Takes the messages in flight that `from` picks out of their queues and into the session.
    pub(super) fn move_in_flight_to_session(&mut self, from: impl Fn(ConsumerId) -> bool) {
        let state = &mut *self.state;
        let gateway = &mut self.connection.gateway;
        for id in state.in_flight.ids() {
            let Some(outgoing) = state.in_flight.get(id) else { continue };
            match outgoing.stored_in {
                StoredIn::Queue(consumer, serial) if from(consumer) => {
                    gateway.settle(consumer, serial..serial + 1, Outcome::Acknowledge);
                }
                StoredIn::Nowhere => {}
                StoredIn::Queue(..) | StoredIn::Entry => continue,
            }
            outgoing.stored_in = if state.is_stored { StoredIn::Entry } else { StoredIn::Nowhere };
            if state.is_stored {
                gateway.records().put(
                    &state.key.entry_key_of(EntryKind::InFlight, &id.to_be_bytes()),
                    &outgoing.encode(),
                );
            }
        }
    }

    /// Gives an entry to each message in flight that is stored nowhere yet.
    pub(super) fn store_in_flight(&mut self) {
        let from_no_consumer = |_| false;
        self.move_in_flight_to_session(from_no_consumer);
    }

    /// What was sent under earlier rights is not sent again to a user who may not read it.
    pub(super) fn drop_unreadable_in_flight(&mut self) {
        let filters = self.state.subscriptions.iter().filter_map(|(it, _)| TopicFilter::parse(it));
        let patterns = filters.map(|it| Pattern::Filter(it.topics));
        let Some(acl) = self.connection.gateway.topic_acl(patterns) else { return };
        for id in self.state.in_flight.ids() {
            let publication = self.state.in_flight.get(id).and_then(|it| it.publication.as_ref());
            if publication.is_some_and(|it| !acl.allows_message(&it.message)) {
                self.end_in_flight(id);
                self.note_discard(Discard::Forbidden);
            }
        }
    }

    /// How many more messages the subscriptions of a queue may be sent now.
    pub(super) fn room_at(&self, queue: SessionQueue) -> usize {
        if queue == SessionQueue::Qos0 { usize::MAX } else { self.room() }
    }

    fn end_in_flight(&mut self, id: u16) {
        if let Some(outgoing) = self.state.in_flight.remove(id) {
            self.remove_stored(id, outgoing.stored_in);
        }
    }

    fn room(&self) -> usize {
        usize::from(self.connection.receive_maximum)
            .saturating_sub(self.state.in_flight.in_transit())
    }

    /// Resends what was in flight, and returns whether nothing is left to resend.
    fn resend(&mut self, sink: &mut impl PacketSink) -> bool {
        while sink.has_room()
            && let has_room = self.room() > 0
            && let Some(id) = self.state.in_flight.next_to_resend(has_room)
        {
            let sending =
                Sending { id, duplicate: true, after: None, now: self.connection.gateway.now() };
            match self.state.in_flight.get(id).and_then(|outgoing| outgoing.publication.as_ref()) {
                Some(publication) if !sink.publish(publication, sending) => {
                    self.end_in_flight(id);
                    self.note_discard(Discard::TooLarge);
                }
                Some(_) => {}
                None => sink.send_pubrel(id),
            }
        }
        self.state.in_flight.are_all_sent()
    }

    /// Sends what a consumer has. Unless it `may_send` it takes nothing, so its queue dispatches to
    /// others.
    fn send_collected(
        &mut self,
        consumer: ConsumerId,
        may_send: bool,
        sink: &mut impl PacketSink,
    ) -> Result<(), QueueDeleted> {
        let queue = SessionQueue::BOTH
            .into_iter()
            .find(|it| self.connection.own_consumer(*it) == Some(consumer));
        let group = self.connection.shared.get(&consumer).cloned();
        let shared = group.as_ref().and_then(|it| self.state.subscriptions.get(it));
        let group = group.as_deref().and_then(TopicFilter::parse);
        let Some(queue) = queue.or(shared.map(|options| options.queue())) else { return Ok(()) };
        let limit = if may_send { self.room_at(queue) } else { 0 };
        let collected = self.connection.gateway.collect(consumer, limit);
        if collected.status == ConsumerStatus::Ended {
            return Err(QueueDeleted);
        }
        let acknowledges = queue == SessionQueue::Qos1 || shared.is_some();
        let now = self.connection.gateway.now();
        if may_send && !acknowledges {
            self.note_qos0_progress(collected.deliveries.len());
        }
        for (serial, delivery) in (collected.first_serial..).zip(collected.deliveries) {
            if !acknowledges && self.state.subscriptions.is_plain_delivery(&delivery.message) {
                if !sink.publish_plain(&delivery.message, now) {
                    self.note_discard(Discard::TooLarge);
                }
                continue;
            }
            let publication = match shared.zip(group) {
                Some((options, filter)) => {
                    let topic = topic_in_group(filter, &delivery.message);
                    OutgoingPublish { topic, ..options.apply(delivery.message) }
                }
                None => self.state.subscriptions.apply(
                    queue,
                    delivery.message,
                    &self.state.key.client_id,
                ),
            };
            let stored_in =
                if acknowledges { StoredIn::Queue(consumer, serial) } else { StoredIn::Nowhere };
            self.send(publication, stored_in, sink);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn send(
        &mut self,
        publication: OutgoingPublish,
        stored_in: StoredIn,
        sink: &mut impl PacketSink,
    ) {
        let qos = publication.qos;
        let now = self.connection.gateway.now();
        let id = if qos == Qos::AtMostOnce { 0 } else { self.state.in_flight.next_id() };
        let after = (qos == Qos::ExactlyOnce && self.state.is_stored)
            .then(|| self.connection.gateway.ticket());
        let is_sent = sink.publish(&publication, Sending { id, duplicate: false, after, now });
        if !is_sent {
            self.note_discard(Discard::TooLarge);
        }
        match qos {
            Qos::AtLeastOnce if is_sent => {
                _ = self.state.in_flight.add(id, Some(publication), stored_in)
            }
            Qos::ExactlyOnce if is_sent => {
                self.keep_in_session(id, Some(publication));
                self.remove_stored(id, stored_in);
            }
            _ => self.remove_stored(id, stored_in),
        }
    }

    #[cold]
    fn note_discard(&self, reason: Discard) {
        self.connection.gateway.core().context.discards.note(reason, 1, &self.state.key);
    }

    /// Adds a message in flight that the session itself keeps.
    fn keep_in_session(&mut self, id: u16, publication: Option<OutgoingPublish>) {
        let key = self.state.stored_key(EntryKind::InFlight, &id.to_be_bytes());
        let stored_in = if key.is_some() { StoredIn::Entry } else { StoredIn::Nowhere };
        let outgoing = self.state.in_flight.add(id, publication, stored_in);
        if let Some(key) = key {
            self.connection.gateway.records().put(&key, &outgoing.encode());
        }
    }

    #[inline]
    fn remove_stored(&mut self, id: u16, stored_in: StoredIn) {
        let gateway = &mut self.connection.gateway;
        match stored_in {
            StoredIn::Queue(consumer, serial) => {
                gateway.settle(consumer, serial..serial + 1, Outcome::Acknowledge)
            }
            StoredIn::Entry => gateway
                .records()
                .delete(&self.state.key.entry_key_of(EntryKind::InFlight, &id.to_be_bytes())),
            StoredIn::Nowhere => {}
        }
    }
}
