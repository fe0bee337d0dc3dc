//! Deliveries at QoS 1 and 2 that the client has not finished acknowledging, by packet id.

use std::collections::VecDeque;
use std::num::NonZeroU32;

use bytes::BufMut;
use hashbrown::HashMap;

use crate::codec::{Cursor, Malformed, Put, utf8};
use crate::{ConsumerId, Message, Qos};

/// A message as one client is to get it.
#[derive(Debug, Clone)]
pub struct Publication {
    pub message: Message,
    /// Set if the filter that brought the message would not match its own topic.
    pub topic: Option<Box<str>>,
    pub qos: Qos,
    pub retain: bool,
    pub subscription_ids: Vec<NonZeroU32>,
}

pub(super) struct Flight {
    /// Flights are resent in this order.
    pub order: u64,
    /// `None` once the client has received it at QoS 2, and only the release is outstanding.
    pub publication: Option<Publication>,
    pub custody: Custody,
}

/// Who would still have a flight's message after a crash.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Custody {
    /// A queue, where it is unsettled under this serial.
    Queue(ConsumerId, u64),
    /// The flight's own entry.
    Entry,
    Nobody,
}

impl Flight {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_u64(self.order);
        if let Some(Publication { message, topic, qos, retain, subscription_ids }) =
            &self.publication
        {
            out.extend([*qos as u8, (*retain).into()]);
            out.put_varint(subscription_ids.len() as u64);
            subscription_ids.iter().for_each(|id| out.put_u32(id.get()));
            out.put_varbytes(message.as_bytes());
            topic.iter().for_each(|topic| out.put_varbytes(topic.as_bytes()));
        }
        out
    }

    pub(super) fn decode(mut input: Cursor) -> Result<Self, Malformed> {
        let mut flight = Self { order: input.u64()?, publication: None, custody: Custody::Entry };
        if !input.is_empty() {
            let (qos, retain) = (Qos::from_level(input.u8()?).ok_or(Malformed)?, input.u8()? != 0);
            let ids = (0..input.varint()?).map(|_| NonZeroU32::new(input.u32()?).ok_or(Malformed));
            let subscription_ids = ids.collect::<Result<_, _>>()?;
            let message = Message::decode(input.bytes()?)?;
            let topic = if input.is_empty() { None } else { Some(utf8(input.bytes()?)?.into()) };
            flight.publication =
                Some(Publication { message, topic, qos, retain, subscription_ids });
        }
        Ok(flight)
    }
}

/// Boxed, since many sessions are never sent anything above QoS 0.
#[derive(Default)]
pub(super) struct Flights(Option<Box<Board>>);

#[derive(Default)]
struct Board {
    by_id: HashMap<u16, Flight>,
    /// Those that the present connection has not been sent yet.
    to_resend: VecDeque<u16>,
    last_id: u16,
    last_order: u64,
}

impl Flights {
    /// How many count against the present connection's window.
    pub(super) fn in_transit(&self) -> usize {
        self.0.as_ref().map_or(0, |board| board.by_id.len() - board.to_resend.len())
    }

    /// How many of them have a message that the client has not acknowledged.
    pub(super) fn unacknowledged(&self) -> usize {
        let flights = self.0.iter().flat_map(|board| board.by_id.values());
        flights.filter(|flight| flight.publication.is_some()).count()
    }

    /// Sorted, so that what is logged does not depend on the order of a hash map.
    pub(super) fn ids(&self) -> impl Iterator<Item = u16> + use<> {
        let mut ids: Vec<_> = self.0.iter().flat_map(|board| board.by_id.keys()).copied().collect();
        ids.sort_unstable();
        ids.into_iter()
    }

    pub(super) fn get(&mut self, id: u16) -> Option<&mut Flight> {
        self.0.as_mut()?.by_id.get_mut(&id)
    }

    pub(super) fn are_all_sent(&self) -> bool {
        self.0.as_ref().is_none_or(|board| board.to_resend.is_empty())
    }

    /// The next to resend. A PUBLISH has to wait until the window `has_room`.
    pub(super) fn next_to_resend(&mut self, has_room: bool) -> Option<u16> {
        let Board { by_id, to_resend, .. } = self.0.as_deref_mut()?;
        to_resend.pop_front_if(|id| has_room || by_id[&*id].publication.is_none())
    }

    /// An id that is free. There is one, since a window holds no more than there are ids.
    pub(super) fn next_id(&mut self) -> u16 {
        let board = self.0.get_or_insert_default();
        loop {
            board.last_id = board.last_id % u16::MAX + 1;
            if !board.by_id.contains_key(&board.last_id) {
                return board.last_id;
            }
        }
    }

    pub(super) fn add(
        &mut self,
        id: u16,
        publication: Option<Publication>,
        custody: Custody,
    ) -> &mut Flight {
        let board = self.0.get_or_insert_default();
        board.last_order += 1;
        let flight = Flight { order: board.last_order, publication, custody };
        board.by_id.entry(id).insert(flight).into_mut()
    }

    pub(super) fn remove(&mut self, id: u16) -> Option<Flight> {
        let board = self.0.as_mut()?;
        board.to_resend.retain(|it| *it != id);
        board.by_id.remove(&id)
    }

    pub(super) fn recover(&mut self, id: u16, flight: Flight) {
        let board = self.0.get_or_insert_default();
        board.last_order = board.last_order.max(flight.order);
        board.by_id.insert(id, flight);
    }

    /// For a new connection. What a queue had in its custody has gone back to that queue.
    pub(super) fn start_over(&mut self) {
        let Some(Board { by_id, to_resend, .. }) = self.0.as_deref_mut() else { return };
        by_id.retain(|_, flight| !matches!(flight.custody, Custody::Queue(..)));
        let mut ids: Vec<_> = by_id.keys().copied().collect();
        // Releases first, since they must not wait for the window.
        ids.sort_by_key(|id| (by_id[id].publication.is_some(), by_id[id].order, *id));
        *to_resend = ids.into();
    }
}
