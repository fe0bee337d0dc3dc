//! A replicated shard's log, and taking the shard whenever it is this node's to run.
//!
//! Records gather while a batch is on its way, which is all the batching there is.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ferrymq_broker::cluster::{Cluster, ShardLog};
use ferrymq_store::{Appended, Fenced, Log, OnCommit, Page, Position, Read, Records};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use crate::catalogue::Catalogue;
use crate::chronicle::{Chronicle, Gap, READ_AHEAD, read_within};
use crate::index::Index;
use crate::stream::Stream;

/// A read that has looked its messages up has this long to fetch them.
const PURGE_GRACE: Duration = Duration::from_secs(2);
const RETAKE_PAUSE: Duration = Duration::from_millis(200);
const DAMAGE_PAUSE: Duration = Duration::from_secs(10);
/// Bounds the records that one read fetches, however scattered the queue is.
const MAX_RUNS_PER_READ: usize = 256;

struct ReplicatedLog {
    stream: Stream,
    index: Arc<Mutex<Index>>,
    pending: Mutex<Pending>,
    has_work: Notify,
    committed: AtomicU64,
}

#[derive(Default)]
struct Pending {
    records: Records,
    appended: Position,
    /// Reads that must see these records.
    reads: Vec<Read>,
    waiters: Vec<(Position, OnCommit)>,
    is_closed: bool,
}

impl Log for ReplicatedLog {
    fn append(&self, records: &Records) -> Appended {
        let mut pending = self.pending.lock();
        if !records.is_empty() {
            pending.appended.0 += 1;
            if !pending.is_closed {
                pending.records.append(&mut records.clone());
                self.has_work.notify_one();
            }
        }
        // Each node holds its own publishers back, by the work that it has outstanding.
        Appended { position: pending.appended, congested: false }
    }

    fn committed(&self) -> Position {
        Position(self.committed.load(Ordering::Acquire))
    }

    fn on_commit(&self, position: Position, done: OnCommit) {
        let mut pending = self.pending.lock();
        let outcome = match (position <= self.committed(), pending.is_closed) {
            (true, _) => Ok(()),
            (false, true) => Err(Fenced),
            (false, false) => return pending.waiters.push((position, done)),
        };
        drop(pending);
        done(outcome);
    }

    fn read(&self, read: Read) {
        let mut pending = self.pending.lock();
        if !pending.is_closed {
            pending.reads.push(read);
            self.has_work.notify_one();
        }
    }
}

impl ShardLog for ReplicatedLog {
    fn entries(&self, prefix: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
        self.index.lock().entries(prefix).collect()
    }
}

impl ReplicatedLog {
    /// Ends when another node has taken the shard.
    async fn write(self: &Arc<Self>, chronicle: &mut Chronicle) -> Result<Fenced, Gap> {
        let mut shortages = self.stream.nats.storage.shortages();
        loop {
            let (records, reads, end) = {
                let pending = &mut *self.pending.lock();
                (mem::take(&mut pending.records), mem::take(&mut pending.reads), pending.appended)
            };
            if !records.is_empty() || chronicle.is_too_long() {
                let copies = chronicle.copies(records.as_bytes().len()).await?;
                if let Err(fenced) = chronicle.commit(Vec::new(), &copies, &records).await {
                    return Ok(fenced);
                }
                self.announce_commit(end);
            } else if reads.is_empty() {
                tokio::select! {
                    () = self.has_work.notified() => {}
                    // The log may be too long now.
                    _ = shortages.changed() => {}
                }
            }
            reads.into_iter().for_each(|read| _ = tokio::spawn(self.clone().answer(read)));
        }
    }

    fn announce_commit(&self, end: Position) {
        let mut pending = self.pending.lock();
        let served: Vec<_> =
            pending.waiters.extract_if(.., |(position, _)| *position <= end).collect();
        self.committed.store(end.0, Ordering::Release);
        drop(pending);
        served.into_iter().for_each(|(_, done)| done(Ok(())));
    }

    fn close(&self) {
        let mut pending = self.pending.lock();
        let closed = Pending { appended: pending.appended, is_closed: true, ..Pending::default() };
        let Pending { waiters, .. } = mem::replace(&mut *pending, closed);
        drop(pending);
        waiters.into_iter().for_each(|(_, done)| done(Err(Fenced)));
    }

    async fn answer(self: Arc<Self>, read: Read) {
        let Read { queue, seqs, max_bytes, done } = read;
        while !self.pending.lock().is_closed {
            match self.page(queue, &seqs, max_bytes).await {
                Ok(page) => return done(page),
                Err(Gap::Purged) => tokio::time::sleep(RETAKE_PAUSE).await,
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
    ) -> Result<Page, Gap> {
        let (mut runs, mut bytes, mut next) = (Vec::new(), 0, seqs.end);
        let mut spans = BTreeMap::<u64, Range<usize>>::new();
        for (first, run) in self.index.lock().runs(queue, seqs) {
            if !runs.is_empty() && (bytes >= max_bytes || runs.len() == MAX_RUNS_PER_READ) {
                next = first;
                break;
            }
            let span = spans.entry(run.batch).or_insert(run.block.clone());
            *span = span.start.min(run.block.start)..span.end.max(run.block.end);
            bytes += run.block.len();
            runs.push((first, run.clone()));
        }
        let read = async |(batch, span)| Ok((batch, read_within(&self.stream, batch, span).await?));
        let spans: BTreeMap<_, _> =
            stream::iter(spans).map(read).buffered(READ_AHEAD).try_collect().await?;
        let (mut messages, mut bytes) = (Vec::new(), 0);
        for (first, run) in &runs {
            let (offset, span) = &spans[&run.batch];
            let block = &span[run.block.start - offset..run.block.end - offset];
            for (seq, message) in run.messages(*first, block).filter(|(seq, _)| seqs.contains(seq))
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

/// Runs the shard for as long as it is `due`, and again each time that it comes to be.
pub(crate) async fn keep(
    number: u16,
    stream: Stream,
    cluster: &Cluster,
    catalogue: &Catalogue,
    mut due: watch::Receiver<Vec<bool>>,
) {
    let at = usize::from(number);
    while due.wait_for(|due| due[at]).await.is_ok() {
        let ending = tokio::select! {
            ending = run(number, &stream, cluster, catalogue) => ending,
            _ = async { due.wait_for(|due| !due[at]).await.is_ok() } => continue,
        };
        match ending {
            Ok(Fenced) | Err(Gap::Purged) => {
                tracing::warn!(shard = number, "fenced: another node has taken the shard");
                // That node may know something that this one does not.
                catalogue.catch_up().await;
                tokio::time::sleep(RETAKE_PAUSE).await;
            }
            Err(damage) => {
                tracing::error!(shard = number, "{damage}; the shard stays down");
                tokio::time::sleep(DAMAGE_PAUSE).await;
            }
        }
    }
}

/// Ends the hosting, also where the future that has it is dropped.
struct Tenure<'a>(u16, &'a Cluster, Arc<ReplicatedLog>);

impl Drop for Tenure<'_> {
    fn drop(&mut self) {
        self.2.close();
        self.1.unhost(self.0);
    }
}

async fn run(
    number: u16,
    stream: &Stream,
    cluster: &Cluster,
    catalogue: &Catalogue,
) -> Result<Fenced, Gap> {
    let (mut chronicle, nothing) =
        (Chronicle::open(stream.clone(), PURGE_GRACE).await?, Records::default());
    // An empty batch fences the last owner, and shows that nothing was missed.
    while chronicle.commit(Vec::new(), &nothing, &nothing).await.is_err() {
        chronicle.follow(*stream.seqs().await.end(), None).await?;
    }
    // Or a queue that it has yet to hear of would be taken for one that is deleted.
    catalogue.catch_up().await;
    let mut spilled = Records::default();
    let replay = chronicle.index.lock().replay(&mut spilled);
    let (pending, has_work, committed) = Default::default();
    let (stream, index) = (stream.clone(), chronicle.index.clone());
    let log = Arc::new(ReplicatedLog { stream, index, pending, has_work, committed });
    log.append(&spilled);
    let (refuse, refusal) = oneshot::channel();
    cluster.host(number, chronicle.last_seq, log.clone(), replay, |it| _ = refuse.send(it));
    let _tenure = Tenure(number, cluster, log.clone());
    tracing::debug!(shard = number, epoch = chronicle.last_seq, "took over a shard");
    tokio::select! {
        ending = log.write(&mut chronicle) => ending,
        Ok(entry) = refusal => Err(Gap::Unreadable(entry)),
    }
}
