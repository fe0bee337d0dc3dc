//! How a queue and a connection refer to a consumer when they call on each other.

use std::sync::Arc;

use crate::inbox::{ConsumerId, Inbox};

#[derive(Clone)]
pub struct ConsumerWaker {
    pub inbox: Arc<Inbox>,
    pub consumer: ConsumerId,
}

impl ConsumerWaker {
    #[inline]
    pub(crate) fn wake(&self) {
        self.inbox.mark_ready(self.consumer);
    }
}

/// A consumer's number in its queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ConsumerSlot(pub usize);
