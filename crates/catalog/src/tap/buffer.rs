//! What a tap has seen and its reader has yet to take, and the rule by which it samples.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ferrymq_message::{Message, Timestamp};
use ferrymq_queue::{Inbox, Queues};
use ferrymq_task::Promise;
use parking_lot::Mutex;

/// So much may wait for a reader that is slow.
const MAX_WAITING_MESSAGES: usize = 10_000;
const MAX_WAITING_BYTES: usize = 32 << 20;
/// A reader takes so much at once.
const MAX_TAKEN_MESSAGES: usize = 256;
const MAX_TAKEN_BYTES: usize = 1 << 20;

/// A sampling tap spends this many milliseconds on a message, and one more on each `BYTES_PER_MS`.
const MESSAGE_MS: u64 = 5;
const BYTES_PER_MS: usize = 8 << 10;
/// How far its spending may run ahead of the clock. A burst that fits in this is seen whole.
const CREDIT_MS: u64 = 5000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TapMode {
    /// The tap misses a message only when its reader has fallen behind.
    Full,
    /// The tap takes what a person can read: up to 1,000 messages at once, and then 200 a second.
    Sampled,
}

#[derive(Clone)]
pub struct TappedMessage {
    pub message: Message,
    pub time: Timestamp,
    /// The label of its publisher's protocol, or why the broker itself routed it.
    pub origin: &'static str,
    /// Whether an exchange further on holds it back.
    pub is_delayed: bool,
    /// Succeeds when the queues have taken the message, if one of them may refuse it.
    pub accepted: Option<Promise>,
    pub(super) queues: Queues,
}

impl TappedMessage {
    /// The queues that it was routed to.
    pub fn queues(&self) -> impl ExactSizeIterator<Item = &str> {
        self.queues.names()
    }
}

pub struct TappedMessages {
    pub seen: Vec<TappedMessage>,
    /// How many more have passed since the last time.
    pub missed: u64,
}

pub struct TapBuffer {
    mode: TapMode,
    inbox: Arc<Inbox>,
    /// When the tap next takes a message. This follows from `waiting`, so that a publisher passes a
    /// closed tap without taking its lock.
    opens_at: AtomicU64,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    seen: VecDeque<TappedMessage>,
    bytes: usize,
    missed: u64,
    spent_until: u64,
}

impl TapBuffer {
    pub fn new(mode: TapMode, inbox: Arc<Inbox>) -> Self {
        Self { mode, inbox, opens_at: AtomicU64::new(0), waiting: Mutex::default() }
    }

    #[inline]
    pub(super) fn is_open(&self, now: Timestamp) -> bool {
        now.0 >= self.opens_at.load(Ordering::Relaxed)
    }

    pub(super) fn push(&self, tapped: TappedMessage) {
        let weight = tapped.message.weight();
        let mut waiting = self.waiting.lock();
        if self.mode == TapMode::Sampled {
            let cost = MESSAGE_MS + (weight / BYTES_PER_MS) as u64;
            waiting.spent_until = waiting.spent_until.max(tapped.time.0) + cost;
        }
        waiting.bytes += weight;
        waiting.seen.push_back(tapped);
        self.update_opens_at(&waiting);
        if waiting.seen.len() == 1 {
            self.inbox.request_turn();
        }
    }

    /// The reader is not woken for this, or a flood would wake it for every batch.
    pub(super) fn count_missed(&self, count: u64) {
        self.waiting.lock().missed += count;
    }

    pub fn take(&self, now: Timestamp) -> TappedMessages {
        let mut waiting = self.waiting.lock();
        let mut seen = Vec::new();
        let mut bytes = 0;
        while seen.len() < MAX_TAKEN_MESSAGES
            && bytes < MAX_TAKEN_BYTES
            && let Some(tapped) = waiting.seen.pop_front()
        {
            bytes += tapped.message.weight();
            seen.push(tapped);
        }
        waiting.bytes -= bytes;
        // A clock that was set back must not keep the tap closed.
        waiting.spent_until = waiting.spent_until.min(now.0 + 2 * CREDIT_MS);
        self.update_opens_at(&waiting);
        if !waiting.seen.is_empty() {
            self.inbox.request_turn();
        }
        TappedMessages { seen, missed: mem::take(&mut waiting.missed) }
    }

    fn update_opens_at(&self, waiting: &Waiting) {
        let is_full =
            waiting.seen.len() >= MAX_WAITING_MESSAGES || waiting.bytes >= MAX_WAITING_BYTES;
        let affordable = (waiting.spent_until + MESSAGE_MS).saturating_sub(CREDIT_MS);
        self.opens_at.store(if is_full { u64::MAX } else { affordable }, Ordering::Relaxed);
    }
}
