//! Messages in a row that a queue takes together, and what comes of that.

use std::sync::{Arc, OnceLock};

use ferrymq_message::Message;
use ferrymq_store::{MAX_RUN_BYTES, MAX_RUN_MESSAGES, Target};

use crate::tally::{Tally, Volume};

/// Making a shared list of messages pays from this many messages, and this many queues.
const MIN_SHARED: usize = 4;

/// How queues are to take a message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct EnqueueOptions {
    pub priority: Option<u8>,
    /// Durable queues deliver the message only once it is synced.
    pub after_sync: bool,
    /// A queue that is full takes the message all the same, since there is nobody to give it back
    /// to.
    pub ignores_length_limit: bool,
    /// A dead letter's refusal is no concern of the batch's publisher.
    pub is_dead_letter: bool,
}

/// Messages in a row that go to the same queues and are treated alike.
pub struct MessageRun {
    pub messages: Vec<Message>,
    pub(crate) weight: usize,
    /// The size of the bodies alone.
    pub(crate) bytes: u64,
    pub options: EnqueueOptions,
    pub persistent: bool,
    /// Whether any message has a time to live of its own.
    pub(crate) has_ttls: bool,
    /// Whether a queue may refuse the run. If so it is a single message, since each is refused or
    /// taken by itself.
    pub is_refusable: bool,
    /// Whether the run goes with other records, as a delayed message does that leaves the schedule.
    /// If a crash undoes those records, the message is enqueued again. So even a transient message
    /// is logged, and its settlement can then be waited for.
    pub(crate) is_always_logged: bool,
    /// How many queues the run goes to.
    pub(crate) fan_out: usize,
    pub(crate) shared: OnceLock<Arc<Vec<Message>>>,
}

impl MessageRun {
    #[inline]
    pub(crate) fn tally(&self) -> Tally {
        let all = Volume { messages: self.messages.len() as u64, bytes: self.bytes };
        let transient = if self.persistent { Volume::default() } else { all };
        Tally { weight: self.weight, bytes: self.bytes, transient }
    }

    /// One list of the messages for all the run's queues, if that is worth having. The run is
    /// complete by now.
    #[inline]
    pub(crate) fn shared_messages(&self) -> Option<Arc<Vec<Message>>> {
        let share = || self.shared.get_or_init(|| Arc::new(self.messages.clone())).clone();
        (self.fan_out.min(self.messages.len()) >= MIN_SHARED).then(share)
    }
}

/// The size of messages that are to be stored, and so read back, together.
#[derive(Default)]
pub(crate) struct RunSize {
    messages: usize,
    weight: usize,
}

impl RunSize {
    /// Adds more messages, unless they would make a run too large. The first always fit.
    #[inline]
    pub(crate) fn try_add(&mut self, messages: usize, weight: usize) -> bool {
        let sum = Self { messages: self.messages + messages, weight: self.weight + weight };
        let fits =
            self.messages == 0 || (sum.messages <= MAX_RUN_MESSAGES && sum.weight <= MAX_RUN_BYTES);
        if fits {
            *self = sum;
        }
        fits
    }
}

pub(crate) enum Enqueued {
    Accepted(Option<LogWrite>),
    /// The queue is full.
    Refused,
}

/// What the log has to do for a run.
pub(crate) struct LogWrite {
    pub target: Target,
    /// Whether the run may be delivered only once its append commits.
    pub awaits_sync: bool,
}
