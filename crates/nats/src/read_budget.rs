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
/// A reply is taken for lost once no other has come for so long either.
const MAX_SILENCE: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct ReadBudget {
    total: Semaphore,
    of_shards: Semaphore,
    last_reply: Mutex<Instant>,
}

pub(crate) struct Reservation<'a> {
    _permits: [Option<SemaphorePermit<'a>>; 2],
}

impl ReadBudget {
    pub(crate) fn new() -> Self {
        Self {
            total: Semaphore::new(TOTAL_BYTES),
            of_shards: Semaphore::new(SHARDS_BYTES),
            last_reply: Mutex::new(Instant::now()),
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
        let deadline =
            || (started + MAX_WAIT).min(started.max(*self.last_reply.lock()) + MAX_SILENCE);
        while Instant::now() < deadline() {
            if let Ok(reply) = timeout_at(deadline(), &mut reply).await {
                *self.last_reply.lock() = Instant::now();
                return Some(reply);
            }
        }
        None
    }
}
