//! Reading Java's serialization builds JSON and nothing else: a class that is not one of a dozen is
//! a fault, never an object.

use std::borrow::Cow;
use std::rc::Rc;

use base64::prelude::*;
use ferrymq_message::codec::{Cursor, Malformed};
use serde_json::{Map, Value};

use super::tags::{
    ARRAY, BLOCK, CLASS, END_OF_BLOCK, FIRST_HANDLE, LONG_STRING, NULL, OBJECT, REFERENCE,
    STREAM_HEADER, STRING,
};

/// A number's class has `java.lang.Number` for its parent, and no class here has more.
const MAX_ANCESTORS: u8 = 1;
/// The largest class here has 36.
const MAX_FIELDS: u16 = 64;
/// What the texts in an object's fields may come to.
const MAX_OBJECT_BYTES: usize = 64 << 10;

/// Java's modified UTF-8.
pub(crate) fn text(bytes: &[u8]) -> Result<Cow<'_, str>, Malformed> {
    cesu8::from_java_cesu8(bytes).map_err(|_| Malformed)
}

/// Reads one `HashMap` or `Hashtable` with text for keys. It may come to about `limit` bytes of JSON.
pub(crate) fn read_map(bytes: &[u8], limit: usize) -> Result<Map<String, Value>, Malformed> {
    let mut reader = Reader::new(bytes, limit)?;
    if reader.input.u8()? != OBJECT
        || !matches!(reader.class_name()?, b"java.util.HashMap" | b"java.util.Hashtable")
    {
        return Err(Malformed);
    }
    reader.handles.push(Handle::Container);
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

/// Reads one object of that class, whose fields hold only plain values. The fields of its parent
/// are among them.
pub fn read_object(bytes: &[u8], class_name: &str) -> Result<Map<String, Value>, Malformed> {
    let mut reader = Reader::new(bytes, MAX_OBJECT_BYTES)?;
    if reader.input.u8()? != OBJECT {
        return Err(Malformed);
    }
    let class = reader.class()?.filter(|it| it.name == class_name.as_bytes()).ok_or(Malformed)?;
    reader.handles.push(Handle::Container);
    let mut fields = Map::new();
    for class in class.parent.iter().chain([&class]) {
        for &(kind, name) in &class.fields {
            let value = match kind {
                b'L' | b'[' => reader.value()?,
                _ => primitive(kind, &mut reader.input)?,
            };
            fields.insert(text(name)?.into(), value);
        }
    }
    Ok(fields)
}

struct Reader<'a> {
    input: Cursor<'a>,
    handles: Vec<Handle<'a>>,
    /// A reference of five bytes can stand for a long text, so what comes out is counted.
    budget: usize,
}

enum Handle<'a> {
    Class(Rc<Class<'a>>),
    Value(Value),
    /// Something that is still being read, and that nothing inside it may refer to.
    Container,
}

struct Class<'a> {
    name: &'a [u8],
    /// Each field has the letter of its type.
    fields: Vec<(u8, &'a [u8])>,
    parent: Option<Rc<Class<'a>>>,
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
        let class = if matches!(tag, OBJECT | ARRAY) { self.class_name()? } else { b"" };
        let input = &mut self.input;
        match (tag, class) {
            (STRING, _) => Ok(text(input.bytes16()?)?.into()),
            (LONG_STRING, _) => {
                let len = input.u64()?.try_into().map_err(|_| Malformed)?;
                Ok(text(input.take(len)?)?.into())
            }
            (ARRAY, b"[B") => Ok(BASE64_STANDARD.encode(input.bytes32()?).into()),
            (OBJECT, b"java.lang.Boolean") => primitive(b'Z', input),
            (OBJECT, b"java.lang.Byte") => primitive(b'B', input),
            (OBJECT, b"java.lang.Short") => primitive(b'S', input),
            (OBJECT, b"java.lang.Character") => primitive(b'C', input),
            (OBJECT, b"java.lang.Integer") => primitive(b'I', input),
            (OBJECT, b"java.lang.Long") => primitive(b'J', input),
            (OBJECT, b"java.lang.Float") => primitive(b'F', input),
            (OBJECT, b"java.lang.Double") => primitive(b'D', input),
            _ => Err(Malformed),
        }
    }

    fn class_name(&mut self) -> Result<&'a [u8], Malformed> {
        Ok(self.class()?.ok_or(Malformed)?.name)
    }

    fn class(&mut self) -> Result<Option<Rc<Class<'a>>>, Malformed> {
        self.class_with_ancestors(MAX_ANCESTORS)
    }

    fn class_with_ancestors(
        &mut self,
        max_ancestors: u8,
    ) -> Result<Option<Rc<Class<'a>>>, Malformed> {
        match self.input.u8()? {
            NULL => Ok(None),
            REFERENCE => match self.referent()? {
                Handle::Class(class) if max_ancestors > 0 || class.parent.is_none() => {
                    Ok(Some(class.clone()))
                }
                _ => Err(Malformed),
            },
            CLASS => self.new_class(max_ancestors).map(Some),
            _ => Err(Malformed),
        }
    }

    fn new_class(&mut self, max_ancestors: u8) -> Result<Rc<Class<'a>>, Malformed> {
        let name = self.input.bytes16()?;
        let handle = self.handles.len();
        self.handles.push(Handle::Container);
        // The version and the flags.
        self.input.take(9)?;
        let count = self.input.u16()?;
        if count > MAX_FIELDS {
            return Err(Malformed);
        }
        let fields = (0..count).map(|_| self.field()).collect::<Result<_, _>>()?;
        if self.input.u8()? != END_OF_BLOCK {
            return Err(Malformed);
        }
        let parent = match max_ancestors.checked_sub(1) {
            Some(remaining) => self.class_with_ancestors(remaining)?,
            None if self.input.u8()? == NULL => None,
            None => return Err(Malformed),
        };
        let class = Rc::new(Class { name, fields, parent });
        self.handles[handle] = Handle::Class(class.clone());
        Ok(class)
    }

    /// Reads the letter of a field's type, and its name.
    fn field(&mut self) -> Result<(u8, &'a [u8]), Malformed> {
        let kind = self.input.u8()?;
        let name = self.input.bytes16()?;
        if matches!(kind, b'L' | b'[') {
            // The name of the field's class is a text. Any other value could nest without end.
            if !matches!(self.input.rest().first(), Some(&(STRING | REFERENCE))) {
                return Err(Malformed);
            }
            self.value()?;
        }
        Ok((kind, name))
    }

    fn referent(&mut self) -> Result<&Handle<'a>, Malformed> {
        self.handles.get(self.input.u32()?.wrapping_sub(FIRST_HANDLE) as usize).ok_or(Malformed)
    }
}

/// `kind` is the letter that Java has for the type.
fn primitive(kind: u8, input: &mut Cursor) -> Result<Value, Malformed> {
    Ok(match kind {
        b'Z' => (input.u8()? != 0).into(),
        b'B' => input.u8()?.cast_signed().into(),
        b'S' => input.u16()?.cast_signed().into(),
        b'C' => String::from_utf16_lossy(&[input.u16()?]).into(),
        b'I' => input.u32()?.cast_signed().into(),
        b'J' => input.u64()?.cast_signed().into(),
        // A float goes by its shortest digits, so that 0.1 stays 0.1.
        b'F' => f32::from_bits(input.u32()?).to_string().parse::<f64>().ok().into(),
        b'D' => f64::from_bits(input.u64()?).into(),
        _ => return Err(Malformed),
    })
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
    fn the_class_of_a_field_cannot_nest() {
        let class_with_field = b"\x73\x72\0\x01A\0\0\0\0\0\0\0\x01\x02\0\x01L\0\x01f";
        let nested = [&STREAM_HEADER[..], &class_with_field.repeat(100_000)].concat();
        assert_eq!(read_object(&nested, "A"), Err(Malformed));
    }

    #[test]
    fn any_other_class_is_a_fault() {
        let object = b"\xac\xed\0\x05\x73\x72\0\x04Evil\0\0\0\0\0\0\0\x01\x02\0\0\x78\x70";
        assert_eq!(read_stream(object, 1000), Err(Malformed));
    }
}
