//! The shared messages that have been read, so that all their queues get one copy in memory.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A smaller message is copied for each reader, which costs about as much as keeping track of it.
const MIN_MESSAGE_BYTES: usize = 512;
/// A message that no queue holds goes after this long, or once this much more has been read.
pub(crate) const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const SWEEP_BYTES: usize = 8 << 20;

pub(crate) struct MessageCache {
    /// The messages by their sequence numbers in the shared lane.
    messages: HashMap<u64, Arc<[u8]>>,
    bytes_since_sweep: usize,
    last_sweep: Instant,
}

impl Default for MessageCache {
    fn default() -> Self {
        Self { messages: HashMap::new(), bytes_since_sweep: 0, last_sweep: Instant::now() }
    }
}

impl MessageCache {
    pub(crate) fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// The messages `seqs`, if all of them are here.
    pub(crate) fn get_all(&self, seqs: Range<u64>) -> Option<Vec<Arc<[u8]>>> {
        seqs.map(|seq| self.messages.get(&seq).cloned()).collect()
    }

    pub(crate) fn get_or_insert(&mut self, seq: u64, message: &[u8]) -> Arc<[u8]> {
        if message.len() < MIN_MESSAGE_BYTES {
            return message.into();
        }
        if let Some(known) = self.messages.get(&seq) {
            return known.clone();
        }
        if self.bytes_since_sweep >= SWEEP_BYTES {
            self.sweep();
        }
        self.bytes_since_sweep += message.len();
        self.messages.entry(seq).or_insert(message.into()).clone()
    }

    pub(crate) fn sweep_if_due(&mut self) {
        if !self.is_empty() && self.last_sweep.elapsed() >= SWEEP_INTERVAL {
            self.sweep();
            self.messages.shrink_to_fit();
        }
    }

    /// A weak pointer would not do instead, since it keeps its message's allocation.
    fn sweep(&mut self) {
        self.messages.retain(|_, message| Arc::strong_count(message) > 1);
        self.bytes_since_sweep = 0;
        self.last_sweep = Instant::now();
    }
}
