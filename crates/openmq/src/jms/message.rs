//! A message as a packet, both ways.

use std::borrow::Cow;
use std::io::Read;

use bytes::BufMut;
use ferrymq_message::codec::Put;
use ferrymq_net::{Body, Output};
use flate2::read::ZlibDecoder;

use super::packet::{Packet, flag};
use crate::consumers::Outgoing;
use crate::destination::{Destination, Domain};
use crate::envelope::{BodyKind, Envelope, MAX_PRIORITY};
use crate::error::{OpenMqError, Status};

const DESTINATION: u16 = 1;
const ID_OVERRIDE: u16 = 2;
const CORRELATION_ID: u16 = 3;
const REPLY_TO: u16 = 4;
const TYPE: u16 = 5;
const DESTINATION_CLASS: u16 = 6;
const REPLY_TO_CLASS: u16 = 7;
pub(super) const TRANSACTION: u16 = 8;
const DELIVERY_TIME: u16 = 10;
const DELIVERY_COUNT: u16 = 11;

/// The client reads an item's length as signed.
const MAX_ITEM_LEN: usize = i16::MAX as usize;

/// A compressed body is inflated, so that every protocol can read it.
pub(super) fn decode<'a>(
    packet: &Packet<'a>,
    kind: BodyKind,
    max_body: usize,
) -> Result<(Destination, Envelope<'a>), OpenMqError> {
    let destination =
        Destination::new(domain(packet), &packet.item_text(DESTINATION)?.unwrap_or_default())?;
    let mut envelope = Envelope {
        id: packet.message_id,
        id_override: packet.item_text(ID_OVERRIDE)?,
        kind,
        is_persistent: packet.has(flag::PERSISTENT),
        priority: packet.priority.min(MAX_PRIORITY),
        expires: packet.expires,
        delivery_time: packet.item_number(DELIVERY_TIME).unwrap_or(0),
        correlation_id: packet.item_text(CORRELATION_ID)?,
        jms_type: packet.item_text(TYPE)?,
        reply_to: reply_to(packet)?,
        properties: packet.properties.clone(),
        ..Envelope::default()
    };
    let mut body = Cow::from(packet.body);
    if packet.has(flag::COMPRESSED) {
        let mut inflated = Vec::new();
        // This reads one byte too many, so that the size check refuses a body that is too long.
        let outcome =
            ZlibDecoder::new(packet.body).take(max_body as u64 + 1).read_to_end(&mut inflated);
        outcome.map_err(|error| {
            Status::BadRequest.because(format_args!("the body cannot be inflated: {error}"))
        })?;
        body = inflated.into();
    }
    envelope.set_java_body(body, max_body);
    Ok((destination, envelope))
}

fn domain(packet: &Packet) -> Domain {
    if packet.has(flag::QUEUE) { Domain::Queue } else { Domain::Topic }
}

/// The name of the queue that a message is for, as it was written.
pub(super) fn queue_name<'a>(packet: &Packet<'a>) -> Option<&'a [u8]> {
    packet.item(DESTINATION).filter(|_| domain(packet) == Domain::Queue)
}

pub(super) fn reply_to(packet: &Packet) -> Result<Option<Destination>, OpenMqError> {
    let domain = match packet.item_text(REPLY_TO_CLASS)? {
        Some(class) if class.contains("Topic") => Domain::Topic,
        Some(_) => Domain::Queue,
        None => domain(packet),
    };
    packet.item_text(REPLY_TO)?.map(|name| Destination::new(domain, &name)).transpose()
}

pub(super) fn write(
    Outgoing { message, envelope, destination, count }: &Outgoing,
    consumer: u64,
    flags: u16,
    out: &mut Output,
) {
    let mut items = Vec::new();
    let mut put = |kind, value: &[u8]| {
        items.put_u16(kind);
        items.put_bytes16(value);
    };
    let places = [
        (DESTINATION, DESTINATION_CLASS, Some(*destination)),
        (REPLY_TO, REPLY_TO_CLASS, envelope.reply_to.as_ref()),
    ];
    for (name, class, destination) in places {
        if let Some(destination) = destination {
            put(name, destination.java_name().as_bytes());
            put(class, java_class(destination).as_bytes());
        }
    }
    for (kind, text) in [
        (ID_OVERRIDE, &envelope.id_override),
        (CORRELATION_ID, &envelope.correlation_id),
        (TYPE, &envelope.jms_type),
    ] {
        if let Some(text) = text {
            put(kind, text[..text.floor_char_boundary(MAX_ITEM_LEN)].as_bytes());
        }
    }
    if envelope.delivery_time > 0 {
        put(DELIVERY_TIME, &envelope.delivery_time.to_be_bytes());
    }
    put(DELIVERY_COUNT, &count.to_be_bytes());
    items.put_u16(0);
    let flag = |flag, is_set| flag * u16::from(is_set);
    let packet = Packet {
        kind: envelope.kind as u16,
        expires: envelope.expires,
        message_id: envelope.id,
        priority: envelope.priority,
        flags: flags
            | flag(flag::QUEUE, destination.domain == Domain::Queue)
            | flag(flag::PERSISTENT, envelope.is_persistent)
            | flag(flag::REDELIVERED, *count > 1),
        id: consumer,
        items: &items,
        properties: envelope.properties.clone(),
        body: envelope.java_body(),
    };
    out.frame_with_body(|out| packet.encode_head(out), Body::part_of(message, packet.body), &[]);
}

/// The client makes an instance of whatever is named here, so only these four ever are.
fn java_class(destination: &Destination) -> &'static str {
    match (destination.domain, destination.is_temporary()) {
        (Domain::Queue, false) => "com.sun.messaging.BasicQueue",
        (Domain::Topic, false) => "com.sun.messaging.BasicTopic",
        (Domain::Queue, true) => "com.sun.messaging.jmq.jmsclient.TemporaryQueueImpl",
        (Domain::Topic, true) => "com.sun.messaging.jmq.jmsclient.TemporaryTopicImpl",
    }
}
