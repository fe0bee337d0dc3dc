//! Everything that one read of a socket asks of the queues.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use ferrymq_message::Message;
use ferrymq_store::{MAX_RUN_BYTES, MAX_RUN_MESSAGES, Records};

use crate::consumer_ref::ConsumerSlot;
use crate::delivery::Outcome;
use crate::handle::{QueueHandle, Queues};
use crate::local::DeadLetterMove;
use crate::run::{EnqueueOptions, MessageRun};

/// A batch takes memory for each queue of each run, and is full at about this many.
const MAX_ENQUEUES: usize = 1 << 18;

#[derive(Default)]
pub struct QueueBatch {
    pub runs: Vec<RoutedRun>,
    pub settlements: Vec<Settlement>,
    /// Entries that must change together with the queues. They do not if a message is refused.
    pub records: Records,
    /// Entries that change even if a message is refused, and that cause no transient message to be
    /// logged.
    pub progress: Records,
    /// Dead letters that leave their queues with this batch. They are among its runs already.
    pub moves: Vec<DeadLetterMove>,
}

pub struct RoutedRun {
    pub queues: Arc<[QueueHandle]>,
    pub run: MessageRun,
}

pub struct Settlement {
    pub queue: QueueHandle,
    pub slot: ConsumerSlot,
    pub serials: Range<u64>,
    pub outcome: Outcome,
}

impl QueueBatch {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
            && self.settlements.is_empty()
            && self.records.is_empty()
            && self.moves.is_empty()
    }

    /// Whether the batch has several runs for very many queues, and should take no more.
    #[inline]
    pub fn is_full(&self) -> bool {
        matches!(&self.runs[..], [_, .., last] if self.runs.len() * last.queues.len() > MAX_ENQUEUES)
    }

    #[inline]
    pub fn push(&mut self, queues: &Queues, message: Message, options: EnqueueOptions) {
        let weight = message.weight();
        let bytes = message.body().len() as u64;
        let persistent = message.is_persistent();
        let has_ttls = message.has_ttl();
        let is_refusable = queues.may_refuse && !options.ignores_length_limit;
        match self.runs.last_mut() {
            Some(RoutedRun { queues: same, run })
                if (run.persistent, run.options) == (persistent, options)
                    && !(is_refusable || run.is_refusable)
                    && run.messages.len() < MAX_RUN_MESSAGES
                    && run.weight + weight <= MAX_RUN_BYTES
                    && (Arc::ptr_eq(same, &queues.handles) || *same == queues.handles) =>
            {
                run.weight += weight;
                run.bytes += bytes;
                run.has_ttls |= has_ttls;
                run.messages.push(message);
            }
            _ => self.runs.push(RoutedRun {
                queues: queues.handles.clone(),
                run: MessageRun {
                    messages: vec![message],
                    weight,
                    bytes,
                    options,
                    persistent,
                    has_ttls,
                    is_refusable,
                    is_always_logged: false,
                    fan_out: queues.handles.len(),
                    shared: OnceLock::new(),
                },
            }),
        }
    }

    /// No queue may refuse what the batch holds so far.
    pub fn ignore_length_limits(&mut self) {
        for routed in &mut self.runs {
            routed.run.is_refusable = false;
        }
    }
}
