//! Typed name-value tables: message headers and the arguments of queues, exchanges and bindings.
//!
//! The encoding is AMQP 0-9-1's field table with RabbitMQ's type octets.

use std::{fmt, iter};

use bytes::BufMut;

use crate::codec::{Cursor, Malformed, Put};
use crate::limits::Nesting;

const MAX_DEPTH: usize = Nesting::MAX.tables;

/// A well-formed table, without its length.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Table<'a>(&'a [u8]);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Array<'a>(&'a [u8]);

/// Numbers compare by value, whatever their width on the wire.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value<'a> {
    Void,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Decimal {
        scale: u8,
        digits: i32,
    },
    /// Seconds since the Unix epoch.
    Timestamp(u64),
    /// Text is usually UTF-8, but nothing enforces that.
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Array(Array<'a>),
    Table(Table<'a>),
}

impl<'a> Table<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        check_items(bytes, Container::Table, MAX_DEPTH).map(|()| Self(bytes))
    }

    /// Whether the table has no more than `depth` levels, with its own.
    #[inline]
    pub fn is_within(self, depth: usize) -> bool {
        // Each level below the first takes a type and a length, so most tables are too short for more.
        const LEVEL_BYTES: usize = 5;
        depth >= MAX_DEPTH
            || self.0.len() < depth * LEVEL_BYTES
            || check_items(self.0, Container::Table, depth).is_ok()
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        self.fields().map(|(name, value, _)| (name, value))
    }

    /// Each field with the octet of its type, which tells the width of a number.
    pub fn typed(self) -> impl Iterator<Item = (&'a [u8], u8, Value<'a>)> {
        self.fields().map(|(name, value, encoded)| (name, encoded[1 + name.len()], value))
    }

    /// The first value of that name.
    pub fn get(self, name: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.iter().find(|(found, _)| *found == name.as_ref()).map(|(_, value)| value)
    }

    /// A copy of the fields that `keep` names, each with its exact type.
    pub fn filter(self, keep: impl Fn(&[u8]) -> bool) -> TableBuf {
        let kept = self.fields().filter(|(name, ..)| keep(name));
        TableBuf(kept.flat_map(|(.., encoded)| encoded).copied().collect())
    }

    /// The one encoding of all tables that differ only in order and in the width of numbers.
    pub fn canonical(self) -> TableBuf {
        let mut fields: Vec<_> = self.iter().collect();
        fields.sort_by_key(|(name, _)| *name);
        fields.dedup_by_key(|(name, _)| *name);
        fields.into_iter().collect()
    }

    /// Each name and value, and the bytes of both.
    fn fields(self) -> impl Iterator<Item = (&'a [u8], Value<'a>, &'a [u8])> {
        let mut input = Cursor::new(self.0);
        iter::from_fn(move || {
            let start = input.rest();
            let name = input.bytes8().ok()?;
            let value = Value::decode(&mut input).ok()?;
            Some((name, value, &start[..start.len() - input.rest().len()]))
        })
    }
}

impl<'a> Array<'a> {
    /// Takes back what [`as_bytes`](Self::as_bytes) gave.
    pub(crate) fn from_checked(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// The items that are text.
    pub fn texts(self) -> impl Iterator<Item = &'a [u8]> {
        self.iter().filter_map(|item| if let Value::Text(text) = item { Some(text) } else { None })
    }

    pub fn iter(self) -> impl Iterator<Item = Value<'a>> {
        let mut input = Cursor::new(self.0);
        iter::from_fn(move || Value::decode(&mut input).ok())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Container {
    Table,
    Array,
}

fn check_items(bytes: &[u8], container: Container, depth: usize) -> Result<(), Malformed> {
    let depth = depth.checked_sub(1).ok_or(Malformed)?;
    let mut input = Cursor::new(bytes);
    while !input.is_empty() {
        if container == Container::Table {
            input.bytes8()?;
        }
        match Value::decode(&mut input)? {
            Value::Table(table) => check_items(table.0, Container::Table, depth)?,
            Value::Array(array) => check_items(array.0, Container::Array, depth)?,
            _ => {}
        }
    }
    Ok(())
}

impl<'a> Value<'a> {
    pub fn text(text: &'a str) -> Self {
        Self::Text(text.as_bytes())
    }

    pub fn as_str(self) -> Option<&'a str> {
        match self {
            Self::Text(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    pub fn as_integer(self) -> Option<i64> {
        match self {
            Self::Integer(number) => Some(number),
            _ => None,
        }
    }

    /// The value as an integer, also from the digits that protocols with only text headers send.
    pub fn to_integer(self) -> Option<i64> {
        match self {
            Self::Float(number) => Some(number.ceil() as i64),
            _ => self.as_integer().or_else(|| self.as_str()?.trim().parse().ok()),
        }
    }

    /// Whether the value is true, or the word `true` that protocols with only text headers send.
    pub fn is_true(self) -> bool {
        matches!(self, Self::Bool(true) | Self::Text(b"true"))
    }

    #[inline(always)]
    fn decode(input: &mut Cursor<'a>) -> Result<Self, Malformed> {
        Ok(match input.u8()? {
            b'V' => Self::Void,
            b't' => Self::Bool(input.u8()? != 0),
            b'b' => Self::Integer(input.u8()?.cast_signed().into()),
            b'B' => Self::Integer(input.u8()?.into()),
            b's' => Self::Integer(input.u16()?.cast_signed().into()),
            b'u' => Self::Integer(input.u16()?.into()),
            b'I' => Self::Integer(input.u32()?.cast_signed().into()),
            b'i' => Self::Integer(input.u32()?.into()),
            b'l' | b'L' => Self::Integer(input.u64()?.cast_signed()),
            b'f' => Self::Float(f32::from_bits(input.u32()?).into()),
            b'd' => Self::Float(f64::from_bits(input.u64()?)),
            b'D' => Self::Decimal { scale: input.u8()?, digits: input.u32()?.cast_signed() },
            b'T' => Self::Timestamp(input.u64()?),
            b'S' => Self::Text(input.bytes32()?),
            b'x' => Self::Bytes(input.bytes32()?),
            b'A' => Self::Array(Array(input.bytes32()?)),
            b'F' => Self::Table(Table(input.bytes32()?)),
            _ => return Err(Malformed),
        })
    }

    fn encode(self, out: &mut Vec<u8>) {
        let mut fixed = |kind, bytes: &[u8]| {
            out.put_u8(kind);
            out.put_slice(bytes);
        };
        let (kind, bytes) = match self {
            Self::Void => return fixed(b'V', &[]),
            Self::Bool(value) => return fixed(b't', &[value.into()]),
            Self::Integer(value) => return fixed(b'l', &value.to_be_bytes()),
            Self::Float(value) => return fixed(b'd', &value.to_be_bytes()),
            Self::Timestamp(value) => return fixed(b'T', &value.to_be_bytes()),
            Self::Decimal { scale, digits } => {
                fixed(b'D', &[scale]);
                return out.put_i32(digits);
            }
            Self::Text(bytes) => (b'S', bytes),
            Self::Bytes(bytes) => (b'x', bytes),
            Self::Array(array) => (b'A', array.0),
            Self::Table(table) => (b'F', table.0),
        };
        out.put_u8(kind);
        out.put_bytes32(bytes);
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Void => f.write_str("void"),
            Self::Bool(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Decimal { scale, digits } => {
                write!(f, "{:.*}", scale.into(), f64::from(digits) / 10f64.powi(scale.into()))
            }
            Self::Timestamp(value) => value.fmt(f),
            Self::Text(bytes) | Self::Bytes(bytes) => String::from_utf8_lossy(bytes).fmt(f),
            Self::Array(_) => f.write_str("an array"),
            Self::Table(_) => f.write_str("a table"),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableBuf(Vec<u8>);

impl TableBuf {
    pub fn push(&mut self, name: impl AsRef<[u8]>, value: Value) {
        self.0.put_bytes8(name.as_ref());
        value.encode(&mut self.0);
    }

    /// As [`push`](Self::push), but a number gets the width that the octet `kind` stands for.
    pub fn push_number(&mut self, name: impl AsRef<[u8]>, kind: u8, number: Value) {
        let bytes = match (kind, number) {
            (b'b', Value::Integer(it)) => (it as i8).to_be_bytes().to_vec(),
            (b's', Value::Integer(it)) => (it as i16).to_be_bytes().to_vec(),
            (b'I', Value::Integer(it)) => (it as i32).to_be_bytes().to_vec(),
            (b'f', Value::Float(it)) => (it as f32).to_be_bytes().to_vec(),
            _ => return self.push(name, number),
        };
        self.0.put_bytes8(name.as_ref());
        self.0.put_u8(kind);
        self.0.put_slice(&bytes);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_table(&self) -> Table<'_> {
        Table(&self.0)
    }
}

impl From<Table<'_>> for TableBuf {
    fn from(table: Table) -> Self {
        Self(table.0.to_vec())
    }
}

impl<'a, N: AsRef<[u8]>> Extend<(N, Value<'a>)> for TableBuf {
    fn extend<I: IntoIterator<Item = (N, Value<'a>)>>(&mut self, fields: I) {
        for (name, value) in fields {
            self.push(name, value);
        }
    }
}

impl<'a, N: AsRef<[u8]>> FromIterator<(N, Value<'a>)> for TableBuf {
    fn from_iter<I: IntoIterator<Item = (N, Value<'a>)>>(fields: I) -> Self {
        let mut table = Self::default();
        table.extend(fields);
        // Such a table is mostly kept, with a queue or a binding, so the copy has no spare
        // capacity.
        Self(table.0.as_slice().into())
    }
}

#[derive(Debug, Default)]
pub struct ArrayBuf(Vec<u8>);

impl ArrayBuf {
    pub fn push(&mut self, item: Value) {
        item.encode(&mut self.0);
    }

    pub fn as_value(&self) -> Value<'_> {
        Value::Array(Array(&self.0))
    }
}

impl<'a> FromIterator<Value<'a>> for ArrayBuf {
    fn from_iter<I: IntoIterator<Item = Value<'a>>>(items: I) -> Self {
        let mut array = Self::default();
        for item in items {
            array.push(item);
        }
        array
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nested(depth: usize) -> TableBuf {
        let wrap =
            |inner: TableBuf, _| [("t", Value::Table(inner.as_table()))].into_iter().collect();
        (1..depth).fold(TableBuf::default(), wrap)
    }

    #[test]
    fn nesting_is_limited() {
        assert!(Table::parse(&nested(MAX_DEPTH).0).is_ok());
        assert_eq!(Table::parse(&nested(MAX_DEPTH + 1).0), Err(Malformed));
    }

    #[test]
    fn a_fault_deep_inside_is_found() {
        assert_eq!(Table::parse(b"\x01aA\0\0\0\x01U"), Err(Malformed));
    }

    #[test]
    fn order_and_width_do_not_change_the_canonical_form() {
        let one = Table::parse(b"\x01ab\x05\x01bt\x01").unwrap();
        let other = Table::parse(b"\x01bt\x01\x01as\x00\x05").unwrap();
        assert_eq!(one.canonical(), other.canonical());
        assert_eq!(one.canonical().as_table().get("a"), Some(Value::Integer(5)));
    }
}
