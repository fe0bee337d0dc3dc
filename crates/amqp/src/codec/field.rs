//! The types of a method's fields, and how each is read and written.

use std::borrow::Cow;

use bytes::BufMut;
use ferrymq_message::Table;
use ferrymq_message::codec::{Cursor, Malformed, Put, utf8};

/// A field of the type `&[u8]`, `&str` or [`Name`] is a short string. Encoding cuts a longer one.
pub const MAX_SHORT_STRING: usize = u8::MAX as usize;

/// The name of a queue or exchange. Decoding drops its line breaks, as RabbitMQ does.
pub type Name<'a> = Cow<'a, str>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LongString<'a>(pub &'a [u8]);

pub(super) trait Field<'a>: Sized {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed>;
    fn write(&self, writer: &mut Writer);
}

/// Bits that follow each other share an octet, lowest bit first. No method has more than five
/// bits, or two runs of them, so one octet for each method is enough.
pub(super) struct Reader<'a> {
    input: Cursor<'a>,
    /// The bits that are left of that octet, once it has been read.
    bits: Option<u8>,
}

impl<'a> Reader<'a> {
    #[inline]
    pub(super) fn new(input: Cursor<'a>) -> Self {
        Self { input, bits: None }
    }

    #[inline]
    pub(super) fn skip(&mut self, len: usize) -> Result<(), Malformed> {
        self.input.take(len).map(drop)
    }
}

pub(super) struct Writer<'a> {
    out: &'a mut Vec<u8>,
    bits_written: u8,
}

impl<'a> Writer<'a> {
    #[inline]
    pub(super) fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, bits_written: 0 }
    }

    #[inline]
    pub(super) fn put(&mut self, bytes: &[u8]) {
        self.out.extend_from_slice(bytes);
    }
}

impl Field<'_> for bool {
    #[inline]
    fn read(reader: &mut Reader) -> Result<Self, Malformed> {
        let bits = match reader.bits {
            Some(bits) => bits,
            None => reader.input.u8()?,
        };
        reader.bits = Some(bits >> 1);
        Ok(bits & 1 != 0)
    }

    #[inline]
    fn write(&self, writer: &mut Writer) {
        let bit = u8::from(*self) << writer.bits_written;
        match writer.out.last_mut() {
            Some(octet) if writer.bits_written > 0 => *octet |= bit,
            _ => writer.out.push(bit),
        }
        writer.bits_written += 1;
    }
}

impl Field<'_> for u16 {
    #[inline]
    fn read(reader: &mut Reader) -> Result<Self, Malformed> {
        reader.input.u16()
    }

    #[inline]
    fn write(&self, writer: &mut Writer) {
        writer.out.put_u16(*self);
    }
}

impl Field<'_> for u32 {
    #[inline]
    fn read(reader: &mut Reader) -> Result<Self, Malformed> {
        reader.input.u32()
    }

    #[inline]
    fn write(&self, writer: &mut Writer) {
        writer.out.put_u32(*self);
    }
}

impl Field<'_> for u64 {
    #[inline]
    fn read(reader: &mut Reader) -> Result<Self, Malformed> {
        reader.input.u64()
    }

    #[inline]
    fn write(&self, writer: &mut Writer) {
        writer.out.put_u64(*self);
    }
}

impl<'a> Field<'a> for &'a [u8] {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        reader.input.bytes8()
    }

    #[inline]
    fn write(&self, writer: &mut Writer) {
        writer.out.put_bytes8(self);
    }
}

impl<'a> Field<'a> for &'a str {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        utf8(reader.input.bytes8()?)
    }

    fn write(&self, writer: &mut Writer) {
        self.as_bytes().write(writer);
    }
}

impl<'a> Field<'a> for Name<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        const LINE_BREAKS: [char; 2] = ['\r', '\n'];
        let name = <&str>::read(reader)?;
        if name.contains(LINE_BREAKS) {
            return Ok(name.replace(LINE_BREAKS, "").into());
        }
        Ok(name.into())
    }

    fn write(&self, writer: &mut Writer) {
        self.as_bytes().write(writer);
    }
}

impl<'a> Field<'a> for LongString<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        reader.input.bytes32().map(Self)
    }

    fn write(&self, writer: &mut Writer) {
        writer.out.put_bytes32(self.0);
    }
}

impl<'a> Field<'a> for Table<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Table::parse(reader.input.bytes32()?)
    }

    fn write(&self, writer: &mut Writer) {
        writer.out.put_bytes32(self.as_bytes());
    }
}

/// Defines a struct whose fields are read and written in the order in which they are declared.
macro_rules! field_group {
    ($(#[$doc:meta])* pub struct $name:ident<$a:lifetime> { $(pub $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        pub struct $name<$a> { $(pub $field: $type,)* }

        impl<$a> Field<$a> for $name<$a> {
            #[inline]
            fn read(reader: &mut Reader<$a>) -> Result<Self, Malformed> {
                Ok(Self { $($field: Field::read(reader)?,)* })
            }

            #[inline]
            fn write(&self, writer: &mut Writer) {
                $(self.$field.write(writer);)*
            }
        }
    };
}
pub(super) use field_group;
