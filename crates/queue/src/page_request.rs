//! A page that a queue wants read from its log.

use std::ops::Range;

pub(crate) struct PageRequest {
    /// The lane to read.
    pub priority: u8,
    pub span: ReadSpan,
    pub max_bytes: usize,
    /// About how much memory the page will take.
    pub expected_bytes: usize,
}

/// The messages of one read.
pub(crate) struct ReadSpan {
    /// Their numbers in the queue.
    pub seqs: Range<u64>,
    /// Their numbers in the log, which differ only if they were spilled.
    pub stored: Range<u64>,
}

impl PageRequest {
    /// A request for messages that have the same numbers in the queue and in the log.
    pub(crate) fn new(priority: u8, seqs: Range<u64>, max_bytes: usize) -> Self {
        let span = ReadSpan { stored: seqs.clone(), seqs };
        Self { priority, span, max_bytes, expected_bytes: max_bytes }
    }
}
