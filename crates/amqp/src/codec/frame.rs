//! Frames: a type, a channel, a sized payload and an end octet.

use bytes::BufMut;
use ferrymq_message::codec::{Cursor, Malformed, Put};

use super::error::DecodeError;

/// What a client sends first.
pub const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x00\x00\x09\x01";

pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
pub const HEARTBEAT: u8 = 8;

pub const FRAME_END: u8 = 0xce;
/// Each peer takes a frame of this size.
pub const FRAME_MIN: u32 = 4096;
const OVERHEAD: usize = 8;
const BASIC_CLASS: u16 = 60;

#[derive(Debug, Clone, Copy)]
pub struct Frame<'a> {
    pub kind: u8,
    pub channel: u16,
    pub payload: &'a [u8],
}

/// The whole frames at the start of some input.
#[derive(Clone, Copy)]
pub struct Frames<'a> {
    pub input: Cursor<'a>,
    /// Like RabbitMQ, this forgives the clients that count only the payload against it.
    pub frame_max: u32,
}

impl<'a> Frames<'a> {
    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<Frame<'a>>, DecodeError> {
        let mut input = self.input;
        let (Ok(kind), Ok(channel), Ok(size)) = (input.u8(), input.u16(), input.u32()) else {
            return Ok(None);
        };
        if !matches!(kind, METHOD | HEADER | BODY | HEARTBEAT) {
            return Err(DecodeError::UnknownFrameType(kind));
        }
        if size > self.frame_max {
            return Err(DecodeError::FrameTooLarge { size, max: self.frame_max });
        }
        match (input.take(size as usize), input.u8()) {
            (Ok(payload), Ok(FRAME_END)) => {
                self.input = input;
                Ok(Some(Frame { kind, channel, payload }))
            }
            (Ok(_), Ok(end)) => Err(DecodeError::InvalidFrameEnd(end)),
            _ => Ok(None),
        }
    }

    /// The properties and body that follow a publish on `channel`, if they are here, next, and in
    /// one piece. Nearly always they are, and then nothing has to be copied.
    #[inline]
    pub fn whole_content(&mut self, channel: u16) -> Option<(&'a [u8], &'a [u8])> {
        let mut ahead = *self;
        let mut expect =
            |kind| ahead.next_frame().ok()?.filter(|it| (it.kind, it.channel) == (kind, channel));
        let (size, properties) = content_header(expect(HEADER)?.payload).ok()?;
        let body = if size == 0 { &[] } else { expect(BODY)?.payload };
        (body.len() as u64 == size).then(|| {
            *self = ahead;
            (properties, body)
        })
    }
}

/// The size of the body, and the encoded properties.
#[inline]
pub fn content_header(payload: &[u8]) -> Result<(u64, &[u8]), Malformed> {
    let mut input = Cursor::new(payload);
    let class = input.u16()?;
    let _weight = input.u16()?;
    let size = input.u64()?;
    if class == BASIC_CLASS { Ok((size, input.rest())) } else { Err(Malformed) }
}

#[inline]
pub(super) fn put_frame(
    out: &mut Vec<u8>,
    kind: u8,
    channel: u16,
    payload: impl FnOnce(&mut Vec<u8>),
) {
    let [high, low] = channel.to_be_bytes();
    out.extend_from_slice(&[kind, high, low]);
    out.put_sized(payload);
    out.push(FRAME_END);
}

pub fn put_heartbeat(out: &mut Vec<u8>) {
    put_frame(out, HEARTBEAT, 0, |_| {});
}

/// Appends the header and body frames that follow a method with content.
#[inline]
pub fn put_content(
    out: &mut Vec<u8>,
    channel: u16,
    frame_max: u32,
    properties: &[u8],
    body: &[u8],
) {
    put_content_header(out, channel, properties, body.len());
    for piece in body_pieces(body, frame_max) {
        start_body_frame(out, channel, piece.len());
        out.extend_from_slice(piece);
        out.push(FRAME_END);
    }
}

#[inline]
pub fn put_content_header(out: &mut Vec<u8>, channel: u16, properties: &[u8], body_len: usize) {
    start_frame(out, HEADER, channel, size_of::<u32>() + size_of::<u64>() + properties.len());
    out.put_u32(u32::from(BASIC_CLASS) << 16);
    out.put_u64(body_len as u64);
    out.extend_from_slice(properties);
    out.push(FRAME_END);
}

/// The payloads of a body's frames.
#[inline]
pub fn body_pieces(body: &[u8], frame_max: u32) -> impl Iterator<Item = &[u8]> {
    body.chunks(frame_max as usize - OVERHEAD)
}

/// The frame goes on with a payload of `len` bytes, and then [`FRAME_END`].
#[inline]
pub fn start_body_frame(out: &mut Vec<u8>, channel: u16, len: usize) {
    start_frame(out, BODY, channel, len);
}

#[inline]
fn start_frame(out: &mut Vec<u8>, kind: u8, channel: u16, len: usize) {
    let [high, low] = channel.to_be_bytes();
    let [a, b, c, d] = (len as u32).to_be_bytes();
    out.extend_from_slice(&[kind, high, low, a, b, c, d]);
}
