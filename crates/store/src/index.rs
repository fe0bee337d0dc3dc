//! Where every stored message is, and what has changed since the last checkpoint.
//!
//! The index follows the journal: the writer and recovery both feed it through [`Index::apply`].

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Range;

use crate::extent::{Block, Extent, ExtentKey};
use crate::files::FileId;
use crate::record::{Record, Target, check_block};
use crate::{Backlog, Id};
use ferrymq_message::codec::{Cursor, Malformed};

/// One checkpoint copies from no more packs than this, which bounds its open files.
const MAX_PACKS_COPIED: usize = 32;
/// A pack this many times smaller than a segment is merged, so that tiny files do not pile up.
const TINY_PACK_RATIO: u64 = 64;

/// New values by key, where `None` deletes.
pub(crate) type EntryChanges = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// Where a batch of records comes from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    /// This process has just written it.
    Append,
    /// It was read from disk, so it is checked, and its transient messages are left out.
    Replay,
}

#[derive(Default)]
pub(crate) struct Index {
    extents: BTreeMap<ExtentKey, Extent>,
    files: BTreeMap<FileId, Usage>,
    /// The sum of every file's [`Usage::garbage`].
    garbage: u64,
    /// Packed extents that differ from the checkpoint's copy.
    stale: BTreeSet<ExtentKey>,
    pub entries: EntryChanges,
    /// While a plan is carried out: what was settled since, to be applied to the copies too.
    settled_meanwhile: Option<Vec<(Id, Range<u64>)>>,
    /// Whether a power cut could undo some of what has been applied.
    pub is_ahead_of_sync: bool,
}

#[derive(Default)]
struct Usage {
    /// The size of a pack. It is zero for a segment, which every checkpoint empties anyway.
    size: u64,
    live_bytes: u64,
    extents: BTreeSet<ExtentKey>,
}

impl Usage {
    /// What copying the file forward would free, once that is more than half.
    fn garbage(&self) -> u64 {
        if self.live_bytes * 2 < self.size { self.size - self.live_bytes } else { 0 }
    }
}

/// All that a checkpoint needs, as of the end of a journal segment.
pub(crate) struct Plan {
    /// The first segment that the checkpoint does not cover. Its pack takes the same number.
    pub segment: u64,
    pub entries: EntryChanges,
    /// Descriptors to rewrite or delete in the checkpoint.
    pub descriptors: Vec<(ExtentKey, Option<Vec<u8>>)>,
    /// Extents to copy into a new pack, in order.
    pub moves: Vec<Move>,
    /// Files that nothing needs once the checkpoint is committed.
    pub emptied: BTreeSet<FileId>,
}

pub(crate) struct Move {
    pub key: ExtentKey,
    pub extent: Extent,
    /// The queue's previous extent moves too, so merging with it overlaps nothing.
    pub adjoins: bool,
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

    pub(crate) fn extents(&self) -> &BTreeMap<ExtentKey, Extent> {
        &self.extents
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
        while !input.is_empty() {
            match Record::decode(&mut input)? {
                Record::Put { key, value } => {
                    self.entries.insert(key.to_vec(), Some(value.to_vec()));
                }
                Record::Delete { key } => {
                    self.entries.insert(key.to_vec(), None);
                }
                Record::Settle { queue, seqs } => {
                    self.settle(queue, &seqs, |_| true);
                    if let Some(settled) = &mut self.settled_meanwhile {
                        settled.push((queue, seqs));
                    }
                }
                Record::Enqueue { mut targets, messages, block } => {
                    if origin == Origin::Replay {
                        check_block(block, messages)?;
                    }
                    let block = Block {
                        file,
                        offset: offset + (records.len() - input.rest().len() - block.len()) as u64,
                        len: block.len() as u32,
                        checksum: crc32fast::hash(block),
                    };
                    while !targets.is_empty() {
                        let Target { queue, first, durable } = Target::decode(&mut targets)?;
                        let seqs = first..first + u64::from(messages);
                        match (origin, durable) {
                            (Origin::Replay, false) => {}
                            (Origin::Replay, true)
                                if self.overlapping(queue, &seqs).next().is_some() =>
                            {
                                return Err(Malformed);
                            }
                            _ => self.insert((queue, first), Extent::new(block, messages, durable)),
                        }
                    }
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

    pub(crate) fn backlogs(&self) -> BTreeMap<Id, Backlog> {
        let mut backlogs = BTreeMap::new();
        for (&(queue, first), extent) in &self.extents {
            let empty = Backlog { seqs: first..first, messages: 0, bytes: 0, intact: (first, 0) };
            let backlog = backlogs.entry(queue).or_insert(empty);
            backlog.seqs.end = first + u64::from(extent.slots);
            backlog.messages += u64::from(extent.live);
            backlog.bytes += extent.live_bytes();
            backlog.intact.1 += extent.live_bytes();
            if extent.live < extent.filled {
                backlog.intact = (backlog.seqs.end, 0);
            }
        }
        backlogs
    }

    /// Starts a checkpoint of all that has been applied. `segment` is the journal's new, empty one.
    pub(crate) fn plan(&mut self, segment: u64, segment_bytes: u64) -> Plan {
        self.plan_to_empty(segment, self.files_to_empty(segment_bytes))
    }

    /// Plans a checkpoint that starts from nothing, as a repair needs.
    pub(crate) fn plan_from_scratch(
        &mut self,
        segment: u64,
        mut emptied: BTreeSet<FileId>,
    ) -> Plan {
        emptied.retain(|&file| self.has_file(file));
        self.stale = self.extents.keys().copied().collect();
        self.plan_to_empty(segment, emptied)
    }

    fn plan_to_empty(&mut self, segment: u64, emptied: BTreeSet<FileId>) -> Plan {
        let is_moving = |extent: &Extent| emptied.contains(&extent.block.file);

        let mut keys: Vec<_> = emptied.iter().flat_map(|file| &self.files[file].extents).collect();
        keys.sort();
        let mut moves = Vec::with_capacity(keys.len());
        for &key in keys {
            let previous = self.extents.range((key.0, 0)..key).next_back();
            let adjoins = previous.is_some_and(|(_, extent)| is_moving(extent));
            let extent = self.extents[&key].clone();
            if matches!(extent.block.file, FileId::Pack(_)) {
                self.stale.insert(key);
            }
            moves.push(Move { key, extent, adjoins });
        }
        let descriptor = |key| {
            let staying = self.extents.get(&key).filter(|extent| !is_moving(extent));
            (key, staying.and_then(Extent::encode))
        };
        let descriptors = mem::take(&mut self.stale).into_iter().map(descriptor).collect();

        self.add_file(FileId::Journal(segment), 0);
        self.settled_meanwhile = Some(Vec::new());
        Plan { segment, entries: mem::take(&mut self.entries), descriptors, moves, emptied }
    }

    /// Every segment, every pack with nothing live, and about a segment's worth of sparse packs.
    fn files_to_empty(&self, segment_bytes: u64) -> BTreeSet<FileId> {
        let mut bytes_copied = 0;
        let mut packs_copied = 0;
        let mut chosen = BTreeSet::new();
        for (&file, usage) in &self.files {
            if matches!(file, FileId::Pack(_)) && !usage.extents.is_empty() {
                let wasteful = usage.garbage() > 0 || usage.size < segment_bytes / TINY_PACK_RATIO;
                if !wasteful || bytes_copied >= segment_bytes || packs_copied == MAX_PACKS_COPIED {
                    continue;
                }
                bytes_copied += usage.live_bytes;
                packs_copied += 1;
            }
            chosen.insert(file);
        }
        chosen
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

    /// Takes out of `plan` the copying of what has been settled since it was made.
    pub(crate) fn skip_settled(&self, plan: &mut Plan) {
        let mut adjoins = true;
        plan.moves.retain_mut(|source| {
            adjoins &= source.adjoins;
            let current = self.extents.get(&source.key);
            let Some(current) = current.filter(|it| it.block == source.extent.block) else {
                return false;
            };
            (source.extent, source.adjoins) = (current.clone(), mem::replace(&mut adjoins, true));
            true
        });
    }

    /// Replaces the extents that `plan` moved by their `copies`, in a pack of `pack_size` bytes.
    pub(crate) fn install(
        &mut self,
        plan: &Plan,
        copies: Vec<(ExtentKey, Extent)>,
        pack_size: u64,
    ) {
        for file in &plan.emptied {
            let usage = self.files.remove(file).unwrap_or_default();
            self.garbage -= usage.garbage();
            for key in &usage.extents {
                self.extents.remove(key);
            }
        }
        if !copies.is_empty() {
            self.add_file(FileId::Pack(plan.segment), pack_size);
        }
        for (key, extent) in copies {
            self.insert(key, extent);
        }
        // Only the copies: a message enqueued after a settlement may lie within its range.
        for (queue, seqs) in self.settled_meanwhile.take().unwrap_or_default() {
            self.settle(queue, &seqs, |file| file == FileId::Pack(plan.segment));
        }
    }

    fn settle(&mut self, queue: Id, seqs: &Range<u64>, in_file: impl Fn(FileId) -> bool) {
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
