//! The workers that read backlogs and entries back, so that neither a commit nor a connection waits for that.

use std::sync::Arc;

use crate::Result;
use crate::checkpoint::Checkpoint;
use crate::entry_reads::read_values;
use crate::page::read_page;
use crate::shared::cache::SWEEP_INTERVAL;
use crate::store::{Request, Store, Work};
use crate::worker::Worker;

pub(crate) struct Reader {
    store: Arc<Store>,
    pub checkpoint: Arc<Checkpoint>,
    current: Option<Request>,
}

impl Reader {
    pub(crate) fn new(store: Arc<Store>, checkpoint: Arc<Checkpoint>) -> Self {
        Self { store, checkpoint, current: None }
    }
}

impl Worker for Reader {
    const NAME: &'static str = "read-ahead";

    fn step(&mut self) -> Result<bool> {
        self.store.cache.lock().sweep_if_due();
        let next = || self.store.work.lock().readable.pop_front();
        let Some(request) = self.current.take().or_else(next) else {
            return Ok(false);
        };
        match request {
            Request::Messages(read) => match read_page(&self.store, &read) {
                Ok(page) => (read.done)(page),
                Err(error) => {
                    self.current = Some(Request::Messages(read));
                    return Err(error);
                }
            },
            Request::Entries(read) => {
                match read_values(&self.store, &self.checkpoint, &read.keys) {
                    Ok(values) => (read.done)(values),
                    Err(error) => {
                        self.current = Some(Request::Entries(read));
                        return Err(error);
                    }
                }
            }
        }
        Ok(true)
    }

    fn wait(&self) -> bool {
        let has_cached_messages = !self.store.cache.lock().is_empty();
        let mut work = self.store.work.lock();
        let is_idle = |work: &mut Work| work.readable.is_empty() && !work.closed;
        if has_cached_messages {
            self.store.read_ready.wait_while_for(&mut work, is_idle, SWEEP_INTERVAL);
        } else {
            self.store.read_ready.wait_while(&mut work, is_idle);
        }
        !work.closed
    }
}
