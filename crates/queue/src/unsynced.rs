//! Messages that must not be delivered before they are synced.

use std::collections::VecDeque;

/// The runs that wait for their sync, in order. Whatever is behind such a run waits with it.
#[derive(Default)]
pub(crate) struct UnsyncedRuns {
    runs: VecDeque<UnsyncedRun>,
    body_bytes: u64,
}

struct UnsyncedRun {
    first_seq: u64,
    body_bytes: u64,
}

impl UnsyncedRuns {
    pub(crate) fn add(&mut self, first_seq: u64, body_bytes: u64) {
        self.runs.push_back(UnsyncedRun { first_seq, body_bytes });
        self.body_bytes += body_bytes;
    }

    /// The run that starts at `first_seq` is synced, and so is every run before it.
    pub(crate) fn mark_synced(&mut self, first_seq: u64) {
        while let Some(synced) = self.runs.pop_front_if(|run| run.first_seq <= first_seq) {
            self.body_bytes -= synced.body_bytes;
        }
    }

    /// The first sequence number that may not be delivered yet, or `u64::MAX` if no run waits.
    #[inline]
    pub(crate) fn first_seq(&self) -> u64 {
        self.runs.front().map_or(u64::MAX, |run| run.first_seq)
    }

    pub(crate) fn body_bytes(&self) -> u64 {
        self.body_bytes
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }
}
