//! All that goes to one client: replies in order, each once it is safe, and then deliveries.

use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroU32;

use ferrymq_broker::{Gateway, OutgoingPublish, PacketSink, SendOptions, Ticket};
use ferrymq_message::{Message, Timestamp};
use ferrymq_net::{Ack, Body, Outbox, Output, ReplyKind};
use ferrymq_task::Promise;

use crate::codec::encode::{Encoder, Publish};
use crate::codec::packet::DUPLICATE;
use crate::codec::properties::{SUBSCRIPTION_ID, TOPIC_ALIAS, Value, put_property};
use crate::codec::reason::{IMPLEMENTATION_SPECIFIC_ERROR, Reason, SUCCESS};
use crate::codec::{Version, kind};
use crate::mapping::{put_bridge_path, put_message_properties};

pub(crate) struct PacketWriter {
    pub encoder: Encoder,
    pub outbox: Outbox<Acknowledgement>,
    unsent_pubacks: usize,
    /// The packet ids of the client's QoS 2 publications that await their PUBREL, in MQTT 5.
    unreleased: BTreeSet<u16>,
    has_sent_connack: bool,
    /// Whether the client is [a bridge of FerryMQ](crate::bridging).
    pub sends_bridge_path: bool,
    /// The first topics that the client is sent keep their aliases for the whole connection.
    aliases: Option<Box<Aliases>>,
}

struct Aliases {
    by_topic: HashMap<Box<[u8]>, u16>,
    max: u16,
}

/// A PUBACK, PUBREC, PUBREL or PUBCOMP.
pub(crate) struct Acknowledgement {
    kind: u8,
    id: u16,
    reason: Reason,
    /// If another node decides whether the message is taken, it has done so when the ticket is safe.
    accepted: Option<Promise>,
}

impl Ack for Acknowledgement {}

impl PacketWriter {
    pub(crate) fn new(encoder: Encoder, max_aliases: u16) -> Self {
        Self {
            encoder,
            outbox: Outbox::default(),
            unsent_pubacks: 0,
            unreleased: BTreeSet::new(),
            has_sent_connack: false,
            sends_bridge_path: false,
            aliases: (max_aliases > 0)
                .then(|| Box::new(Aliases { by_topic: HashMap::new(), max: max_aliases })),
        }
    }

    #[inline]
    pub(crate) fn holds_deliveries(&self) -> bool {
        self.outbox.holds_deliveries()
    }

    /// Counts the client's publications that MQTT 5's Receive Maximum applies to.
    #[inline]
    pub(crate) fn in_flight(&self) -> usize {
        self.unsent_pubacks + self.unreleased.len()
    }

    pub(crate) fn is_unreleased(&self, id: u16) -> bool {
        self.unreleased.contains(&id)
    }

    /// The client's PUBREL has come.
    pub(crate) fn note_pubrel(&mut self, id: u16) {
        self.unreleased.remove(&id);
    }

    pub(crate) fn has_sent_connack(&self) -> bool {
        self.has_sent_connack
    }

    #[inline]
    pub(crate) fn push_ack(&mut self, ticket: Ticket, kind: u8, id: u16, reason: Reason) {
        self.push(ticket, Acknowledgement { kind, id, reason, accepted: None });
    }

    /// Queues the PUBACK or PUBREC of a message that a queue on another node may yet refuse.
    pub(crate) fn push_pending_ack(
        &mut self,
        ticket: Ticket,
        kind: u8,
        id: u16,
        accepted: Promise,
    ) {
        self.push(ticket, Acknowledgement { kind, id, reason: SUCCESS, accepted: Some(accepted) });
    }

    #[inline(always)]
    fn push(&mut self, ticket: Ticket, ack: Acknowledgement) {
        self.unsent_pubacks += usize::from(ack.kind == kind::PUBACK);
        if ack.kind == kind::PUBREC && !ack.reason.is_error() && self.encoder.version == Version::V5
        {
            self.unreleased.insert(ack.id);
        }
        self.outbox.push_ack(ticket, ack);
    }

    /// Queues a packet that no delivery may overtake.
    pub(crate) fn push_packet(&mut self, ticket: Ticket, packet: Vec<u8>) {
        self.outbox.push(ticket, packet, ReplyKind::BeforeDeliveries);
    }

    #[inline(never)]
    fn push_publish(&mut self, ticket: Ticket, publish: Publish, len: usize) {
        let mut head = Vec::new();
        self.encoder.publish_head(publish, len, &mut head);
        self.outbox.push_delivery(ticket, head, publish.message.clone());
    }

    pub(crate) fn send_safe_replies(&mut self, gateway: &mut Gateway, out: &mut Output) {
        let encode = |Acknowledgement { kind, id, reason, accepted }, out: &mut Vec<u8>| {
            self.unsent_pubacks -= usize::from(kind == kind::PUBACK);
            if accepted.is_none_or(|it| it.has_succeeded()) {
                self.encoder.ack(kind, id, reason, out);
            } else if self.encoder.version == Version::V5 {
                if kind == kind::PUBREC {
                    self.unreleased.remove(&id);
                }
                self.encoder.ack(kind, id, IMPLEMENTATION_SPECIFIC_ERROR, out);
            }
        };
        // The first reply of all is the CONNACK.
        self.has_sent_connack |= self.outbox.send_safe_with(gateway, out, encode);
    }

    pub(crate) fn sink<'a, 'b>(&'a mut self, out: &'a mut Output<'b>) -> Deliveries<'a, 'b> {
        Deliveries { writer: self, out, properties: Vec::new() }
    }
}

pub(crate) struct Deliveries<'a, 'b> {
    writer: &'a mut PacketWriter,
    out: &'a mut Output<'b>,
    properties: Vec<u8>,
}

impl PacketSink for Deliveries<'_, '_> {
    #[inline]
    fn has_room(&self) -> bool {
        self.out.has_room() && !self.writer.holds_deliveries()
    }

    #[inline]
    fn publish(&mut self, publication: &OutgoingPublish, options: SendOptions) -> bool {
        let OutgoingPublish { message, topic, qos, retain, subscription_ids } = publication;
        let flags =
            if options.duplicate { DUPLICATE } else { 0 } | (*qos as u8) << 1 | u8::from(*retain);
        self.send(message, topic.as_deref(), flags, subscription_ids, options)
    }

    #[inline]
    fn publish_plain(&mut self, message: &Message, now: Timestamp) -> bool {
        self.send(message, None, 0, &[], SendOptions { id: 0, duplicate: false, after: None, now })
    }

    fn send_pubrel(&mut self, id: u16) {
        self.out.frame(|out| self.writer.encoder.ack(kind::PUBREL, id, SUCCESS, out));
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
        options: SendOptions,
    ) -> bool {
        let foreign_topic;
        let topic = match topic.map(str::as_bytes).or(message.mqtt_topic()) {
            Some(topic) => topic,
            None => {
                foreign_topic = message.topic();
                foreign_topic.as_bytes()
            }
        };
        let publish = Publish { flags, topic, id: options.id, properties: &[], message };
        if self.writer.encoder.version == Version::V5 {
            self.properties.clear();
            put_message_properties(message, options.now, &mut self.properties);
            if self.writer.sends_bridge_path {
                put_bridge_path(message, &mut self.properties);
            }
            for id in ids {
                put_property(&mut self.properties, SUBSCRIPTION_ID, Value::Number(id.get()));
            }
        }
        (self.writer.aliases.is_some() && self.write_with_alias(publish, options.after))
            || self.write(publish, options.after)
    }

    /// Returns false if there is no alias to be had, or no room for one.
    fn write_with_alias(&mut self, publish: Publish, after: Option<Ticket>) -> bool {
        let Some(Aliases { by_topic, max }) = self.writer.aliases.as_deref() else { return false };
        let known = by_topic.get(publish.topic).copied();
        let next = (by_topic.len() < usize::from(*max)).then(|| by_topic.len() as u16 + 1);
        let Some(alias) = known.or(next) else { return false };
        let without_alias = self.properties.len();
        put_property(&mut self.properties, TOPIC_ALIAS, Value::Number(alias.into()));
        let topic = if known.is_some() { &[] } else { publish.topic };
        let is_written = self.write(Publish { topic, ..publish }, after);
        self.properties.truncate(without_alias);
        if let Some(aliases) =
            self.writer.aliases.as_mut().filter(|_| is_written && known.is_none())
        {
            aliases.by_topic.insert(topic.into(), alias);
        }
        is_written
    }

    /// Once one packet has had to wait, those behind it wait too.
    #[inline(always)]
    fn write(&mut self, publish: Publish, after: Option<Ticket>) -> bool {
        let publish = Publish { properties: &self.properties, ..publish };
        let encoder = self.writer.encoder;
        let Some(len) = encoder.publish_len(publish) else { return false };
        if after.is_some() || self.writer.holds_deliveries() {
            self.writer.push_publish(after.unwrap_or_default(), publish, len);
        } else {
            self.out.frame_with_body(
                #[inline(always)]
                |out| encoder.publish_head(publish, len, out),
                Body::of(publish.message),
                &[],
            );
        }
        true
    }
}
