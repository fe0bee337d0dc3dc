//! The retained messages that format 1 kept in the catalogue, until their shards have them.
//!
//! A shard takes its own as it opens, and logs a mark with them. So it takes them once, and before
//! anybody can read or change them.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_broker::{Core, ShardRetained};
use ferrymq_message::codec::Malformed;
use ferrymq_queue::QueueContext;
use ferrymq_store::{Entry, EntryKind, Records, UnreadableEntry};
use parking_lot::Mutex;

use crate::catalog_log::CatalogLog;
use crate::members::Members;

type Entries = BTreeMap<Vec<u8>, Vec<u8>>;

/// The entries by their shards.
#[derive(Default)]
pub(crate) struct UnmovedRetained(Mutex<BTreeMap<u16, Entries>>);

pub(crate) fn moved_mark() -> Vec<u8> {
    EntryKind::Retained.key(&[])
}

impl UnmovedRetained {
    /// Takes the retained messages out of what a node starts from.
    pub(crate) fn take_from(
        &self,
        entries: &mut Entries,
        members: &Members,
    ) -> Result<(), UnreadableEntry> {
        let mut by_shard = self.0.lock();
        for (key, value) in entries.extract_if(.., |key, _| key.starts_with(&moved_mark())) {
            let Some(shard) = members.shard_of_retained(&key) else {
                return Err(UnreadableEntry { key });
            };
            by_shard.entry(shard).or_default().insert(key, value);
        }
        Ok(())
    }

    /// The catalogue no longer has that entry.
    pub(crate) fn forget(&self, key: &[u8], members: &Members) {
        let mut by_shard = self.0.lock();
        if let Some(entries) = members.shard_of_retained(key).and_then(|it| by_shard.get_mut(&it)) {
            entries.remove(key);
        }
    }

    /// Gives a shard its entries, and adds to `records` what it has to log for that.
    pub(crate) fn move_to(
        &self,
        shard: u16,
        retained: &ShardRetained,
        records: &mut Records,
    ) -> Result<(), UnreadableEntry> {
        let entries = self.0.lock().get(&shard).cloned().unwrap_or_default();
        if !entries.is_empty() {
            records.put(&moved_mark(), &[]);
        }
        for (key, value) in entries {
            let moved = Entry::new(&key, &value).and_then(|it| retained.recover(it, records));
            moved.map_err(|Malformed| UnreadableEntry { key })?;
        }
        Ok(())
    }

    /// Deletes a shard's entries from the catalogue, once the log of `context` has all that it has been given.
    pub(crate) fn delete_once_committed(
        self: &Arc<Self>,
        shard: u16,
        context: &QueueContext,
        core: Arc<Core>,
        catalog_log: Arc<CatalogLog>,
    ) {
        if self.0.lock().get(&shard).is_none_or(Entries::is_empty) {
            return;
        }
        let (this, committed) = (self.clone(), context.when_committed(context.end_of_log()));
        context.timers.spawn_later(async move {
            let delete = || {
                let mut records = Records::default();
                this.0
                    .lock()
                    .remove(&shard)
                    .iter()
                    .flat_map(Entries::keys)
                    .for_each(|it| records.delete(it));
                if !records.is_empty() {
                    catalog_log.append_to_catalog(&records);
                }
            };
            if committed.await {
                core.edit(|_| delete()).await;
            }
        });
    }
}
