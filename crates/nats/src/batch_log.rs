//! A stream as a log of batches, which one writer at a time appends to and anybody can follow.
//!
//! A batch is a header, copies of what is still needed from old batches, and new records. It is cut
//! into stream records, and counts once the last of them is stored. Only one is ever on its way:
//! after a takeover, a former writer's second record would match the new sequence.

use std::sync::Arc;
use std::time::Duration;

use bytes::BufMut;
use ferrymq_message::codec::{Cursor, Malformed, Put};
use ferrymq_replication::Change;
use ferrymq_store::{Fenced, Records};
use ferrymq_supervisor::keep_running;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::index::Index;
use crate::part::{Part, READ_AHEAD, ReadError, read_within};
use crate::random::random;
use crate::snapshot;
use crate::stream::JetStream;

/// With each batch at least this much of the oldest is looked through, while the log is too long.
const COPY_BYTES: usize = 128 << 10;
/// A log may take twice what it holds and this much more. Then its oldest batches are copied forward.
const SLACK_BYTES: u64 = 4 << 20;
/// The slack of many logs would otherwise keep the disk alarm up with every queue empty.
const SHORTAGE_SLACK_BYTES: u64 = 32 << 10;

pub(crate) fn encode_batch(header: &[u8], copies: &Records, records: &Records) -> Vec<u8> {
    let mut batch = Vec::new();
    batch.put_varbytes(header);
    batch.put_varbytes(copies.as_bytes());
    batch.put_slice(records.as_bytes());
    batch
}

/// The header, and where the copies and the new records start.
fn sections(batch: &[u8]) -> Result<(&[u8], [usize; 2]), Malformed> {
    let mut input = Cursor::new(batch);
    let (header, copied) = (input.bytes()?, input.varint()? as usize);
    let start = batch.len() - input.rest().len();
    input.take(copied).map(|_| (header, [start, start + copied]))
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
    /// Whether the next batch is a snapshot, which the index is to be made from.
    starts_at_snapshot: bool,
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
        let last = if end == 0 { None } else { Some(Part::read(&stream, end).await?) };
        let floor = last.as_ref().map_or(1, |it| it.floor.max(1));
        let mut snapshot = None;
        if let Some(last) = last.filter(|_| stream.is_shard) {
            snapshot = Some(snapshot::find(&stream, end, last).await?).filter(|it| *it >= floor);
        }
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
            last_seq: snapshot.unwrap_or(floor) - 1,
            starts_at_snapshot: snapshot.is_some(),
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
            if std::mem::take(&mut self.starts_at_snapshot) {
                *self.index.lock() = snapshot::restore(header)?;
            }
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
        let batch = encode_batch(&header, copies, records);
        let first = self.last_seq + 1;
        let floor = {
            let mut index = self.index.lock();
            let applied =
                sections(&batch).and_then(|(_, starts)| index.apply(first, &batch, starts, None));
            applied.expect("records decode as they were encoded");
            index.oldest_live_batch().unwrap_or(first)
        };
        for part in Part::split(&batch.into(), self.floor, floor) {
            let seq = self.last_seq + 1;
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
