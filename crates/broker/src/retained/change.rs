//! A change to a retained message, on its way to the shard of its topic.

use std::any::Any;
use std::sync::Arc;

use ferrymq_store::Records;

use crate::retained::key::RetainedKey;

pub struct RetainedChange {
    pub key: RetainedKey,
    /// The value of the entry, or `None` if the topic is cleared.
    pub(super) value: Option<Vec<u8>>,
    pub in_flight: ChangeInFlight,
}

/// While a copy of this lasts, a subscription that is newer than `revision` waits before it reads that
/// shard's retained messages.
#[derive(Clone)]
pub struct ChangeInFlight {
    /// The revision of the catalogue by which the message is routed.
    pub revision: u64,
    pub guard: Arc<dyn Any + Send + Sync>,
}

impl RetainedChange {
    pub fn write(&self, records: &mut Records) {
        match &self.value {
            Some(value) => records.put(&self.key.entry_key(), value),
            None => records.delete(&self.key.entry_key()),
        }
    }
}
