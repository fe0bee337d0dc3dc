//! What a socket has yet to take: bytes of its own, and between them bodies that it shares.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::Buf;

use crate::body::SharedBody;

/// One system call is given no more pieces than this, which is a turn's worth of long bodies.
const MAX_SLICES: usize = 160;
/// A piece of this length is not added to, so that what has been sent of a long wait is freed.
const FULL_PIECE: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Unsent {
    /// None of them is empty.
    pieces: VecDeque<Piece>,
    /// How much of the first piece has been sent.
    sent: usize,
}

enum Piece {
    Owned(Vec<u8>),
    Shared(SharedBody),
}

impl Piece {
    /// This is `None` for a body that has to be encoded first.
    fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Owned(bytes) => Some(bytes),
            Self::Shared(SharedBody::Plain(bytes)) => Some(bytes),
            Self::Shared(SharedBody::Encoded(..)) => None,
        }
    }
}

impl Unsent {
    pub(crate) fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub(crate) fn push_bytes(&mut self, bytes: &[u8]) {
        match self.pieces.back_mut() {
            _ if bytes.is_empty() => {}
            Some(Piece::Owned(last)) if last.len() < FULL_PIECE => last.extend_from_slice(bytes),
            _ => self.pieces.push_back(Piece::Owned(bytes.to_vec())),
        }
    }

    pub(crate) fn push_body(&mut self, body: SharedBody) {
        self.pieces.push_back(Piece::Shared(body));
    }

    /// Returns what is to be written next, which is nothing only if nothing is left.
    pub(crate) fn slices(&mut self) -> Vec<IoSlice<'_>> {
        self.encode_first();
        let ready = self.pieces.iter().take(MAX_SLICES).map_while(Piece::bytes);
        let mut slices: Vec<_> = ready.map(IoSlice::new).collect();
        if let Some(first) = slices.first_mut() {
            first.advance(self.sent);
        }
        slices
    }

    /// The socket has taken `len` bytes of the [slices](Self::slices).
    pub(crate) fn advance(&mut self, len: usize) {
        self.sent += len;
        while let Some(first) = self.pieces.front().and_then(Piece::bytes)
            && first.len() <= self.sent
        {
            self.sent -= first.len();
            self.pieces.pop_front();
        }
    }

    fn encode_first(&mut self) {
        let Some(Piece::Shared(SharedBody::Encoded(rest, encode))) = self.pieces.front_mut() else {
            return;
        };
        let mut text = Vec::new();
        rest.advance(encode(rest, &mut text));
        if rest.is_empty() {
            self.pieces.pop_front();
        }
        self.pieces.push_front(Piece::Owned(text));
    }
}
