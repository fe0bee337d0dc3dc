//! A queue's references to the shared lane, and their encoding.

use std::ops::Range;

use ferrymq_message::codec::{Cursor, Malformed, Put};

use crate::MAX_RUN_BYTES;
use crate::targets::MAX_SEQ;

const DURABLE: u64 = 1;
const EXACT: u64 = 2;
const FLAG_BITS: u32 = 2;

/// Consecutive messages of a queue that are consecutive in the shared lane too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Reference {
    /// The first message's sequence number in the queue.
    pub seq: u64,
    /// Its sequence number in the shared lane.
    pub shared_seq: u64,
    pub messages: u64,
    /// The size of the messages, each with its length.
    pub bytes: u64,
    /// Whether `bytes` is known. Once a part is settled, it is an estimate.
    pub is_exact: bool,
    pub is_durable: bool,
}

impl Reference {
    pub(crate) fn seqs(&self) -> Range<u64> {
        self.seq..self.seq + self.messages
    }

    pub(crate) fn shared_seqs(&self) -> Range<u64> {
        self.shared_seq..self.shared_seq + self.messages
    }

    /// The part that lies within `seqs`, which are numbers in the queue.
    pub(crate) fn within(&self, seqs: &Range<u64>) -> Option<Self> {
        let seq = self.seq.max(seqs.start);
        let messages = self.seqs().end.min(seqs.end).checked_sub(seq).filter(|it| *it > 0)?;
        Some(Self {
            seq,
            shared_seq: self.shared_seq + (seq - self.seq),
            messages,
            bytes: self.bytes.saturating_mul(messages) / self.messages,
            is_exact: self.is_exact && messages == self.messages,
            is_durable: self.is_durable,
        })
    }

    /// The part that lies within `shared_seqs`, which are numbers in the shared lane.
    pub(crate) fn within_shared(&self, shared_seqs: &Range<u64>) -> Option<Self> {
        let in_queue =
            |shared_seq: u64| self.seq.saturating_add(shared_seq.saturating_sub(self.shared_seq));
        self.within(&(in_queue(shared_seqs.start)..in_queue(shared_seqs.end)))
    }

    /// Takes in `next` if that follows on, and returns whether it did. The size is bounded because
    /// a reference is read whole, and because settling a part makes the rest an estimate.
    pub(crate) fn extend(&mut self, next: &Self) -> bool {
        let follows = next.seq == self.seqs().end
            && next.shared_seq == self.shared_seqs().end
            && next.is_durable == self.is_durable
            && self.bytes + next.bytes <= MAX_RUN_BYTES as u64;
        if follows {
            self.messages += next.messages;
            self.bytes += next.bytes;
            self.is_exact &= next.is_exact;
        }
        follows
    }
}

/// Encodes references that ascend from `first`, each relative to the one before.
pub(crate) fn encode(first: u64, references: impl IntoIterator<Item = Reference>) -> Vec<u8> {
    let mut out = Vec::new();
    let mut end = first;
    let mut shared_end = 0;
    for reference in references {
        let flags =
            DURABLE * u64::from(reference.is_durable) + EXACT * u64::from(reference.is_exact);
        out.put_varint(reference.seq - end);
        out.put_varint(reference.shared_seq.wrapping_sub(shared_end));
        out.put_varint(reference.messages << FLAG_BITS | flags);
        out.put_varint(reference.bytes);
        end = reference.seqs().end;
        shared_end = reference.shared_seqs().end;
    }
    out
}

pub(crate) fn decode(first: u64, bytes: &[u8]) -> Result<Vec<Reference>, Malformed> {
    let mut input = Cursor::new(bytes);
    let mut references = Vec::new();
    let mut end = first;
    let mut shared_end = 0_u64;
    while !input.is_empty() {
        let seq = end.saturating_add(input.varint()?);
        let shared_seq = shared_end.wrapping_add(input.varint()?);
        let count_and_flags = input.varint()?;
        let reference = Reference {
            seq,
            shared_seq,
            messages: count_and_flags >> FLAG_BITS,
            bytes: input.varint()?,
            is_exact: count_and_flags & EXACT != 0,
            is_durable: count_and_flags & DURABLE != 0,
        };
        let is_in_bounds = seq.max(shared_seq) <= MAX_SEQ && reference.bytes <= u32::MAX.into();
        if !is_in_bounds || reference.messages == 0 {
            return Err(Malformed);
        }
        end = reference.seqs().end;
        shared_end = reference.shared_seqs().end;
        references.push(reference);
    }
    Ok(references)
}
