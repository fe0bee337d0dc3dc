//! A sorted map of short byte strings, which knows what has changed since the last checkpoint.
//!
//! Each offline session of a fleet has a list of references, of about ten bytes. As a tree's own
//! entry that would take a hundred, so neighbouring lists are packed into chunks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::{iter, mem};

use ferrymq_message::codec::{Cursor, Put};

use crate::Id;
use crate::extent::ExtentKey;

/// A chunk is split beyond this size, since every use scans it and every change copies it.
const MAX_CHUNK_BYTES: usize = 512;
const LOWEST_KEY: ExtentKey = (Id { boot: 0, serial: 0 }, 0);

#[derive(Default)]
pub(crate) struct Lists {
    /// A chunk has the lists from its key up to the next chunk's, and is never empty.
    chunks: BTreeMap<ExtentKey, Chunk>,
    /// The keys of the stale chunks, and of some that have gone.
    stale: Vec<ExtentKey>,
    removed: Vec<ExtentKey>,
}

#[derive(Default)]
struct Chunk {
    /// Each list behind its key, which is relative to the chunk's.
    bytes: Arc<[u8]>,
    /// Whether a list here differs from the checkpoint's copy.
    is_stale: bool,
}

/// What a checkpoint has to write. It shares its chunks with the map until they change again.
pub(crate) struct ListChanges {
    removed: Vec<ExtentKey>,
    chunks: Vec<(ExtentKey, Arc<[u8]>)>,
}

impl ListChanges {
    /// Each list that has changed, among some that have not. One that has gone is empty. If a key
    /// comes twice, the later list counts.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (ExtentKey, &[u8])> {
        let removed = self.removed.iter().map(|key| (*key, &[][..]));
        removed.chain(self.chunks.iter().flat_map(|(base, bytes)| unpack(*base, bytes)))
    }
}

impl Lists {
    /// The lists in order, from `start` on.
    pub(crate) fn starting_at(&self, start: ExtentKey) -> impl Iterator<Item = (ExtentKey, &[u8])> {
        let chunks = self.chunks.range(self.base_of(start)..);
        chunks
            .flat_map(|(base, chunk)| unpack(*base, &chunk.bytes))
            .skip_while(move |(key, _)| *key < start)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (ExtentKey, &[u8])> {
        self.starting_at(LOWEST_KEY)
    }

    pub(crate) fn last_before(&self, end: ExtentKey) -> Option<(ExtentKey, &[u8])> {
        self.chunks.range(..end).rev().find_map(|(base, chunk)| {
            unpack(*base, &chunk.bytes).take_while(|(key, _)| *key < end).last()
        })
    }

    /// An empty `list` removes the one that is there.
    pub(crate) fn set(&mut self, key: ExtentKey, list: &[u8]) {
        let base = self.base_of(key);
        let old = self.chunks.get(&base).map_or(&[][..], |chunk| &chunk.bytes);
        let place = place_of(base, old, key);
        let mut bytes = Vec::with_capacity(2 * MAX_CHUNK_BYTES);
        bytes.extend_from_slice(&old[..place.start]);
        if list.is_empty() {
            self.removed.push(key);
        } else {
            pack(base, key, list, &mut bytes);
        }
        bytes.extend_from_slice(&old[place.end..]);
        self.put_chunk(base, &bytes);
    }

    pub(crate) fn take_changes(&mut self) -> ListChanges {
        let mut stale = mem::take(&mut self.stale);
        stale.sort_unstable();
        let take = |base| {
            let chunk = self.chunks.get_mut(&base)?;
            mem::take(&mut chunk.is_stale).then(|| (base, chunk.bytes.clone()))
        };
        let chunks = stale.into_iter().filter_map(take).collect();
        ListChanges { removed: mem::take(&mut self.removed), chunks }
    }

    /// Makes the next changes include every list.
    pub(crate) fn mark_all_stale(&mut self) {
        self.stale = self.chunks.keys().copied().collect();
        for chunk in self.chunks.values_mut() {
            chunk.is_stale = true;
        }
    }

    /// The key of the chunk in which `key` belongs.
    fn base_of(&self, key: ExtentKey) -> ExtentKey {
        self.chunks.range(..=key).next_back().map_or(LOWEST_KEY, |(base, _)| *base)
    }

    fn put_chunk(&mut self, base: ExtentKey, bytes: &[u8]) {
        if bytes.is_empty() {
            self.chunks.remove(&base);
            return;
        }
        let kept = if bytes.len() > MAX_CHUNK_BYTES { self.split_off(base, bytes) } else { bytes };
        let chunk = self.chunks.entry(base).or_default();
        chunk.bytes = kept.into();
        if !mem::replace(&mut chunk.is_stale, true) {
            self.stale.push(base);
        }
    }

    /// Moves the later half of the lists into a chunk of its own, and returns the rest.
    fn split_off<'a>(&mut self, base: ExtentKey, bytes: &'a [u8]) -> &'a [u8] {
        let lists: Vec<_> = unpack(base, bytes).collect();
        if lists.len() < 2 {
            return bytes;
        }
        let later = &lists[lists.len() / 2..];
        let (later_base, _) = later[0];
        let mut later_bytes = Vec::new();
        for (key, list) in later {
            pack(later_base, *key, list, &mut later_bytes);
        }
        self.put_chunk(later_base, &later_bytes);
        &bytes[..place_of(base, bytes, later_base).start]
    }
}

fn pack((base, _): ExtentKey, (queue, first): ExtentKey, list: &[u8], out: &mut Vec<u8>) {
    out.put_varint(queue.boot.wrapping_sub(base.boot));
    out.put_varint(queue.serial.wrapping_sub(base.serial));
    out.put_varint(first);
    out.put_varbytes(list);
}

/// `None` at the end of the chunk.
fn unpack_next<'a>((base, _): ExtentKey, input: &mut Cursor<'a>) -> Option<(ExtentKey, &'a [u8])> {
    let boot = base.boot.wrapping_add(input.varint().ok()?);
    let serial = base.serial.wrapping_add(input.varint().ok()?);
    let first = input.varint().ok()?;
    Some(((Id { boot, serial }, first), input.bytes().ok()?))
}

fn unpack(base: ExtentKey, bytes: &[u8]) -> impl Iterator<Item = (ExtentKey, &[u8])> {
    let mut input = Cursor::new(bytes);
    iter::from_fn(move || unpack_next(base, &mut input))
}

/// Where the list of `key` lies in a chunk. If there is none, this is the empty place for it.
fn place_of(base: ExtentKey, bytes: &[u8], key: ExtentKey) -> Range<usize> {
    let mut input = Cursor::new(bytes);
    loop {
        let start = bytes.len() - input.rest().len();
        match unpack_next(base, &mut input) {
            Some((found, _)) if found < key => {}
            Some((found, _)) if found == key => return start..bytes.len() - input.rest().len(),
            _ => return start..start,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Model = BTreeMap<ExtentKey, Vec<u8>>;

    fn set(model: &mut Model, key: ExtentKey, list: &[u8]) {
        match list {
            [] => model.remove(&key),
            _ => model.insert(key, list.to_vec()),
        };
    }

    fn borrowed<'a>((key, list): (&ExtentKey, &'a Vec<u8>)) -> (ExtentKey, &'a [u8]) {
        (*key, list)
    }

    #[test]
    fn it_behaves_like_a_map_and_its_changes_keep_a_copy_current() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let key = |rng: &mut fastrand::Rng| {
                let boot = [0, 7, u64::MAX][rng.usize(..3)];
                (Id { boot, serial: rng.u64(..20) << rng.choice([0, 59]).unwrap() }, rng.u64(..3))
            };
            let mut lists = Lists::default();
            let mut model = Model::new();
            let mut copy = Model::new();
            for round in 0..30 {
                let removed_in_ten = if round % 10 < 5 { 1 } else { 9 };
                for _ in 0..rng.usize(..200) {
                    let most = if rng.u8(..50) == 0 { 2 * MAX_CHUNK_BYTES } else { 30 };
                    let len = if rng.u8(..10) < removed_in_ten { 0 } else { rng.usize(1..most) };
                    let changed = key(&mut rng);
                    let list = vec![rng.u8(..); len];
                    lists.set(changed, &list);
                    set(&mut model, changed, &list);

                    let probe = key(&mut rng);
                    let before = model.range(..probe).next_back().map(borrowed);
                    assert_eq!(lists.last_before(probe), before);
                    let from = model.range(probe..).next().map(borrowed);
                    assert_eq!(lists.starting_at(probe).next(), from);
                }
                assert!(lists.iter().eq(model.iter().map(borrowed)));
                for (key, list) in lists.take_changes().iter() {
                    set(&mut copy, key, list);
                }
                assert_eq!(copy, model);
                assert_eq!(lists.take_changes().iter().count(), 0);
            }
        }
    }
}
