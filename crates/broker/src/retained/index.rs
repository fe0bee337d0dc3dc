//! The topics of one virtual host that have a retained message, sorted and packed into blocks.
//!
//! A map with an allocation for each topic would take twice the memory, and a scan would chase a
//! pointer for each.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use ferrymq_message::Timestamp;

use crate::retained::query::RetainedTopic;

/// A block is split when it has more topics than this, or more bytes of them.
const MAX_BLOCK_TOPICS: usize = 128;
const MAX_BLOCK_BYTES: usize = 16 << 10;

pub(super) const NEVER: Timestamp = Timestamp(u64::MAX);

/// What is known of a retained message without reading it.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Summary {
    /// No other retained message has the same version, and a later one has a higher one.
    pub version: u64,
    /// The version at which the topic last went from having no message to having one.
    pub since: u64,
    pub published: Timestamp,
    /// This is [`NEVER`] for a message that has no time to live.
    pub expires: Timestamp,
    /// The bytes of the whole message, and of its body.
    pub size: u32,
    pub body_size: u32,
    /// Whether the message's routing key does not follow from its topic.
    pub has_own_key: bool,
}

impl Summary {
    pub(super) fn describe(&self, topic: String) -> RetainedTopic {
        RetainedTopic { topic, published: self.published, body_size: self.body_size }
    }
}

/// Its keys are [sort keys](ferrymq_message::topic_order::sort_key).
#[derive(Default)]
pub(super) struct SortedTopics {
    /// Each block is under a key that none of its topics is below. No block is empty.
    blocks: BTreeMap<Box<[u8]>, Block>,
}

struct Block {
    /// The keys one after another, and where each of them ends.
    keys: Vec<u8>,
    ends: Vec<u32>,
    summaries: Vec<Summary>,
    /// No message of the block expires before this.
    first_expiry: Timestamp,
}

/// A pass over the topics in ascending order.
pub(super) struct TopicCursor<'a> {
    topics: &'a SortedTopics,
    /// The block and the index of the topic that was found last.
    position: Option<(&'a Block, usize)>,
}

impl SortedTopics {
    pub(super) fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    pub(super) fn get(&self, key: &[u8]) -> Option<&Summary> {
        let (_, block) = self.blocks.range::<[u8], _>((Unbounded, Included(key))).next_back()?;
        Some(&block.summaries[block.search(key).ok()?])
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&[u8], &Summary)> {
        self.blocks.values().flat_map(Block::iter)
    }

    pub(super) fn cursor(&self) -> TopicCursor<'_> {
        TopicCursor { topics: self, position: None }
    }

    /// `summarize` is given what the topic has had so far, which is also returned.
    pub(super) fn insert(
        &mut self,
        key: &[u8],
        summarize: impl FnOnce(Option<&Summary>) -> Summary,
    ) -> Option<Summary> {
        let block = match self.blocks.range_mut::<[u8], _>((Unbounded, Included(key))).next_back() {
            Some((_, block)) => block,
            None => self.blocks.entry(Box::default()).or_insert_with(Block::new),
        };
        let found = block.search(key);
        let previous = found.ok().map(|index| block.summaries[index]);
        let summary = summarize(previous.as_ref());
        block.first_expiry = block.first_expiry.min(summary.expires);
        match found {
            Ok(index) => block.summaries[index] = summary,
            Err(index) => block.insert(index, key, summary),
        }
        if block.len() > MAX_BLOCK_TOPICS || (block.keys.len() > MAX_BLOCK_BYTES && block.len() > 1)
        {
            let upper = block.split();
            self.blocks.insert(upper.key(0).into(), upper);
        }
        previous
    }

    pub(super) fn remove(&mut self, key: &[u8]) -> Option<Summary> {
        let (bound, block) =
            self.blocks.range_mut::<[u8], _>((Unbounded, Included(key))).next_back()?;
        let removed = block.remove(block.search(key).ok()?);
        if block.len() == 0 {
            let bound = bound.clone();
            self.blocks.remove(&bound);
        }
        Some(removed)
    }

    /// No message expires before this.
    pub(super) fn first_expiry(&self) -> Timestamp {
        self.blocks.values().map(|block| block.first_expiry).min().unwrap_or(NEVER)
    }

    /// The keys of about `limit` messages that have expired, for the caller to remove.
    pub(super) fn take_expired(&mut self, now: Timestamp, limit: usize) -> Vec<Vec<u8>> {
        let mut expired = Vec::new();
        for block in self.blocks.values_mut().filter(|block| block.first_expiry <= now) {
            if expired.len() >= limit {
                break;
            }
            let of_block = block.iter().filter(|(_, summary)| summary.expires <= now);
            expired.extend(of_block.map(|(key, _)| key.to_vec()));
            let later = block.summaries.iter().map(|it| it.expires).filter(|due| *due > now);
            block.first_expiry = later.min().unwrap_or(NEVER);
        }
        expired
    }
}

impl<'a> TopicCursor<'a> {
    /// The first topic from `key` on. `key` is above the one that was found last.
    pub(super) fn seek(&mut self, key: &[u8]) -> Option<(&'a [u8], &'a Summary)> {
        let in_same_block = self.position.and_then(|(block, last)| {
            let is_next = last + 1 < block.len() && block.key(last + 1) >= key;
            if is_next { Some((block, last + 1)) } else { block.first_from(key) }
        });
        self.position = in_same_block.or_else(|| {
            let blocks = &self.topics.blocks;
            let before = blocks.range::<[u8], _>((Unbounded, Included(key))).next_back();
            before.and_then(|(_, block)| block.first_from(key)).or_else(|| {
                let (_, after) = blocks.range::<[u8], _>((Excluded(key), Unbounded)).next()?;
                Some((after, 0))
            })
        });
        self.position.map(|(block, index)| (block.key(index), &block.summaries[index]))
    }
}

impl Block {
    fn new() -> Self {
        Self { keys: Vec::new(), ends: Vec::new(), summaries: Vec::new(), first_expiry: NEVER }
    }

    fn len(&self) -> usize {
        self.ends.len()
    }

    fn start(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |previous| self.ends[previous] as usize)
    }

    fn key(&self, index: usize) -> &[u8] {
        &self.keys[self.start(index)..self.ends[index] as usize]
    }

    fn iter(&self) -> impl Iterator<Item = (&[u8], &Summary)> {
        (0..self.len()).map(|index| (self.key(index), &self.summaries[index]))
    }

    /// The index of `key`, or else where it would go.
    fn search(&self, key: &[u8]) -> Result<usize, usize> {
        let mut range = 0..self.len();
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            if self.key(middle) < key { range.start = middle + 1 } else { range.end = middle }
        }
        let index = range.start;
        if index < self.len() && self.key(index) == key { Ok(index) } else { Err(index) }
    }

    fn first_from(&self, key: &[u8]) -> Option<(&Self, usize)> {
        let (Ok(index) | Err(index)) = self.search(key);
        (index < self.len()).then_some((self, index))
    }

    fn insert(&mut self, index: usize, key: &[u8], summary: Summary) {
        make_room(&mut self.keys, key.len());
        make_room(&mut self.ends, 1);
        make_room(&mut self.summaries, 1);
        let start = self.start(index);
        self.keys.splice(start..start, key.iter().copied());
        self.ends.insert(index, start as u32);
        for end in &mut self.ends[index..] {
            *end += key.len() as u32;
        }
        self.summaries.insert(index, summary);
    }

    fn remove(&mut self, index: usize) -> Summary {
        let start = self.start(index);
        let len = self.keys.drain(start..self.ends.remove(index) as usize).len();
        for end in &mut self.ends[index..] {
            *end -= len as u32;
        }
        let removed = self.summaries.remove(index);
        if 2 * self.len() < self.summaries.capacity() {
            self.shrink_to_fit();
        }
        removed
    }

    /// Takes the upper half of the topics.
    fn split(&mut self) -> Self {
        let middle = self.len() / 2;
        let start = self.start(middle);
        let upper = Self {
            keys: self.keys.split_off(start),
            ends: self.ends.drain(middle..).map(|end| end - start as u32).collect(),
            summaries: self.summaries.split_off(middle),
            first_expiry: self.first_expiry,
        };
        self.shrink_to_fit();
        upper
    }

    /// These are copies, since an allocator may keep the whole of an allocation that it shrinks.
    fn shrink_to_fit(&mut self) {
        self.keys = self.keys.to_vec();
        self.ends = self.ends.to_vec();
        self.summaries = self.summaries.to_vec();
    }
}

/// Grows by a quarter, since doubling would leave a third of the memory unused.
fn make_room<T>(items: &mut Vec<T>, more: usize) {
    if items.len() + more > items.capacity() {
        items.reserve_exact(more + items.len() / 4);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key_of(number: u16) -> Vec<u8> {
        let padding = if number.is_multiple_of(97) { MAX_BLOCK_BYTES } else { 0 };
        [number.to_string().into_bytes(), vec![b'x'; padding]].concat()
    }

    #[test]
    fn it_behaves_as_a_sorted_map() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut topics = SortedTopics::default();
        let mut model = BTreeMap::new();
        for round in 0..30 {
            // The map grows and shrinks in turn.
            let insertions_in_ten = if round % 10 < 5 { 9 } else { 1 };
            for version in 0..600 {
                let key = key_of(rng.u16(..1500));
                if rng.u8(..10) < insertions_in_ten {
                    let expires = Timestamp(round + rng.u64(..40));
                    let summary = Summary { version, expires, ..Summary::default() };
                    assert_eq!(topics.insert(&key, |_| summary), model.insert(key, summary));
                } else {
                    assert_eq!(topics.get(&key), model.get(&key));
                    assert_eq!(topics.remove(&key), model.remove(&key));
                }
            }
            let now = Timestamp(round);
            while topics.first_expiry() <= now {
                for key in topics.take_expired(now, 3) {
                    topics.remove(&key);
                }
            }
            model.retain(|_, it| it.expires > now);
            assert!(topics.iter().eq(model.iter().map(|(key, it)| (&key[..], it))));

            let mut targets: Vec<_> =
                (0..rng.u16(..900)).map(|_| key_of(rng.u16(..1500))).collect();
            targets.sort();
            let mut cursor = topics.cursor();
            let mut last = None;
            for target in targets {
                if last < Some(&target[..]) {
                    last = cursor.seek(&target).map(|(key, _)| key);
                    assert_eq!(last, model.range(target..).next().map(|(key, _)| &key[..]));
                }
            }
        }
    }

    #[test]
    fn a_topic_takes_little_more_than_its_name_and_summary() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut topics = SortedTopics::default();
        for _ in 0..10_000 {
            topics.insert(&rng.u128(..).to_be_bytes(), |_| Summary::default());
        }
        let bytes = |block: &Block| {
            size_of::<Block>()
                + block.keys.capacity()
                + block.ends.capacity() * size_of::<u32>()
                + block.summaries.capacity() * size_of::<Summary>()
        };
        assert!(topics.blocks.values().map(bytes).sum::<usize>() < 80 * 10_000);
    }
}
