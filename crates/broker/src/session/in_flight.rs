//! Deliveries at QoS 1 and 2 that the client has not finished acknowledging, by packet id.

use std::collections::VecDeque;
use std::mem;
use std::num::NonZeroU32;

use ferrymq_message::{Message, Qos};
use ferrymq_queue::ConsumerId;
use hashbrown::HashMap;

use crate::session::in_flight_entry::{InFlightEntry, StoredMessage, StoredPublish};

/// A message as one client is to get it.
#[derive(Debug, Clone)]
pub struct OutgoingPublish {
    pub message: Message,
    /// The topic to send, if the filter that brought the message would not match its own.
    pub topic: Option<Box<str>>,
    pub qos: Qos,
    pub retain: bool,
    pub subscription_ids: Vec<NonZeroU32>,
}

/// The packet that a delivery waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Awaiting {
    Puback,
    Pubrec,
    Pubcomp,
}

/// Where a message in flight would still be after a crash.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum StoredIn {
    /// A queue, where it is unacked under this serial.
    Queue(ConsumerId, u64),
    /// The delivery's own entry in the log.
    Entry,
    Nowhere,
}

/// All that memory has of a delivery whose message is in its entry.
#[derive(Clone, Copy)]
pub(super) struct InFlightDelivery {
    pub id: u16,
    pub awaiting: Awaiting,
    /// The bytes of the message.
    pub size: u32,
    order: u64,
}

/// A delivery that has been made on the present connection.
pub(super) struct SentDelivery {
    pub delivery: InFlightDelivery,
    pub stored_in: StoredIn,
    /// This is kept only for as long as it may have to go into an entry.
    pub publication: Option<OutgoingPublish>,
}

impl SentDelivery {
    /// Lets go of the message, and gives the value of the entry that is to hold it.
    pub(super) fn move_to_entry(&mut self) -> Vec<u8> {
        self.stored_in = StoredIn::Entry;
        let publication = self.publication.take();
        let publish = publication.as_ref().map(|it| StoredPublish {
            qos: it.qos,
            retain: it.retain,
            subscription_ids: it.subscription_ids.clone(),
            message: StoredMessage::Inline(it.message.as_bytes()),
            topic: it.topic.as_deref(),
        });
        InFlightEntry { order: self.delivery.order, publish }.encode()
    }
}

#[derive(Default)]
pub(super) struct InFlightMessages {
    /// The table is boxed, since many sessions are never sent anything above QoS 0.
    table: Option<Box<InFlightTable>>,
}

#[derive(Default)]
struct InFlightTable {
    sent: HashMap<u16, SentDelivery>,
    /// What the present connection has not been sent yet. All of it has entries.
    to_resend: VecDeque<InFlightDelivery>,
    last_order: u64,
}

impl InFlightMessages {
    /// How many messages count against the present connection's window.
    pub(super) fn in_transit(&self) -> usize {
        self.table.as_ref().map_or(0, |table| table.sent.len())
    }

    /// How many messages the client has not acknowledged.
    pub(super) fn unacked(&self) -> usize {
        self.deliveries().filter(|it| it.awaiting != Awaiting::Pubcomp).count()
    }

    /// The ids, sorted so that what is logged does not depend on the order of a hash map.
    pub(super) fn ids(&self) -> impl Iterator<Item = u16> + use<> {
        let mut ids: Vec<_> = self.deliveries().map(|it| it.id).collect();
        ids.sort_unstable();
        ids.into_iter()
    }

    pub(super) fn awaiting(&self, id: u16) -> Option<Awaiting> {
        let sent = self.table.as_ref()?.sent.get(&id).map(|it| &it.delivery);
        sent.or_else(|| self.to_resend().find(|it| it.id == id)).map(|it| it.awaiting)
    }

    pub(super) fn sent(&mut self, id: u16) -> Option<&mut SentDelivery> {
        self.table.as_mut()?.sent.get_mut(&id)
    }

    pub(super) fn to_resend(&self) -> impl Iterator<Item = &InFlightDelivery> {
        self.table.iter().flat_map(|table| &table.to_resend)
    }

    /// The first that was [to be resent](Self::to_resend) has been.
    pub(super) fn note_resent(&mut self) {
        if let Some(table) = &mut self.table
            && let Some(delivery) = table.to_resend.pop_front()
        {
            let sent = SentDelivery { delivery, stored_in: StoredIn::Entry, publication: None };
            table.sent.insert(delivery.id, sent);
        }
    }

    /// The next free id, once nothing is left to resend. There is one, since a window holds no more
    /// than there are ids.
    pub(super) fn free_id_after(&self, mut id: u16) -> u16 {
        debug_assert!(self.to_resend().next().is_none());
        loop {
            id = id % u16::MAX + 1;
            if self.table.as_ref().is_none_or(|table| !table.sent.contains_key(&id)) {
                return id;
            }
        }
    }

    pub(super) fn add(
        &mut self,
        id: u16,
        awaiting: Awaiting,
        publication: Option<OutgoingPublish>,
        stored_in: StoredIn,
    ) {
        let table = self.table.get_or_insert_default();
        table.last_order += 1;
        let size = publication.as_ref().map_or(0, |it| it.message.as_bytes().len() as u32);
        let delivery = InFlightDelivery { id, awaiting, size, order: table.last_order };
        table.sent.insert(id, SentDelivery { delivery, stored_in, publication });
    }

    pub(super) fn remove(&mut self, id: u16) -> Option<StoredIn> {
        let InFlightTable { sent, to_resend, .. } = self.table.as_deref_mut()?;
        sent.remove(&id).map(|it| it.stored_in).or_else(|| {
            to_resend.remove(to_resend.iter().position(|it| it.id == id)?);
            Some(StoredIn::Entry)
        })
    }

    pub(super) fn recover(&mut self, id: u16, entry: &InFlightEntry) {
        let (awaiting, size) = match &entry.publish {
            Some(it) if it.qos == Qos::ExactlyOnce => (Awaiting::Pubrec, it.message.size()),
            Some(it) => (Awaiting::Puback, it.message.size()),
            None => (Awaiting::Pubcomp, 0),
        };
        let table = self.table.get_or_insert_default();
        table.last_order = table.last_order.max(entry.order);
        table.to_resend.push_back(InFlightDelivery { id, awaiting, size, order: entry.order });
    }

    /// Marks all that has an entry to be resent to a new connection. What a queue held has gone back
    /// to that queue.
    pub(super) fn mark_for_resend(&mut self) {
        let Some(InFlightTable { sent, to_resend, .. }) = self.table.as_deref_mut() else { return };
        let stored = mem::take(sent).into_values().filter(|it| it.stored_in == StoredIn::Entry);
        let mut deliveries: Vec<_> =
            to_resend.drain(..).chain(stored.map(|it| it.delivery)).collect();
        // Releases go first, since they must not wait for the window.
        deliveries.sort_by_key(|it| (it.awaiting != Awaiting::Pubcomp, it.order, it.id));
        deliveries.shrink_to_fit();
        *to_resend = deliveries.into();
        self.table.take_if(|table| table.to_resend.is_empty());
    }

    fn deliveries(&self) -> impl Iterator<Item = &InFlightDelivery> {
        let sent = self.table.iter().flat_map(|table| table.sent.values());
        sent.map(|it| &it.delivery).chain(self.to_resend())
    }
}
