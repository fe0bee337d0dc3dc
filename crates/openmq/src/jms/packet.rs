//! Packets: a header of 72 bytes, then items, properties and a body.

use std::borrow::Cow;

use bytes::BufMut;
use ferrymq_message::codec::{Cursor, Malformed, Put};
use ferrymq_message::{MAX_NAME_LEN, Table, TableBuf, Value};

use crate::destination::{Destination, Domain};
use crate::error::{OpenMqError, Status};
use crate::java;
use crate::message_id::MessageId;

const MAGIC: [u8; 4] = [0x1b, 0xff, 0xe3, 0xc2];
pub(super) const PACKET_VERSION: u16 = 301;
const HEADER_LEN: usize = 72;
const PROPERTIES_FORMAT: u32 = 1;
/// The bit of `JMQDestType` that says queue.
const QUEUE_TYPE: i64 = 1;
/// For each type of property from 1 on, the octet of the same type in the core's tables.
const TYPES: [u8; 8] = *b"tbsIlfdS";

/// The types of packet. A reply has its request's number plus one.
pub(super) mod kind {
    pub(crate) const SEND_REPLY: u16 = 9;
    pub(crate) const HELLO: u16 = 10;
    pub(crate) const AUTHENTICATE: u16 = 12;
    pub(crate) const ADD_CONSUMER: u16 = 14;
    pub(crate) const DELETE_CONSUMER: u16 = 16;
    pub(crate) const ADD_PRODUCER: u16 = 18;
    pub(crate) const START: u16 = 20;
    pub(crate) const STOP: u16 = 22;
    pub(crate) const ACKNOWLEDGE: u16 = 24;
    pub(crate) const BROWSE: u16 = 26;
    pub(crate) const GOODBYE: u16 = 28;
    pub(crate) const REDELIVER: u16 = 32;
    pub(crate) const CREATE_DESTINATION: u16 = 34;
    pub(crate) const DESTROY_DESTINATION: u16 = 36;
    pub(crate) const AUTHENTICATE_REQUEST: u16 = 38;
    pub(crate) const VERIFY_DESTINATION: u16 = 40;
    pub(crate) const DELIVER: u16 = 42;
    pub(crate) const START_TRANSACTION: u16 = 44;
    pub(crate) const COMMIT_TRANSACTION: u16 = 46;
    pub(crate) const ROLLBACK_TRANSACTION: u16 = 48;
    pub(crate) const SET_CLIENT_ID: u16 = 50;
    pub(crate) const RESUME_FLOW: u16 = 52;
    pub(crate) const PING: u16 = 54;
    pub(crate) const PING_REPLY: u16 = 55;
    pub(crate) const PREPARE_TRANSACTION: u16 = 56;
    pub(crate) const END_TRANSACTION: u16 = 58;
    pub(crate) const RECOVER_TRANSACTION: u16 = 60;
    pub(crate) const GENERATE_UID: u16 = 62;
    pub(crate) const DELETE_PRODUCER: u16 = 66;
    pub(crate) const CREATE_SESSION: u16 = 68;
    pub(crate) const DESTROY_SESSION: u16 = 70;
    pub(crate) const GET_LICENSE: u16 = 76;
}

pub(super) mod flag {
    pub(crate) const QUEUE: u16 = 0x1;
    pub(crate) const REDELIVERED: u16 = 0x2;
    pub(crate) const PERSISTENT: u16 = 0x4;
    pub(crate) const WANTS_REPLY: u16 = 0x10;
    pub(crate) const LAST: u16 = 0x20;
    /// The consumer's window is used up.
    pub(crate) const PAUSED: u16 = 0x100;
    pub(crate) const COMPRESSED: u16 = 0x400;
}

#[derive(Default)]
pub(super) struct Packet<'a> {
    pub kind: u16,
    pub expires: u64,
    pub message_id: MessageId,
    pub priority: u8,
    pub flags: u16,
    /// What ties a reply to its request. In a delivery it is the consumer.
    pub id: u64,
    pub items: &'a [u8],
    pub properties: TableBuf,
    pub body: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Reads the header alone, if it is there. Returns the whole packet's size with it.
    pub(super) fn peek(input: &[u8]) -> Result<Option<(usize, Self)>, OpenMqError> {
        if !MAGIC.starts_with(&input[..input.len().min(MAGIC.len())]) {
            return Err(Status::BadRequest.because("that is not a packet of Open MQ"));
        }
        let Some(header) = input.get(MAGIC.len()..HEADER_LEN) else { return Ok(None) };
        let mut header = Cursor::new(header);
        let version = header.u16()?;
        let kind = header.u16()?;
        let size = header.u32()? as usize;
        if version != PACKET_VERSION || size < HEADER_LEN {
            return Err(Status::BadRequest.because(format_args!(
                "a packet of version {version} and {size} bytes cannot be read"
            )));
        }
        let expires = header.u64()?;
        let message_id = MessageId(header.array()?);
        let _properties_offset_and_len = header.u64()?;
        let [priority, _encryption] = header.array()?;
        let flags = header.u16()?;
        let id = header.u64()?;
        Ok(Some((size, Self { kind, expires, message_id, priority, flags, id, ..Self::default() })))
    }

    /// Decodes a whole packet.
    pub(super) fn decode(bytes: &'a [u8]) -> Result<Self, OpenMqError> {
        let (_, mut packet) = Self::peek(bytes)?.ok_or(Malformed)?;
        packet.fill(bytes)?;
        Ok(packet)
    }

    /// Adds the rest of `bytes`, whose header this is.
    pub(super) fn fill(&mut self, bytes: &'a [u8]) -> Result<(), OpenMqError> {
        let mut places = Cursor::new(&bytes[52..]);
        let offset = places.u32()? as usize;
        let len = places.u32()? as usize;
        let mut input = Cursor::new(&bytes[HEADER_LEN..]);
        self.items = input.take(offset.checked_sub(HEADER_LEN).ok_or(Malformed)?)?;
        self.properties = decode_properties(input.take(len)?)?;
        self.body = input.rest();
        Ok(())
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        self.encode_head(out);
        out.put_slice(self.body);
    }

    /// Writes all but the body.
    pub(super) fn encode_head(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.put_bytes(0, HEADER_LEN);
        out.put_slice(self.items);
        let offset = out.len() - start;
        encode_properties(self.properties.as_table(), out);
        let properties_len = out.len() - start - offset;
        let size = out.len() - start + self.body.len();
        let mut header = &mut out[start..];
        header.put_slice(&MAGIC);
        header.put_u16(PACKET_VERSION);
        header.put_u16(self.kind);
        header.put_u32(size as u32);
        header.put_u64(self.expires);
        header.put_slice(&self.message_id.0);
        header.put_u32(offset as u32);
        header.put_u32(properties_len as u32);
        header.put_slice(&[self.priority, 0]);
        header.put_u16(self.flags);
        header.put_u64(self.id);
    }

    pub(super) fn to_vec(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.encode(&mut out);
        out
    }

    pub(super) fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    pub(super) fn item(&self, wanted: u16) -> Option<&'a [u8]> {
        let mut items = Cursor::new(self.items);
        loop {
            let kind = items.u16().ok().filter(|kind| *kind > 0)?;
            let value = items.bytes16().ok()?;
            if kind == wanted {
                return Some(value);
            }
        }
    }

    pub(super) fn item_text(&self, wanted: u16) -> Result<Option<Cow<'a, str>>, Malformed> {
        self.item(wanted).map(java::text).transpose()
    }

    /// Zero counts as absent.
    pub(super) fn item_number(&self, wanted: u16) -> Option<u64> {
        Cursor::new(self.item(wanted)?).u64().ok().filter(|number| *number > 0)
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.properties.as_table().get(name)?.as_str()
    }

    pub(super) fn number(&self, name: &str) -> Option<i64> {
        self.properties.as_table().get(name)?.as_integer()
    }

    /// The destination that a request names.
    pub(super) fn destination(&self) -> Result<Destination, OpenMqError> {
        let is_queue = self.number("JMQDestType").is_some_and(|it| it & QUEUE_TYPE != 0);
        let domain = if is_queue { Domain::Queue } else { Domain::Topic };
        Destination::new(domain, self.text("JMQDestination").unwrap_or_default())
    }

    /// Reads the id of a session, a consumer or the like.
    pub(super) fn id_of(&self, name: &str) -> Option<u64> {
        self.number(name).map(i64::cast_unsigned)
    }

    pub(super) fn is_true(&self, name: &str) -> bool {
        self.properties.as_table().get(name).is_some_and(Value::is_true)
    }
}

fn decode_properties(bytes: &[u8]) -> Result<TableBuf, OpenMqError> {
    let mut input = Cursor::new(bytes);
    let mut table = TableBuf::default();
    if bytes.is_empty() {
        return Ok(table);
    }
    let _format = input.u32()?;
    let count = input.u32()?;
    for _ in 0..count {
        let name = java::text(input.bytes16()?)?;
        let kind = TYPES
            .get(usize::from(input.u16()?).wrapping_sub(1))
            .filter(|_| name.len() <= MAX_NAME_LEN);
        let &kind = kind.ok_or_else(|| {
            Status::BadRequest.because(format_args!(
                "a property must have a plain type, and a name of at most {MAX_NAME_LEN} bytes"
            ))
        })?;
        let text;
        let value = match kind {
            b't' => Value::Bool(input.u8()? != 0),
            b'b' => Value::Integer(input.u8()?.cast_signed().into()),
            b's' => Value::Integer(input.u16()?.cast_signed().into()),
            b'I' => Value::Integer(input.u32()?.cast_signed().into()),
            b'l' => Value::Integer(input.u64()?.cast_signed()),
            b'f' => Value::Float(f32::from_bits(input.u32()?).into()),
            b'd' => Value::Float(f64::from_bits(input.u64()?)),
            _ => {
                text = java::text(input.bytes16()?)?;
                Value::text(&text)
            }
        };
        table.push_number(&*name, kind, value);
    }
    Ok(table)
}

/// A header that JMS has no type for is left out.
fn encode_properties(table: Table, out: &mut Vec<u8>) {
    let java = |bytes| cesu8::to_java_cesu8(&String::from_utf8_lossy(bytes)).into_owned();
    let start = out.len();
    let mut count = 0u32;
    out.put_u32(PROPERTIES_FORMAT);
    out.put_u32(0);
    for (name, kind, value) in table.typed() {
        let before = out.len();
        out.put_bytes16(&java(name));
        let mut put = |kind: u8, bytes: &[u8]| {
            out.put_u16(1 + TYPES.iter().position(|it| *it == kind).unwrap_or_default() as u16);
            out.put_slice(bytes);
            count += 1;
        };
        match (kind, value) {
            (_, Value::Bool(it)) => put(b't', &[it.into()]),
            (b'b', Value::Integer(it)) => put(kind, &(it as i8).to_be_bytes()),
            (b's', Value::Integer(it)) => put(kind, &(it as i16).to_be_bytes()),
            (b'I' | b'B' | b'u', Value::Integer(it)) => put(b'I', &(it as i32).to_be_bytes()),
            (_, Value::Integer(it)) => put(b'l', &it.to_be_bytes()),
            (_, Value::Timestamp(seconds)) => {
                put(b'l', &seconds.saturating_mul(1000).to_be_bytes())
            }
            (b'f', Value::Float(it)) => put(kind, &(it as f32).to_be_bytes()),
            (_, Value::Float(it)) => put(b'd', &it.to_be_bytes()),
            (_, Value::Text(it))
                if let text = java(it)
                    && let Ok(len) = u16::try_from(text.len()) =>
            {
                put(b'S', &[&len.to_be_bytes(), &*text].concat());
            }
            _ => out.truncate(before),
        }
    }
    match count {
        0 => out.truncate(start),
        _ => out[start + 4..start + 8].copy_from_slice(&count.to_be_bytes()),
    }
}
