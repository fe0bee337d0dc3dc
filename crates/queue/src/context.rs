//! Making the context that a group of queues shares, and using its log.

use std::ops::Range;
use std::sync::{Arc, Weak};

use ferrymq_store::{Id, Log, Page, Position, Read, Records};
use ferrymq_task::{BoundedLog, Pending, Promise, Timers};
use futures_channel::oneshot;

use crate::discards::Discards;
use crate::local::{QueueContext, QueueHost};

impl QueueContext {
    pub fn new(log: Arc<dyn Log>, timers: Timers, host: Weak<dyn QueueHost>) -> Self {
        let warnings = BoundedLog::new(timers.clone());
        Self {
            log,
            shard: None,
            totals: Arc::default(),
            discards: Arc::new(Discards::new(warnings.clone(), timers.clone())),
            timers,
            warnings,
            memory: Arc::default(),
            host,
            declarations: Arc::default(),
            scan_rounds: Arc::default(),
        }
    }

    /// The context of queues that share everything with these but the log.
    pub fn of_shard(&self, number: u16, log: Arc<dyn Log>) -> Self {
        Self { log, shard: Some(number), ..self.clone() }
    }

    /// The position of all that has been appended to the log so far.
    pub fn end_of_log(&self) -> Position {
        self.log.append(&Records::default()).position
    }

    /// A promise that the log commits `position`.
    pub fn when_committed(&self, position: Position) -> Promise {
        let (promise, resolver) = Promise::pending();
        self.log.on_commit(position, Box::new(|outcome| resolver.resolve(outcome.is_ok())));
        promise
    }

    /// Starts a read of the log at once. The page is `None` if the log closes first.
    pub fn read(&self, queue: Id, seqs: Range<u64>, max_bytes: usize) -> Pending<Option<Page>> {
        let (sender, page) = oneshot::channel();
        let done = Box::new(|page| _ = sender.send(page));
        self.log.read(Read { queue, seqs, max_bytes, done });
        Box::pin(async { page.await.ok() })
    }
}
