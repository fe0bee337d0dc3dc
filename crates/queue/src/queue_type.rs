//! The three types of queue.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum QueueType {
    Classic,
    /// A queue that stores every message, and counts its deliveries.
    Quorum,
    /// A log, which reading does not shorten.
    Stream,
}

/// Something for each type of queue, in the order of [`QueueType::ALL`].
pub type ByQueueType<T> = [T; QueueType::ALL.len()];

impl QueueType {
    pub const ALL: [Self; 3] = [Self::Classic, Self::Quorum, Self::Stream];

    pub fn name(self) -> &'static str {
        ["classic", "quorum", "stream"][self as usize]
    }

    /// What RabbitMQ calls the type in its metrics, and may in an export.
    pub fn erlang_module(self) -> &'static str {
        ["rabbit_classic_queue", "rabbit_quorum_queue", "rabbit_stream_queue"][self as usize]
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name() == name)
    }
}

impl fmt::Display for QueueType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
