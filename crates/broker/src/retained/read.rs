//! Fetching retained messages, from memory or from their entries.

use std::future::pending;
use std::sync::Arc;

use ferrymq_message::codec::Cursor;
use ferrymq_store::EntryRead;
use ferrymq_task::{Pending, ready};
use futures_channel::oneshot;

use crate::retained::index::Summary;
use crate::retained::key::RetainedKey;
use crate::retained::message::RetainedMessage;
use crate::retained::store::RetainedStore;

/// A topic's message, with what the index said of that topic when the message was fetched. If the
/// message was replaced during the read, this has the summary of the new one, and either message.
pub(super) struct Fetched {
    pub key: RetainedKey,
    pub summary: Summary,
    pub retained: RetainedMessage,
}

enum Lookup {
    InMemory(Fetched),
    OnDisk { key: RetainedKey, version: u64 },
}

impl RetainedStore {
    /// The messages of those `keys` that have one. If the log has closed, they never come.
    pub(super) fn fetch(self: &Arc<Self>, keys: Vec<RetainedKey>) -> Pending<Vec<Fetched>> {
        let state = self.state.read();
        let mut lookups = Vec::new();
        let mut entry_keys = Vec::new();
        for key in keys {
            let Some(summary) = state.summary(&key) else { continue };
            lookups.push(match state.in_memory(summary.version).cloned() {
                Some(retained) => Lookup::InMemory(Fetched { key, summary, retained }),
                None => {
                    entry_keys.push(key.entry_key());
                    Lookup::OnDisk { key, version: summary.version }
                }
            });
        }
        drop(state);
        let Some(log) = self.entries.as_ref().filter(|_| !entry_keys.is_empty()) else {
            return ready(self.finish_fetch(lookups, Vec::new()));
        };
        let (sender, fetched) = oneshot::channel();
        let this = self.clone();
        let done = Box::new(move |values| _ = sender.send(this.finish_fetch(lookups, values)));
        log.read_entries(EntryRead { keys: entry_keys, done });
        Box::pin(async {
            match fetched.await {
                Ok(fetched) => fetched,
                Err(oneshot::Canceled) => pending().await,
            }
        })
    }

    /// `values` has one for each lookup that was on disk.
    fn finish_fetch(&self, lookups: Vec<Lookup>, values: Vec<Option<Vec<u8>>>) -> Vec<Fetched> {
        let mut values = values.into_iter();
        let finish = |lookup| match lookup {
            Lookup::InMemory(fetched) => Some(fetched),
            Lookup::OnDisk { key, version } => self.take_value(key, version, values.next()?),
        };
        lookups.into_iter().filter_map(finish).collect()
    }

    /// `value` was asked for while the topic had the message of that `version`.
    fn take_value(
        &self,
        key: RetainedKey,
        version: u64,
        value: Option<Vec<u8>>,
    ) -> Option<Fetched> {
        let read = value.and_then(|value| RetainedMessage::decode(&mut Cursor::new(&value)).ok());
        let mut state = self.state.write();
        let summary = state.summary(&key)?;
        // Somebody else may have read the message meanwhile, and all should share that copy.
        if let Some(retained) = state.in_memory(summary.version).cloned() {
            return Some(Fetched { key, summary, retained });
        }
        let retained = read?;
        if summary.version == version {
            state.cache(version, retained.clone());
        }
        Some(Fetched { key, summary, retained })
    }
}
