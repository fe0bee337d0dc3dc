//! A stream as a log of batches, which one writer at a time appends to and anybody can follow.
//!
//! A batch is a header, copies of what is still needed from old batches, and new records. It is cut
//! into stream records, and counts once the last of them is stored. Only one is ever on its way:
//! after a takeover, a former writer's second record would match the new sequence.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use ferrymq_message::codec::{Cursor, Malformed, Put};
use ferrymq_replication::Change;
use ferrymq_store::UnreadableEntry;
use ferrymq_store::{Fenced, Records};
use ferrymq_supervisor::keep_running;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::index::Index;
use crate::random::random;
use crate::stream::JetStream;

/// In base 64, as JetStream returns it, a record still fits the usual `max_payload`.
const PART_BYTES: usize = 512 << 10;
/// How many records are read at once.
pub(crate) const READ_AHEAD: usize = 16;
/// With each batch at least this much of the oldest is looked through, while the log is too long.
const COPY_BYTES: usize = 128 << 10;
/// A log may take twice what it holds and this much more. Then its oldest batches are copied forward.
const SLACK_BYTES: u64 = 4 << 20;
/// The slack of many logs would otherwise keep the disk alarm up with every queue empty.
const SHORTAGE_SLACK_BYTES: u64 = 32 << 10;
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
struct Part {
    /// The oldest batch that is needed to replay the log up to here.
    floor: u64,
    /// Which of its batch's parts it is.
    number: u32,
    is_last: bool,
    bytes: Bytes,
}

impl Part {
    fn encode(&self, seq: u64) -> Bytes {
        let mut out = Vec::with_capacity(self.bytes.len() + 17);
        out.put_u64(self.floor);
        out.put_u32(self.number);
        out.put_u8(self.is_last.into());
        out.put_slice(&self.bytes);
        out.put_u32(checksum(seq, &out));
        out.into()
    }

    fn decode(seq: u64, record: Bytes) -> Option<Self> {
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
    async fn read_some(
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
    async fn read(stream: &JetStream, seq: u64) -> Result<Self, ReadError> {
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

/// The header, and where the copies and the new records start.
fn sections(batch: &[u8]) -> Result<(&[u8], [usize; 2]), Malformed> {
    let mut input = Cursor::new(batch);
    let (header, copied) = (input.bytes()?, input.varint()? as usize);
    let start = batch.len() - input.rest().len();
    input.take(copied).map(|_| (header, [start, start + copied]))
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

pub(crate) struct BatchLog {
    pub stream: JetStream,
    /// While a batch is on its way this has it already. After a refusal it is of no more use,
    /// unless that batch was empty.
    pub index: Arc<Mutex<Index>>,
    pub last_seq: u64,
    /// The header of the last whole batch.
    pub header: Option<Vec<u8>>,
    floor: u64,
    /// The parts read so far of a batch whose writer may have died.
    unfinished: Vec<u8>,
    /// These two make the id of each record that it writes.
    writer_id: u64,
    attempts: u64,
    purge_to: watch::Sender<u64>,
    /// Dropping this ends the task that purges.
    _purging: JoinSet<()>,
}

impl BatchLog {
    /// Reads all that is needed. What is not is purged `grace` after this has written a batch.
    pub(crate) async fn open(stream: JetStream, grace: Duration) -> Result<Self, ReadError> {
        let end = *stream.seqs().await.end();
        let floor = if end == 0 { 1 } else { Part::read(&stream, end).await?.floor.max(1) };
        let (purge_to, floors) = watch::channel(0);
        let mut purging = JoinSet::new();
        let name = format!("purge of {}", stream.name);
        let purged = stream.clone();
        purging.spawn(async move {
            keep_running(&name, || purge(purged.clone(), floors.clone(), grace)).await
        });

        let mut this = Self {
            stream,
            index: Arc::default(),
            last_seq: floor - 1,
            header: None,
            floor,
            unfinished: Vec::new(),
            writer_id: random(),
            attempts: 0,
            purge_to,
            _purging: purging,
        };
        this.follow(end, None).await?;
        Ok(this)
    }

    /// Reads on as far as `end`, which must be there.
    pub(crate) async fn follow(
        &mut self,
        end: u64,
        mut changes: Option<&mut Vec<Change>>,
    ) -> Result<(), ReadError> {
        while self.last_seq < end {
            for part in Part::read_some(&self.stream, self.last_seq + 1..=end).await? {
                self.take(part, changes.as_deref_mut())?;
            }
        }
        Ok(())
    }

    fn take(&mut self, part: Part, changes: Option<&mut Vec<Change>>) -> Result<(), ReadError> {
        self.last_seq += 1;
        self.floor = part.floor;
        if part.number == 0 {
            self.unfinished.clear();
        }
        self.unfinished.extend_from_slice(&part.bytes);
        if !part.is_last {
            return Ok(());
        }
        let first = self.last_seq - u64::from(part.number);
        let batch = std::mem::take(&mut self.unfinished);
        let apply = |(header, starts): (&[u8], _)| {
            self.header = Some(header.to_vec());
            self.index.lock().apply(first, &batch, starts, changes)
        };
        sections(&batch)
            .and_then(apply)
            .map_err(|_| ReadError::Damaged(self.stream.name.clone(), first))
    }

    fn slack(&self) -> u64 {
        if self.stream.nats.storage.is_short() { SHORTAGE_SLACK_BYTES } else { SLACK_BYTES }
    }

    pub(crate) fn is_too_long(&self) -> bool {
        self.index.lock().to_compact(1, self.slack()).next().is_some()
    }

    /// What to copy forward beside `len` bytes of new records, so that copying keeps up with them.
    pub(crate) async fn copies(&self, len: usize) -> Result<Records, ReadError> {
        let budget = COPY_BYTES.max(2 * len);
        let to_compact: Vec<_> = self.index.lock().to_compact(budget, self.slack()).collect();
        let read = async |(seq, len)| Ok((seq, read_within(&self.stream, seq, 0..len).await?.1));
        let mut batches = stream::iter(to_compact).map(read).buffered(READ_AHEAD);
        let mut copies = Records::default();
        while let Some((seq, batch)) = batches.try_next().await? {
            let copy = |(_, [start, _]): (_, [usize; 2])| {
                self.index.lock().copy_live(seq, &batch[start..], &mut copies)
            };
            let copied = sections(&batch).and_then(copy);
            copied.map_err(|Malformed| ReadError::Damaged(self.stream.name.clone(), seq))?;
        }
        Ok(copies)
    }

    pub(crate) async fn commit(
        &mut self,
        header: Vec<u8>,
        copies: &Records,
        records: &Records,
    ) -> Result<(), Fenced> {
        let mut batch = Vec::new();
        let first = self.last_seq + 1;
        batch.put_varbytes(&header);
        batch.put_varbytes(copies.as_bytes());
        batch.put_slice(records.as_bytes());
        let floor = {
            let mut index = self.index.lock();
            let applied =
                sections(&batch).and_then(|(_, starts)| index.apply(first, &batch, starts, None));
            applied.expect("records decode as they were encoded");
            index.oldest_live_batch().unwrap_or(first)
        };
        let batch = Bytes::from(batch);
        for (number, bytes) in (0..).zip(batch.chunks(PART_BYTES)) {
            let is_last = (number as usize + 1) * PART_BYTES >= batch.len();
            let floor = if is_last { floor } else { self.floor };
            let seq = self.last_seq + 1;
            let part = Part { floor, number, is_last, bytes: batch.slice_ref(bytes) };
            self.attempts += 1;
            let id = format!("{:x}-{}", self.writer_id, self.attempts);
            if !self.stream.append(seq, &id, part.encode(seq)).await {
                return Err(Fenced);
            }
            self.last_seq = seq;
        }
        self.header = Some(header);
        self.floor = floor;
        self.purge_to.send_if_modified(|to| std::mem::replace(to, floor) != floor);
        Ok(())
    }
}

/// Runs until it is dropped.
async fn purge(stream: JetStream, mut floors: watch::Receiver<u64>, grace: Duration) {
    while floors.changed().await.is_ok() {
        let floor = *floors.borrow_and_update();
        tokio::time::sleep(grace).await;
        if floor > 1 && !stream.purge(floor).await {
            floors.mark_changed();
        }
    }
    future::pending().await
}
