//! How much may be on its way from NATS at once, for all the logs of a node together.
//!
//! Replies share one connection. Without a limit they wait behind each other until they time out, and
//! are asked for again.

use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

/// A server drops a client that is 64 MB behind.
const TOTAL_BYTES: usize = 16 << 20;
/// The rest is kept for the catalogue, on which a takeover waits.
const SHARDS_BYTES: usize = 12 << 20;
/// A reply is taken for lost once no other has come for so long either, or one has come that was
/// asked for so much later.
const MAX_SILENCE: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct ReadBudget {
    total: Semaphore,
    of_shards: Semaphore,
    replies: Mutex<Replies>,
}

#[derive(Clone, Copy)]
struct Replies {
    last: Instant,
    /// When the latest wait began that has had its reply.
    latest_start: Instant,
}

pub(crate) struct Reservation<'a> {
    _permits: [Option<SemaphorePermit<'a>>; 2],
}

impl ReadBudget {
    pub(crate) fn new() -> Self {
        Self {
            total: Semaphore::new(TOTAL_BYTES),
            of_shards: Semaphore::new(SHARDS_BYTES),
            replies: Mutex::new(Replies { last: Instant::now(), latest_start: Instant::now() }),
        }
    }

    pub(crate) async fn reserve(&self, bytes: usize, is_for_shard: bool) -> Reservation<'_> {
        let share =
            if is_for_shard { self.of_shards.acquire_many(bytes as u32).await.ok() } else { None };
        Reservation { _permits: [share, self.total.acquire_many(bytes as u32).await.ok()] }
    }

    /// Waits for a reply for as long as it may only be behind others.
    pub(crate) async fn reply<T>(&self, reply: impl Future<Output = T>) -> Option<T> {
        let (mut reply, started) = (pin!(reply), Instant::now());
        let deadline = || match *self.replies.lock() {
            Replies { latest_start, .. } if latest_start > started + MAX_SILENCE => started,
            Replies { last, .. } => (started + MAX_WAIT).min(started.max(last) + MAX_SILENCE),
        };
        while Instant::now() < deadline() {
            if let Ok(reply) = timeout_at(deadline(), &mut reply).await {
                let replies = &mut *self.replies.lock();
                *replies = Replies {
                    last: Instant::now(),
                    latest_start: started.max(replies.latest_start),
                };
                return Some(reply);
            }
        }
        None
    }
}
