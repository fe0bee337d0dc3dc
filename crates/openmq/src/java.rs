//! The corner of Java's serialization that holds maps and streams of plain values. Reading it
//! builds JSON and nothing else: a class that is not one of a dozen is a fault, never an object.

use std::borrow::Cow;

use base64::prelude::*;
use bytes::BufMut;
use ferrymq_message::codec::{Cursor, Malformed};
use serde_json::{Map, Value};

const STREAM_HEADER: [u8; 4] = [0xac, 0xed, 0, 5];
const FIRST_HANDLE: u32 = 0x7e_0000;
/// A number's class has `java.lang.Number` for its parent, and no class here has more.
const MAX_ANCESTORS: u8 = 1;

const NULL: u8 = 0x70;
const REFERENCE: u8 = 0x71;
const CLASS: u8 = 0x72;
const OBJECT: u8 = 0x73;
const STRING: u8 = 0x74;
const ARRAY: u8 = 0x75;
const BLOCK: u8 = 0x77;
const END_OF_BLOCK: u8 = 0x78;
const LONG_STRING: u8 = 0x7c;

/// Java's modified UTF-8.
pub(crate) fn text(bytes: &[u8]) -> Result<Cow<'_, str>, Malformed> {
    cesu8::from_java_cesu8(bytes).map_err(|_| Malformed)
}

/// Reads one `HashMap` or `Hashtable` with text for keys. It may come to about `limit` bytes of JSON.
pub(crate) fn read_map(bytes: &[u8], limit: usize) -> Result<Map<String, Value>, Malformed> {
    let mut reader = Reader::new(bytes, limit)?;
    if reader.input.u8()? != OBJECT
        || !matches!(reader.class()?, b"java.util.HashMap" | b"java.util.Hashtable")
    {
        return Err(Malformed);
    }
    reader.handles.push(Handle::Map);
    // The load factor and the threshold, then a block of the capacity and the count.
    reader.input.take(8)?;
    let ([BLOCK, 8], _, count) = (reader.input.array()?, reader.input.u32()?, reader.input.u32()?)
    else {
        return Err(Malformed);
    };
    let entry = |_| match (reader.value()?, reader.value()?) {
        (Value::String(key), value) => Ok((key, value)),
        _ => Err(Malformed),
    };
    (0..count).map(entry).collect()
}

/// Reads one value after another.
pub(crate) fn read_stream(bytes: &[u8], limit: usize) -> Result<Vec<Value>, Malformed> {
    let mut reader = Reader::new(bytes, limit)?;
    let mut values = Vec::new();
    while !reader.input.is_empty() {
        values.push(reader.value()?);
    }
    Ok(values)
}

/// A `Hashtable` of one entry, whose texts are each shorter than 64 KiB.
pub(crate) fn table_of(key: &str, value: &str) -> Vec<u8> {
    // This is the class's name, its version, the flag that it writes itself, and its two fields.
    const TABLE: &[u8] = b"\0\x13java.util.Hashtable\x13\xbb\x0f\x25\x21\x4a\xe4\xb8\x03\
                           \0\x02F\0\x0aloadFactorI\0\x09threshold";
    let mut out = [&STREAM_HEADER[..], &[OBJECT, CLASS], TABLE, &[END_OF_BLOCK, NULL]].concat();
    // The load factor and the threshold, then a block of the capacity and the count.
    out.put_f32(0.75);
    out.put_u32(8);
    out.put_slice(&[BLOCK, 8]);
    out.put_u32(11);
    out.put_u32(1);
    for text in [key, value].map(cesu8::to_java_cesu8) {
        out.put_u8(STRING);
        out.put_u16(text.len() as u16);
        out.put_slice(&text);
    }
    out.put_u8(END_OF_BLOCK);
    out
}

struct Reader<'a> {
    input: Cursor<'a>,
    handles: Vec<Handle<'a>>,
    /// A reference of five bytes can stand for a long text, so what comes out is counted.
    budget: usize,
}

enum Handle<'a> {
    Class(&'a [u8]),
    Value(Value),
    Map,
}

impl<'a> Reader<'a> {
    fn new(bytes: &'a [u8], budget: usize) -> Result<Self, Malformed> {
        let input = Cursor::new(bytes.strip_prefix(&STREAM_HEADER).ok_or(Malformed)?);
        Ok(Self { input, handles: Vec::new(), budget })
    }

    fn value(&mut self) -> Result<Value, Malformed> {
        let value = match self.input.u8()? {
            NULL => Value::Null,
            REFERENCE => match self.referent()? {
                Handle::Value(value) => value.clone(),
                _ => return Err(Malformed),
            },
            tag => {
                let value = self.new_value(tag)?;
                self.handles.push(Handle::Value(value.clone()));
                value
            }
        };
        self.budget =
            self.budget.checked_sub(8 + value.as_str().map_or(0, str::len)).ok_or(Malformed)?;
        Ok(value)
    }

    fn new_value(&mut self, tag: u8) -> Result<Value, Malformed> {
        let class = if matches!(tag, OBJECT | ARRAY) { self.class()? } else { b"" };
        let input = &mut self.input;
        Ok(match (tag, class) {
            (STRING, _) => text(input.bytes16()?)?.into(),
            (LONG_STRING, _) => {
                let len = input.u64()?.try_into().map_err(|_| Malformed)?;
                text(input.take(len)?)?.into()
            }
            (ARRAY, b"[B") => BASE64_STANDARD.encode(input.bytes32()?).into(),
            (OBJECT, b"java.lang.Boolean") => (input.u8()? != 0).into(),
            (OBJECT, b"java.lang.Byte") => input.u8()?.cast_signed().into(),
            (OBJECT, b"java.lang.Short") => input.u16()?.cast_signed().into(),
            (OBJECT, b"java.lang.Character") => String::from_utf16_lossy(&[input.u16()?]).into(),
            (OBJECT, b"java.lang.Integer") => input.u32()?.cast_signed().into(),
            (OBJECT, b"java.lang.Long") => input.u64()?.cast_signed().into(),
            // A float goes by its shortest digits, so that 0.1 stays 0.1.
            (OBJECT, b"java.lang.Float") => {
                f32::from_bits(input.u32()?).to_string().parse::<f64>().ok().into()
            }
            (OBJECT, b"java.lang.Double") => f64::from_bits(input.u64()?).into(),
            _ => return Err(Malformed),
        })
    }

    /// Reads a class's description, and returns its name.
    fn class(&mut self) -> Result<&'a [u8], Malformed> {
        self.class_with_ancestors(MAX_ANCESTORS)
    }

    /// A class here has only fields of primitive types.
    fn class_with_ancestors(&mut self, max_ancestors: u8) -> Result<&'a [u8], Malformed> {
        match self.input.u8()? {
            NULL => Ok(b""),
            REFERENCE => match self.referent()? {
                Handle::Class(name) => Ok(name),
                _ => Err(Malformed),
            },
            CLASS => {
                let name = self.input.bytes16()?;
                self.handles.push(Handle::Class(name));
                // The version and the flags.
                self.input.take(9)?;
                for _ in 0..self.input.u16()? {
                    let _type = self.input.u8()?;
                    let _name = self.input.bytes16()?;
                }
                if self.input.u8()? != END_OF_BLOCK {
                    return Err(Malformed);
                }
                match max_ancestors.checked_sub(1) {
                    Some(remaining) => self.class_with_ancestors(remaining).map(|_| name),
                    None => (self.input.u8()? == NULL).then_some(name).ok_or(Malformed),
                }
            }
            _ => Err(Malformed),
        }
    }

    fn referent(&mut self) -> Result<&Handle<'a>, Malformed> {
        self.handles.get(self.input.u32()?.wrapping_sub(FIRST_HANDLE) as usize).ok_or(Malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_cannot_blow_a_stream_up() {
        let text = [&STREAM_HEADER[..], &[STRING, 0, 100], &[b'x'; 100]].concat();
        let stream = [text, [REFERENCE, 0, 0x7e, 0, 0].repeat(9)].concat();
        assert_eq!(read_stream(&stream, 2000).map(|it| it.len()), Ok(10));
        assert_eq!(read_stream(&stream, 1000), Err(Malformed));
    }

    #[test]
    fn any_other_class_is_a_fault() {
        let object = b"\xac\xed\0\x05\x73\x72\0\x04Evil\0\0\0\0\0\0\0\x01\x02\0\0\x78\x70";
        assert_eq!(read_stream(object, 1000), Err(Malformed));
    }
}
