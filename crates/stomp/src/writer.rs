//! Writing frames. No header, wherever it came from, can end its line or its frame early.

use crate::Version;

/// What follows a frame's body.
pub const FRAME_END: &[u8] = b"\0\n";

pub struct Writer<'a> {
    pub out: &'a mut Vec<u8>,
    version: Version,
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(command: &str, version: Version, out: &'a mut Vec<u8>) -> Self {
        out.extend_from_slice(command.as_bytes());
        out.push(b'\n');
        Self { out, version }
    }

    #[inline]
    pub fn header(&mut self, name: impl AsRef<[u8]>, value: &[u8]) {
        escape_part(name.as_ref(), Part::Name, self.version, self.out);
        self.out.push(b':');
        escape(value, self.version, self.out);
        self.out.push(b'\n');
    }

    /// Adds text that is escaped already.
    #[inline]
    pub(crate) fn raw(&mut self, text: &[u8]) {
        self.out.extend_from_slice(text);
    }

    #[inline]
    pub(crate) fn number(&mut self, name: &str, value: impl itoa::Integer) {
        self.raw(name.as_bytes());
        self.raw(b":");
        self.raw(itoa::Buffer::new().format(value).as_bytes());
        self.raw(b"\n");
    }

    #[inline]
    pub(crate) fn finish(mut self, body: &[u8]) {
        self.content_length(body);
        self.end(body);
    }

    /// Adds no header of its own.
    #[inline]
    pub fn end(mut self, body: &[u8]) {
        self.end_headers();
        self.raw(body);
        self.raw(FRAME_END);
    }

    #[inline]
    pub(crate) fn content_length(&mut self, body: &[u8]) {
        if !body.is_empty() {
            self.number("content-length", body.len());
        }
    }

    /// The frame goes on with its body, and then [`FRAME_END`].
    #[inline]
    pub fn end_headers(&mut self) {
        self.raw(b"\n");
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Name,
    Value,
}

/// Appends `text` as part of a header's value.
#[inline]
pub(crate) fn escape(text: &[u8], version: Version, out: &mut Vec<u8>) {
    escape_part(text, Part::Value, version, out);
}

/// STOMP 1.0 has no escapes and 1.1 none for CR. They get one only where the frame would break.
#[inline]
fn escape_part(text: &[u8], part: Part, version: Version, out: &mut Vec<u8>) {
    let is_special = |byte| matches!(byte, b'\n' | b'\r' | b':' | b'\\' | 0);
    if !text.iter().fold(false, |found, byte| found | is_special(*byte)) {
        return out.extend_from_slice(text);
    }
    for &byte in text {
        match byte {
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' if version == Version::V1_2 => out.extend_from_slice(b"\\r"),
            b':' if version > Version::V1_0 || part == Part::Name => out.extend_from_slice(b"\\c"),
            b'\\' if version > Version::V1_0 => out.extend_from_slice(b"\\\\"),
            0 => out.extend_from_slice("\u{fffd}".as_bytes()),
            _ => out.push(byte),
        }
    }
}
