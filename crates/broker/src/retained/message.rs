//! A retained message, and the value of its entry.

use std::sync::Arc;

use ferrymq_message::Message;
use ferrymq_message::codec::{Cursor, Malformed, Put, utf8};

#[derive(Clone)]
pub(super) struct RetainedMessage {
    pub message: Message,
    /// The MQTT client that published the message.
    pub author: Option<Arc<str>>,
}

impl RetainedMessage {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_varbytes(self.author.as_deref().unwrap_or_default().as_bytes());
        out.put_varbytes(self.message.as_bytes());
    }

    pub(super) fn decode(mut input: Cursor) -> Result<Self, Malformed> {
        let author = Some(utf8(input.bytes()?)?).filter(|it| !it.is_empty()).map(Into::into);
        Ok(Self { message: Message::decode(input.bytes()?)?, author })
    }
}
