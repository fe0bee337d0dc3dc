//! The bytes that one turn writes.

use crate::body::{Body, SharedBody};
use crate::websocket::frame::{finish_message, start_message};

/// A turn takes no more deliveries once it has written this much, so that others get theirs.
const TURN_BYTES: usize = 256 << 10;

/// Bodies that are not among a turn's bytes.
#[derive(Default)]
pub(crate) struct LongBodies {
    /// Each comes with the offset at which it belongs there.
    pub placed: Vec<(usize, SharedBody)>,
    pub bytes: usize,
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
        let start = self.start_frame();
        let result = write(self.bytes);
        self.finish_frame(start);
        result
    }

    /// Writes one [frame](Self::frame): what `write_head` appends, then `body`, then `tail`.
    #[inline(always)]
    pub fn frame_with_body(
        &mut self,
        write_head: impl FnOnce(&mut Vec<u8>),
        body: Body,
        tail: &[u8],
    ) {
        let start = self.start_frame();
        write_head(self.bytes);
        if body.is_long() && self.bodies.is_some() {
            self.finish_with_shared_body(start, body.share(), tail);
        } else {
            body.copy_to(self.bytes);
            self.bytes.extend_from_slice(tail);
            self.finish_frame(start);
        }
    }

    #[inline(always)]
    fn start_frame(&mut self) -> usize {
        let start = self.bytes.len();
        if self.framing != Framing::Stream {
            start_message(self.bytes);
        }
        start
    }

    #[inline(always)]
    fn finish_frame(&mut self, start: usize) {
        if self.framing != Framing::Stream {
            finish_message(self.bytes, start, 0, self.framing == Framing::Text);
        }
    }

    #[inline(never)]
    fn finish_with_shared_body(&mut self, start: usize, body: SharedBody, tail: &[u8]) {
        let len = body.len();
        self.bytes.extend_from_slice(tail);
        if self.framing != Framing::Stream {
            let may_be_text = self.framing == Framing::Text && body.is_text();
            finish_message(self.bytes, start, len, may_be_text);
        }
        let bodies = self.bodies.get_or_insert_default();
        bodies.placed.push((self.bytes.len() - tail.len(), body));
        bodies.bytes += len;
        self.limit = self.limit.saturating_sub(len);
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
