//! A stream: a log that each consumer reads from its own offset, and that only retention shortens.

mod reader;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use ferrymq_store::{Id, Page, Target};

pub(super) use self::reader::{Filter, OFFSET, Reader, Start};
use super::batch::Run;
use super::effects::{Effects, Fetch};
use super::holds::Holds;
use super::shard::Memory;
use super::state::Logging;
use super::{Rules, Stored};
use crate::codec::varint_len;
use crate::{Discard, Message, Timestamp};

/// How much of the tail stays in memory for readers that keep up.
const RECENT_BYTES: usize = 1 << 20;
const PAGE_BYTES: usize = 256 << 10;
/// Messages that are too old go together, at most this much late.
const TRIM_INTERVAL: Duration = Duration::from_secs(1);

/// A message's offset is its sequence number in the log. The newest message is never trimmed, so
/// offsets go on after a restart.
pub(super) struct Stream {
    id: Id,
    first: u64,
    end: u64,
    /// Where the last run starts.
    last_run: u64,
    /// Of whole messages as they are stored, from the offset `counted` on. The store cannot tell
    /// the size of the few before that, so they are kept until the rest alone are too large.
    pub bytes: u64,
    counted: u64,
    pub holds: Holds,
    /// The messages just before `end`, and their weight.
    recent: VecDeque<Message>,
    pub resident: usize,
    /// The time and size of the messages from `first` on, as far as they have been read.
    oldest: VecDeque<(Timestamp, u64)>,
}

impl Stream {
    pub(super) fn new(id: Id) -> Self {
        let (holds, recent, oldest) = Default::default();
        Self {
            id,
            first: 0,
            end: 0,
            last_run: 0,
            bytes: 0,
            counted: 0,
            holds,
            recent,
            resident: 0,
            oldest,
        }
    }

    pub(super) fn recover(&mut self, stored: &Stored) {
        for (_, backlog, _) in &stored.lanes {
            (self.first, self.end) = (backlog.seqs.end - backlog.messages, backlog.seqs.end);
            (self.last_run, (self.counted, self.bytes)) = (self.end - 1, backlog.intact);
        }
    }

    pub(super) fn len(&self) -> u64 {
        self.end - self.first
    }

    pub(super) fn append(&mut self, run: &Run) -> Logging {
        self.last_run = self.end;
        self.end += run.messages.len() as u64;
        self.bytes += run.messages.iter().map(stored_size).sum::<u64>();
        self.holds.add(self.last_run, run.bytes);
        self.recent.extend(run.messages.iter().cloned());
        self.resident += run.weight;
        Logging {
            target: Target { queue: self.id, first: self.last_run, durable: true },
            held: true,
        }
    }

    pub(super) fn keep_up(&mut self, rules: &Rules, is_attended: bool, effects: &mut Effects) {
        let allowance =
            if is_attended && effects.memory != Memory::Spent { RECENT_BYTES } else { 0 };
        while let Some(dropped) = self.recent.pop_front_if(|_| self.resident > allowance) {
            self.resident -= dropped.weight();
        }
        let before = self.first;
        while let Some(&(published, size)) = self.oldest.front().filter(|_| self.can_trim()) {
            let too_old = rules.max_age.map(|age| published + age);
            if !self.is_too_large(rules) && too_old.is_none_or(|due| due > effects.now) {
                too_old.into_iter().for_each(|due| effects.wake_at_deadline(due + TRIM_INTERVAL));
                break;
            }
            self.oldest.pop_front();
            self.bytes =
                self.bytes.saturating_sub(if self.first < self.counted { 0 } else { size });
            self.first += 1;
        }
        if self.first > before {
            effects.settle(self.id, before..self.first);
            effects.count_discards(Discard::Retention, self.first - before);
        }
    }

    /// What retention has to look at next.
    pub(super) fn oldest_to_read(&self, rules: &Rules) -> Option<Fetch> {
        let is_needed = self.oldest.is_empty()
            && self.can_trim()
            && (rules.max_age.is_some() || self.is_too_large(rules));
        is_needed.then(|| Fetch {
            id: self.id,
            seqs: self.first..self.visible_end(),
            max_bytes: PAGE_BYTES,
        })
    }

    pub(super) fn finish_oldest_read(&mut self, page: Page) {
        let messages = page.messages.into_iter().map(|(_, bytes)| Message::from_stored(bytes));
        self.oldest.extend(messages.map(|it| (it.published(), stored_size(&it))));
    }

    pub(super) fn delete(&mut self, effects: &mut Effects) {
        effects.settle(self.id, 0..self.end);
        *self = Self::new(self.id);
    }

    /// What is there to read from `offset` on.
    pub(super) fn readable_from(&self, offset: u64) -> Range<u64> {
        offset.max(self.first)..self.visible_end()
    }

    /// Readers see only what is synced.
    fn visible_end(&self) -> u64 {
        self.end.min(self.holds.limit())
    }

    fn can_trim(&self) -> bool {
        self.first + 1 < self.visible_end()
    }

    fn is_too_large(&self, rules: &Rules) -> bool {
        rules.max_bytes.is_some_and(|max| self.bytes > max)
    }
}

fn stored_size(message: &Message) -> u64 {
    let len = message.as_bytes().len();
    (varint_len(len) + len) as u64
}
