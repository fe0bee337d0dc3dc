//! Sending a session's messages, and following each to its last acknowledgement.
//!
//! A message at QoS 1 stays in its queue until its connection ends. One at QoS 2 moves into an entry
//! of the session, with its packet id and in one append, before it is sent: after a crash it goes
//! out again under that id. Memory keeps no message that is in an entry.

use ferrymq_catalog::{SessionQueue, VhostTotal};
use ferrymq_message::Qos;
use ferrymq_queue::{ConsumerId, ConsumerStatus, DeliveryList, Discard, Outcome};
use ferrymq_store::EntryKind;

use crate::session::in_flight::{Awaiting, OutgoingPublish, StoredIn};
use crate::session::locked::LockedSession;
use crate::session::sink::{PacketSink, SendOptions};
use crate::session::subscriptions::{TopicFilter, topic_in_group};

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
        if self.connection.system.is_some() {
            self.send_system_topics(sink);
        }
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
            if is_open && (std::mem::take(&mut has_caught_up) || self.credit() > 0) {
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
        let awaiting = match ack {
            FinalAck::Puback => Awaiting::Puback,
            FinalAck::PubrecWithError => Awaiting::Pubrec,
            FinalAck::Pubcomp => Awaiting::Pubcomp,
        };
        let is_known = self.state.in_flight.awaiting(id) == Some(awaiting);
        if is_known {
            self.end_in_flight(id);
        }
        is_known
    }

    /// The client's PUBREC. Returns whether `id` is in flight at QoS 2. The PUBREL goes behind a
    /// ticket, because after it the message must never be sent again.
    pub fn on_pubrec(&mut self, id: u16) -> bool {
        let awaiting = self.state.in_flight.awaiting(id);
        if awaiting == Some(Awaiting::Pubrec) {
            self.state.in_flight.remove(id);
            self.keep_in_session(id, Awaiting::Pubcomp, None);
        }
        matches!(awaiting, Some(Awaiting::Pubrec | Awaiting::Pubcomp))
    }

    /// Takes the messages in flight that `from` picks out of their queues and into the session.
    pub(super) fn move_in_flight_to_session(&mut self, from: impl Fn(ConsumerId) -> bool) {
        for id in self.state.in_flight.ids() {
            let Some(sent) = self.state.in_flight.sent(id) else { continue };
            match sent.stored_in {
                StoredIn::Queue(consumer, serial) if from(consumer) => {
                    sent.stored_in = StoredIn::Nowhere;
                    self.remove_stored(id, StoredIn::Queue(consumer, serial));
                }
                StoredIn::Nowhere => {}
                StoredIn::Queue(..) | StoredIn::Entry => continue,
            }
            self.move_to_entry(id);
        }
    }

    /// Gives an entry to each message in flight that is stored nowhere yet.
    pub(super) fn store_in_flight(&mut self) {
        let from_no_consumer = |_| false;
        self.move_in_flight_to_session(from_no_consumer);
    }

    /// How many more messages the subscriptions of a queue may be sent now.
    pub(super) fn credit_for(&self, queue: SessionQueue) -> usize {
        if queue == SessionQueue::Qos0 { usize::MAX } else { self.credit() }
    }

    pub(super) fn end_in_flight(&mut self, id: u16) {
        if let Some(stored_in) = self.state.in_flight.remove(id) {
            self.remove_stored(id, stored_in);
        }
    }

    pub(super) fn credit(&self) -> usize {
        usize::from(self.connection.receive_maximum)
            .saturating_sub(self.state.in_flight.in_transit())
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
        let group =
            self.connection.groups.as_ref().and_then(|it| it.filters.get(&consumer)).cloned();
        let shared = group.as_ref().and_then(|it| self.state.subscriptions.get(it));
        let group = group.as_deref().and_then(TopicFilter::parse);
        let Some(queue) = queue.or(shared.map(|options| options.queue())) else { return Ok(()) };
        let limit = if may_send { self.credit_for(queue) } else { 0 };
        let collected = self.connection.gateway.collect(consumer, limit);
        if collected.status == ConsumerStatus::Ended {
            return Err(QueueDeleted);
        }
        let acknowledges = queue == SessionQueue::Qos1 || shared.is_some();
        if !acknowledges {
            if may_send {
                self.note_qos0_progress(collected.deliveries.len());
            }
            self.send_from_qos0_queue(&collected.deliveries, sink);
            return Ok(());
        }
        // Another member would get a message again whose settlement is lost.
        let is_strict = shared.is_some_and(|it| it.qos == Qos::ExactlyOnce)
            && collected.deliveries.messages().any(|it| it.qos() == Qos::ExactlyOnce);
        if is_strict {
            self.connection.gateway.flush();
            self.connection.gateway.make_atomic();
        }
        let mut bytes = 0;
        for (serial, delivery) in (collected.first_serial..).zip(collected.deliveries.into_vec()) {
            bytes += delivery.message.body().len();
            let publication = match shared.zip(group) {
                Some((options, filter)) => {
                    let topic = topic_in_group(filter, &delivery.message);
                    OutgoingPublish { topic, ..options.apply(delivery.message) }
                }
                None => {
                    self.state.subscriptions.apply(queue, delivery.message, &self.key.client_id)
                }
            };
            self.send(publication, StoredIn::Queue(consumer, serial), sink);
        }
        if is_strict {
            self.connection.gateway.flush();
        }
        self.count_delivered(bytes);
        Ok(())
    }

    fn send_from_qos0_queue(&mut self, deliveries: &DeliveryList, sink: &mut impl PacketSink) {
        let now = self.connection.gateway.now();
        let mut bytes = 0;
        for message in deliveries.messages() {
            bytes += message.body().len();
            if !self.state.subscriptions.is_plain_delivery(message) {
                let subscriptions = &mut self.state.subscriptions;
                let publication =
                    subscriptions.apply(SessionQueue::Qos0, message.clone(), &self.key.client_id);
                self.send(publication, StoredIn::Nowhere, sink);
            } else if !sink.publish_plain(message, now) {
                self.note_discard(Discard::TooLarge);
            }
        }
        self.count_delivered(bytes);
    }

    #[inline]
    fn count_delivered(&self, body_bytes: usize) {
        let meter = self.connection.gateway.vhost_meter();
        meter.add(VhostTotal::BodyBytesDelivered, body_bytes as u64);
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
        let id = if qos == Qos::AtMostOnce { 0 } else { self.state.next_packet_id() };
        let is_logged = || self.state.is_stored || self.connection.gateway.is_atomic();
        let after =
            (qos == Qos::ExactlyOnce && is_logged()).then(|| self.connection.gateway.ticket());
        let is_sent = sink.publish(&publication, SendOptions { id, duplicate: false, after, now });
        if !is_sent {
            self.note_discard(Discard::TooLarge);
        }
        match qos {
            Qos::AtLeastOnce if is_sent => {
                let publication = self.state.is_stored.then_some(publication);
                self.state.in_flight.add(id, Awaiting::Puback, publication, stored_in);
            }
            Qos::ExactlyOnce if is_sent => {
                self.keep_in_session(id, Awaiting::Pubrec, Some(publication));
                self.remove_stored(id, stored_in);
            }
            _ => self.remove_stored(id, stored_in),
        }
    }

    #[cold]
    pub(super) fn note_discard(&self, reason: Discard) {
        self.connection.gateway.core().context.discards.note(reason, 1, self.key);
    }

    /// Adds a message in flight that the session itself keeps.
    pub(super) fn keep_in_session(
        &mut self,
        id: u16,
        awaiting: Awaiting,
        publication: Option<OutgoingPublish>,
    ) {
        let publication = publication.filter(|_| self.state.is_stored);
        self.state.in_flight.add(id, awaiting, publication, StoredIn::Nowhere);
        self.move_to_entry(id);
    }

    /// A session that is not stored ends with its connection, and so resends nothing.
    fn move_to_entry(&mut self, id: u16) {
        if let Some(key) = self.stored_key(EntryKind::InFlight, &id.to_be_bytes())
            && let Some(sent) = self.state.in_flight.sent(id)
        {
            self.connection.gateway.records().put(&key, &sent.move_to_entry());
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
                .delete(&self.key.entry_key_of(EntryKind::InFlight, &id.to_be_bytes())),
            StoredIn::Nowhere => {}
        }
    }
}
