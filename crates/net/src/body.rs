//! A message's body on its way to a socket. A long one is not copied for each of its readers.

use bytes::Bytes;
use ferrymq_message::Message;

/// Sharing a body this long costs no more than copying it. AMQP's smallest full frame holds more.
const LONG_BODY: usize = 4000;

/// Appends the start of its input as UTF-8 text, and returns how much of the input that was. It
/// takes at least one byte, and at most some tens of KiB.
pub type EncodeText = fn(&[u8], &mut Vec<u8>) -> usize;

#[derive(Clone, Copy)]
pub struct Body<'a> {
    message: &'a Message,
    bytes: &'a [u8],
    encode: Option<EncodeText>,
}

impl<'a> Body<'a> {
    #[inline]
    pub fn of(message: &'a Message) -> Self {
        Self::part_of(message, message.body())
    }

    /// `bytes` must be borrowed from `message`.
    #[inline]
    pub fn part_of(message: &'a Message, bytes: &'a [u8]) -> Self {
        Self { message, bytes, encode: None }
    }

    /// The body is sent as `encode` writes it, which happens bit by bit as the socket takes it.
    pub fn encoded(self, encode: EncodeText) -> Self {
        Self { encode: Some(encode), ..self }
    }

    #[inline]
    pub(crate) fn is_long(self) -> bool {
        self.bytes.len() >= LONG_BODY
    }

    #[inline(always)]
    pub(crate) fn copy_to(self, out: &mut Vec<u8>) {
        match self.encode {
            None => out.extend_from_slice(self.bytes),
            Some(encode) => encode_all(encode, self.bytes, out),
        }
    }

    pub(crate) fn share(self) -> SharedBody {
        let bytes = self.message.share(self.bytes);
        match self.encode {
            None => SharedBody::Plain(bytes),
            Some(encode) => SharedBody::Encoded(bytes, encode),
        }
    }
}

/// A body that keeps its message alive.
pub(crate) enum SharedBody {
    Plain(Bytes),
    Encoded(Bytes, EncodeText),
}

impl SharedBody {
    /// How many bytes the socket will get.
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Plain(bytes) => bytes.len(),
            Self::Encoded(bytes, encode) => {
                let mut rest = &bytes[..];
                let mut text = Vec::new();
                let mut len = 0;
                while !rest.is_empty() {
                    text.clear();
                    rest = &rest[encode(rest, &mut text)..];
                    len += text.len();
                }
                len
            }
        }
    }

    pub(crate) fn is_text(&self) -> bool {
        match self {
            Self::Plain(bytes) => str::from_utf8(bytes).is_ok(),
            Self::Encoded(..) => true,
        }
    }
}

pub fn encode_all(encode: EncodeText, mut bytes: &[u8], out: &mut Vec<u8>) {
    while !bytes.is_empty() {
        bytes = &bytes[encode(bytes, out)..];
    }
}
