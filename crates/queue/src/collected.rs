//! What a consumer's connection gets when it collects.

use std::time::Duration;

use ferrymq_message::{Refusal, RefusalKind, Timestamp};

use crate::delivery_list::DeliveryList;
use crate::stats::Stat;

/// What a connection has taken from one consumer's buffer.
#[derive(Debug, Default)]
pub struct Collected {
    pub deliveries: DeliveryList,
    /// A consumer's deliveries are numbered without gaps, and settled by number.
    pub first_serial: u64,
    /// How many messages are still ready in the queue.
    pub ready: u64,
    pub status: ConsumerStatus,
    /// When the messages were collected, and what they add to the statistics.
    pub counted: Option<(Timestamp, [(Stat, u64); 2])>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ConsumerStatus {
    #[default]
    Active,
    /// No more will come: the queue is gone, the consumer was cancelled, or a get has its answer.
    Ended,
    /// The consumer held a delivery for longer than this, and all that it held has been requeued.
    TimedOut(Duration),
}

impl ConsumerStatus {
    /// What to tell a consumer that has timed out.
    pub fn check(self) -> Result<(), Refusal> {
        let Self::TimedOut(timeout) = self else { return Ok(()) };
        Err(RefusalKind::PreconditionFailed.because(format_args!(
            "delivery acknowledgement timed out after {} ms; raise consumer_timeout or the \
             x-consumer-timeout of the queue or consumer, or set it to 0 to turn this off",
            timeout.as_millis()
        )))
    }
}
