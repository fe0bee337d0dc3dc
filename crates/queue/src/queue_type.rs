//! The three types of queue.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum QueueType {
    Classic,
    /// A queue that stores every message, and counts its deliveries.
    Quorum,
    /// A log, which reading does not shorten.
    Stream,
}

impl QueueType {
    pub fn name(self) -> &'static str {
        ["classic", "quorum", "stream"][self as usize]
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Classic, Self::Quorum, Self::Stream].into_iter().find(|it| it.name() == name)
    }
}

impl fmt::Display for QueueType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
