//! Storing a message once, however many sessions have it in flight.
//!
//! A session logs each delivery with its message. On the way into the log a large message is taken
//! out, and goes into an entry of its own unless that is there. The entry is put and deleted in the
//! same append as its first and its last reference, so no crash leaves one without the other.

use std::collections::HashMap;
use std::sync::Arc;

use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_store::{Appended, Entry, EntryKind, Log, OnCommit, Position, Read, Record, Records};
use parking_lot::Mutex;
use sha2::{Digest as _, Sha256};

use crate::session::in_flight_entry::{Digest, InFlightEntry, StoredMessage, pooled_key};

/// A smaller message costs no more than a reference and the bookkeeping for it.
const MIN_POOLED_BYTES: usize = 256;

/// A log that keeps sessions' entries, with the pool of the messages that they refer to.
pub struct PoolingLog {
    log: Arc<dyn Log>,
    pool: Mutex<Pool>,
}

#[derive(Default)]
struct Pool {
    /// How many entries refer to each message.
    references: HashMap<Digest, u32>,
    /// What those entries refer to, by their keys without the kind.
    by_entry: HashMap<Box<[u8]>, Digest>,
}

/// A change to the entry of a delivery in flight.
struct Change<'a> {
    key: &'a [u8],
    value: NewValue<'a>,
}

enum NewValue<'a> {
    Deleted,
    Unpooled(&'a [u8]),
    Pooled { reference: Vec<u8>, digest: Digest, message: &'a [u8] },
}

fn is_in_flight(key: &[u8]) -> bool {
    key.first() == Some(&(EntryKind::InFlight as u8))
}

impl<'a> Change<'a> {
    fn of(record: Record<'a>) -> Option<Self> {
        match record {
            Record::Put { key, value } if is_in_flight(key) => Some(Self {
                key,
                value: take_out_message(value).unwrap_or(NewValue::Unpooled(value)),
            }),
            Record::Delete { key } if is_in_flight(key) => {
                Some(Self { key, value: NewValue::Deleted })
            }
            _ => None,
        }
    }
}

/// `None` unless `value` has a message that is worth pooling.
fn take_out_message(value: &[u8]) -> Option<NewValue<'_>> {
    let mut entry = InFlightEntry::decode(value).ok()?;
    let stored = &mut entry.publish.as_mut()?.message;
    let StoredMessage::Inline(message) = *stored else { return None };
    if message.len() < MIN_POOLED_BYTES {
        return None;
    }
    let digest = Sha256::digest(message).into();
    *stored = StoredMessage::Pooled { digest, size: stored.size() };
    Some(NewValue::Pooled { reference: entry.encode(), digest, message })
}

impl Pool {
    fn is_affected_by(&self, change: &Change) -> bool {
        matches!(change.value, NewValue::Pooled { .. })
            || self.by_entry.contains_key(&change.key[1..])
    }

    fn apply(&mut self, Change { key, value }: Change, records: &mut Records) {
        let previous = self.by_entry.remove(&key[1..]);
        match value {
            NewValue::Deleted => records.delete(key),
            NewValue::Unpooled(value) => records.put(key, value),
            NewValue::Pooled { reference, digest, message } => {
                let count = self.references.entry(digest).or_default();
                if *count == 0 {
                    records.put(&pooled_key(&digest), message);
                }
                *count += 1;
                self.by_entry.insert(key[1..].into(), digest);
                records.put(key, &reference);
            }
        }
        if let Some(digest) = previous {
            self.release(&digest, records);
        }
    }

    fn release(&mut self, digest: &Digest, records: &mut Records) {
        match self.references.get_mut(digest) {
            Some(count @ 2..) => *count -= 1,
            _ => {
                self.references.remove(digest);
                records.delete(&pooled_key(digest));
            }
        }
        if self.by_entry.capacity() > 4 * self.by_entry.len().max(1024) {
            self.by_entry.shrink_to_fit();
            self.references.shrink_to_fit();
        }
    }
}

impl PoolingLog {
    pub fn new(log: Arc<dyn Log>) -> Self {
        Self { log, pool: Mutex::default() }
    }

    /// Takes an entry that the log held when it was opened. They come in the order of their keys.
    pub fn recover(&self, entry: &Entry) -> Result<(), Malformed> {
        let pool = &mut *self.pool.lock();
        match entry.kind {
            EntryKind::PooledMessage => {
                let digest = Cursor::new(Cursor::new(entry.key.rest()).bytes()?).array()?;
                pool.references.insert(digest, 0);
            }
            EntryKind::InFlight => {
                // After a repair the message may be missing. Its session finds that out on resending.
                if let Some(digest) = InFlightEntry::decode(entry.value.rest())?.pooled_digest()
                    && let Some(count) = pool.references.get_mut(&digest)
                {
                    *count += 1;
                    pool.by_entry.insert(entry.key.rest().into(), digest);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Only a repair leaves a message that nothing refers to.
    pub(crate) fn delete_unreferenced(&self, records: &mut Records) {
        let mut pool = self.pool.lock();
        let mut unreferenced: Vec<_> = pool.references.extract_if(|_, count| *count == 0).collect();
        unreferenced.sort_unstable();
        for (digest, _) in unreferenced {
            records.delete(&pooled_key(&digest));
        }
    }
}

impl Log for PoolingLog {
    fn append(&self, records: &Records) -> Appended {
        // Entries are durable, so most appends need no look.
        if !records.is_durable() {
            return self.log.append(records);
        }
        let changes: Vec<_> = records.iter().filter_map(Change::of).collect();
        if !changes.iter().any(|change| self.pool.lock().is_affected_by(change)) {
            return self.log.append(records);
        }
        let mut parts = records.sorted(|key| key.is_some_and(is_in_flight));
        let mut rewritten = parts.remove(&false).unwrap_or_default();
        // The lock is held over the append, so that the log gets a message before all references.
        let mut pool = self.pool.lock();
        for change in changes {
            pool.apply(change, &mut rewritten);
        }
        self.log.append(&rewritten)
    }

    fn committed(&self) -> Position {
        self.log.committed()
    }

    fn on_commit(&self, position: Position, done: OnCommit) {
        self.log.on_commit(position, done);
    }

    fn read(&self, read: Read) {
        self.log.read(read);
    }
}
