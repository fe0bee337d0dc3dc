//! Deliveries at QoS 1 and 2 that the client has not finished acknowledging, by packet id.

use std::collections::VecDeque;
use std::num::NonZeroU32;

use bytes::BufMut;
use ferrymq_message::codec::{Cursor, Malformed, Put, utf8};
use ferrymq_message::{Message, Qos};
use ferrymq_queue::ConsumerId;
use hashbrown::HashMap;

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

pub(super) struct InFlight {
    /// Messages are resent in this order.
    pub order: u64,
    /// This is `None` once the client has received the message at QoS 2, and only the release is
    /// outstanding.
    pub publication: Option<OutgoingPublish>,
    pub stored_in: StoredIn,
}

/// Where a message in flight would still be after a crash.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum StoredIn {
    /// A queue, where it is unacked under this serial.
    Queue(ConsumerId, u64),
    /// The message's own entry in the log.
    Entry,
    Nowhere,
}

impl InFlight {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_u64(self.order);
        if let Some(OutgoingPublish { message, topic, qos, retain, subscription_ids }) =
            &self.publication
        {
            out.extend([*qos as u8, (*retain).into()]);
            out.put_varint(subscription_ids.len() as u64);
            for id in subscription_ids {
                out.put_u32(id.get());
            }
            out.put_varbytes(message.as_bytes());
            if let Some(topic) = topic {
                out.put_varbytes(topic.as_bytes());
            }
        }
        out
    }

    pub(super) fn decode(mut input: Cursor) -> Result<Self, Malformed> {
        let mut outgoing =
            Self { order: input.u64()?, publication: None, stored_in: StoredIn::Entry };
        if !input.is_empty() {
            let qos = Qos::from_level(input.u8()?).ok_or(Malformed)?;
            let retain = input.u8()? != 0;
            let ids = (0..input.varint()?).map(|_| NonZeroU32::new(input.u32()?).ok_or(Malformed));
            let subscription_ids = ids.collect::<Result<_, _>>()?;
            let message = Message::decode(input.bytes()?)?;
            let topic = if input.is_empty() { None } else { Some(utf8(input.bytes()?)?.into()) };
            outgoing.publication =
                Some(OutgoingPublish { message, topic, qos, retain, subscription_ids });
        }
        Ok(outgoing)
    }
}

/// The table is boxed, since many sessions are never sent anything above QoS 0.
#[derive(Default)]
pub(super) struct InFlightMessages(Option<Box<InFlightTable>>);

#[derive(Default)]
struct InFlightTable {
    by_id: HashMap<u16, InFlight>,
    /// The ids that the present connection has not been sent yet.
    to_resend: VecDeque<u16>,
    last_id: u16,
    last_order: u64,
}

impl InFlightMessages {
    /// How many messages count against the present connection's window.
    pub(super) fn in_transit(&self) -> usize {
        self.0.as_ref().map_or(0, |table| table.by_id.len() - table.to_resend.len())
    }

    /// How many messages the client has not acknowledged.
    pub(super) fn unacked(&self) -> usize {
        let all_outgoing = self.0.iter().flat_map(|table| table.by_id.values());
        all_outgoing.filter(|outgoing| outgoing.publication.is_some()).count()
    }

    /// The ids, sorted so that what is logged does not depend on the order of a hash map.
    pub(super) fn ids(&self) -> impl Iterator<Item = u16> + use<> {
        let mut ids: Vec<_> = self.0.iter().flat_map(|table| table.by_id.keys()).copied().collect();
        ids.sort_unstable();
        ids.into_iter()
    }

    pub(super) fn get(&mut self, id: u16) -> Option<&mut InFlight> {
        self.0.as_mut()?.by_id.get_mut(&id)
    }

    pub(super) fn are_all_sent(&self) -> bool {
        self.0.as_ref().is_none_or(|table| table.to_resend.is_empty())
    }

    /// The next to resend. A PUBLISH has to wait until the window `has_room`.
    pub(super) fn next_to_resend(&mut self, has_room: bool) -> Option<u16> {
        let InFlightTable { by_id, to_resend, .. } = self.0.as_deref_mut()?;
        to_resend.pop_front_if(|id| has_room || by_id[&*id].publication.is_none())
    }

    /// An id that is free. There is one, since a window holds no more than there are ids.
    pub(super) fn next_id(&mut self) -> u16 {
        let table = self.0.get_or_insert_default();
        loop {
            table.last_id = table.last_id % u16::MAX + 1;
            if !table.by_id.contains_key(&table.last_id) {
                return table.last_id;
            }
        }
    }

    pub(super) fn add(
        &mut self,
        id: u16,
        publication: Option<OutgoingPublish>,
        stored_in: StoredIn,
    ) -> &mut InFlight {
        let table = self.0.get_or_insert_default();
        table.last_order += 1;
        let outgoing = InFlight { order: table.last_order, publication, stored_in };
        table.by_id.entry(id).insert(outgoing).into_mut()
    }

    pub(super) fn remove(&mut self, id: u16) -> Option<InFlight> {
        let table = self.0.as_mut()?;
        table.to_resend.retain(|it| *it != id);
        table.by_id.remove(&id)
    }

    pub(super) fn recover(&mut self, id: u16, outgoing: InFlight) {
        let table = self.0.get_or_insert_default();
        table.last_order = table.last_order.max(outgoing.order);
        table.by_id.insert(id, outgoing);
    }

    /// Marks all messages to be resent to a new connection. What a queue held has gone back to that
    /// queue.
    pub(super) fn start_over(&mut self) {
        let Some(InFlightTable { by_id, to_resend, .. }) = self.0.as_deref_mut() else { return };
        by_id.retain(|_, outgoing| !matches!(outgoing.stored_in, StoredIn::Queue(..)));
        let mut ids: Vec<_> = by_id.keys().copied().collect();
        // Releases go first, since they must not wait for the window.
        ids.sort_by_key(|id| (by_id[id].publication.is_some(), by_id[id].order, *id));
        *to_resend = ids.into();
    }
}
