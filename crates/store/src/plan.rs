//! What a checkpoint copies and rewrites, and how the index takes the result.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use crate::MAX_RUN_MESSAGES;
use crate::extent::{Extent, ExtentKey};
use crate::files::FileId;
use crate::index::{EntryChanges, Index};
use crate::shared::references::ReferenceChanges;

/// A pack this many times smaller than a segment is merged, so that tiny files do not pile up.
const TINY_PACK_RATIO: u64 = 64;
/// Small extents are merged up to this size, at which their descriptors no longer matter.
const MAX_MERGED_BYTES: u64 = 32 << 10;
/// An extent this small is merged with whatever follows it.
const ALWAYS_MERGED_BYTES: u64 = 512;

/// All that a checkpoint needs, as of the end of a journal segment.
pub(crate) struct Plan {
    /// The first segment that the checkpoint does not cover. Its pack takes the same number.
    pub segment: u64,
    pub entries: Arc<EntryChanges>,
    /// Descriptors to rewrite or delete in the checkpoint.
    pub descriptors: Vec<(ExtentKey, Option<Vec<u8>>)>,
    pub references: ReferenceChanges,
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
    /// Starts a checkpoint of all that has been applied. `segment` is the journal's new, empty one.
    pub(crate) fn plan(&mut self, segment: u64, segment_bytes: u64) -> Plan {
        let emptied = self.files_to_empty(segment_bytes);
        let mut moving = self.extents_in(&emptied);
        let of_each_queue = moving.chunk_by(|one, other| one.0 == other.0);
        let small: Vec<_> = of_each_queue.flat_map(|it| self.small_extents_before(it)).collect();
        moving.extend(small);
        moving.sort();
        self.plan_to_move(segment, &moving, emptied)
    }

    /// Plans a checkpoint that starts from nothing, as a repair needs.
    pub(crate) fn plan_from_scratch(
        &mut self,
        segment: u64,
        mut emptied: BTreeSet<FileId>,
    ) -> Plan {
        emptied.retain(|&file| self.has_file(file));
        self.stale = self.extents.keys().copied().collect();
        self.references.mark_all_stale();
        self.plan_to_move(segment, &self.extents_in(&emptied), emptied)
    }

    /// Takes out of `plan` the copying of what has been settled since it was made.
    pub(crate) fn skip_settled(&self, plan: &mut Plan) {
        let mut adjoins = true;
        plan.moves.retain_mut(|source| {
            adjoins &= source.adjoins;
            let Some(current) = self.source_of(source) else { return false };
            source.extent = current.clone();
            source.adjoins = mem::replace(&mut adjoins, true);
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
        self.planned_entries = Arc::default();
        for &file in &plan.emptied {
            self.remove_file(file);
        }
        for source in plan.moves.iter().filter(|it| !plan.emptied.contains(&it.extent.block.file)) {
            if self.source_of(source).is_some() {
                self.remove(source.key);
            }
        }
        let pack = FileId::Pack(plan.segment);
        if !copies.is_empty() {
            self.add_file(pack, pack_size);
        }
        for (key, extent) in copies {
            self.insert(key, extent);
        }
        // Only the copies are settled: a message enqueued after a settlement may lie in its range.
        for (queue, seqs) in self.settled_meanwhile.take().unwrap_or_default() {
            self.settle_in_files(queue, &seqs, |file| file == pack);
        }
    }

    /// The extent that a move copies, as it is now.
    fn source_of(&self, source: &Move) -> Option<&Extent> {
        self.extents.get(&source.key).filter(|it| it.block == source.extent.block)
    }

    /// `moving` is sorted.
    fn plan_to_move(
        &mut self,
        segment: u64,
        moving: &[ExtentKey],
        emptied: BTreeSet<FileId>,
    ) -> Plan {
        let mut moves = Vec::<Move>::with_capacity(moving.len());
        for &key in moving {
            let previous = self.extents.range((key.0, 0)..key).next_back();
            let adjoins =
                previous.zip(moves.last()).is_some_and(|((key, _), last)| *key == last.key);
            let extent = self.extents[&key].clone();
            if matches!(extent.block.file, FileId::Pack(_)) {
                self.stale.insert(key);
            }
            moves.push(Move { key, extent, adjoins });
        }
        let descriptor = |key| {
            let staying = self.extents.get(&key).filter(|_| moving.binary_search(&key).is_err());
            (key, staying.and_then(Extent::encode))
        };
        let descriptors = mem::take(&mut self.stale).into_iter().map(descriptor).collect();

        self.add_file(FileId::Journal(segment), 0);
        self.settled_meanwhile = Some(Vec::new());
        let entries = Arc::new(mem::take(&mut self.entries));
        self.planned_entries = entries.clone();
        let references = self.references.take_changes();
        Plan { segment, entries, descriptors, references, moves, emptied }
    }

    fn extents_in(&self, files: &BTreeSet<FileId>) -> Vec<ExtentKey> {
        let mut keys: Vec<_> =
            files.iter().flat_map(|file| &self.files[file].extents).copied().collect();
        keys.sort();
        keys
    }

    /// The small extents that should be merged with `moving`, which are of one queue.
    ///
    /// Without this, a trickle would leave its queue an extent for each checkpoint. An extent is
    /// copied again only to grow by half, so a message is copied a few times at most.
    fn small_extents_before(&self, moving: &[ExtentKey]) -> Vec<ExtentKey> {
        let (queue, first) = moving[0];
        let last = moving[moving.len() - 1];
        let end = last.1 + u64::from(self.extents[&last].slots);
        let mut bytes: u64 = moving.iter().map(|key| self.extents[key].live_bytes()).sum();
        let mut small = Vec::new();
        for (&key, extent) in self.extents.range((queue, 0)..(queue, first)).rev() {
            let len = u64::from(extent.block.len);
            let fits = bytes + len <= MAX_MERGED_BYTES && end - key.1 <= MAX_RUN_MESSAGES as u64;
            if !fits || len > ALWAYS_MERGED_BYTES.max(2 * bytes) {
                break;
            }
            bytes += len;
            small.push(key);
        }
        small
    }

    /// Every segment, every pack with nothing live, and about a segment's worth of sparse packs.
    fn files_to_empty(&self, segment_bytes: u64) -> BTreeSet<FileId> {
        let mut bytes_copied = 0;
        let mut chosen = BTreeSet::new();
        for (&file, usage) in &self.files {
            if matches!(file, FileId::Pack(_)) && !usage.extents.is_empty() {
                let wasteful = usage.garbage() > 0 || usage.size < segment_bytes / TINY_PACK_RATIO;
                if !wasteful || bytes_copied >= segment_bytes {
                    continue;
                }
                bytes_copied += usage.live_bytes;
            }
            chosen.insert(file);
        }
        chosen
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::disk::SimulatedDisk;
    use crate::{Id, Log, Opened, Records, Settings, Store, Target};

    #[test]
    fn a_trickle_leaves_each_queue_only_a_few_extents() {
        let settings = Settings { segment_bytes: 4 << 10 };
        let Opened { store, mut workers, .. } =
            Store::open(Arc::new(SimulatedDisk::default()), settings).unwrap();
        for first in 0..100 {
            let mut records = Records::default();
            for serial in 0..50 {
                let target = Target { queue: Id { boot: 9, serial }, first, durable: true };
                records.enqueue(&[target], [&[7; 100][..]].into_iter());
            }
            store.append(&records);
            workers.run_until_idle().unwrap();
        }
        let index = store.index.lock();
        assert!(index.extents.len() <= 50 * 4, "{}", index.extents.len());
        assert!(index.backlogs().values().all(|backlog| backlog.messages == 100));
    }
}
