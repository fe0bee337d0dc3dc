//! The embedded [`Log`]: the front that callers append to, and the state that its workers share.
//!
//! Lock order: `pins`, `reading`, `index`, `work`. Callers only ever take `work`.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Condvar, Mutex};

use crate::files::Folder;
use crate::index::{Index, Plan};
use crate::journal::BATCH_HEADER_LEN;
use crate::pins::Pins;
use crate::recovery::CutTail;
use crate::reserve::Reserve;
use crate::{Appended, Fenced, Log, OnCommit, Position, Read, Records};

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
    pub(crate) reading: Mutex<()>,
    pub(crate) index: Mutex<Index>,
    pub(crate) work: Mutex<Work>,
    pub(crate) write_ready: Condvar,
    pub(crate) read_ready: Condvar,
    pub(crate) plan_ready: Condvar,
    committed: AtomicU64,
    cut_tail: Option<CutTail>,
}

#[derive(Default)]
pub(crate) struct Work {
    pub batch: Batch,
    appended: Position,
    /// The segment and the offset at which the last commit ends.
    pub synced_to: (u64, u64),
    waiters: Vec<(Position, OnCommit)>,
    /// Reads that the index is ready for.
    pub readable: VecDeque<Read>,
    pub plan: Option<Plan>,
    pub checkpointing: bool,
    /// A copy of [`Index::garbage`].
    pub garbage: u64,
    pub closing: bool,
    pub closed: bool,
}

/// How far the writer must take the batch.
#[derive(PartialEq)]
enum Durability {
    Written,
    Synced,
}

/// What the writer does in one turn.
pub(crate) struct Batch {
    /// Room for the batch header, then records.
    pub bytes: Vec<u8>,
    pub must_sync: bool,
    /// What is committed once this batch is synced.
    pub end: Position,
    /// Reads that must see these records.
    pub reads: Vec<Read>,
}

impl Default for Batch {
    fn default() -> Self {
        let bytes = vec![0; BATCH_HEADER_LEN];
        Self { bytes, must_sync: false, end: Position::default(), reads: Vec::new() }
    }
}

impl Batch {
    pub(crate) fn records(&self) -> &[u8] {
        &self.bytes[BATCH_HEADER_LEN..]
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.records().is_empty() && !self.must_sync && self.reads.is_empty()
    }

    pub(crate) fn reset(&mut self) {
        self.bytes.truncate(BATCH_HEADER_LEN);
        self.bytes.shrink_to(2 * CONGESTED_BYTES);
        self.must_sync = false;
    }
}

impl Store {
    pub(crate) fn new(
        settings: Settings,
        folder: Folder,
        reserve: Reserve,
        index: Index,
        cut_tail: Option<CutTail>,
    ) -> Self {
        Self {
            settings,
            folder,
            reserve,
            pins: Mutex::default(),
            reading: Mutex::default(),
            index: Mutex::new(index),
            work: Mutex::default(),
            write_ready: Condvar::new(),
            read_ready: Condvar::new(),
            plan_ready: Condvar::new(),
            committed: AtomicU64::new(0),
            cut_tail,
        }
    }

    /// What recovery has left out of the journal, if anything.
    pub fn cut_tail(&self) -> Option<&CutTail> {
        self.cut_tail.as_ref()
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

    pub(crate) fn finish_write(&self, index: &Index, reads: &mut Vec<Read>) {
        let mut work = self.work.lock();
        work.garbage = index.garbage();
        if !reads.is_empty() {
            work.readable.extend(reads.drain(..));
            self.read_ready.notify_one();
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
            ready.notify_one();
        }
        for (_, done) in waiters {
            done(Err(Fenced));
        }
    }

    fn submit(&self, work: &mut Work, durability: Durability) {
        work.batch.must_sync |= durability == Durability::Synced;
        work.batch.end = work.appended;
        self.write_ready.notify_one();
    }
}

impl Log for Store {
    fn append(&self, records: &Records) -> Appended {
        let mut work = self.work.lock();
        work.batch.bytes.extend_from_slice(&records.bytes);
        work.appended.0 += 1;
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
        let mut work = self.work.lock();
        // Nobody would answer it, and it may refer to a queue that refers to the store.
        if !work.closed {
            work.batch.reads.push(read);
            self.submit(&mut work, Durability::Written);
        }
    }
}
