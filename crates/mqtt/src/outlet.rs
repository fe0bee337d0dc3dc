//! All that goes to one client: replies in order, each once it is safe, and then deliveries.

use std::collections::HashMap;
use std::num::NonZeroU32;

use ferrymq_broker::session::{Publication, Sending, Sink};
use ferrymq_broker::{Message, Replies, Ticket, Timestamp};
use ferrymq_net::{Ending, Output};

use crate::codec::encode::{Encoder, Publish};
use crate::codec::packet::DUPLICATE;
use crate::codec::properties::{SUBSCRIPTION_ID, TOPIC_ALIAS, Value, put_property};
use crate::codec::reason::{Reason, SUCCESS};
use crate::codec::{Version, kind};
use crate::mapping::put_message_properties;

pub(crate) struct Outlet {
    pub encoder: Encoder,
    replies: Replies<Reply>,
    /// How many of the replies must go before any further PUBLISH.
    gates: usize,
    unsent_pubacks: usize,
    /// Whether the CONNACK has gone.
    pub has_accepted: bool,
    /// The first topics that the client is sent keep their aliases for the whole connection.
    aliases: Option<Box<Aliases>>,
}

struct Aliases {
    by_topic: HashMap<Box<[u8]>, u16>,
    max: u16,
}

enum Reply {
    Ack { kind: u8, id: u16, reason: Reason },
    Packet { bytes: Box<[u8]>, ending: Option<Ending> },
}

impl Outlet {
    pub(crate) fn new(encoder: Encoder, max_aliases: u16) -> Self {
        Self {
            encoder,
            replies: Replies::default(),
            gates: 0,
            unsent_pubacks: 0,
            has_accepted: false,
            aliases: (max_aliases > 0)
                .then(|| Box::new(Aliases { by_topic: HashMap::new(), max: max_aliases })),
        }
    }

    pub(crate) fn is_gated(&self) -> bool {
        self.gates > 0
    }

    pub(crate) fn is_full(&self) -> bool {
        self.replies.is_full()
    }

    pub(crate) fn unsent_pubacks(&self) -> usize {
        self.unsent_pubacks
    }

    pub(crate) fn owes_replies(&self) -> bool {
        !self.replies.is_empty()
    }

    #[inline]
    pub(crate) fn ack(&mut self, ticket: Ticket, kind: u8, id: u16, reason: Reason) {
        self.unsent_pubacks += usize::from(kind == kind::PUBACK);
        self.replies.push(ticket, Reply::Ack { kind, id, reason });
    }

    /// Queues a packet that no delivery may overtake.
    pub(crate) fn packet(&mut self, ticket: Ticket, bytes: Vec<u8>, ending: Option<Ending>) {
        self.gates += 1;
        self.replies.push(ticket, Reply::Packet { bytes: bytes.into(), ending });
    }

    pub(crate) fn send_safe_replies(&mut self, last_safe: Ticket, out: &mut Output) {
        while let Some(reply) = self.replies.pop(last_safe) {
            match reply {
                Reply::Ack { kind, id, reason } => {
                    self.unsent_pubacks -= usize::from(kind == kind::PUBACK);
                    out.frame(|out| self.encoder.ack(kind, id, reason, out))
                }
                Reply::Packet { bytes, ending } => {
                    (self.gates, self.has_accepted) = (self.gates - 1, true);
                    out.frame(|out| out.extend_from_slice(&bytes));
                    ending.into_iter().for_each(|ending| out.finish(ending));
                }
            }
        }
    }

    pub(crate) fn sink<'a, 'b>(&'a mut self, out: &'a mut Output<'b>) -> Deliveries<'a, 'b> {
        Deliveries { outlet: self, out, properties: Vec::new() }
    }
}

pub(crate) struct Deliveries<'a, 'b> {
    outlet: &'a mut Outlet,
    out: &'a mut Output<'b>,
    properties: Vec<u8>,
}

impl Sink for Deliveries<'_, '_> {
    #[inline]
    fn has_room(&self) -> bool {
        self.out.has_room() && !self.outlet.is_gated()
    }

    #[inline]
    fn publish(&mut self, publication: &Publication, sending: Sending) -> bool {
        let Publication { message, topic, qos, retain, subscription_ids } = publication;
        let flags =
            if sending.duplicate { DUPLICATE } else { 0 } | (*qos as u8) << 1 | u8::from(*retain);
        self.send(message, topic.as_deref(), flags, subscription_ids, sending)
    }

    #[inline]
    fn publish_plain(&mut self, message: &Message, now: Timestamp) -> bool {
        self.send(message, None, 0, &[], Sending { id: 0, duplicate: false, after: None, now })
    }

    fn release(&mut self, id: u16) {
        self.out.frame(|out| self.outlet.encoder.ack(kind::PUBREL, id, SUCCESS, out));
    }
}

impl Deliveries<'_, '_> {
    #[inline(always)]
    fn send(
        &mut self,
        message: &Message,
        topic: Option<&str>,
        flags: u8,
        ids: &[NonZeroU32],
        sending: Sending,
    ) -> bool {
        let foreign_topic;
        let topic = match topic.map(str::as_bytes).or(message.mqtt_topic()) {
            Some(topic) => topic,
            None => {
                foreign_topic = message.topic();
                foreign_topic.as_bytes()
            }
        };
        let publish = Publish { flags, topic, id: sending.id, properties: &[], message };
        if self.outlet.encoder.version == Version::V5 {
            self.properties.clear();
            put_message_properties(message, sending.now, &mut self.properties);
            for id in ids {
                put_property(&mut self.properties, SUBSCRIPTION_ID, Value::Number(id.get()));
            }
        }
        (self.outlet.aliases.is_some() && self.write_with_alias(publish, sending.after))
            || self.write(publish, sending.after)
    }

    /// Returns false if there is no alias to be had, or no room for one.
    fn write_with_alias(&mut self, publish: Publish, after: Option<Ticket>) -> bool {
        let Some(Aliases { by_topic, max }) = self.outlet.aliases.as_deref() else { return false };
        let known = by_topic.get(publish.topic).copied();
        let next = (by_topic.len() < usize::from(*max)).then(|| by_topic.len() as u16 + 1);
        let Some(alias) = known.or(next) else { return false };
        let without_alias = self.properties.len();
        put_property(&mut self.properties, TOPIC_ALIAS, Value::Number(alias.into()));
        let topic = if known.is_some() { &[] } else { publish.topic };
        let is_written = self.write(Publish { topic, ..publish }, after);
        self.properties.truncate(without_alias);
        if let Some(aliases) =
            self.outlet.aliases.as_mut().filter(|_| is_written && known.is_none())
        {
            aliases.by_topic.insert(topic.into(), alias);
        }
        is_written
    }

    /// Once one packet has had to wait, those behind it wait too.
    #[inline(always)]
    fn write(&mut self, publish: Publish, after: Option<Ticket>) -> bool {
        if after.is_some() || self.outlet.is_gated() {
            return self.put_off(publish, after);
        }
        let publish = Publish { properties: &self.properties, ..publish };
        self.out.frame_with_body(
            publish.message,
            #[inline(always)]
            |out| self.outlet.encoder.publish_head(publish, out),
        )
    }

    #[inline(never)]
    fn put_off(&mut self, publish: Publish, after: Option<Ticket>) -> bool {
        let mut bytes = Vec::new();
        let publish = Publish { properties: &self.properties, ..publish };
        let fits = self.outlet.encoder.publish_head(publish, &mut bytes);
        if fits {
            bytes.extend_from_slice(publish.message.body());
        }
        self.outlet.packet(after.unwrap_or_default(), bytes, None);
        fits
    }
}
