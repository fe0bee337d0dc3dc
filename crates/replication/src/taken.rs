//! Messages at QoS 2 that a session has taken, and its queue still has.
//!
//! A session's entry for a delivery is sent again to the shard's next owner, and the settlement that
//! went with it no longer counts there. So that owner notes the message, and says so when it comes up.

use std::collections::BTreeSet;

use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_queue::Delivery;
use ferrymq_store::{Entry, EntryKind, Id, Records};

#[derive(Default)]
pub(crate) struct TakenMessages(BTreeSet<(Id, u64)>);

/// The position alone is not unique, since an empty queue restarts at 0 on a new owner.
pub(crate) fn fingerprint(delivery: &Delivery) -> u64 {
    delivery.seq << 32 | u64::from(crc32fast::hash(delivery.message.as_bytes()))
}

fn entry_key((queue, fingerprint): (Id, u64)) -> Vec<u8> {
    EntryKind::Taken.key(&[&queue.to_bytes(), &fingerprint.to_be_bytes()])
}

impl TakenMessages {
    /// A note about a queue that is not `has_messages` is deleted in `outdated`.
    pub(crate) fn recover(
        &mut self,
        mut entry: Entry,
        has_messages: impl Fn(Id) -> bool,
        outdated: &mut Records,
    ) -> Result<(), Malformed> {
        let queue = Id::decode(&mut Cursor::new(entry.key.bytes()?))?;
        let message = (queue, Cursor::new(entry.key.bytes()?).u64()?);
        if has_messages(queue) {
            self.0.insert(message);
        } else {
            outdated.delete(&entry_key(message));
        }
        Ok(())
    }

    pub(crate) fn note(&mut self, message: (Id, u64), is_settled: bool, records: &mut Records) {
        if is_settled && self.0.remove(&message) {
            records.delete(&entry_key(message));
        } else if !is_settled && self.0.insert(message) {
            records.put(&entry_key(message), &[]);
        }
    }

    /// The fingerprints of those among `deliveries` that have been taken.
    pub(crate) fn among<'a>(
        &self,
        queue: Id,
        deliveries: impl Iterator<Item = &'a Delivery>,
    ) -> Vec<u64> {
        if self.0.range((queue, 0)..=(queue, u64::MAX)).next().is_none() {
            return Vec::new();
        }
        deliveries.map(fingerprint).filter(|it| self.0.contains(&(queue, *it))).collect()
    }
}
