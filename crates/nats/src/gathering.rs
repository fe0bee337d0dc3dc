//! Whether a shard's next append waits for the publishers that the last one has just confirmed.
//!
//! Publishers who wait for each confirm otherwise fall into two groups, each of which waits out the
//! other's append as well as its own. Waiting pays only if they come back sooner than an append takes.

use std::time::{Duration, Instant};

use tokio::time::timeout;

/// A larger append takes its time for its bytes, and gains nothing from more.
const MAX_BYTES: usize = 128 << 10;
const MAX_WAIT: Duration = Duration::from_millis(5);
/// After a wait that has not paid, so many appends at most go without one.
const MAX_SKIPPED: u32 = 256;

#[derive(Default)]
pub(crate) struct Gathering {
    to_skip: u32,
    last_skipped: u32,
}

impl Gathering {
    /// An append of `committed` bytes has just taken `append_time`, while `waiting` more have come.
    /// `reach` ends once there are as many as it is given.
    pub(crate) async fn wait(
        &mut self,
        [committed, waiting]: [usize; 2],
        append_time: Duration,
        reach: impl AsyncFnOnce(usize),
    ) {
        if self.to_skip > 0 || committed + waiting > MAX_BYTES {
            self.to_skip = self.to_skip.saturating_sub(1);
            return;
        }
        // An append that has outwaited an election says nothing of the next.
        let (started, limit) = (Instant::now(), append_time.min(MAX_WAIT));
        _ = timeout(limit, reach(waiting + committed * 7 / 8)).await;
        if started.elapsed() < limit {
            self.last_skipped /= 2;
        } else {
            self.to_skip = self.last_skipped;
            self.last_skipped = MAX_SKIPPED.min(2 * self.last_skipped + 1);
        }
    }
}
