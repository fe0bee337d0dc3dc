//! A message's properties. They are kept in AMQP 0-9-1's encoding, so that protocol passes them
//! through untouched and every other one maps to and from this view.

use std::time::Duration;

use bytes::BufMut;

use crate::codec::{Cursor, Malformed, Put};
use crate::table::{Array, Table, Value};

/// Text properties hold up to 255 bytes, which need not be UTF-8.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Properties<'a> {
    pub content_type: Option<&'a [u8]>,
    pub content_encoding: Option<&'a [u8]>,
    pub headers: Option<Table<'a>>,
    pub delivery_mode: Option<u8>,
    pub priority: Option<u8>,
    pub correlation_id: Option<&'a [u8]>,
    pub reply_to: Option<&'a [u8]>,
    /// The time to live in milliseconds, as decimal text.
    pub expiration: Option<&'a [u8]>,
    pub message_id: Option<&'a [u8]>,
    /// Seconds since the Unix epoch.
    pub timestamp: Option<u64>,
    pub kind: Option<&'a [u8]>,
    pub user_id: Option<&'a [u8]>,
    pub app_id: Option<&'a [u8]>,
    pub cluster_id: Option<&'a [u8]>,
}

impl<'a> Properties<'a> {
    pub const TRANSIENT: u8 = 1;
    pub const PERSISTENT: u8 = 2;
    /// The header that holds an array of further routing keys.
    pub const CC: &'static str = "CC";
    /// The header that says when the message is to be routed, in milliseconds since the Unix epoch.
    pub const DELIVERY_TIME: &'static str = "x-delivery-time";
    /// The header by which an `x-delayed-message` exchange holds a message back, in milliseconds.
    pub const DELAY: &'static str = "x-delay";
    /// The headers for a correlation id and a type that are too long for their properties.
    pub const LONG_CORRELATION_ID: &'static str = "x-correlation-id";
    pub const LONG_TYPE: &'static str = "x-jms-type";

    /// A word of flags says, from its top bit down, which properties follow.
    // Inlined so that a caller pays only for the fields that it reads.
    #[inline(always)]
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut input = Cursor::new(bytes);
        let mut fields = Decoder { flags: input.u16()?, input };
        let properties = Self {
            content_type: fields.next(Cursor::bytes8)?,
            content_encoding: fields.next(Cursor::bytes8)?,
            headers: fields.next(|input| Table::parse(input.bytes32()?))?,
            delivery_mode: fields.next(Cursor::u8)?,
            priority: fields.next(Cursor::u8)?,
            correlation_id: fields.next(Cursor::bytes8)?,
            reply_to: fields.next(Cursor::bytes8)?,
            expiration: fields.next(Cursor::bytes8)?,
            message_id: fields.next(Cursor::bytes8)?,
            timestamp: fields.next(Cursor::u64)?,
            kind: fields.next(Cursor::bytes8)?,
            user_id: fields.next(Cursor::bytes8)?,
            app_id: fields.next(Cursor::bytes8)?,
            cluster_id: fields.next(Cursor::bytes8)?,
        };
        if fields.flags == 0 && fields.input.is_empty() { Ok(properties) } else { Err(Malformed) }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.put_u16(0);
        let mut fields = Encoder { flags: 0, out };
        fields.next(self.content_type, Vec::put_bytes8);
        fields.next(self.content_encoding, Vec::put_bytes8);
        fields.next(self.headers.map(Table::as_bytes), Vec::put_bytes32);
        fields.next(self.delivery_mode, Vec::put_u8);
        fields.next(self.priority, Vec::put_u8);
        fields.next(self.correlation_id, Vec::put_bytes8);
        fields.next(self.reply_to, Vec::put_bytes8);
        fields.next(self.expiration, Vec::put_bytes8);
        fields.next(self.message_id, Vec::put_bytes8);
        fields.next(self.timestamp, Vec::put_u64);
        fields.next(self.kind, Vec::put_bytes8);
        fields.next(self.user_id, Vec::put_bytes8);
        fields.next(self.app_id, Vec::put_bytes8);
        fields.next(self.cluster_id, Vec::put_bytes8);
        let flags = fields.flags << 2;
        out[start..start + 2].copy_from_slice(&flags.to_be_bytes());
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.encode(&mut out);
        out
    }

    pub fn header(&self, name: &str) -> Option<Value<'a>> {
        self.headers?.get(name)
    }

    pub fn is_persistent(&self) -> bool {
        self.delivery_mode == Some(Self::PERSISTENT)
    }

    pub fn cc_keys(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let keys =
            if let Some(Value::Array(keys)) = self.header(Self::CC) { Some(keys) } else { None };
        keys.into_iter().flat_map(Array::texts)
    }

    /// For how many milliseconds a delayed exchange is to hold the message.
    pub fn delay(&self) -> Option<i64> {
        self.header(Self::DELAY)?.to_integer().filter(|millis| *millis > 0)
    }

    /// The `expiration` property, if it is there and is a whole number.
    pub fn time_to_live(&self) -> Option<Duration> {
        str::from_utf8(self.expiration?).ok()?.parse().ok().map(Duration::from_millis)
    }
}

struct Decoder<'a> {
    flags: u16,
    input: Cursor<'a>,
}

impl<'a> Decoder<'a> {
    #[inline(always)]
    fn next<T>(
        &mut self,
        read: impl FnOnce(&mut Cursor<'a>) -> Result<T, Malformed>,
    ) -> Result<Option<T>, Malformed> {
        let present = self.flags & 0x8000 != 0;
        self.flags <<= 1;
        present.then(|| read(&mut self.input)).transpose()
    }
}

struct Encoder<'a> {
    flags: u16,
    out: &'a mut Vec<u8>,
}

impl Encoder<'_> {
    #[inline]
    fn next<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Vec<u8>, T)) {
        self.flags = self.flags << 1 | u16::from(value.is_some());
        if let Some(value) = value {
            write(self.out, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_run_from_the_top_bit() {
        let properties = Properties {
            content_type: Some(b"a/b"),
            delivery_mode: Some(2),
            cluster_id: Some(b""),
            ..Properties::default()
        };
        assert_eq!(properties.to_vec(), b"\x90\x04\x03a/b\x02\x00");
        assert_eq!(Properties::decode(&properties.to_vec()), Ok(properties));
    }

    #[test]
    fn unknown_flags_and_surplus_bytes_are_malformed() {
        assert_eq!(Properties::decode(b"\x00\x01"), Err(Malformed));
        assert_eq!(Properties::decode(b"\x00\x00x"), Err(Malformed));
    }
}
