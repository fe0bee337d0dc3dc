//! What a publisher is told of its message.

use ferrymq_task::Promise;

/// What has become of a message that was published.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PublishOutcome {
    Routed,
    /// No queue was there to take the message.
    Unroutable,
    /// A queue that is full turned the message away. Others may have taken it.
    Refused,
    /// The message counts as routed if the promise succeeds, and otherwise as refused. A ticket
    /// that is taken afterwards is not safe before the promise has its outcome.
    Pending(Promise),
}

impl PublishOutcome {
    /// Waits for a pending outcome.
    pub async fn is_refused(&self) -> bool {
        match self {
            Self::Routed | Self::Unroutable => false,
            Self::Refused => true,
            Self::Pending(accepted) => !accepted.clone().await,
        }
    }
}
