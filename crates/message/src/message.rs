//! The one message type: immutable, shared, and in memory the same bytes as on disk.
//!
//! ```text
//! flags u8 | exchange length u8 | key length u8 | published u64 | properties length u32 |
//! extension length u32 | exchange | routing key | properties | extension | body
//! ```
//!
//! The extension holds what has no place among the properties, as fields of a tag and a `u32`
//! length, so that a message comes back whole on the protocol that it came in by.

use std::borrow::Cow;
use std::iter;
use std::sync::Arc;

use bytes::{BufMut, Bytes};

use crate::codec::{Cursor, Malformed};
use crate::properties::Properties;
use crate::selector::SelectorInput;
use crate::table::{Array, Value};
use crate::timestamp::Timestamp;
use crate::topic;

/// The header of a message that stands in for stored bytes which do not decode.
const DAMAGED: &str = "x-damaged";

const HEADER_LEN: usize = 19;
/// About what a queue spends on a message besides its bytes.
const OVERHEAD: usize = 48;

const PERSISTENT: u8 = 1;
const RETAIN: u8 = 2;
const EXACTLY_ONCE: u8 = 4;
const HAS_LIFETIME: u8 = 8;
const UNTYPED: u8 = 16;
const DEAD_LETTERED: u8 = 32;

const MQTT_TOPIC: u8 = 1;
const MQTT_PROPERTIES: u8 = 2;
const BCC_KEYS: u8 = 3;
const JMS: u8 = 4;
const MQTT_PUBLISHER: u8 = 5;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Qos {
    #[default]
    AtMostOnce,
    AtLeastOnce,
    ExactlyOnce,
}

impl Qos {
    #[inline]
    pub fn from_level(level: u8) -> Option<Self> {
        [Self::AtMostOnce, Self::AtLeastOnce, Self::ExactlyOnce].get(usize::from(level)).copied()
    }
}

/// A message as its publisher gave it, borrowed from the read buffer.
#[derive(Debug, Clone, Copy)]
pub struct Draft<'a> {
    pub address: Address<'a>,
    /// Encoded [`Properties`], which the broker has yet to check.
    pub properties: &'a [u8],
    /// Whether the protocol has only text headers, so that a selector may read their text as a
    /// number.
    pub has_text_headers: bool,
    /// What only JMS has, in that protocol's encoding. It starts with the timestamp, as a `u64`.
    pub jms: &'a [u8],
    pub body: &'a [u8],
}

#[derive(Debug, Clone, Copy)]
pub enum Address<'a> {
    /// Both are UTF-8 of at most [`MAX_NAME_LEN`](topic::MAX_NAME_LEN) bytes, or the broker refuses
    /// the message.
    Exchange {
        name: &'a [u8],
        key: &'a [u8],
    },
    Mqtt(MqttPublish<'a>),
}

#[derive(Debug, Clone, Copy)]
pub struct MqttPublish<'a> {
    pub topic: &'a str,
    pub qos: Qos,
    pub retain: bool,
    /// The MQTT 5 properties that subscribers get as they are, in that protocol's encoding.
    pub properties: &'a [u8],
}

/// A message, taken apart.
#[derive(Default)]
pub struct MessageParts<'a> {
    pub persistent: bool,
    pub retain: bool,
    pub exactly_once: bool,
    /// Whether the properties have an expiration.
    pub has_ttl: bool,
    pub has_text_headers: bool,
    /// Whether the broker wrote the header `x-death`.
    pub was_dead_lettered: bool,
    pub published: Timestamp,
    pub exchange: &'a [u8],
    pub key: &'a [u8],
    pub properties: &'a [u8],
    /// The fields of the extension. One that is empty is left out.
    pub mqtt_topic: &'a [u8],
    pub mqtt_properties: &'a [u8],
    pub bcc_keys: &'a [u8],
    pub jms: &'a [u8],
    pub mqtt_publisher: &'a [u8],
    pub body: &'a [u8],
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message(Arc<[u8]>);

impl Message {
    #[inline]
    pub fn new(parts: &MessageParts) -> Self {
        let &MessageParts { exchange, key, properties, body, .. } = parts;
        let extension = [
            (MQTT_TOPIC, parts.mqtt_topic),
            (MQTT_PROPERTIES, parts.mqtt_properties),
            (BCC_KEYS, parts.bcc_keys),
            (JMS, parts.jms),
            (MQTT_PUBLISHER, parts.mqtt_publisher),
        ];
        let field_len = |value: &[u8]| if value.is_empty() { 0 } else { 5 + value.len() };
        let extension_len: usize = extension.iter().map(|(_, value)| field_len(value)).sum();
        let flag = |flag, is_set: bool| flag * u8::from(is_set);

        let len =
            HEADER_LEN + exchange.len() + key.len() + properties.len() + extension_len + body.len();
        let mut bytes: Arc<[u8]> = iter::repeat_n(0, len).collect();
        let mut out = Arc::get_mut(&mut bytes).expect("it is not shared yet");
        out.put_u8(
            flag(PERSISTENT, parts.persistent)
                | flag(RETAIN, parts.retain)
                | flag(EXACTLY_ONCE, parts.exactly_once)
                | flag(HAS_LIFETIME, parts.has_ttl)
                | flag(UNTYPED, parts.has_text_headers)
                | flag(DEAD_LETTERED, parts.was_dead_lettered),
        );
        out.put_u8(exchange.len() as u8);
        out.put_u8(key.len() as u8);
        out.put_u64(parts.published.0);
        out.put_u32(properties.len() as u32);
        out.put_u32(extension_len as u32);
        out.put_slice(exchange);
        out.put_slice(key);
        out.put_slice(properties);
        // Most messages have no field, or only the first.
        let mut fields = extension.iter();
        while out.len() > body.len()
            && let Some((tag, value)) = fields.next()
        {
            if !value.is_empty() {
                out.put_u8(*tag);
                out.put_u32(value.len() as u32);
                out.put_slice(value);
            }
        }
        out.put_slice(body);
        Self(bytes)
    }

    pub fn parts(&self) -> MessageParts<'_> {
        MessageParts {
            persistent: self.is_persistent(),
            retain: self.is_retained(),
            exactly_once: self.has(EXACTLY_ONCE),
            has_ttl: self.has_ttl(),
            has_text_headers: self.has(UNTYPED),
            was_dead_lettered: self.was_dead_lettered(),
            published: self.published(),
            exchange: self.exchange(),
            key: self.routing_key(),
            properties: self.encoded_properties(),
            mqtt_topic: self.mqtt_topic().unwrap_or_default(),
            mqtt_properties: self.mqtt_properties(),
            mqtt_publisher: self.mqtt_publisher(),
            bcc_keys: self.extension(BCC_KEYS).unwrap_or_default(),
            jms: self.jms(),
            body: self.body(),
        }
    }

    /// A copy in which the header `name` has this value.
    pub fn with_header(&self, name: &str, value: Value) -> Self {
        let properties = self.properties();
        let mut headers = properties.headers.unwrap_or_default().filter(|it| it != name.as_bytes());
        headers.push(name, value);
        let properties = Properties { headers: Some(headers.as_table()), ..properties }.to_vec();
        Self::new(&MessageParts { properties: &properties, ..self.parts() })
    }

    /// Takes back what [`as_bytes`](Self::as_bytes) gave the store. Bytes that are no message,
    /// although their checksum was right, become a body that is marked as damaged, so that their
    /// queue can go on.
    #[inline]
    pub fn from_stored(bytes: Arc<[u8]>) -> Self {
        if Self::is_whole(&bytes) {
            return Self(bytes);
        }
        let properties = &Properties::default().to_vec();
        Self::new(&MessageParts {
            persistent: true,
            properties,
            body: &bytes,
            ..MessageParts::default()
        })
        .with_header(DAMAGED, Value::Bool(true))
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        Self::is_whole(bytes).then(|| Self(bytes.into())).ok_or(Malformed)
    }

    /// Whether `bytes` are as long as the header that they start with says.
    #[inline]
    pub fn is_whole(bytes: &[u8]) -> bool {
        let Some((header, rest)) = bytes.split_first_chunk::<HEADER_LEN>() else { return false };
        let [_, exchange, key, .., a, b, c, d, e, f, g, h] = *header;
        let properties = u32::from_be_bytes([a, b, c, d]);
        let extension = u32::from_be_bytes([e, f, g, h]);
        let lengths = [exchange.into(), key.into(), properties, extension];
        lengths.map(u64::from).iter().sum::<u64>() <= rest.len() as u64
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Returns `part`, which must be borrowed from this message, as bytes that keep the message alive.
    pub fn share(&self, part: &[u8]) -> Bytes {
        Bytes::from_owner(self.clone()).slice_ref(part)
    }

    /// The memory that holding this message takes.
    #[inline]
    pub fn weight(&self) -> usize {
        self.0.len() + OVERHEAD
    }

    #[inline]
    pub fn is_persistent(&self) -> bool {
        self.has(PERSISTENT)
    }

    /// Whether the publisher asked for the message to be retained.
    #[inline]
    pub fn is_retained(&self) -> bool {
        self.has(RETAIN)
    }

    /// Persistence and QoS 1 stand for each other.
    #[inline]
    pub fn qos(&self) -> Qos {
        match (self.has(EXACTLY_ONCE), self.is_persistent()) {
            (true, _) => Qos::ExactlyOnce,
            (false, true) => Qos::AtLeastOnce,
            (false, false) => Qos::AtMostOnce,
        }
    }

    pub fn published(&self) -> Timestamp {
        Timestamp(u64::from_be_bytes(self.header_field(3)))
    }

    #[inline]
    pub fn has_ttl(&self) -> bool {
        self.has(HAS_LIFETIME)
    }

    pub fn was_dead_lettered(&self) -> bool {
        self.has(DEAD_LETTERED)
    }

    pub fn selector_input(&self) -> SelectorInput<'_> {
        let jms_timestamp = self.jms().first_chunk().copied().map(i64::from_be_bytes);
        SelectorInput {
            properties: self.properties(),
            has_text_headers: self.has(UNTYPED),
            jms_timestamp,
        }
    }

    /// The routing keys of the `BCC` header, which no consumer sees.
    pub fn bcc_keys(&self) -> impl Iterator<Item = &[u8]> {
        Array::from_checked(self.extension(BCC_KEYS).unwrap_or_default()).texts()
    }

    /// When the message's own time to live ends.
    #[inline]
    pub fn expires(&self) -> Option<Timestamp> {
        if !self.has_ttl() {
            return None;
        }
        Some(self.published() + self.properties().time_to_live()?)
    }

    #[inline]
    pub fn exchange(&self) -> &[u8] {
        &self.0[HEADER_LEN..self.key_start()]
    }

    #[inline]
    pub fn routing_key(&self) -> &[u8] {
        &self.0[self.key_start()..self.properties_start()]
    }

    #[inline]
    pub fn encoded_properties(&self) -> &[u8] {
        &self.0[self.properties_start()..self.extension_start()]
    }

    #[inline]
    pub fn properties(&self) -> Properties<'_> {
        Properties::decode(self.encoded_properties()).unwrap_or_default()
    }

    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.0[self.body_start()..]
    }

    /// The topic as written, if the message came in by MQTT.
    #[inline]
    pub fn mqtt_topic(&self) -> Option<&[u8]> {
        // The topic is always the first field.
        let mut fields = self.extension_fields();
        fields.u8().ok().filter(|tag| *tag == MQTT_TOPIC).and_then(|_| fields.bytes32().ok())
    }

    /// See [`MqttPublish::properties`].
    #[inline]
    pub fn mqtt_properties(&self) -> &[u8] {
        self.extension(MQTT_PROPERTIES).unwrap_or_default()
    }

    /// The publisher's client id, if that client has to be able to recognise the message. Otherwise
    /// it is empty.
    pub fn mqtt_publisher(&self) -> &[u8] {
        self.extension(MQTT_PUBLISHER).unwrap_or_default()
    }

    /// See [`Draft::jms`].
    pub fn jms(&self) -> &[u8] {
        self.extension(JMS).unwrap_or_default()
    }

    /// The topic under which MQTT subscribers see the message, wherever it came from.
    pub fn topic(&self) -> Cow<'_, str> {
        match self.mqtt_topic() {
            Some(topic) => String::from_utf8_lossy(topic),
            None => topic::from_key(&String::from_utf8_lossy(self.routing_key())).into(),
        }
    }

    /// The draft that would give this message again.
    pub fn to_draft(&self) -> Draft<'_> {
        let address = match self.mqtt_topic().and_then(|topic| str::from_utf8(topic).ok()) {
            Some(topic) => Address::Mqtt(MqttPublish {
                topic,
                qos: self.qos(),
                retain: self.is_retained(),
                properties: self.mqtt_properties(),
            }),
            None => Address::Exchange { name: self.exchange(), key: self.routing_key() },
        };
        Draft {
            address,
            properties: self.encoded_properties(),
            has_text_headers: self.has(UNTYPED),
            jms: self.jms(),
            body: self.body(),
        }
    }

    #[inline]
    fn has(&self, flag: u8) -> bool {
        self.header()[0] & flag != 0
    }

    #[inline]
    fn extension_fields(&self) -> Cursor<'_> {
        Cursor::new(&self.0[self.extension_start()..self.body_start()])
    }

    #[inline]
    pub fn extension(&self, wanted: u8) -> Option<&[u8]> {
        let mut fields = self.extension_fields();
        loop {
            let tag = fields.u8().ok()?;
            let value = fields.bytes32().ok()?;
            if tag == wanted {
                return Some(value);
            }
        }
    }

    #[inline]
    fn header_field<const N: usize>(&self, offset: usize) -> [u8; N] {
        *self.header()[offset..].first_chunk().expect("it lies within the header")
    }

    #[inline]
    fn header(&self) -> &[u8; HEADER_LEN] {
        self.0.first_chunk().expect("every message has a whole header")
    }

    #[inline]
    fn key_start(&self) -> usize {
        HEADER_LEN + usize::from(self.header()[1])
    }

    #[inline]
    fn properties_start(&self) -> usize {
        self.key_start() + usize::from(self.header()[2])
    }

    #[inline]
    fn extension_start(&self) -> usize {
        self.properties_start() + u32::from_be_bytes(self.header_field(11)) as usize
    }

    #[inline]
    fn body_start(&self) -> usize {
        self.extension_start() + u32::from_be_bytes(self.header_field(15)) as usize
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        self.as_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_bytes_that_are_no_message_become_a_body() {
        for bytes in [&b"short"[..], &[0xff; 40]] {
            let message = Message::from_stored(bytes.into());
            assert_eq!(message.body(), bytes);
            assert_eq!(message.properties().header(DAMAGED), Some(Value::Bool(true)));
        }
    }
}
