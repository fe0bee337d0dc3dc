//! The worker that reads backlogs back, so that neither a commit nor a connection waits for that.

use std::sync::Arc;

use crate::extent::{BlockReader, Extent};
use crate::store::Store;
use crate::worker::Worker;
use crate::{Page, Read, Result};

/// Bounds the files that one read has open, however scattered the queue is.
const MAX_FILES: usize = 16;

pub(crate) struct Reader {
    store: Arc<Store>,
    current: Option<Read>,
}

impl Reader {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self { store, current: None }
    }

    /// About enough extents to fill the page, and the sequence number at which they stop.
    fn locate(&self, read: &Read) -> (Vec<(u64, Extent)>, u64) {
        let index = self.store.index.lock();
        let mut extents = Vec::<(u64, Extent)>::new();
        let mut bytes = 0;
        let mut files = 0;
        for (first, extent) in index.overlapping(read.queue, &read.seqs) {
            let previous = extents.last().map(|(_, previous)| previous.block.file);
            files += usize::from(previous != Some(extent.block.file));
            if previous.is_some() && (bytes >= read.max_bytes as u64 || files > MAX_FILES) {
                return (extents, first);
            }
            bytes += extent.live_bytes();
            extents.push((first, extent.clone()));
        }
        (extents, read.seqs.end)
    }

    fn page(&self, read: &Read) -> Result<Page> {
        let _reading = self.store.reading.lock();
        let (extents, next) = self.locate(read);
        let mut blocks = BlockReader::new(&self.store.folder);
        let mut messages = Vec::new();
        let mut bytes = 0;
        for (first, extent) in extents {
            for (slot, message) in extent.messages(&blocks.read(extent.block)?) {
                let seq = first + slot as u64;
                if !read.seqs.contains(&seq) {
                    continue;
                }
                messages.push((seq, Arc::from(message)));
                bytes += message.len();
                if bytes >= read.max_bytes {
                    return Ok(Page { messages, next: seq + 1 });
                }
            }
        }
        Ok(Page { messages, next })
    }
}

impl Worker for Reader {
    const NAME: &'static str = "read-ahead";

    fn step(&mut self) -> Result<bool> {
        let next = || self.store.work.lock().readable.pop_front();
        let Some(read) = self.current.take().or_else(next) else {
            return Ok(false);
        };
        match self.page(&read) {
            Ok(page) => (read.done)(page),
            Err(error) => {
                self.current = Some(read);
                return Err(error);
            }
        }
        Ok(true)
    }

    fn wait(&self) -> bool {
        let mut work = self.store.work.lock();
        self.store
            .read_ready
            .wait_while(&mut work, |work| work.readable.is_empty() && !work.closed);
        !work.closed
    }
}
