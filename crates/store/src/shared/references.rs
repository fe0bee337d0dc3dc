//! The references of all queues, and how many there are to each shared message.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;

use smallvec::SmallVec;

use crate::Id;
use crate::extent::ExtentKey;
use crate::shared::range_counts::RangeCounts;
use crate::shared::reference::{Reference, decode, encode};

/// A list this long takes no more, since every change rewrites it.
const FULL_LIST_BYTES: usize = 128;

/// A list as the checkpoint has it. An empty one is deleted there.
pub(crate) type EncodedList = SmallVec<[u8; 16]>;

#[derive(Default)]
pub(crate) struct References {
    /// A list has those from its key up to the queue's next list, and is never empty.
    lists: BTreeMap<ExtentKey, List>,
    /// The lists that differ from the checkpoint's copy, or have gone.
    stale: Vec<ExtentKey>,
    counts: RangeCounts,
}

/// A list stays encoded in memory, where a reference then takes a few bytes.
#[derive(Default)]
struct List {
    encoded: EncodedList,
    is_stale: bool,
}

impl List {
    fn references(&self, first: u64) -> Vec<Reference> {
        decode(first, &self.encoded).expect("a list decodes as it was encoded")
    }

    fn set(&mut self, key: ExtentKey, references: Vec<Reference>, stale: &mut Vec<ExtentKey>) {
        self.encoded = SmallVec::from_slice(&encode(key.1, references));
        if !mem::replace(&mut self.is_stale, true) {
            stale.push(key);
        }
    }
}

impl References {
    /// Takes the lists of a checkpoint, which have been checked.
    pub(crate) fn load(rows: Vec<(ExtentKey, EncodedList)>) -> Self {
        let lists = rows.into_iter().map(|(key, encoded)| (key, List { encoded, is_stale: false }));
        let mut this = Self { lists: lists.collect(), ..Self::default() };
        for (key, list) in &this.lists {
            for reference in list.references(key.1) {
                this.counts.add(reference.shared_seqs(), 1);
            }
        }
        this
    }

    pub(crate) fn counts(&self) -> &RangeCounts {
        &self.counts
    }

    /// Every reference, in the order of queues and sequence numbers.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Id, Reference)> {
        self.lists.iter().flat_map(|(&(queue, first), list)| {
            list.references(first).into_iter().map(move |reference| (queue, reference))
        })
    }

    /// What `queue` refers to within `seqs`, in order.
    pub(crate) fn within(&self, queue: Id, seqs: Range<u64>) -> impl Iterator<Item = Reference> {
        let lists = self.lists_over(queue, seqs.clone());
        lists
            .flat_map(|(key, list)| list.references(key.1))
            .filter_map(move |reference| reference.within(&seqs))
    }

    /// Gives each queue its reference, all to the messages `shared_seqs`. Each must lie above those
    /// that its queue has.
    pub(crate) fn add(
        &mut self,
        shared_seqs: Range<u64>,
        references: impl ExactSizeIterator<Item = (Id, Reference)>,
    ) {
        self.counts.add(shared_seqs, references.len() as u64);
        for (queue, reference) in references {
            self.append(queue, reference);
        }
    }

    /// Removes what `queue` refers to within `seqs`. Returns the shared messages that nothing
    /// refers to any more.
    pub(crate) fn remove(&mut self, queue: Id, seqs: &Range<u64>) -> Vec<Range<u64>> {
        let keys: Vec<_> = self.lists_over(queue, seqs.clone()).map(|(key, _)| *key).collect();
        let mut unreferenced = Vec::new();
        for key in keys {
            let list = self.lists.get_mut(&key).expect("it was found just now");
            let references = list.references(key.1);
            let mut kept = Vec::new();
            for reference in &references {
                let Some(removed) = reference.within(seqs) else {
                    kept.push(*reference);
                    continue;
                };
                kept.extend(reference.within(&(0..seqs.start)));
                kept.extend(reference.within(&(seqs.end..u64::MAX)));
                self.counts.decrement(removed.shared_seqs());
                unreferenced.extend(self.counts.zeros(removed.shared_seqs()));
            }
            if kept != references {
                list.set(key, kept, &mut self.stale);
            }
            if list.encoded.is_empty() {
                self.lists.remove(&key);
            }
        }
        unreferenced
    }

    /// The lists that have changed since the last call, as a restart should find them.
    pub(crate) fn take_changes(&mut self) -> Vec<(ExtentKey, EncodedList)> {
        let mut keys = mem::take(&mut self.stale);
        keys.sort_unstable();
        keys.dedup();
        let change = |key: ExtentKey| {
            let Some(list) = self.lists.get_mut(&key) else { return (key, EncodedList::new()) };
            list.is_stale = false;
            let durable = list.references(key.1).into_iter().filter(|it| it.is_durable);
            (key, SmallVec::from_slice(&encode(key.1, durable)))
        };
        keys.into_iter().map(change).collect()
    }

    /// Makes the next changes include every list.
    pub(crate) fn mark_all_stale(&mut self) {
        self.stale = self.lists.keys().copied().collect();
    }

    fn append(&mut self, queue: Id, reference: Reference) {
        let last = self.lists.range_mut((queue, 0)..=(queue, reference.seq)).next_back();
        let (key, list) = match last.filter(|(_, list)| list.encoded.len() < FULL_LIST_BYTES) {
            Some((key, list)) => (*key, list),
            None => ((queue, reference.seq), self.lists.entry((queue, reference.seq)).or_default()),
        };
        let mut references = list.references(key.1);
        if !references.last_mut().is_some_and(|last| last.extend(&reference)) {
            references.push(reference);
        }
        list.set(key, references, &mut self.stale);
    }

    /// The lists of `queue` that may have something within `seqs`.
    fn lists_over(&self, queue: Id, seqs: Range<u64>) -> impl Iterator<Item = (&ExtentKey, &List)> {
        let straddling = self.lists.range((queue, 0)..(queue, seqs.start)).next_back();
        let later = self.lists.range((queue, seqs.start)..(queue, seqs.end.max(seqs.start)));
        straddling.into_iter().chain(later)
    }
}
