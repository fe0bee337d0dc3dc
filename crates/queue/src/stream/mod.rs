//! A stream: a log that each consumer reads from its own offset, and that only retention shortens.

pub(crate) mod reader;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use ferrymq_message::codec::varint_len;
use ferrymq_message::{Message, Timestamp};
use ferrymq_store::{Page, Target};

use crate::budget::MemoryPressure;
use crate::discards::Discard;
use crate::effects::Effects;
use crate::page_request::PageRequest;
use crate::rules::QueueRules;
use crate::run::{LogWrite, MessageRun};
use crate::stored::{StoredLane, StoredQueue};
use crate::unsynced::UnsyncedRuns;

/// How much of the tail stays in memory for readers that keep up.
const RECENT_BYTES: usize = 1 << 20;
pub(super) const PAGE_BYTES: usize = 256 << 10;
/// Messages that are too old go together, at most this much late.
const TRIM_INTERVAL: Duration = Duration::from_secs(1);

/// A message's offset is its sequence number in the log. The newest message is never trimmed, so
/// offsets go on after a restart.
#[derive(Default)]
pub(crate) struct Stream {
    first: u64,
    end: u64,
    /// Where the last run starts.
    last_run: u64,
    /// The size of the whole messages as they are stored, from the offset `counted` on. The store
    /// cannot tell the size of the few before that, so they are kept until the rest alone are too
    /// large.
    pub bytes: u64,
    counted: u64,
    pub unsynced: UnsyncedRuns,
    /// The messages just before `end`, and their weight.
    recent: VecDeque<Message>,
    pub weight_in_memory: usize,
    /// The time and size of the messages from `first` on, as far as they have been read.
    oldest: VecDeque<(Timestamp, u64)>,
}

impl Stream {
    pub(crate) fn recover(&mut self, stored: &StoredQueue) {
        for StoredLane { backlog, .. } in &stored.lanes {
            self.end = backlog.seqs.end;
            self.first = self.end - backlog.messages;
            self.last_run = self.end - 1;
            self.counted = backlog.intact.first;
            self.bytes = backlog.intact.bytes;
        }
    }

    pub(crate) fn len(&self) -> u64 {
        self.end - self.first
    }

    pub(crate) fn append(&mut self, run: &MessageRun, effects: &Effects) -> LogWrite {
        self.last_run = self.end;
        self.end += run.messages.len() as u64;
        self.bytes += run.messages.iter().map(stored_size).sum::<u64>();
        self.unsynced.add(self.last_run, run.bytes);
        self.recent.extend(run.messages.iter().cloned());
        self.weight_in_memory += run.weight;
        LogWrite {
            target: Target { queue: effects.queue, first: self.last_run, durable: true },
            awaits_sync: true,
        }
    }

    pub(crate) fn maintain(
        &mut self,
        rules: &QueueRules,
        has_consumers: bool,
        effects: &mut Effects,
    ) {
        let allowance = if has_consumers && effects.memory != MemoryPressure::Exhausted {
            RECENT_BYTES
        } else {
            0
        };
        while let Some(dropped) = self.recent.pop_front_if(|_| self.weight_in_memory > allowance) {
            self.weight_in_memory -= dropped.weight();
        }
        let before = self.first;
        while let Some(&(published, size)) = self.oldest.front().filter(|_| self.can_trim()) {
            let too_old = rules.max_age.map(|age| published + age);
            if !self.is_too_large(rules) && too_old.is_none_or(|due| due > effects.now) {
                if let Some(due) = too_old {
                    effects.wake_at_deadline(due + TRIM_INTERVAL);
                }
                break;
            }
            self.oldest.pop_front();
            self.bytes =
                self.bytes.saturating_sub(if self.first < self.counted { 0 } else { size });
            self.first += 1;
        }
        if self.first > before {
            effects.remove_from_log(0, before..self.first);
            effects.count_discards(Discard::Retention, self.first - before);
        }
    }

    /// What retention has to look at next.
    pub(crate) fn oldest_to_read(&self, rules: &QueueRules) -> Option<PageRequest> {
        let is_needed = self.oldest.is_empty()
            && self.can_trim()
            && (rules.max_age.is_some() || self.is_too_large(rules));
        is_needed.then(|| PageRequest::new(0, self.first..self.visible_end(), PAGE_BYTES))
    }

    pub(crate) fn finish_oldest_read(&mut self, page: Page) {
        let messages = page.messages.into_iter().map(|(_, bytes)| Message::from_stored(bytes));
        self.oldest.extend(messages.map(|it| (it.published(), stored_size(&it))));
    }

    pub(crate) fn delete(&mut self, effects: &mut Effects) {
        effects.remove_from_log(0, 0..self.end);
        *self = Self::default();
    }

    /// What is there to read from `offset` on.
    pub(crate) fn readable_from(&self, offset: u64) -> Range<u64> {
        offset.max(self.first)..self.visible_end()
    }

    /// Readers see only what is synced.
    fn visible_end(&self) -> u64 {
        self.end.min(self.unsynced.first_seq())
    }

    fn can_trim(&self) -> bool {
        self.first + 1 < self.visible_end()
    }

    fn is_too_large(&self, rules: &QueueRules) -> bool {
        rules.max_bytes.is_some_and(|max| self.bytes > max)
    }
}

fn stored_size(message: &Message) -> u64 {
    let len = message.as_bytes().len();
    (varint_len(len) + len) as u64
}
