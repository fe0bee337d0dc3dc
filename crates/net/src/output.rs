//! The bytes that one turn writes.

use std::io::IoSlice;

use ferrymq_message::Message;

use crate::websocket::frame::put_message;

/// A turn takes no more deliveries once it has written this much, so that others get theirs.
const TURN_BYTES: usize = 256 << 10;
/// A body this long goes to the socket from where it lies, since copying it would cost more.
const LONG_BODY: usize = 16 << 10;

/// Bodies that are not among a turn's bytes, each with the offset at which it belongs there.
#[derive(Default)]
pub(crate) struct LongBodies(Vec<(usize, Message)>);

impl LongBodies {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.iter().map(|(_, message)| message.body().len()).sum()
    }

    /// Returns all that the turn sends, in order.
    pub(crate) fn interleave<'a>(&'a self, bytes: &'a [u8]) -> Vec<IoSlice<'a>> {
        let mut pieces = Vec::with_capacity(2 * self.0.len() + 1);
        let mut start = 0;
        for (offset, message) in &self.0 {
            pieces.extend([&bytes[start..*offset], message.body()].map(IoSlice::new));
            start = *offset;
        }
        pieces.push(IoSlice::new(&bytes[start..]));
        pieces
    }
}

/// How a connection ends, which decides a WebSocket's close code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Normal,
    /// The client sent something that could not be parsed.
    Malformed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Framing {
    Stream,
    /// A binary WebSocket message for each frame.
    Binary,
    /// A text message for each frame that is UTF-8, which is all that a browser accepts there.
    Text,
}

pub struct Output<'a> {
    pub(crate) bytes: &'a mut Vec<u8>,
    pub(crate) framing: Framing,
    pub(crate) ending: Option<Ending>,
    pub(crate) has_deferred_input: bool,
    /// This is `None` unless whoever sends `bytes` also sends these.
    pub(crate) bodies: Option<LongBodies>,
    /// The length of `bytes` from which there is no room for deliveries.
    limit: usize,
}

impl<'a> Output<'a> {
    pub fn new(bytes: &'a mut Vec<u8>) -> Self {
        Self {
            bytes,
            framing: Framing::Stream,
            ending: None,
            has_deferred_input: false,
            bodies: None,
            limit: TURN_BYTES,
        }
    }

    /// An output that has no room for deliveries.
    pub(crate) fn replies_only(bytes: &'a mut Vec<u8>) -> Self {
        Self { limit: 0, ..Self::new(bytes) }
    }

    /// Writes what `write` appends to the buffer, as one unit. If it appends nothing, so does this.
    #[inline(always)]
    pub fn frame<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        match self.framing {
            Framing::Stream => write(self.bytes),
            framing => put_message(self.bytes, framing == Framing::Text, write),
        }
    }

    /// Writes a [frame](Self::frame) that ends in the body of `message`, unless `write_head` returns false.
    #[inline(always)]
    pub fn frame_with_body(
        &mut self,
        message: &Message,
        write_head: impl FnOnce(&mut Vec<u8>) -> bool,
    ) -> bool {
        let body = message.body();
        let is_by_reference =
            body.len() >= LONG_BODY && self.framing == Framing::Stream && self.bodies.is_some();
        let is_written = self.frame(
            #[inline(always)]
            |bytes| {
                let is_written = write_head(bytes);
                if is_written && !is_by_reference {
                    bytes.extend_from_slice(body);
                }
                is_written
            },
        );
        if is_by_reference
            && is_written
            && let Some(LongBodies(bodies)) = &mut self.bodies
        {
            bodies.push((self.bytes.len(), message.clone()));
            self.limit = self.limit.saturating_sub(body.len());
        }
        is_written
    }

    /// Whether more deliveries should be collected. Replies are always written.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.bytes.len() < self.limit && self.ending.is_none()
    }

    /// The session has done enough for one turn. The input that it left comes again in the next.
    pub fn defer_input(&mut self) {
        self.has_deferred_input = true;
    }

    /// Closes the connection once what has been written is sent. The session gets no other turn.
    pub fn finish(&mut self, ending: Ending) {
        self.ending.get_or_insert(ending);
    }

    #[inline]
    pub fn is_finished(&self) -> bool {
        self.ending.is_some()
    }
}
