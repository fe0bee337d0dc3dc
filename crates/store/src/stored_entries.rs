//! The entries that a store held when it was opened. They are read a page at a time, since all of
//! them together may not fit in memory.

use std::collections::{BTreeMap, btree_map};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use crate::checkpoint::Checkpoint;
use crate::index::EntryChanges;
use crate::{Replay, Result};

/// A page ends with the entry that reaches this size.
const PAGE_BYTES: usize = 256 << 10;

/// Gives keys and values in the order of the keys. Read it before anything is appended to the log.
#[derive(Default)]
pub struct StoredEntries {
    page: btree_map::IntoIter<Vec<u8>, Vec<u8>>,
    unread: Option<Unread>,
}

struct Unread {
    checkpoint: Arc<Checkpoint>,
    /// What the journal has changed since that checkpoint.
    changes: Arc<EntryChanges>,
    /// The last key that has been read from the checkpoint.
    after: Option<Vec<u8>>,
}

impl StoredEntries {
    pub(crate) fn new(checkpoint: Arc<Checkpoint>, changes: Arc<EntryChanges>) -> Result<Self> {
        let unread = Some(Unread { checkpoint, changes, after: None });
        let mut entries = Self { unread, ..Self::default() };
        entries.fill_page()?;
        Ok(entries)
    }

    pub fn is_empty(&self) -> bool {
        self.page.len() == 0
    }

    /// Afterwards the page is empty only if there are no more entries.
    fn fill_page(&mut self) -> Result<()> {
        while self.page.len() == 0
            && let Some(unread) = self.unread.take()
        {
            let start = unread.after.as_deref().map_or(Unbounded, Excluded);
            let mut page = unread.checkpoint.entries_from(start, PAGE_BYTES)?;
            let last = page.last_key_value().map(|(key, _)| key.clone());
            let end = last.as_deref().map_or(Unbounded, Included);
            for (key, change) in unread.changes.range::<[u8], _>((start, end)) {
                match change {
                    Some(value) => page.insert(key.clone(), value.clone()),
                    None => page.remove(key),
                };
            }
            self.page = page.into_iter();
            self.unread = last.is_some().then_some(Unread { after: last, ..unread });
        }
        Ok(())
    }
}

impl Iterator for StoredEntries {
    type Item = Result<(Vec<u8>, Vec<u8>)>;

    fn next(&mut self) -> Option<Self::Item> {
        let entry = self.page.next()?;
        Some(self.fill_page().map(|()| entry))
    }
}

impl Replay<StoredEntries> {
    /// Reads all the entries into memory.
    pub fn load(self) -> Result<Replay> {
        Ok(Replay { entries: self.entries.collect::<Result<_>>()?, backlogs: self.backlogs })
    }
}

impl From<Replay<BTreeMap<Vec<u8>, Vec<u8>>>> for Replay<StoredEntries> {
    fn from(Replay { entries, backlogs }: Replay) -> Self {
        Self { entries: StoredEntries { page: entries.into_iter(), unread: None }, backlogs }
    }
}
