//! The one queue implementation, behind every protocol's queues, subscriptions and sessions.
//!
//! [`state::Queue`] is plain data: commands and the time go in, and [`effects::Effects`] come out.
//! A [`QueueHandle`] locks it, runs a command in place, and carries the effects out.

mod across;
mod aftermath;
pub(crate) mod arguments;
mod attempts;
mod away;
mod backlog;
mod batch;
mod consumer;
mod consumers;
mod dead_letter_move;
mod effects;
mod envoy;
mod expiry;
mod facts;
mod handle;
mod holds;
mod lane;
mod measure;
mod peek;
mod proxy;
mod restrict;
mod rules;
mod selection;
mod shard;
mod spec;
mod state;
mod stream;
mod terms;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use arguments::JMS_PRIORITIES;
pub(crate) use backlog::Stored;
pub(crate) use batch::{Batch, Queues, Settlement, Treatment};
pub(crate) use consumer::Bell;
pub(crate) use consumers::Seat;
pub(crate) use effects::Death;
pub(crate) use envoy::Envoy;
pub use facts::{ConsumerFacts, QueueFacts};
pub(crate) use handle::{Conditions, Identity, QueueHandle};
pub(crate) use lane::split_lane_id;
pub use peek::{Peek, Place};
pub(crate) use proxy::Proxies;
pub(crate) use rules::Rules;
pub(crate) use shard::Shard;
pub use spec::{QueueSpec, QueueType};
pub use terms::ConsumerSpec;
pub(crate) use terms::{Label, Terms};

use crate::{Figure, Message, Refusal, RefusalKind, Timestamp};

/// A message in one queue.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Delivery {
    pub message: Message,
    /// Its place in the queue, which it regains if it is requeued.
    priority: u8,
    seq: u64,
    /// How often it has been requeued.
    attempts: u32,
    redelivered: bool,
    /// Whether the log holds it for this queue, and has to be told when it leaves.
    logged: bool,
}

impl Delivery {
    #[inline]
    fn new(message: Message, priority: u8, seq: u64, logged: bool) -> Self {
        Self { message, priority, seq, attempts: 0, redelivered: false, logged }
    }

    #[inline]
    pub fn is_redelivered(&self) -> bool {
        self.redelivered
    }

    /// Including this time. After a crash the earlier ones may count as one.
    pub fn count(&self) -> u32 {
        self.attempts.max(self.redelivered.into()).saturating_add(1)
    }

    /// No other message of its queue has the same.
    pub fn place(&self) -> Place {
        Place { priority: self.priority, seq: self.seq }
    }
}

/// What a consumer says of a delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Acknowledge,
    Reject,
    Requeue,
    /// Back to its place, as if it had not been delivered.
    PutBack,
    /// As a rejection, but with no dead-letter exchange it goes to [`DEAD_MESSAGE_QUEUE`](crate::DEAD_MESSAGE_QUEUE).
    Abandon,
    /// Its lifetime has ended by a rule that only its consumer's protocol knows.
    Expire,
}

#[derive(Debug, Default)]
pub struct Collected {
    pub deliveries: Vec<Delivery>,
    /// A consumer's deliveries are numbered without gaps, and settled by number.
    pub first_serial: u64,
    /// How many messages are still ready in the queue.
    pub ready: u64,
    pub supply: Supply,
    /// When this was, and what it counts as.
    pub(crate) counted: Option<(Timestamp, [(Figure, u64); 2])>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Supply {
    #[default]
    Open,
    /// No more will come: the queue is gone, the consumer was cancelled, or a get has its answer.
    Ended,
    /// It held a delivery for longer than this, and all that it held has been requeued.
    TimedOut(Duration),
}

impl Supply {
    /// What to tell a consumer that has timed out.
    pub fn check(self) -> Result<(), Refusal> {
        let Self::TimedOut(timeout) = self else { return Ok(()) };
        Err(RefusalKind::PreconditionFailed.because(format_args!(
            "delivery acknowledgement timed out after {} ms; raise consumer_timeout or the queue's \
             x-consumer-timeout, or set either to 0 to turn this off",
            timeout.as_millis()
        )))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueCounts {
    /// Those that are ready, without those that consumers hold.
    pub messages: u64,
    pub consumers: u32,
}
