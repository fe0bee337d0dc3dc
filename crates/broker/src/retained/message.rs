//! A retained message, and the value of its entry.

use std::sync::Arc;

use bytes::BufMut;
use ferrymq_message::codec::{Cursor, Malformed, Put, utf8};
use ferrymq_message::{Message, Timestamp};

#[derive(Clone)]
pub(super) struct RetainedMessage {
    pub message: Message,
    /// The MQTT client that published the message.
    pub author: Option<Arc<str>>,
    /// In a shard, the [revision](Origin::revision) of the message, and that of the first of the unbroken
    /// line of messages that its topic has had. They are zero for what the shard's owner has recovered.
    pub revision: u64,
    pub first_revision: u64,
}

/// What a shard is told with a message.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    /// This tells its virtual host from an earlier or a later one of that name.
    pub vhost_created: Timestamp,
    /// The revision of the catalogue by which it was routed. Older subscriptions have got it that way.
    pub revision: u64,
}

impl RetainedMessage {
    pub(super) fn new(message: Message, author: Option<Arc<str>>) -> Self {
        Self { message, author, revision: 0, first_revision: 0 }
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_varbytes(self.author.as_deref().unwrap_or_default().as_bytes());
        out.put_varbytes(self.message.as_bytes());
    }

    pub(super) fn encode_for_shard(&self, origin: Origin) -> Vec<u8> {
        let mut out = Vec::new();
        self.encode(&mut out);
        out.put_u64(origin.vhost_created.0);
        out.put_u64(origin.revision);
        out
    }

    pub(super) fn decode(input: &mut Cursor) -> Result<Self, Malformed> {
        let author = Some(utf8(input.bytes()?)?).filter(|it| !it.is_empty()).map(Into::into);
        Ok(Self::new(Message::decode(input.bytes()?)?, author))
    }
}

impl Origin {
    /// It follows the message.
    pub(super) fn decode(input: &mut Cursor) -> Result<Self, Malformed> {
        Ok(Self { vhost_created: Timestamp(input.u64()?), revision: input.u64()? })
    }
}
