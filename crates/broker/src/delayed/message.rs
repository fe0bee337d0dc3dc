//! A message that waits for its time, as it is stored.

use std::sync::Arc;

use bytes::BufMut;
use ferrymq_catalog::Catalog;
use ferrymq_message::codec::{Cursor, Malformed, Put, utf8};
use ferrymq_message::{Message, MessageParts, Timestamp};

/// A message, and the exchange where its routing goes on when it is due.
#[derive(Clone)]
pub struct DelayedMessage {
    pub due: Timestamp,
    pub vhost: Arc<str>,
    pub exchange: Arc<str>,
    pub message: Message,
    /// Whether the message waits because of the header `x-delay`.
    pub is_delay: bool,
}

impl DelayedMessage {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.message.weight());
        out.put_u64(self.due.0);
        out.put_u8(self.is_delay.into());
        out.put_varbytes(self.vhost.as_bytes());
        out.put_varbytes(self.exchange.as_bytes());
        out.put_slice(self.message.as_bytes());
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut input = Cursor::new(bytes);
        Ok(Self {
            due: Timestamp(input.u64()?),
            is_delay: input.u8()? != 0,
            vhost: utf8(input.bytes()?)?.into(),
            exchange: utf8(input.bytes()?)?.into(),
            message: Message::decode(input.rest())?,
        })
    }

    /// A message that is older than its virtual host is taken for one of a deleted virtual host of
    /// the same name. A clock that has been set back must not make it look so.
    pub(crate) fn clamp_published_time(&mut self, catalog: &Catalog) {
        let created = catalog.read().vhosts.get(&self.vhost).map(|it| it.created);
        if let Some(published) = created.filter(|it| *it > self.message.published()) {
            self.message = Message::new(&MessageParts { published, ..self.message.parts() });
        }
    }
}
