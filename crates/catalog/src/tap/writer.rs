//! The publisher's side of taps.

use std::cell::LazyCell;
use std::sync::Arc;

use ferrymq_message::{Message, Timestamp};
use ferrymq_queue::Queues;
use ferrymq_task::Promise;

use crate::tap::Tap;
use crate::tap::buffer::TappedMessage;

/// A message, and where routing has sent it.
#[derive(Clone)]
pub struct RoutedMessage {
    pub message: Message,
    pub queues: Queues,
    /// Whether an exchange further on holds the message back.
    pub is_delayed: bool,
    /// Succeeds when the queues have taken the message, if one of them may refuse it.
    pub accepted: Option<Promise>,
}

impl RoutedMessage {
    pub fn new(message: Message, queues: &Queues) -> Self {
        Self { message, queues: queues.clone(), is_delayed: false, accepted: None }
    }
}

/// Copies one publisher's messages to taps. What a tap misses is counted here and reported once for
/// each batch, so that under a flood a message costs no write to shared memory.
pub struct TapWriter {
    origin: &'static str,
    missed: Vec<(Arc<Tap>, u64)>,
}

impl TapWriter {
    pub fn new(origin: &'static str) -> Self {
        Self { origin, missed: Vec::new() }
    }

    /// Copies a message to `taps`. `routed` is called only if one of them takes it.
    #[inline(never)]
    pub fn copy(
        &mut self,
        taps: &[Arc<Tap>],
        time: Timestamp,
        routed: impl FnOnce() -> RoutedMessage,
    ) {
        let routed = LazyCell::new(routed);
        let origin = self.origin;
        for tap in taps {
            if tap.buffer.is_open(time) {
                let RoutedMessage { message, queues, is_delayed, accepted } = (*routed).clone();
                tap.buffer.push(TappedMessage {
                    message,
                    time,
                    origin,
                    is_delayed,
                    accepted,
                    queues,
                });
                continue;
            }
            match self.missed.iter_mut().find(|(it, _)| Arc::ptr_eq(it, tap)) {
                Some((_, count)) => *count += 1,
                None => self.missed.push((tap.clone(), 1)),
            }
        }
    }

    #[inline]
    pub fn report(&mut self) {
        while let Some((tap, count)) = self.missed.pop() {
            tap.buffer.count_missed(count);
        }
    }
}

impl Drop for TapWriter {
    fn drop(&mut self) {
        self.report();
    }
}
