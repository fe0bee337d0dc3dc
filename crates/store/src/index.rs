//! Where every stored message is, and what has changed since the last checkpoint.
//!
//! The index follows the journal: the writer and recovery both feed it through [`Index::apply`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use crate::Id;
use crate::extent::{Block, Extent, ExtentKey};
use crate::files::FileId;
use crate::record::{Record, check_block};
use crate::shared::reference::Reference;
use crate::shared::references::References;
use crate::shared::{SHARED_LANE, is_worth_sharing};
use crate::targets::{Target, Targets};
use ferrymq_message::codec::{Cursor, Malformed};

/// New values by key, where `None` deletes.
pub(crate) type EntryChanges = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// Where a batch of records comes from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin<'a> {
    /// This process has just written it. Whoever appended its blocks has summed them.
    Append { block_checksums: &'a [u32] },
    /// It was read from disk, so it is checked, and its transient messages are left out.
    Replay,
}

#[derive(Default)]
pub(crate) struct Index {
    /// The extents of all queues, and of the shared lane. An empty slot of a queue's extent may be
    /// where one of its references is.
    pub extents: BTreeMap<ExtentKey, Extent>,
    pub references: References,
    /// The sequence number of the next message in the shared lane.
    pub next_shared_seq: u64,
    pub files: BTreeMap<FileId, Usage>,
    /// The sum of every file's [`Usage::garbage`].
    garbage: u64,
    /// Packed extents that differ from the checkpoint's copy.
    pub stale: BTreeSet<ExtentKey>,
    pub entries: EntryChanges,
    /// The changes before those, until the checkpoint that is under way has them.
    pub planned_entries: Arc<EntryChanges>,
    /// While a plan is carried out: what was settled since, to be applied to the copies too.
    pub settled_meanwhile: Option<Vec<(Id, Range<u64>)>>,
    /// Whether a power cut could undo some of what has been applied.
    pub is_ahead_of_sync: bool,
}

#[derive(Default)]
pub(crate) struct Usage {
    /// The size of a pack. It is zero for a segment, which every checkpoint empties anyway.
    pub size: u64,
    pub live_bytes: u64,
    pub extents: BTreeSet<ExtentKey>,
}

impl Usage {
    /// What copying the file forward would free, once that is more than half.
    pub(crate) fn garbage(&self) -> u64 {
        if self.live_bytes * 2 < self.size { self.size - self.live_bytes } else { 0 }
    }
}

impl Index {
    pub(crate) fn garbage(&self) -> u64 {
        self.garbage
    }

    pub(crate) fn has_file(&self, file: FileId) -> bool {
        self.files.contains_key(&file)
    }

    pub(crate) fn files(&self) -> Vec<FileId> {
        self.files.keys().copied().collect()
    }

    pub(crate) fn add_file(&mut self, file: FileId, size: u64) {
        self.update_usage(file, |usage| usage.size = size);
    }

    pub(crate) fn insert(&mut self, key: ExtentKey, extent: Extent) {
        self.update_usage(extent.block.file, |usage| {
            usage.live_bytes += extent.live_bytes();
            usage.extents.insert(key);
        });
        self.extents.insert(key, extent);
    }

    pub(crate) fn remove(&mut self, key: ExtentKey) -> Option<Extent> {
        let extent = self.extents.remove(&key)?;
        self.update_usage(extent.block.file, |usage| {
            usage.live_bytes -= extent.live_bytes();
            usage.extents.remove(&key);
        });
        Some(extent)
    }

    /// Brings the checkpoint's `entries` up to date.
    pub(crate) fn update_entries(&self, entries: &mut BTreeMap<Vec<u8>, Vec<u8>>) {
        for (key, change) in &self.entries {
            match change {
                Some(value) => entries.insert(key.clone(), value.clone()),
                None => entries.remove(key),
            };
        }
    }

    /// Applies a batch of `records` that lies at `offset` in a journal segment.
    pub(crate) fn apply(
        &mut self,
        file: FileId,
        offset: u64,
        records: &[u8],
        origin: Origin,
    ) -> Result<(), Malformed> {
        let mut input = Cursor::new(records);
        let mut blocks = 0;
        while !input.is_empty() {
            match Record::decode(&mut input)? {
                Record::Put { key, value } => {
                    self.entries.insert(key.to_vec(), Some(value.to_vec()));
                }
                Record::Delete { key } => {
                    self.entries.insert(key.to_vec(), None);
                }
                Record::Settle { queue, seqs } => {
                    self.remove_references(queue, &seqs);
                    self.settle(queue, seqs);
                }
                Record::Enqueue { targets, messages, block } => {
                    let checksum = match origin {
                        Origin::Append { block_checksums } => block_checksums[blocks],
                        Origin::Replay => {
                            check_block(block, messages)?;
                            self.check_targets(targets.clone(), messages)?;
                            crc32fast::hash(block)
                        }
                    };
                    blocks += 1;
                    let block = Block {
                        file,
                        offset: offset + (records.len() - input.rest().len() - block.len()) as u64,
                        len: block.len() as u32,
                        checksum,
                    };
                    let takes_effect = |target: &Target| target.durable || origin != Origin::Replay;
                    self.enqueue(targets.flatten().filter(takes_effect), block, messages);
                }
            }
        }
        Ok(())
    }

    /// The extents of `queue` that overlap `seqs`, in order, each with its first sequence number.
    pub(crate) fn overlapping(
        &self,
        queue: Id,
        seqs: &Range<u64>,
    ) -> impl Iterator<Item = (u64, &Extent)> {
        let straddling = self.extents.range((queue, 0)..(queue, seqs.start)).next_back();
        straddling
            .filter(|((_, first), extent)| first + u64::from(extent.slots) > seqs.start)
            .into_iter()
            .chain(self.extents.range((queue, seqs.start)..(queue, seqs.end.max(seqs.start))))
            .map(|((_, first), extent)| (*first, extent))
    }

    /// Drops the packs in which all is settled, and returns them.
    pub(crate) fn remove_empty_packs(&mut self) -> Vec<FileId> {
        let is_empty = |file: &FileId, usage: &mut Usage| {
            matches!(file, FileId::Pack(_)) && usage.extents.is_empty()
        };
        let spent: Vec<_> = self.files.extract_if(.., is_empty).collect();
        self.garbage -= spent.iter().map(|(_, usage)| usage.garbage()).sum::<u64>();
        spent.into_iter().map(|(file, _)| file).collect()
    }

    /// Removes a file, and the extents in it.
    pub(crate) fn remove_file(&mut self, file: FileId) {
        let usage = self.files.remove(&file).unwrap_or_default();
        self.garbage -= usage.garbage();
        for key in &usage.extents {
            self.extents.remove(key);
        }
    }

    /// Removes references, and settles the shared messages that no queue is left for.
    pub(crate) fn remove_references(&mut self, queue: Id, seqs: &Range<u64>) {
        for unreferenced in self.references.remove(queue, seqs) {
            self.settle(SHARED_LANE, unreferenced);
        }
    }

    /// Adds a block to the shared lane, and returns the sequence numbers that it has there.
    pub(crate) fn insert_shared(&mut self, extent: Extent) -> Range<u64> {
        let first = self.next_shared_seq;
        self.next_shared_seq += u64::from(extent.slots);
        self.insert((SHARED_LANE, first), extent);
        first..self.next_shared_seq
    }

    /// Whether queues could have written a record with these targets.
    fn check_targets(&self, targets: Targets, messages: u16) -> Result<(), Malformed> {
        let mut queues = Vec::new();
        for target in targets {
            let Target { queue, first, durable } = target?;
            if !durable {
                continue;
            }
            if queue == SHARED_LANE
                || self.overlapping(queue, &(first..first + u64::from(messages))).next().is_some()
                || self.references.within(queue, first..u64::MAX).next().is_some()
            {
                return Err(Malformed);
            }
            queues.push(queue);
        }
        queues.sort_unstable();
        queues.is_sorted_by(|one, next| one < next).then_some(()).ok_or(Malformed)
    }

    /// A broadcast may have millions of targets, so they are not collected.
    fn enqueue(
        &mut self,
        targets: impl Iterator<Item = Target> + Clone,
        block: Block,
        messages: u16,
    ) {
        if !is_worth_sharing(block.len as usize, targets.clone().count()) {
            for target in targets {
                self.insert(
                    (target.queue, target.first),
                    Extent::new(block, messages, target.durable),
                );
            }
            return;
        }
        let is_durable = targets.clone().any(|target| target.durable);
        let shared_seqs = self.insert_shared(Extent::new(block, messages, is_durable));
        let references = targets.map(|target| {
            let reference = Reference {
                seq: target.first,
                shared_seq: shared_seqs.start,
                messages: messages.into(),
                bytes: block.len.into(),
                is_exact: true,
                is_durable: target.durable,
            };
            (target.queue, reference)
        });
        self.references.add(shared_seqs.clone(), references);
    }

    /// Settles messages in a queue's own extents.
    pub(crate) fn settle(&mut self, queue: Id, seqs: Range<u64>) {
        self.settle_in_files(queue, &seqs, |_| true);
        if let Some(settled) = &mut self.settled_meanwhile {
            settled.push((queue, seqs));
        }
    }

    pub(crate) fn settle_in_files(
        &mut self,
        queue: Id,
        seqs: &Range<u64>,
        in_file: impl Fn(FileId) -> bool,
    ) {
        let extents =
            self.overlapping(queue, seqs).filter(|(_, extent)| in_file(extent.block.file));
        let firsts: Vec<_> = extents.map(|(first, _)| first).collect();
        for first in firsts {
            let key = (queue, first);
            let extent = self.extents.get_mut(&key).expect("it was found just now");
            let before = extent.live_bytes();
            extent.settle(first, seqs);
            let freed = before - extent.live_bytes();
            let file = extent.block.file;
            let finished = extent.live == 0;
            if finished {
                self.extents.remove(&key);
            }
            if matches!(file, FileId::Pack(_)) {
                self.stale.insert(key);
            }
            self.update_usage(file, |usage| {
                usage.live_bytes -= freed;
                if finished {
                    usage.extents.remove(&key);
                }
            });
        }
    }

    fn update_usage(&mut self, file: FileId, change: impl FnOnce(&mut Usage)) {
        let usage = self.files.entry(file).or_default();
        self.garbage -= usage.garbage();
        change(usage);
        self.garbage += usage.garbage();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Records;

    fn enqueue(first: u64, messages: &[&[u8]]) -> Vec<u8> {
        let mut records = Records::default();
        let queue = Id { boot: 7, serial: 1 };
        records.enqueue(&[Target { queue, first, durable: true }], messages.iter().copied());
        records.bytes
    }

    #[test]
    fn a_replay_refuses_records_that_no_queue_could_have_written() {
        let replay =
            |records: &[u8]| Index::default().apply(FileId::Journal(1), 0, records, Origin::Replay);
        let sound = enqueue(0, &[b"a", b"b"]);
        assert_eq!(replay(&sound), Ok(()));
        // The last bytes are the count, and each message behind its length.
        for (from_end, value) in [(5, 0), (5, 1), (5, 3), (4, 3), (2, 2)] {
            let mut miscounted = sound.clone();
            miscounted[sound.len() - from_end] = value;
            assert_eq!(replay(&miscounted), Err(Malformed));
        }
        let overlapping = [sound, enqueue(1, &[b"c"])].concat();
        for records in [enqueue(0, &[b""]), enqueue(u64::MAX, &[b"a"]), overlapping] {
            assert_eq!(replay(&records), Err(Malformed));
        }
    }
}
