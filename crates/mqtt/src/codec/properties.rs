//! MQTT 5's properties.

use std::iter;

use bytes::BufMut;
use ferrymq_message::codec::{Cursor, Put};
use ferrymq_message::topic;

use super::reason::{MALFORMED_PACKET, MqttError, PROTOCOL_ERROR};
use super::{Version, string_bytes, varint};

pub(crate) const PAYLOAD_FORMAT: u8 = 0x01;
pub(crate) const MESSAGE_EXPIRY: u8 = 0x02;
pub(crate) const CONTENT_TYPE: u8 = 0x03;
pub(crate) const RESPONSE_TOPIC: u8 = 0x08;
pub(crate) const CORRELATION_DATA: u8 = 0x09;
pub(crate) const SUBSCRIPTION_ID: u8 = 0x0b;
pub(crate) const SESSION_EXPIRY: u8 = 0x11;
pub(crate) const ASSIGNED_CLIENT_ID: u8 = 0x12;
pub(crate) const SERVER_KEEP_ALIVE: u8 = 0x13;
pub(crate) const AUTHENTICATION_METHOD: u8 = 0x15;
pub(crate) const AUTHENTICATION_DATA: u8 = 0x16;
pub(crate) const REQUEST_PROBLEM_INFORMATION: u8 = 0x17;
pub(crate) const WILL_DELAY: u8 = 0x18;
pub(crate) const REQUEST_RESPONSE_INFORMATION: u8 = 0x19;
const RESPONSE_INFORMATION: u8 = 0x1a;
pub(crate) const SERVER_REFERENCE: u8 = 0x1c;
pub(crate) const REASON_STRING: u8 = 0x1f;
pub(crate) const RECEIVE_MAXIMUM: u8 = 0x21;
pub(crate) const TOPIC_ALIAS_MAXIMUM: u8 = 0x22;
pub(crate) const TOPIC_ALIAS: u8 = 0x23;
pub(crate) const MAXIMUM_QOS: u8 = 0x24;
pub(crate) const RETAIN_AVAILABLE: u8 = 0x25;
pub(crate) const USER: u8 = 0x26;
pub(crate) const MAXIMUM_PACKET_SIZE: u8 = 0x27;
const WILDCARDS_AVAILABLE: u8 = 0x28;
const SUBSCRIPTION_IDS_AVAILABLE: u8 = 0x29;
const SHARING_AVAILABLE: u8 = 0x2a;

pub(crate) const OF_CONNACK: [u8; 16] = [
    SESSION_EXPIRY,
    ASSIGNED_CLIENT_ID,
    SERVER_KEEP_ALIVE,
    AUTHENTICATION_METHOD,
    AUTHENTICATION_DATA,
    RESPONSE_INFORMATION,
    SERVER_REFERENCE,
    REASON_STRING,
    RECEIVE_MAXIMUM,
    TOPIC_ALIAS_MAXIMUM,
    MAXIMUM_QOS,
    RETAIN_AVAILABLE,
    MAXIMUM_PACKET_SIZE,
    WILDCARDS_AVAILABLE,
    SUBSCRIPTION_IDS_AVAILABLE,
    SHARING_AVAILABLE,
];

/// The properties of a message that its subscribers get unchanged.
pub(crate) const FORWARDED: [u8; 5] =
    [PAYLOAD_FORMAT, CONTENT_TYPE, RESPONSE_TOPIC, CORRELATION_DATA, USER];

/// Text is a valid string, but stays bytes so that it is checked only once.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Value<'a> {
    Number(u32),
    Text(&'a [u8]),
    Binary(&'a [u8]),
    Pair(&'a [u8], &'a [u8]),
}

#[derive(Clone, Copy)]
enum Encoding {
    Byte,
    TwoBytes,
    FourBytes,
    Varint,
    Text,
    Binary,
    Pair,
}

fn encoding(id: u8) -> Option<Encoding> {
    Some(match id {
        PAYLOAD_FORMAT
        | REQUEST_PROBLEM_INFORMATION
        | REQUEST_RESPONSE_INFORMATION
        | MAXIMUM_QOS
        | RETAIN_AVAILABLE
        | WILDCARDS_AVAILABLE
        | SUBSCRIPTION_IDS_AVAILABLE
        | SHARING_AVAILABLE => Encoding::Byte,
        SERVER_KEEP_ALIVE | RECEIVE_MAXIMUM | TOPIC_ALIAS_MAXIMUM | TOPIC_ALIAS => {
            Encoding::TwoBytes
        }
        MESSAGE_EXPIRY | SESSION_EXPIRY | WILL_DELAY | MAXIMUM_PACKET_SIZE => Encoding::FourBytes,
        SUBSCRIPTION_ID => Encoding::Varint,
        CONTENT_TYPE
        | RESPONSE_TOPIC
        | ASSIGNED_CLIENT_ID
        | AUTHENTICATION_METHOD
        | SERVER_REFERENCE
        | RESPONSE_INFORMATION
        | REASON_STRING => Encoding::Text,
        CORRELATION_DATA | AUTHENTICATION_DATA => Encoding::Binary,
        USER => Encoding::Pair,
        _ => return None,
    })
}

/// A block that has been checked. Before MQTT 5 it is always empty.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Properties<'a> {
    block: &'a [u8],
    /// A bit for each id.
    present: u64,
}

impl<'a> Properties<'a> {
    /// User properties are allowed everywhere, and alone may repeat.
    #[inline]
    pub(crate) fn decode(
        input: &mut Cursor<'a>,
        version: Version,
        allowed: &[u8],
    ) -> Result<Self, MqttError> {
        if version < Version::V5 {
            return Ok(Self::default());
        }
        let len = varint(input)?;
        let block = input.take(len as usize)?;
        let mut input = Cursor::new(block);
        let mut present = 0u64;
        while !input.is_empty() {
            let id = input.u8()?;
            let encoding = encoding(id).ok_or_else(|| {
                MALFORMED_PACKET.because(format_args!("there is no property {id:#04x}"))
            })?;
            let value = decode_value(encoding, &mut input, string_bytes)?;
            if id != USER && !allowed.contains(&id) {
                return Err(MALFORMED_PACKET
                    .because(format_args!("property {id:#04x} does not belong in this packet")));
            }
            if id != USER && present & 1 << id != 0 {
                return Err(PROTOCOL_ERROR.because(format_args!("property {id:#04x} is repeated")));
            }
            if !is_in_range(id, value) {
                return Err(PROTOCOL_ERROR.because(format_args!(
                    "property {id:#04x} has a value that it must not have"
                )));
            }
            present |= 1 << id;
        }
        Ok(Self { block, present })
    }

    /// Looks for a number in a block that may be faulty or unfinished.
    pub(super) fn peek(mut input: Cursor<'a>, id: u8) -> Option<u32> {
        let len = varint(&mut input).ok()? as usize;
        let block = input.rest().get(..len).unwrap_or(input.rest());
        Self { block, present: 1 << id }.number(id)
    }

    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        self.present == 0
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = (u8, Value<'a>)> {
        let mut input = Cursor::new(self.block);
        iter::from_fn(move || {
            let id = input.u8().ok()?;
            Some((id, decode_value(encoding(id)?, &mut input, |it| Ok(it.bytes16()?)).ok()?))
        })
    }

    #[inline]
    pub(crate) fn get(self, id: u8) -> Option<Value<'a>> {
        if self.present & 1 << id == 0 {
            return None;
        }
        self.iter().find(|(found, _)| *found == id).map(|(_, value)| value)
    }

    /// The value of the first user property of that name.
    pub(crate) fn user(self, wanted: &str) -> Option<&'a [u8]> {
        self.get(USER)?;
        self.iter().find_map(|(_, value)| match value {
            Value::Pair(name, text) if name == wanted.as_bytes() => Some(text),
            _ => None,
        })
    }

    #[inline]
    pub(crate) fn number(self, id: u8) -> Option<u32> {
        match self.get(id)? {
            Value::Number(number) => Some(number),
            _ => None,
        }
    }
}

#[inline(always)]
fn decode_value<'a>(
    encoding: Encoding,
    input: &mut Cursor<'a>,
    string: impl Fn(&mut Cursor<'a>) -> Result<&'a [u8], MqttError>,
) -> Result<Value<'a>, MqttError> {
    Ok(match encoding {
        Encoding::Byte => Value::Number(input.u8()?.into()),
        Encoding::TwoBytes => Value::Number(input.u16()?.into()),
        Encoding::FourBytes => Value::Number(input.u32()?),
        Encoding::Varint => Value::Number(varint(input)?),
        Encoding::Text => Value::Text(string(input)?),
        Encoding::Binary => Value::Binary(input.bytes16()?),
        Encoding::Pair => Value::Pair(string(input)?, string(input)?),
    })
}

fn is_in_range(id: u8, value: Value) -> bool {
    match (id, value) {
        (
            PAYLOAD_FORMAT | REQUEST_PROBLEM_INFORMATION | REQUEST_RESPONSE_INFORMATION,
            Value::Number(flag),
        ) => flag <= 1,
        (SUBSCRIPTION_ID | RECEIVE_MAXIMUM | MAXIMUM_PACKET_SIZE, Value::Number(number)) => {
            number > 0
        }
        (RESPONSE_TOPIC, Value::Text(name)) => topic::is_valid(name),
        _ => true,
    }
}

#[inline]
pub(crate) fn put_property(out: &mut Vec<u8>, id: u8, value: Value) {
    out.put_u8(id);
    match (value, encoding(id)) {
        (Value::Number(number), Some(Encoding::Byte)) => out.put_u8(number as u8),
        (Value::Number(number), Some(Encoding::TwoBytes)) => out.put_u16(number as u16),
        (Value::Number(number), Some(Encoding::Varint)) => out.put_varint(number.into()),
        (Value::Number(number), _) => out.put_u32(number),
        (Value::Text(bytes) | Value::Binary(bytes), _) => out.put_bytes16(bytes),
        (Value::Pair(name, value), _) => {
            out.put_bytes16(name);
            out.put_bytes16(value);
        }
    }
}
