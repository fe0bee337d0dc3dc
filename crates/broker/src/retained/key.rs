//! Where a retained message is kept.

use std::sync::Arc;

use ferrymq_message::codec::Malformed;
use ferrymq_store::{Entry, EntryKind};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RetainedKey {
    pub vhost: Arc<str>,
    pub topic: String,
}

impl RetainedKey {
    pub(crate) fn entry_key(&self) -> Vec<u8> {
        EntryKind::Retained.key(&[self.vhost.as_bytes(), self.topic.as_bytes()])
    }

    pub fn of_entry(entry: &mut Entry) -> Result<Self, Malformed> {
        Ok(Self { vhost: entry.name()?.into(), topic: entry.name()?.to_owned() })
    }
}
