//! Prepared transactions, each of which is an entry in the shard of its name.

use std::collections::BTreeMap;

use ferrymq_broker::{Condition, KeyAndValue, MAX_PREPARED_BYTES, SharedPrepared};
use ferrymq_message::{Refusal, RefusalKind};
use ferrymq_store::{EntryKind, Record, Records};
use ferrymq_task::Pending;
use futures_util::future::try_join_all;

use crate::cluster::Cluster;
use crate::dispatch_queues::DispatcherEvent;
use crate::open_log::OpenLog;
use crate::placement::Placement;
use crate::split::Parts;
use crate::wire::{Request, Response};

/// The size of each entry that a shard has, or is about to.
#[derive(Default)]
pub(crate) struct PreparedKeys {
    sizes: BTreeMap<Vec<u8>, usize>,
    total: usize,
}

fn is_prepared(key: &[u8]) -> bool {
    key.first() == Some(&(EntryKind::Prepared as u8))
}

impl PreparedKeys {
    pub(crate) fn insert(&mut self, key: &[u8], size: usize) {
        self.total += size;
        self.total -= self.sizes.insert(key.to_vec(), size).unwrap_or(0);
    }

    pub(crate) fn allow(&self, condition: &Condition, records: &Records) -> bool {
        let has_room =
            condition.is_present || self.total + records.as_bytes().len() <= MAX_PREPARED_BYTES;
        has_room && self.sizes.contains_key(&condition.key) == condition.is_present
    }

    pub(crate) fn follow(&mut self, records: &Records) {
        for record in records.iter() {
            match record {
                Record::Put { key, value } if is_prepared(key) => self.insert(key, value.len()),
                Record::Delete { key } if is_prepared(key) => {
                    self.total -= self.sizes.remove(key).unwrap_or(0)
                }
                _ => {}
            }
        }
    }

    /// Returns the records that delete the entries which `is_gone` picks.
    pub(crate) fn remove(&mut self, is_gone: impl Fn(&[u8]) -> bool) -> Records {
        let mut records = Records::default();
        self.sizes.keys().filter(|key| is_gone(key)).for_each(|key| records.delete(key));
        self.follow(&records);
        records
    }
}

impl SharedPrepared for Cluster {
    fn read(&self, key: Vec<u8>) -> Pending<Result<Option<Vec<u8>>, Refusal>> {
        let entries = self.read_shard(self.members.shard_of_key(&key), key, usize::MAX);
        Box::pin(async { Ok(entries.await?.pop().map(|(_, value)| value)) })
    }

    fn list(&self, prefix: Vec<u8>, max_len: usize) -> Pending<Result<Vec<KeyAndValue>, Refusal>> {
        let shards =
            (0..self.members.shards).map(|it| self.read_shard(it, prefix.clone(), max_len));
        let all = try_join_all(shards);
        Box::pin(async { Ok(all.await?.concat()) })
    }

    fn remove_all(&self, prefix: Vec<u8>) {
        for shard in 0..self.members.shards {
            self.sender.post(DispatcherEvent::RemovePrepared(shard, prefix.clone()));
        }
    }
}

impl Cluster {
    /// Format 1 kept a prepared transaction in the store of its node.
    pub(crate) fn move_prepared_to_shard(&self, own: &OpenLog, key: &[u8], value: &[u8]) {
        let (mut parts, mut records) = (Parts::new(), Records::default());
        let part = parts.entry(Placement::Shard(self.members.shard_of_key(key))).or_default();
        part.records.put(key, value);
        part.is_durable = true;
        records.delete(key);
        let _item = own.outbox.add(None, parts, &mut records);
        own.context.log.append(&records);
    }

    fn read_shard(
        &self,
        shard: u16,
        prefix: Vec<u8>,
        max_len: usize,
    ) -> Pending<Result<Vec<KeyAndValue>, Refusal>> {
        let calls = self.calls.clone();
        Box::pin(async move {
            let request = || Request::CurrentEntries { prefix: prefix.clone(), max_len };
            match calls.call_for_client(&Placement::Shard(shard), request).await? {
                Some(Response::Entries(entries)) => Ok(entries),
                _ => Err(RefusalKind::Unavailable
                    .because(format_args!("shard {shard} has no owner that answers; try again"))),
            }
        })
    }
}
