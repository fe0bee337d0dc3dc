//! The references of all queues, and how many there are to each shared message.

use std::ops::Range;

use smallvec::SmallVec;

use crate::Id;
use crate::extent::ExtentKey;
use crate::shared::lists::{ListChanges, Lists};
use crate::shared::range_counts::RangeCounts;
use crate::shared::reference::{Reference, decode, encode};

/// A list this long takes no more, since every change rewrites it.
const FULL_LIST_BYTES: usize = 128;

/// A list as the checkpoint has it.
pub(crate) type EncodedList = SmallVec<[u8; 16]>;

#[derive(Default)]
pub(crate) struct References {
    /// A list has those from its key up to the queue's next list. It stays encoded in memory, where
    /// a reference then takes a few bytes.
    lists: Lists,
    counts: RangeCounts,
}

/// The lists that a checkpoint has to write.
pub(crate) struct ReferenceChanges(ListChanges);

impl ReferenceChanges {
    /// The lists as a restart should find them, in the order of writing. `None` deletes.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (ExtentKey, Option<Vec<u8>>)> {
        self.0.iter().map(|(key, list)| {
            let durable = references_in(key, list).into_iter().filter(|it| it.is_durable);
            (key, Some(encode(key.1, durable)).filter(|it| !it.is_empty()))
        })
    }
}

fn references_in((_, first): ExtentKey, list: &[u8]) -> Vec<Reference> {
    decode(first, list).expect("a list decodes as it was encoded")
}

impl References {
    /// Takes the lists of a checkpoint, which have been checked.
    pub(crate) fn load(rows: Vec<(ExtentKey, EncodedList)>) -> Self {
        let mut this = Self::default();
        for (key, list) in rows {
            this.lists.set(key, &list);
        }
        for (key, list) in this.lists.iter() {
            for reference in references_in(key, list) {
                this.counts.add(reference.shared_seqs(), 1);
            }
        }
        // The checkpoint has all of them already.
        this.take_changes();
        this
    }

    pub(crate) fn counts(&self) -> &RangeCounts {
        &self.counts
    }

    /// Every reference, in the order of queues and sequence numbers.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Id, Reference)> {
        self.lists.iter().flat_map(|(key, list)| {
            references_in(key, list).into_iter().map(move |reference| (key.0, reference))
        })
    }

    /// What `queue` refers to within `seqs`, in order.
    pub(crate) fn within(&self, queue: Id, seqs: Range<u64>) -> impl Iterator<Item = Reference> {
        let lists = self.lists_over(queue, seqs.clone());
        lists
            .flat_map(|(key, list)| references_in(key, list))
            .filter_map(move |reference| reference.within(&seqs))
    }

    /// Gives each queue its reference, all to the messages `shared_seqs`. Each must lie above those
    /// that its queue has.
    pub(crate) fn add(
        &mut self,
        shared_seqs: Range<u64>,
        references: impl IntoIterator<Item = (Id, Reference)>,
    ) {
        let mut count = 0;
        for (queue, reference) in references {
            self.append(queue, reference);
            count += 1;
        }
        self.counts.add(shared_seqs, count);
    }

    /// Removes what `queue` refers to within `seqs`. Returns the shared messages that nothing
    /// refers to any more.
    pub(crate) fn remove(&mut self, queue: Id, seqs: &Range<u64>) -> Vec<Range<u64>> {
        let lists = self.lists_over(queue, seqs.clone());
        let lists: Vec<_> = lists.map(|(key, list)| (key, references_in(key, list))).collect();
        let mut unreferenced = Vec::new();
        for (key, references) in lists {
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
                self.lists.set(key, &encode(key.1, kept));
            }
        }
        unreferenced
    }

    /// What has changed since the last call.
    pub(crate) fn take_changes(&mut self) -> ReferenceChanges {
        ReferenceChanges(self.lists.take_changes())
    }

    /// Makes the next changes include every list.
    pub(crate) fn mark_all_stale(&mut self) {
        self.lists.mark_all_stale();
    }

    fn append(&mut self, queue: Id, reference: Reference) {
        let last = self.last_list_before(queue, reference.seq + 1);
        let with_room = last.filter(|(_, list)| list.len() < FULL_LIST_BYTES);
        let (key, list) = with_room.unwrap_or(((queue, reference.seq), &[]));
        let mut references = references_in(key, list);
        if !references.last_mut().is_some_and(|last| last.extend(&reference)) {
            references.push(reference);
        }
        self.lists.set(key, &encode(key.1, references));
    }

    fn last_list_before(&self, queue: Id, seq: u64) -> Option<(ExtentKey, &[u8])> {
        self.lists.last_before((queue, seq)).filter(|((found, _), _)| *found == queue)
    }

    /// The lists of `queue` that may have something within `seqs`.
    fn lists_over(&self, queue: Id, seqs: Range<u64>) -> impl Iterator<Item = (ExtentKey, &[u8])> {
        let straddling = self.last_list_before(queue, seqs.start);
        let later = self.lists.starting_at((queue, seqs.start));
        straddling.into_iter().chain(later.take_while(move |(key, _)| *key < (queue, seqs.end)))
    }
}
