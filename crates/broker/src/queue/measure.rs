//! Learning the size of the bodies in a recovered backlog, which the log does not know.
//!
//! That takes one read of the backlog. A start waits for it where a limit depends on it or it is
//! cheap. A longer backlog is read when somebody first asks about its queue.

use std::sync::Arc;
use std::time::Duration;

use super::QueueHandle;
use super::state::{Contents, Queue};
use crate::Broker;

/// How much a start reads of the queues that have no limit in bytes, the shortest first.
const START_BYTES: u64 = 64 << 20;
/// A queue counts as at least this much, since even the shortest takes a read.
const MIN_QUEUE_BYTES: u64 = 16 << 10;

/// The queues that are being measured share one. It calls back when the last has let go of it.
#[derive(Default)]
pub(super) struct Measurement(Option<Box<dyn FnOnce() + Send + Sync>>);

impl Drop for Measurement {
    fn drop(&mut self) {
        if let Some(done) = self.0.take() {
            done();
        }
    }
}

impl Broker {
    /// Calls `done` once the queues are measured that a start waits for. A queue may be locked then.
    pub fn measure_backlogs(&self, done: impl FnOnce() + Send + Sync + 'static) {
        let measurement = Arc::new(Measurement(Some(Box::new(done))));
        let mut unmeasured = Vec::new();
        let definitions = self.catalog.read();
        for handle in definitions.vhosts.values().flat_map(|vhost| vhost.queues.values()) {
            let (bytes, has_limit) =
                handle.inspect(|queue| (queue.unmeasured_bytes(), queue.rules.max_bytes.is_some()));
            if bytes > 0 {
                let cost = if has_limit { 0 } else { bytes.max(MIN_QUEUE_BYTES) };
                unmeasured.push((cost, handle.clone()));
            }
        }
        drop(definitions);
        unmeasured.sort();
        let mut spent = 0;
        for (cost, handle) in unmeasured {
            spent += cost;
            if spent > START_BYTES {
                break;
            }
            handle.measure(measurement.clone());
        }
    }
}

impl QueueHandle {
    /// It leaves the work to a timer, so the caller may have the catalogue locked.
    pub(super) fn measure_soon(&self) {
        let handle = self.clone();
        self.shard().timers.after(Duration::ZERO, move |_| handle.measure(Arc::default())).detach();
    }

    fn measure(&self, measurement: Arc<Measurement>) {
        self.run(|queue, _| {
            if !queue.is_deleted
                && let Some(backlog) = queue.backlog()
            {
                backlog.measure(measurement);
            }
        });
    }
}

impl Queue {
    /// About how much has to be read to measure it.
    pub(super) fn unmeasured_bytes(&self) -> u64 {
        match &self.contents {
            Contents::Backlog(backlog) if !backlog.is_measured() => {
                backlog.estimated_bytes().max(1)
            }
            _ => 0,
        }
    }
}
