//! A replicated shard's log, and taking the shard whenever it is this node's to run.
//!
//! Records gather while a batch is on its way, which is all the batching there is.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ferrymq_replication::{Cluster, ShardLog, ShardTakeover};
use ferrymq_store::{Appended, Fenced, Log, OnCommit, Page, Position, Read, Records};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::task::{JoinError, JoinSet};

use crate::batch_log::BatchLog;
use crate::catalog::SharedCatalog;
use crate::gathering::Gathering;
use crate::index::Index;
use crate::part::{READ_AHEAD, ReadError, read_within};
use crate::snapshot::Snapshots;
use crate::stream::JetStream;

/// A read that has looked its messages up has this long to fetch them.
const PURGE_GRACE: Duration = Duration::from_secs(2);
const RETAKE_PAUSE: Duration = Duration::from_millis(200);
const DAMAGE_PAUSE: Duration = Duration::from_secs(10);
/// Bounds the records that one read fetches, however scattered the queue is.
const MAX_EXTENTS_PER_READ: usize = 256;

struct NatsShardLog {
    stream: JetStream,
    index: Arc<Mutex<Index>>,
    unwritten: Mutex<Unwritten>,
    has_work: Notify,
    committed: AtomicU64,
}

#[derive(Default)]
struct Unwritten {
    records: Records,
    appended: Position,
    /// Reads that must see these records.
    reads: Vec<Read>,
    waiters: Vec<(Position, OnCommit)>,
    is_closed: bool,
}

impl Log for NatsShardLog {
    fn append(&self, records: &Records) -> Appended {
        let mut unwritten = self.unwritten.lock();
        if !records.is_empty() {
            unwritten.appended.0 += 1;
            if !unwritten.is_closed {
                unwritten.records.append(&mut records.clone());
                self.has_work.notify_one();
            }
        }
        // Each node holds its own publishers back, by the work that it has outstanding.
        Appended { position: unwritten.appended, congested: false }
    }

    fn committed(&self) -> Position {
        Position(self.committed.load(Ordering::Acquire))
    }

    fn on_commit(&self, position: Position, done: OnCommit) {
        let mut unwritten = self.unwritten.lock();
        let outcome = match (position <= self.committed(), unwritten.is_closed) {
            (true, _) => Ok(()),
            (false, true) => Err(Fenced),
            (false, false) => return unwritten.waiters.push((position, done)),
        };
        drop(unwritten);
        done(outcome);
    }

    fn read(&self, read: Read) {
        let mut unwritten = self.unwritten.lock();
        if !unwritten.is_closed {
            unwritten.reads.push(read);
            self.has_work.notify_one();
        }
    }
}

impl ShardLog for NatsShardLog {
    fn entries(&self, prefix: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
        self.index.lock().entries(prefix).collect()
    }
}

impl NatsShardLog {
    /// Ends when another node has taken the shard.
    async fn write(self: &Arc<Self>, batch_log: &mut BatchLog) -> Result<Fenced, ReadError> {
        let mut shortages = self.stream.nats.storage.shortages();
        let mut answering = JoinSet::new();
        let mut gathering = Gathering::default();
        let mut snapshots = Snapshots::after(batch_log.header.as_deref());
        loop {
            let (records, reads, end) = {
                let unwritten = &mut *self.unwritten.lock();
                (
                    mem::take(&mut unwritten.records),
                    mem::take(&mut unwritten.reads),
                    unwritten.appended,
                )
            };
            if !records.is_empty() || batch_log.is_too_long() {
                let copies = batch_log.copies(records.as_bytes().len()).await?;
                let header = snapshots.header(batch_log.last_seq + 1, &mut self.index.lock());
                let started = Instant::now();
                if let Err(fenced) = batch_log.commit(header, &copies, &records).await {
                    return Ok(fenced);
                }
                let sizes = [records.as_bytes().len(), self.unwritten_len()];
                self.announce_commit(end);
                gathering
                    .wait(sizes, started.elapsed(), async |len| self.wait_for_records(len).await)
                    .await;
            } else if reads.is_empty() {
                tokio::select! {
                    () = self.has_work.notified() => {}
                    // The log may be too long now.
                    _ = shortages.changed() => {}
                    Some(ended) = answering.join_next() => pass_on_panic(ended),
                }
            }
            while let Some(ended) = answering.try_join_next() {
                pass_on_panic(ended);
            }
            for read in reads {
                answering.spawn(self.clone().answer(read));
            }
        }
    }

    fn unwritten_len(&self) -> usize {
        self.unwritten.lock().records.as_bytes().len()
    }

    async fn wait_for_records(&self, len: usize) {
        while self.unwritten_len() < len {
            self.has_work.notified().await;
        }
    }

    fn announce_commit(&self, end: Position) {
        let mut unwritten = self.unwritten.lock();
        let served: Vec<_> =
            unwritten.waiters.extract_if(.., |(position, _)| *position <= end).collect();
        self.committed.store(end.0, Ordering::Release);
        drop(unwritten);
        for (_, done) in served {
            done(Ok(()));
        }
    }

    fn close(&self) {
        let mut unwritten = self.unwritten.lock();
        let closed =
            Unwritten { appended: unwritten.appended, is_closed: true, ..Unwritten::default() };
        let Unwritten { waiters, .. } = mem::replace(&mut *unwritten, closed);
        drop(unwritten);
        for (_, done) in waiters {
            done(Err(Fenced));
        }
    }

    async fn answer(self: Arc<Self>, read: Read) {
        let Read { queue, seqs, max_bytes, done } = read;
        while !self.unwritten.lock().is_closed {
            match self.page(queue, &seqs, max_bytes).await {
                Ok(page) => return done(page),
                Err(ReadError::Purged) => tokio::time::sleep(RETAKE_PAUSE).await,
                Err(damage) => {
                    tracing::error!("{damage}; a queue waits for it");
                    tokio::time::sleep(DAMAGE_PAUSE).await;
                }
            }
        }
    }

    async fn page(
        &self,
        queue: ferrymq_store::Id,
        seqs: &Range<u64>,
        max_bytes: usize,
    ) -> Result<Page, ReadError> {
        let mut extents = Vec::new();
        let mut bytes = 0;
        let mut next = seqs.end;
        let mut spans = BTreeMap::<u64, Range<usize>>::new();
        for (first, extent) in self.index.lock().extents(queue, seqs) {
            if !extents.is_empty() && (bytes >= max_bytes || extents.len() == MAX_EXTENTS_PER_READ)
            {
                next = first;
                break;
            }
            let span = spans.entry(extent.batch).or_insert(extent.block.clone());
            *span = span.start.min(extent.block.start)..span.end.max(extent.block.end);
            bytes += extent.block.len();
            extents.push((first, extent.clone()));
        }
        let read = async |(batch, span)| Ok((batch, read_within(&self.stream, batch, span).await?));
        let spans: BTreeMap<_, _> =
            stream::iter(spans).map(read).buffered(READ_AHEAD).try_collect().await?;
        let mut messages = Vec::new();
        let mut bytes = 0;
        for (first, extent) in &extents {
            let (offset, span) = &spans[&extent.batch];
            let block = &span[extent.block.start - offset..extent.block.end - offset];
            for (seq, message) in
                extent.messages(*first, block).filter(|(seq, _)| seqs.contains(seq))
            {
                messages.push((seq, Arc::from(message)));
                bytes += message.len();
                if bytes >= max_bytes {
                    return Ok(Page { messages, next: seq + 1 });
                }
            }
        }
        Ok(Page { messages, next })
    }
}

/// A queue would wait for ever for a read that has panicked, so that halts the node.
fn pass_on_panic(ended: Result<(), JoinError>) {
    if let Err(Ok(panic)) = ended.map_err(JoinError::try_into_panic) {
        std::panic::resume_unwind(panic);
    }
}

/// Runs the shard for as long as it is `assigned`, and again each time that it comes to be.
pub(crate) async fn run_when_assigned(
    number: u16,
    stream: JetStream,
    cluster: &Cluster,
    catalog: &SharedCatalog,
    mut assigned: watch::Receiver<Vec<bool>>,
) {
    let at = usize::from(number);
    while assigned.wait_for(|assigned| assigned[at]).await.is_ok() {
        let ending = tokio::select! {
            ending = run(number, &stream, cluster, catalog) => ending,
            _ = async { assigned.wait_for(|assigned| !assigned[at]).await.is_ok() } => continue,
        };
        match ending {
            Ok(Fenced) | Err(ReadError::Purged) => {
                tracing::warn!(shard = number, "fenced: another node has taken the shard");
                // That node may know something that this one does not.
                catalog.catch_up().await;
                tokio::time::sleep(RETAKE_PAUSE).await;
            }
            Err(damage) => {
                tracing::error!(shard = number, "{damage}; the shard stays down");
                tokio::time::sleep(DAMAGE_PAUSE).await;
            }
        }
    }
}

/// Closes the shard when it is dropped, also with the future that has it.
struct OpenShard<'a> {
    number: u16,
    cluster: &'a Cluster,
    log: Arc<NatsShardLog>,
}

impl Drop for OpenShard<'_> {
    fn drop(&mut self) {
        self.log.close();
        self.cluster.close_shard(self.number);
    }
}

async fn run(
    number: u16,
    stream: &JetStream,
    cluster: &Cluster,
    catalog: &SharedCatalog,
) -> Result<Fenced, ReadError> {
    let mut batch_log = BatchLog::open(stream.clone(), PURGE_GRACE).await?;
    let nothing = Records::default();
    // An empty batch fences the last owner, and shows that nothing was missed.
    let header = |log: &BatchLog| Snapshots::after(log.header.as_deref()).plain_header();
    while batch_log.commit(header(&batch_log), &nothing, &nothing).await.is_err() {
        batch_log.follow(*stream.seqs().await.end(), None).await?;
    }
    // Otherwise a queue that it has yet to hear of would be taken for one that is deleted.
    catalog.catch_up().await;
    let mut outdated = Records::default();
    let replay = batch_log.index.lock().replay(&mut outdated);
    let log = Arc::new(NatsShardLog {
        stream: stream.clone(),
        index: batch_log.index.clone(),
        unwritten: Mutex::default(),
        has_work: Notify::new(),
        committed: AtomicU64::new(0),
    });
    log.append(&outdated);
    let (refuse, refusal) = oneshot::channel();
    cluster.open_shard(ShardTakeover {
        shard: number,
        epoch: batch_log.last_seq,
        log: log.clone(),
        replay,
        on_unreadable: Box::new(|entry| _ = refuse.send(entry)),
    });
    let _open = OpenShard { number, cluster, log: log.clone() };
    tracing::debug!(shard = number, epoch = batch_log.last_seq, "took over a shard");
    tokio::select! {
        ending = log.write(&mut batch_log) => ending,
        Ok(entry) = refusal => Err(ReadError::Unreadable(entry)),
    }
}
