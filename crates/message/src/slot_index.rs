//! A hash index over a slab whose values hold their own keys.

use std::hash::{BuildHasher, Hash, RandomState};

use hashbrown::HashTable;

/// An entry takes eight bytes, whatever its key. The hash is safe on keys that clients choose.
#[derive(Default)]
pub struct SlotIndex {
    entries: HashTable<Entry>,
    hasher: RandomState,
}

/// The hash is kept here, so that a table that grows need not visit the slots.
#[derive(Clone, Copy, PartialEq)]
struct Entry {
    hash: u32,
    slot: u32,
}

impl SlotIndex {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The slot of `key`. `has_key` tells it from other slots with the same hash.
    #[inline]
    pub fn find(&self, key: impl Hash, has_key: impl Fn(usize) -> bool) -> Option<usize> {
        if self.is_empty() {
            return None;
        }
        let hash = self.hash(key);
        let is_wanted = |it: &Entry| it.hash == hash && has_key(it.slot as usize);
        self.entries.find(widen(hash), is_wanted).map(|it| it.slot as usize)
    }

    /// Adds a key that is not there.
    pub fn insert(&mut self, key: impl Hash, slot: usize) {
        let entry = self.entry(key, slot);
        self.entries.insert_unique(widen(entry.hash), entry, |it| widen(it.hash));
    }

    pub fn remove(&mut self, key: impl Hash, slot: usize) {
        let entry = self.entry(key, slot);
        if let Ok(found) = self.entries.find_entry(widen(entry.hash), |it| *it == entry) {
            found.remove();
        }
    }

    fn entry(&self, key: impl Hash, slot: usize) -> Entry {
        Entry { hash: self.hash(key), slot: narrow_slot(slot) }
    }

    #[inline]
    fn hash(&self, key: impl Hash) -> u32 {
        self.hasher.hash_one(key) as u32
    }
}

pub(crate) fn narrow_slot(slot: usize) -> u32 {
    u32::try_from(slot).expect("memory ends before four billion slots are taken")
}

/// The table takes its tags from a hash's highest bits, and its buckets from the lowest.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}
