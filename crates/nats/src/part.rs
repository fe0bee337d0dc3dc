//! The records of a stream, each of which is a part of a batch, and reading one that is sound.

use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use ferrymq_message::codec::Cursor;
use ferrymq_store::UnreadableEntry;
use futures_util::{StreamExt, TryStreamExt, future, stream};

use crate::stream::JetStream;

/// In base 64, as JetStream returns it, a record still fits the usual `max_payload`.
pub(crate) const PART_BYTES: usize = 512 << 10;
/// How many records are read at once.
pub(crate) const READ_AHEAD: usize = 16;
/// Each attempt goes to another leader, if there is one.
const READ_ATTEMPTS: u32 = 8;
const READ_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    /// Another writer has gone on, and no longer needs it.
    #[error("the record has been purged")]
    Purged,
    #[error("no replica of {0} has a sound record {1}")]
    Damaged(String, u64),
    #[error(transparent)]
    Unreadable(UnreadableEntry),
}

/// One record of the stream.
pub(crate) struct Part {
    /// The oldest batch that is needed to replay the log up to here.
    pub floor: u64,
    /// Which of its batch's parts it is.
    pub number: u32,
    pub is_last: bool,
    pub bytes: Bytes,
}

impl Part {
    /// The floor rises only with the last part, since the batch counts only then.
    pub(crate) fn split(batch: &Bytes, old_floor: u64, floor: u64) -> impl Iterator<Item = Self> {
        (0..).zip(batch.chunks(PART_BYTES)).map(move |(number, bytes)| {
            let is_last = (number as usize + 1) * PART_BYTES >= batch.len();
            let floor = if is_last { floor } else { old_floor };
            Self { floor, number, is_last, bytes: batch.slice_ref(bytes) }
        })
    }

    pub(crate) fn encode(&self, seq: u64) -> Bytes {
        let mut out = Vec::with_capacity(self.bytes.len() + 17);
        out.put_u64(self.floor);
        out.put_u32(self.number);
        out.put_u8(self.is_last.into());
        out.put_slice(&self.bytes);
        out.put_u32(checksum(seq, &out));
        out.into()
    }

    pub(crate) fn decode(seq: u64, record: Bytes) -> Option<Self> {
        let (rest, sum) = record.split_last_chunk()?;
        let mut input = Cursor::new(rest);
        let floor = input.u64().ok()?;
        let number = input.u32().ok()?;
        let is_last = input.u8().ok()? != 0;
        let bytes = record.slice_ref(input.rest());
        (u32::from_be_bytes(*sum) == checksum(seq, rest)).then_some(Self {
            floor,
            number,
            is_last,
            bytes,
        })
    }

    /// Reads at least the first of `seqs`. A stored record never changes and its checksum covers its
    /// sequence, so one that decodes is right, whichever replica has given it.
    pub(crate) async fn read_some(
        stream: &JetStream,
        seqs: RangeInclusive<u64>,
    ) -> Result<Vec<Self>, ReadError> {
        if seqs.end() - seqs.start() >= READ_AHEAD as u64 {
            let records = seqs.clone().zip(stream.read_many(seqs.clone()).await);
            let parts: Vec<_> = records.map_while(|(seq, it)| Self::decode(seq, it)).collect();
            if !parts.is_empty() {
                return Ok(parts);
            }
        }
        future::try_join_all(seqs.take(READ_AHEAD).map(|seq| Self::read(stream, seq))).await
    }

    /// A damaged replica can lead, and then leaves records out without a word.
    pub(crate) async fn read(stream: &JetStream, seq: u64) -> Result<Self, ReadError> {
        if let Some(part) = stream.read_one(seq).await.and_then(|it| Self::decode(seq, it)) {
            return Ok(part);
        }
        for attempt in 0..READ_ATTEMPTS {
            if let Some(part) = stream.get(seq).await.and_then(|it| Self::decode(seq, it.into())) {
                return Ok(part);
            } else if seq < *stream.seqs().await.start() && is_no_longer_needed(stream, seq).await {
                return Err(ReadError::Purged);
            } else if attempt > 0 {
                tracing::warn!(
                    stream = stream.name,
                    seq,
                    "a record is missing or damaged; trying another replica"
                );
                stream.change_leader().await;
            }
            tokio::time::sleep(READ_PAUSE).await;
        }
        Err(ReadError::Damaged(stream.name.clone(), seq))
    }
}

/// Whether the last record says that `seq` is no longer needed.
async fn is_no_longer_needed(stream: &JetStream, seq: u64) -> bool {
    let last = *stream.seqs().await.end();
    stream
        .get(last)
        .await
        .and_then(|it| Part::decode(last, it.into()))
        .is_some_and(|it| it.floor > seq)
}

fn checksum(seq: u64, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&seq.to_be_bytes());
    hasher.update(bytes);
    hasher.finalize()
}

/// Reads at least those bytes of a batch, and how far into the batch they start.
pub(crate) async fn read_within(
    stream: &JetStream,
    batch: u64,
    bytes: Range<usize>,
) -> Result<(usize, Vec<u8>), ReadError> {
    let numbers = bytes.start / PART_BYTES..bytes.end.div_ceil(PART_BYTES);
    let parts =
        stream::iter(numbers.clone()).map(|number| Part::read(stream, batch + number as u64));
    let join = |mut whole: Vec<u8>, part: Part| {
        whole.extend_from_slice(&part.bytes);
        future::ok(whole)
    };
    Ok((numbers.start * PART_BYTES, parts.buffered(READ_AHEAD).try_fold(Vec::new(), join).await?))
}
