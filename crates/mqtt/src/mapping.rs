//! MQTT's properties to a message's, and back.
//!
//! A message from MQTT keeps its own properties too, so between MQTT clients nothing is mapped.

use std::borrow::Cow;
use std::collections::BTreeSet;

use ferrymq_message::Value as Header;
use ferrymq_message::{
    Address, Draft, MAX_NAME_LEN, Message, MqttPublish, Properties, Qos, TableBuf, Timestamp, topic,
};

use crate::bridging;
use crate::codec::packet::IncomingPublish;
use crate::codec::properties::{self as property, Value, put_property};
use crate::codec::{as_string, is_string};

const WHOLE_TOPIC: &str = "x-mqtt-topic";
const REPLY_TOPIC: &str = "x-reply-to-topic";
const CORRELATION_ID: &str = "x-correlation-id";
/// Headers with a meaning to the broker. No user property turns into one, or comes from one.
const RESERVED: [&str; 6] = [WHOLE_TOPIC, REPLY_TOPIC, CORRELATION_ID, "x-retain", "CC", "BCC"];
/// AMQP carries all properties in one frame, so what goes beyond this stays within MQTT.
const MAX_HEADER_BYTES: usize = 120 << 10;

/// Encoded properties that have only a delivery mode.
const ONLY_TRANSIENT: &[u8] = &[0x10, 0, Properties::TRANSIENT];
const ONLY_PERSISTENT: &[u8] = &[0x10, 0, Properties::PERSISTENT];

/// Space for what a [`Draft`] cannot borrow from the packet.
#[derive(Default)]
pub(crate) struct Scratch {
    properties: Vec<u8>,
    forwarded: Vec<u8>,
    headers: TableBuf,
}

#[inline]
pub(crate) fn to_draft<'a>(
    publication: &IncomingPublish<'a>,
    now: Timestamp,
    scratch: &'a mut Scratch,
) -> Draft<'a> {
    let IncomingPublish { topic, qos, retain, payload, .. } = *publication;
    let (properties, forwarded) =
        if publication.properties.is_empty() && topic.len() <= MAX_NAME_LEN {
            (if qos == Qos::AtMostOnce { ONLY_TRANSIENT } else { ONLY_PERSISTENT }, &[][..])
        } else {
            map_properties(publication, now, scratch);
            (&scratch.properties[..], &scratch.forwarded[..])
        };
    Draft {
        address: Address::Mqtt(MqttPublish { topic, qos, retain, properties: forwarded }),
        properties,
        has_text_headers: true,
        jms: &[],
        body: payload,
    }
}

fn map_properties(publication: &IncomingPublish, now: Timestamp, scratch: &mut Scratch) {
    let mode = if publication.qos == Qos::AtMostOnce {
        Properties::TRANSIENT
    } else {
        Properties::PERSISTENT
    };
    let mut properties = Properties { delivery_mode: Some(mode), ..Properties::default() };
    let mut names = BTreeSet::new();
    let mut lifetime = None;
    let headers = &mut scratch.headers;
    headers.clear();
    let mut add_header = |name: &[u8], value: Header| {
        let (Header::Text(bytes) | Header::Bytes(bytes)) = value else { return };
        if name.len() <= MAX_NAME_LEN
            && headers.as_table().as_bytes().len() + name.len() + bytes.len() < MAX_HEADER_BYTES
        {
            headers.push(name, value);
        }
    };
    if publication.topic.len() > MAX_NAME_LEN {
        add_header(WHOLE_TOPIC.as_bytes(), Header::text(publication.topic));
    }
    scratch.forwarded.clear();
    for (id, value) in publication.properties.iter() {
        if property::FORWARDED.contains(&id) && !is_bridge_path(value) {
            put_property(&mut scratch.forwarded, id, value);
        }
        match (id, value) {
            (property::CONTENT_TYPE, Value::Text(text)) => {
                properties.content_type = Some(text).filter(|it| it.len() <= MAX_NAME_LEN)
            }
            (property::RESPONSE_TOPIC, Value::Text(name)) => {
                let key = topic::to_key(str::from_utf8(name).unwrap_or_default());
                add_header(REPLY_TOPIC.as_bytes(), Header::text(&key))
            }
            (property::CORRELATION_DATA, Value::Binary(data)) => {
                if data.len() <= MAX_NAME_LEN && is_string(data) {
                    properties.correlation_id = Some(data);
                } else {
                    add_header(CORRELATION_ID.as_bytes(), Header::Bytes(data));
                }
            }
            (property::MESSAGE_EXPIRY, Value::Number(seconds)) => {
                lifetime = Some(u64::from(seconds) * 1000)
            }
            (property::USER, Value::Pair(name, text))
                if !is_reserved(name) && names.insert(name) =>
            {
                add_header(name, Header::Text(text));
            }
            _ => {}
        }
    }
    properties.headers = (!headers.is_empty()).then(|| headers.as_table());
    let mut digits = itoa::Buffer::new();
    properties.expiration = lifetime.map(|millis| digits.format(millis).as_bytes());
    properties.timestamp = properties.expiration.map(|_| now.as_secs());
    scratch.properties.clear();
    properties.encode(&mut scratch.properties);
}

pub(crate) fn is_bridge_path(value: Value) -> bool {
    matches!(value, Value::Pair(name, _) if name == bridging::PATH.as_bytes())
}

/// A message from another protocol has all its headers as user properties anyway.
#[cold]
pub(crate) fn put_bridge_path(message: &Message, out: &mut Vec<u8>) {
    let path = message.mqtt_topic().and_then(|_| message.properties().header(bridging::PATH));
    if let Some(Header::Text(path)) = path {
        put_property(out, property::USER, Value::Pair(bridging::PATH.as_bytes(), path));
    }
}

fn is_reserved(name: &[u8]) -> bool {
    RESERVED.iter().any(|it| it.as_bytes() == name)
}

/// Writes the MQTT 5 properties that `message` has for any subscriber.
#[inline]
pub(crate) fn put_message_properties(message: &Message, now: Timestamp, out: &mut Vec<u8>) {
    if message.mqtt_topic().is_none() {
        return put_foreign_properties(&message.properties(), out);
    }
    out.extend_from_slice(message.mqtt_properties());
    if let Some(deadline) = message.expires() {
        let seconds_left = deadline.since(now).as_millis().div_ceil(1000);
        put_property(
            out,
            property::MESSAGE_EXPIRY,
            Value::Number(seconds_left.try_into().unwrap_or(u32::MAX)),
        );
    }
}

fn put_foreign_properties(properties: &Properties, out: &mut Vec<u8>) {
    if let Some(text) = properties.content_type.and_then(as_string) {
        put_property(out, property::CONTENT_TYPE, Value::Text(text.as_bytes()));
    }
    let correlation = match properties.header(CORRELATION_ID) {
        Some(Header::Text(data) | Header::Bytes(data)) if data.len() <= u16::MAX.into() => {
            Some(data)
        }
        _ => properties.correlation_id,
    };
    if let Some(data) = correlation {
        put_property(out, property::CORRELATION_DATA, Value::Binary(data));
    }
    if let Some(key) = properties
        .header(REPLY_TOPIC)
        .and_then(Header::as_str)
        .filter(|it| it.len() <= u16::MAX.into())
    {
        put_property(out, property::RESPONSE_TOPIC, Value::Text(topic::from_key(key).as_bytes()));
    }
    for (name, value) in properties.headers.unwrap_or_default().iter() {
        let text = match value {
            Header::Text(bytes) => as_string(bytes).map(Into::into),
            Header::Void | Header::Bytes(_) | Header::Array(_) | Header::Table(_) => None,
            scalar => Some(Cow::from(scalar.to_string())),
        };
        if let Some(text) = text.filter(|_| is_string(name) && !is_reserved(name)) {
            put_property(out, property::USER, Value::Pair(name, text.as_bytes()));
        }
    }
}
