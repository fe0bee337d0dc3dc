//! The retained messages of one shard, on the node that runs it.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;

use ferrymq_catalog::Catalog;
use ferrymq_message::Timestamp;
use ferrymq_message::codec::Malformed;
use ferrymq_queue::{Discard, QueueContext};
use ferrymq_store::{Entry, EntryKind, Record, Records};
use parking_lot::Mutex;

use crate::retained::key::RetainedKey;
use crate::retained::message::{Origin, RetainedMessage};
use crate::retained::query::{RetainedPage, RetainedRead};
use crate::retained::store::RetainedStore;
use crate::retained::store_scan::StoreScan;

pub struct ShardRetained {
    pub(super) store: Arc<RetainedStore>,
    /// When each virtual host that has messages here was made. One can be deleted and made again
    /// while the shard has no owner, or while a message is on its way. This is locked for each change.
    vhosts: Mutex<HashMap<Arc<str>, Timestamp>>,
    catalog: Arc<Catalog>,
}

impl ShardRetained {
    /// `context` has the shard's log.
    pub fn new(catalog: Arc<Catalog>, context: Arc<QueueContext>) -> Arc<Self> {
        let store = Arc::new(RetainedStore::new(context, None));
        Arc::new(Self { store, vhosts: Mutex::default(), catalog })
    }

    /// Takes a stored entry, and adds to `records` what has to change in the log. One from a single
    /// broker or from the catalogue has no origin, and is given one.
    pub fn recover(&self, mut entry: Entry, records: &mut Records) -> Result<(), Malformed> {
        let key = RetainedKey::of_entry(&mut entry)?;
        let retained = RetainedMessage::decode(&mut entry.value)?;
        let mut vhosts = self.vhosts.lock();
        let stored = Origin::decode(&mut entry.value).ok().map(|it| it.vhost_created);
        match self.created(&key.vhost).filter(|it| stored.is_none_or(|stored| stored == *it)) {
            Some(vhost_created) => {
                if stored.is_none() {
                    let origin = Origin { vhost_created, revision: 0 };
                    records.put(&key.entry_key(), &retained.encode_for_shard(origin));
                }
                self.align(&mut vhosts, &key.vhost, vhost_created);
                self.store.set(&key, Some(retained));
            }
            None => records.delete(&key.entry_key()),
        }
        Ok(())
    }

    /// Follows the [changes](crate::RetainedChange) among `records`, and returns all that is to be logged.
    pub fn apply(&self, records: &Records) -> Records {
        let is_retained = |key: &[u8]| key.first() == Some(&(EntryKind::Retained as u8));
        let mut parts = records.clone().sorted(|key| key.is_some_and(is_retained));
        let mut logged = parts.remove(&false).unwrap_or_default();
        for record in parts.get(&true).into_iter().flat_map(Records::iter) {
            let outcome = match record {
                Record::Put { key, value } => self.put(key, value, &mut logged),
                Record::Delete { key } => self.delete(key, &mut logged),
                Record::Enqueue { .. } | Record::Settle { .. } => Err(Malformed),
            };
            if outcome.is_err() {
                let place = format_args!("the retained messages");
                self.store.context.discards.note(Discard::Damaged, 1, &place);
            }
        }
        logged
    }

    pub fn read(&self, read: RetainedRead) -> RetainedPage {
        let RetainedRead { query, routed_before, from, limit, wants_messages } = read;
        if self.vhosts.lock().get(&query.vhost).copied() != self.created(&query.vhost) {
            return RetainedPage::default();
        }
        let takes_replacements = query.takes_replacements;
        let mut scan = StoreScan::resume(query, from);
        let found = if wants_messages {
            let is_old = |it: &RetainedMessage| {
                let revision = if takes_replacements { it.first_revision } else { it.revision };
                routed_before.is_none_or(|before| revision < before)
            };
            // A shard has all its messages in memory, so the page is there at once.
            let page = scan.next_page(&self.store, limit, Waker::noop()).unwrap_or_default();
            let old = page.into_iter().filter(|it| is_old(&it.retained));
            old.map(|it| (it.summary.describe(it.key.topic), Some(it.retained.message))).collect()
        } else {
            scan.next_topics(&self.store, limit).into_iter().map(|it| (it, None)).collect()
        };
        RetainedPage { found, next: scan.into_position() }
    }

    pub(super) fn remove_orphans(&self) {
        let mut vhosts = self.vhosts.lock();
        let orphans = vhosts.extract_if(|name, created| self.created(name) != Some(*created));
        let mut orphans: Vec<_> = orphans.map(|(name, _)| name).collect();
        orphans.sort_unstable();
        orphans.iter().for_each(|name| self.store.remove_all(name));
    }

    fn put(&self, entry_key: &[u8], value: &[u8], logged: &mut Records) -> Result<(), Malformed> {
        let mut entry = Entry::new(entry_key, value)?;
        let key = RetainedKey::of_entry(&mut entry)?;
        let retained = RetainedMessage::decode(&mut entry.value)?;
        let Origin { vhost_created, revision } = Origin::decode(&mut entry.value)?;
        let mut vhosts = self.vhosts.lock();
        if self.created(&key.vhost) == Some(vhost_created) {
            self.align(&mut vhosts, &key.vhost, vhost_created);
            let first_revision =
                self.store.in_memory(&key).map_or(revision, |it| it.first_revision);
            self.store.set(&key, Some(RetainedMessage { revision, first_revision, ..retained }));
            logged.put(entry_key, value);
        }
        Ok(())
    }

    fn delete(&self, entry_key: &[u8], logged: &mut Records) -> Result<(), Malformed> {
        self.store.set(&RetainedKey::of_entry(&mut Entry::new(entry_key, &[])?)?, None);
        logged.delete(entry_key);
        Ok(())
    }

    /// Removes what an earlier virtual host of that name has left.
    fn align(
        &self,
        vhosts: &mut HashMap<Arc<str>, Timestamp>,
        name: &Arc<str>,
        created: Timestamp,
    ) {
        if vhosts.insert(name.clone(), created).is_some_and(|before| before != created) {
            self.store.remove_all(name);
        }
    }

    fn created(&self, vhost: &str) -> Option<Timestamp> {
        self.catalog.read().vhosts.get(vhost).map(|it| it.created)
    }
}
