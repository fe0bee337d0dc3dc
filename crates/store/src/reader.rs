//! The workers that read backlogs back, so that neither a commit nor a connection waits for that.

use std::sync::Arc;

use crate::page::read_page;
use crate::shared::cache::SWEEP_INTERVAL;
use crate::store::{Store, Work};
use crate::worker::Worker;
use crate::{Read, Result};

pub(crate) struct Reader {
    store: Arc<Store>,
    current: Option<Read>,
}

impl Reader {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self { store, current: None }
    }
}

impl Worker for Reader {
    const NAME: &'static str = "read-ahead";

    fn step(&mut self) -> Result<bool> {
        self.store.cache.lock().sweep_if_due();
        let next = || self.store.work.lock().readable.pop_front();
        let Some(read) = self.current.take().or_else(next) else {
            return Ok(false);
        };
        match read_page(&self.store, &read) {
            Ok(page) => (read.done)(page),
            Err(error) => {
                self.current = Some(read);
                return Err(error);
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
