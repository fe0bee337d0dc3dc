//! Learning the size of the bodies in a recovered backlog, which the log does not know.
//!
//! That takes one read of the backlog.

use std::sync::{Arc, Weak};
use std::time::Duration;

use ferrymq_task::{Promise, Resolver, Uptime};

/// So many queues are measured in one round, of those that somebody asks about.
const QUEUES_PER_ROUND: usize = 64;
/// A round lasts at least this long, and until all its queues are measured.
const MIN_ROUND: Duration = Duration::from_secs(1);

/// The queues that are measured together share one. Its promise succeeds when the last drops it.
#[derive(Default)]
pub struct SizeScan(Option<Resolver>);

impl SizeScan {
    pub fn new() -> (Self, Promise) {
        let (promise, resolver) = Promise::pending();
        (Self(Some(resolver)), promise)
    }
}

impl Drop for SizeScan {
    fn drop(&mut self) {
        if let Some(resolver) = self.0.take() {
            resolver.succeed();
        }
    }
}

/// Bounds the reading that is caused by asking about queues, however many are listed.
#[derive(Default)]
pub(crate) struct ScanRounds {
    began: Uptime,
    queues: usize,
    size_scan: Weak<SizeScan>,
}

impl ScanRounds {
    /// The scan that one more queue may join, unless it has to wait for a later round.
    pub(crate) fn admit(&mut self, now: Uptime) -> Option<Arc<SizeScan>> {
        let under_way = self.size_scan.upgrade();
        if under_way.is_none() && now.since(self.began) >= MIN_ROUND {
            self.began = now;
            self.queues = 0;
        }
        if self.queues == QUEUES_PER_ROUND {
            return None;
        }
        self.queues += 1;
        let size_scan = under_way.unwrap_or_default();
        self.size_scan = Arc::downgrade(&size_scan);
        Some(size_scan)
    }
}
