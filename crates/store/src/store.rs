//! The embedded [`Log`]: the front that callers append to, and the state that its workers share.
//!
//! Lock order: `pins`, `reading`, `index`, `work`. Callers only ever take `work`, and nothing is
//! locked under `cache`.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Condvar, Mutex, RwLock};
use smallvec::SmallVec;

use crate::files::Folder;
use crate::index::Index;
use crate::journal::BATCH_HEADER_LEN;
use crate::pending::{is_unaffected, unaffected_end};
use crate::pins::Pins;
use crate::plan::Plan;
use crate::recovery::TornTail;
use crate::reserve::Reserve;
use crate::shared::cache::MessageCache;
use crate::{Appended, EntryRead, Fenced, LocalLog, Log, OnCommit, Position, Read, Records};

/// Publishers are held back while this much waits to be written.
const CONGESTED_BYTES: usize = 2 << 20;

#[derive(Debug, Clone)]
pub struct Settings {
    /// A checkpoint starts when the journal has grown by this much, or this much can be freed.
    pub segment_bytes: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { segment_bytes: 16 << 20 }
    }
}

pub struct Store {
    pub(crate) settings: Settings,
    pub(crate) folder: Folder,
    pub(crate) reserve: Reserve,
    /// This is held throughout a checkpoint's commit, so that a snapshot sees all of that or none.
    pub(crate) pins: Mutex<Pins>,
    /// A read holds this from looking up its files until it is done with them.
    pub(crate) reading: RwLock<()>,
    pub(crate) cache: Mutex<MessageCache>,
    pub(crate) index: Mutex<Index>,
    pub(crate) work: Mutex<Work>,
    pub(crate) write_ready: Condvar,
    pub(crate) read_ready: Condvar,
    pub(crate) plan_ready: Condvar,
    committed: AtomicU64,
    torn_tail: Option<TornTail>,
}

#[derive(Default)]
pub(crate) struct Work {
    pub batch: WriteBuffer,
    appended: Position,
    /// The last append that was not [allowed to wait](Records::allow_waiting).
    last_urgent: Position,
    /// How many appends were, since the writer last looked.
    pub unhurried_appends: u32,
    /// Whether the writer waits for more of those, and so is not to be woken for one.
    pub is_gathering: bool,
    /// The segment and the offset at which the last commit ends.
    pub synced_to: (u64, u64),
    waiters: Vec<(Position, OnCommit)>,
    /// Whether the writer has taken records that are not in the index yet.
    pub is_writing: bool,
    /// Reads that the index is ready for.
    pub readable: VecDeque<Request>,
    pub plan: Option<Plan>,
    pub checkpointing: bool,
    /// A copy of [`Index::garbage`].
    pub garbage: u64,
    /// How many [pauses](crate::WritePause) there are.
    pub pauses: usize,
    pub closing: bool,
    pub closed: bool,
}

/// What a reader is asked for.
pub(crate) enum Request {
    Messages(Read),
    Entries(EntryRead),
}

/// How far the writer must take the batch.
#[derive(PartialEq)]
enum Durability {
    Written,
    Synced,
}

/// What the writer does in one turn.
pub(crate) struct WriteBuffer {
    /// Room for the batch header, then records.
    pub bytes: Vec<u8>,
    /// The checksum of each block of messages among them, in order.
    pub block_checksums: Vec<u32>,
    pub must_sync: bool,
    /// What is committed once this batch is synced.
    pub end: Position,
    /// Reads that must see these records.
    pub reads: Vec<Request>,
}

impl Default for WriteBuffer {
    fn default() -> Self {
        let bytes = vec![0; BATCH_HEADER_LEN];
        Self {
            bytes,
            block_checksums: Vec::new(),
            must_sync: false,
            end: Position::default(),
            reads: Vec::new(),
        }
    }
}

impl WriteBuffer {
    pub(crate) fn records(&self) -> &[u8] {
        &self.bytes[BATCH_HEADER_LEN..]
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.records().is_empty() && !self.must_sync && self.reads.is_empty()
    }

    pub(crate) fn reset(&mut self) {
        self.bytes.truncate(BATCH_HEADER_LEN);
        self.bytes.shrink_to(2 * CONGESTED_BYTES);
        self.block_checksums.clear();
        self.must_sync = false;
    }
}

impl Store {
    pub(crate) fn new(
        settings: Settings,
        folder: Folder,
        reserve: Reserve,
        index: Index,
        torn_tail: Option<TornTail>,
    ) -> Self {
        Self {
            settings,
            folder,
            reserve,
            pins: Mutex::default(),
            reading: RwLock::default(),
            cache: Mutex::default(),
            index: Mutex::new(index),
            work: Mutex::default(),
            write_ready: Condvar::new(),
            read_ready: Condvar::new(),
            plan_ready: Condvar::new(),
            committed: AtomicU64::new(0),
            torn_tail,
        }
    }

    /// What recovery has left out of the journal, if anything.
    pub fn torn_tail(&self) -> Option<&TornTail> {
        self.torn_tail.as_ref()
    }

    /// Asks the writer to sync what has been appended, and then to end all work.
    pub fn close(&self) {
        self.work.lock().closing = true;
        self.write_ready.notify_one();
    }

    /// Whether the disk has been found full, and has not had room since. Publishers must be held
    /// back meanwhile, or they use up the space that consumers need in order to free more.
    pub fn is_short_of_space(&self) -> bool {
        self.reserve.is_short()
    }

    /// Has the journal synced, since only synced settlements free space, and the checkpointer look
    /// out for the shortage's end.
    pub(crate) fn note_lack_of_space(&self) {
        self.reserve.note_shortage();
        self.submit(&mut self.work.lock(), Durability::Synced);
        self.plan_ready.notify_one();
    }

    pub(crate) fn announce_commit(&self, end: Position, synced_to: (u64, u64)) {
        let mut work = self.work.lock();
        work.synced_to = synced_to;
        self.committed.store(end.0, Ordering::Release);
        let served = work.waiters.extract_if(.., |(position, _)| *position <= end);
        let served: Vec<_> = served.collect();
        drop(work);
        for (_, done) in served {
            done(Ok(()));
        }
    }

    pub(crate) fn has_urgent_work(&self, work: &Work) -> bool {
        work.last_urgent > self.committed()
            || !work.batch.reads.is_empty()
            || work.closing
            || work.closed
    }

    /// Gives the writer the records that have gathered, in exchange for an empty batch.
    pub(crate) fn start_write(&self, batch: &mut WriteBuffer) {
        let mut work = self.work.lock();
        mem::swap(batch, &mut work.batch);
        work.is_writing = true;
        self.write_ready.wait_while(&mut work, |it| it.pauses > 0 && !it.closing && !it.closed);
    }

    /// The writer's records are in the index, so their `reads` can start.
    pub(crate) fn finish_write(&self, index: &Index, reads: &mut Vec<Request>) {
        let mut work = self.work.lock();
        work.garbage = index.garbage();
        work.is_writing = false;
        for read in reads.drain(..) {
            work.readable.push_back(read);
            self.read_ready.notify_one();
        }
        for read in mem::take(&mut work.batch.reads) {
            self.schedule_read(&mut work, read);
        }
    }

    pub(crate) fn start_checkpoint(&self, plan: Plan) {
        let mut work = self.work.lock();
        work.plan = Some(plan);
        work.checkpointing = true;
        self.plan_ready.notify_one();
    }

    pub(crate) fn finish_checkpoint(&self) {
        let index = self.index.lock();
        let mut work = self.work.lock();
        work.garbage = index.garbage();
        work.checkpointing = false;
        self.write_ready.notify_one();
    }

    /// Ends all work. Nothing commits from now on, and whoever waits for that is told.
    pub(crate) fn fence(&self) {
        let mut work = self.work.lock();
        work.closed = true;
        let waiters = mem::take(&mut work.waiters);
        let reads = (mem::take(&mut work.readable), mem::take(&mut work.batch));
        drop(work);
        drop(reads);
        for ready in [&self.write_ready, &self.read_ready, &self.plan_ready] {
            ready.notify_all();
        }
        for (_, done) in waiters {
            done(Err(Fenced));
        }
    }

    /// A read goes ahead of the records that wait, as far as they have no effect on it. So it does not
    /// wait for the sync that they are waiting for.
    fn schedule_read(&self, work: &mut Work, mut request: Request) {
        let records = work.batch.records();
        let goes_ahead = match &mut request {
            _ if work.is_writing => false,
            Request::Messages(read) => {
                let end = unaffected_end(read, records);
                read.seqs.end = end.unwrap_or(read.seqs.end);
                end.is_some()
            }
            Request::Entries(read) => is_unaffected(read, records),
        };
        if goes_ahead {
            work.readable.push_back(request);
            self.read_ready.notify_one();
        } else {
            work.batch.reads.push(request);
            self.submit(work, Durability::Written);
        }
    }

    fn request(&self, request: Request) {
        let mut work = self.work.lock();
        // Nobody would answer it, and it may refer to a queue that refers to the store.
        if !work.closed {
            self.schedule_read(&mut work, request);
        }
    }

    fn submit(&self, work: &mut Work, durability: Durability) {
        work.batch.must_sync |= durability == Durability::Synced;
        work.batch.end = work.appended;
        if !work.is_gathering || self.has_urgent_work(work) {
            self.write_ready.notify_one();
        }
    }
}

impl Log for Store {
    fn append(&self, records: &Records) -> Appended {
        // There is one writer, so what each caller can do for it is done here, before its lock.
        let block_checksums: SmallVec<[u32; 8]> = records.blocks().map(crc32fast::hash).collect();
        let mut work = self.work.lock();
        work.batch.bytes.extend_from_slice(&records.bytes);
        work.batch.block_checksums.extend_from_slice(&block_checksums);
        work.appended.0 += 1;
        if records.may_wait {
            work.unhurried_appends = work.unhurried_appends.saturating_add(1);
        } else {
            work.last_urgent = work.appended;
        }
        let durability =
            if records.is_durable() { Durability::Synced } else { Durability::Written };
        self.submit(&mut work, durability);
        Appended { position: work.appended, congested: work.batch.bytes.len() > CONGESTED_BYTES }
    }

    fn committed(&self) -> Position {
        Position(self.committed.load(Ordering::Acquire))
    }

    fn on_commit(&self, position: Position, done: OnCommit) {
        let mut work = self.work.lock();
        let outcome = if position <= self.committed() {
            Ok(())
        } else if work.closed {
            Err(Fenced)
        } else {
            work.waiters.push((position, done));
            return self.submit(&mut work, Durability::Synced);
        };
        drop(work);
        done(outcome);
    }

    fn read(&self, read: Read) {
        self.request(Request::Messages(read));
    }
}

impl LocalLog for Store {
    fn read_entries(&self, read: EntryRead) {
        self.request(Request::Entries(read));
    }
}
