//! The messages that a transaction has taken out of a log's queues, before its home has decided it.

use bytes::BufMut;
use ferrymq_message::Message;
use ferrymq_message::codec::{Cursor, Malformed, Put};
use ferrymq_store::{EntryKind, Id, Records};
use ferrymq_task::Timer;

use crate::placement::Placement;
use crate::wire::TransactionId;

pub(crate) struct InDoubtEntry {
    pub home: Placement,
    /// Each comes with its queue.
    pub messages: Vec<(Id, Message)>,
}

pub(crate) struct InDoubt {
    pub entry: InDoubtEntry,
    pub next_question: Timer,
}

pub(crate) fn in_doubt_key(id: TransactionId) -> Vec<u8> {
    EntryKind::InDoubt.key(&[&id.to_bytes()])
}

impl InDoubtEntry {
    pub(crate) fn new(home: Placement) -> Self {
        Self { home, messages: Vec::new() }
    }

    pub(crate) fn save(&self, id: TransactionId, records: &mut Records) {
        let mut value = Vec::new();
        self.home.encode(&mut value);
        for (queue, message) in &self.messages {
            value.put_slice(&queue.to_bytes());
            value.put_varbytes(message.as_bytes());
        }
        records.put(&in_doubt_key(id), &value);
    }

    pub(crate) fn decode(mut value: Cursor) -> Result<Self, Malformed> {
        let mut this = Self::new(Placement::decode(&mut value)?);
        while !value.is_empty() {
            this.messages.push((Id::decode(&mut value)?, Message::decode(value.bytes()?)?));
        }
        Ok(this)
    }
}
