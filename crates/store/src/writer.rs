//! The worker that writes and syncs the journal. Records gather while it does. A timer holds a
//! commit back only if all its records allow that, and they come in a storm.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::index::Origin;
use crate::journal::Segment;
use crate::store::{Store, Work, WriteBuffer};
use crate::worker::Worker;
use crate::{Error, Result};

/// A segment outgrows its size while the last checkpoint is still running, up to this many times.
/// Then writing waits, which bounds the replay after a crash.
const MAX_SEGMENT_OVERRUN: u64 = 4;
/// The same for the memory of a segment's extents, which the next checkpoint's plan doubles.
const MAX_INDEX_OVERRUN: u64 = 2;

/// About the memory that the index takes for an extent. A segment of very small ones ends early.
const EXTENT_WEIGHT: u64 = 256;

/// So many [unhurried](crate::Records::allow_waiting) appends within the gathering time are a
/// storm. A client that waits for each sync makes none while the writer gathers.
const STORM_APPENDS: u32 = 32;
const GATHERING_TIME: Duration = Duration::from_millis(4);

pub(crate) struct Writer {
    store: Arc<Store>,
    segment: Segment,
    /// This is taken from the store, and kept here until it is written.
    batch: WriteBuffer,
    /// How many extents the index has in the segment.
    live_extents: u64,
    /// When the count of unhurried appends began.
    counting_since: Instant,
}

#[derive(Clone, Copy)]
enum Task {
    Checkpoint,
    Write,
    Close,
}

impl Writer {
    /// Starts a segment after `last`, the one that recovery ended in, and checkpoints the replay.
    pub(crate) fn start(store: Arc<Store>, mut last: Option<Segment>) -> Result<Self> {
        let mut start = || start_segment(&store, last.as_mut());
        let segment = match start() {
            Err(error) if error.is_lack_of_space() => {
                store.note_lack_of_space();
                store.reserve.spend_on(start)?
            }
            outcome => outcome?,
        };
        let batch = WriteBuffer::default();
        Ok(Self { store, segment, batch, live_extents: 0, counting_since: Instant::now() })
    }

    fn next_task(&self, work: &Work) -> Option<Task> {
        let size = self.store.settings.segment_bytes;
        let is_short_of_space = self.store.is_short_of_space();
        let worth_freeing = if is_short_of_space { size / 16 } else { size };
        let index_weight = self.live_extents * EXTENT_WEIGHT;
        let due = self.segment.end.max(index_weight) >= size || work.garbage >= worth_freeing;
        if work.closed {
            None
        } else if !self.batch.is_empty() {
            Some(Task::Write)
        } else if work.closing {
            Some(if work.batch.is_empty() { Task::Close } else { Task::Write })
        } else if due && !work.checkpointing {
            Some(Task::Checkpoint)
        } else {
            // A checkpoint that lacks space waits for settlements, so the index must not stop them.
            let index_has_room = index_weight < size * MAX_INDEX_OVERRUN || is_short_of_space;
            let has_room = self.segment.end < size * MAX_SEGMENT_OVERRUN && index_has_room;
            (has_room && !work.batch.is_empty()).then_some(Task::Write)
        }
    }

    fn write(&mut self) -> Result<()> {
        let store = &self.store;
        let batch = &mut self.batch;
        if batch.is_empty() {
            store.start_write(batch);
        }
        let offset = match batch.records() {
            [] => None,
            _ => Some(self.segment.append(&mut batch.bytes)?),
        };
        // The index comes before the sync, so that reads do not wait for that.
        let file = self.segment.file.id;
        let mut index = store.index.lock();
        index.is_ahead_of_sync = !self.segment.is_synced();
        if let Some(offset) = offset {
            let origin = Origin::Append { block_checksums: &batch.block_checksums };
            let applied = index.apply(file, offset, batch.records(), origin);
            applied.expect("records decode as they were encoded");
        }
        self.live_extents = index.files.get(&file).map_or(0, |usage| usage.extents.len() as u64);
        store.finish_write(&index, &mut batch.reads);
        drop(index);
        let must_sync = batch.must_sync || store.is_short_of_space();
        batch.reset();
        if must_sync {
            self.segment.sync()?;
            store.index.lock().is_ahead_of_sync = false;
            store.announce_commit(batch.end, (self.segment.number, self.segment.end));
        }
        Ok(())
    }

    /// Ends with an empty batch, whose header vouches that all before it is synced. Damage to the
    /// last records can then be told from a torn write.
    fn close(&mut self) -> Result<()> {
        self.segment.sync()?;
        self.segment.append(&mut self.batch.bytes)?;
        self.segment.sync()?;
        self.store.fence();
        Ok(())
    }

    fn perform(&mut self, task: Task) -> Result<()> {
        match task {
            Task::Checkpoint => {
                self.segment = start_segment(&self.store, Some(&mut self.segment))?;
                self.live_extents = 0;
                Ok(())
            }
            Task::Write => self.write(),
            Task::Close => self.close(),
        }
    }
}

/// Creates the segment after `previous`, and has everything before it checkpointed.
fn start_segment(store: &Store, previous: Option<&mut Segment>) -> Result<Segment> {
    let (number, previous_end) = match previous {
        Some(previous) => {
            previous.sync()?;
            (previous.number + 1, previous.end)
        }
        None => (1, 0),
    };
    let size = store.settings.segment_bytes;
    let allocation = if store.is_short_of_space() { 0 } else { size };
    let segment = Segment::create(&store.folder, number, previous_end, allocation)?;
    let plan = store.index.lock().plan(number, size);
    store.start_checkpoint(plan);
    Ok(segment)
}

impl Worker for Writer {
    const NAME: &'static str = "journal";

    fn step(&mut self) -> Result<bool> {
        let work = self.store.work.lock();
        let task = self.next_task(&work);
        let is_closing = work.closing;
        drop(work);
        let Some(task) = task else { return Ok(false) };
        let store = self.store.clone();
        // The first failure is followed by a pause, in which publishers come to be held back.
        let outcome = if store.is_short_of_space() || is_closing {
            store.reserve.spend_on(|| self.perform(task))
        } else {
            self.perform(task)
        };
        if outcome.as_ref().is_err_and(Error::is_lack_of_space) {
            store.note_lack_of_space();
        }
        outcome.map(|()| true)
    }

    /// A quick disk would otherwise sync for every few clients of a fleet that reconnects, and take
    /// a quarter of a core from them.
    fn gather(&mut self) {
        let mut work = self.store.work.lock();
        if work.unhurried_appends < STORM_APPENDS {
            return;
        }
        let appends = mem::take(&mut work.unhurried_appends);
        let elapsed = mem::replace(&mut self.counting_since, Instant::now()).elapsed();
        if elapsed * STORM_APPENDS <= GATHERING_TIME * appends {
            work.is_gathering = true;
            let may_wait = |work: &mut Work| !self.store.has_urgent_work(work);
            self.store.write_ready.wait_while_for(&mut work, may_wait, GATHERING_TIME);
            work.is_gathering = false;
        }
    }

    fn wait(&self) -> bool {
        let mut work = self.store.work.lock();
        let idle = |work: &mut Work| !work.closed && self.next_task(work).is_none();
        self.store.write_ready.wait_while(&mut work, idle);
        !work.closed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::SimulatedDisk;
    use crate::{Id, Log, Opened, Records, Settings, Target};

    #[test]
    fn small_messages_wait_for_a_slow_checkpoint_before_their_extents_pile_up() {
        let segment_bytes = 16 << 10;
        let Opened { store, mut workers, .. } =
            Store::open(Arc::new(SimulatedDisk::default()), Settings { segment_bytes }).unwrap();
        for serial in 0..500 {
            let mut records = Records::default();
            let target = Target { queue: Id { boot: 9, serial }, first: 0, durable: true };
            records.enqueue(&[target], [&b"x"[..]].into_iter());
            store.append(&records);
            while workers.step_journal().unwrap() {}
        }
        let extents = || store.index.lock().extents.len() as u64;
        assert_eq!(extents(), MAX_INDEX_OVERRUN * segment_bytes / EXTENT_WEIGHT);
        workers.run_until_idle().unwrap();
        assert_eq!(extents(), 500);
    }

    #[test]
    fn only_records_that_may_wait_leave_the_writer_gathering() {
        let Opened { store, mut workers, .. } =
            Store::open(Arc::new(SimulatedDisk::default()), Settings::default()).unwrap();
        let is_urgent = || store.has_urgent_work(&store.work.lock());
        let mut urgent = Records::default();
        urgent.put(b"key", b"value");
        let mut unhurried = urgent.clone();
        unhurried.allow_waiting();

        let position = store.append(&unhurried).position;
        store.on_commit(position, Box::new(|outcome| outcome.unwrap()));
        assert!(!is_urgent());
        store.append(&urgent);
        store.append(&unhurried);
        assert!(is_urgent());
        workers.run_until_idle().unwrap();
        assert!(!is_urgent());
        store.close();
        assert!(is_urgent());
    }

    #[test]
    fn the_end_of_a_storm_is_synced_unasked() {
        let Opened { store, mut workers, .. } =
            Store::open(Arc::new(SimulatedDisk::default()), Settings::default()).unwrap();
        let mut records = Records::default();
        records.put(b"key", b"value");
        records.allow_waiting();
        let positions = (0..100 * STORM_APPENDS).map(|_| store.append(&records).position);
        let last = positions.max().unwrap();
        workers.writer.gather();
        workers.run_until_idle().unwrap();
        assert_eq!(store.committed(), last);
    }
}
