//! Snapshots of a shard's index, by which its next owner need not read the backlog.
//!
//! The header of each batch names the last snapshot before it. A snapshot is a batch whose header goes
//! on with the index as it was before that batch.

use ferrymq_message::codec::{Cursor, Malformed, Put};

use crate::index::Index;
use crate::part::{Part, ReadError};
use crate::stream::JetStream;

/// A takeover reads at most this much, and [`SPACING`] times what a snapshot has.
const MIN_INTERVAL_BYTES: u64 = 16 << 20;
const SPACING: u64 = 8;

/// The sequence of the last snapshot, or zero. The stream ends with `last`, at `end`.
pub(crate) async fn find(stream: &JetStream, end: u64, last: Part) -> Result<u64, ReadError> {
    let first = if last.number == 0 {
        last
    } else {
        Part::read(stream, end - u64::from(last.number)).await?
    };
    let mut batch = Cursor::new(&first.bytes);
    let has_header = batch.varint().is_ok_and(|len| len > 0);
    Ok(if has_header { batch.varint().unwrap_or(0) } else { 0 })
}

pub(crate) fn restore(header: &[u8]) -> Result<Index, Malformed> {
    let mut input = Cursor::new(header);
    let _previous = input.varint()?;
    Index::decode(input)
}

/// Makes the headers of one owner's batches.
pub(crate) struct Snapshots {
    last_seq: u64,
}

impl Snapshots {
    pub(crate) fn after(header: Option<&[u8]>) -> Self {
        Self { last_seq: header.and_then(|it| Cursor::new(it).varint().ok()).unwrap_or(0) }
    }

    pub(crate) fn plain_header(&self) -> Vec<u8> {
        let mut header = Vec::new();
        if self.last_seq > 0 {
            header.put_varint(self.last_seq);
        }
        header
    }

    /// The header of the batch `seq`, which has a snapshot if one is due.
    pub(crate) fn header(&mut self, seq: u64, index: &mut Index) -> Vec<u8> {
        if index.bytes_to_replay() < MIN_INTERVAL_BYTES + SPACING * index.encoded_len() {
            return self.plain_header();
        }
        let mut header = Vec::new();
        header.put_varint(std::mem::replace(&mut self.last_seq, seq));
        index.encode(&mut header);
        header
    }
}
