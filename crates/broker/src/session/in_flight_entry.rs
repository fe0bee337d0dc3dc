//! The value of the entry of a delivery in flight.

use std::num::NonZeroU32;

use bytes::BufMut;
use ferrymq_message::codec::{Cursor, Malformed, Put, utf8};
use ferrymq_message::{Message, Qos};
use ferrymq_store::EntryKind;

/// The SHA-256 of a message. Clients choose the bytes, so no weaker hash would do.
pub(super) type Digest = [u8; 32];

pub(super) fn pooled_key(digest: &Digest) -> Vec<u8> {
    EntryKind::PooledMessage.key(&[digest])
}

pub(super) struct InFlightEntry<'a> {
    /// Deliveries are resent in this order.
    pub order: u64,
    /// This is `None` once the client has received the message at QoS 2.
    pub publish: Option<StoredPublish<'a>>,
}

pub(super) struct StoredPublish<'a> {
    pub qos: Qos,
    pub retain: bool,
    pub subscription_ids: Vec<NonZeroU32>,
    pub message: StoredMessage<'a>,
    pub topic: Option<&'a str>,
}

#[derive(Clone, Copy)]
pub(super) enum StoredMessage<'a> {
    Inline(&'a [u8]),
    Pooled { digest: Digest, size: u32 },
}

impl StoredMessage<'_> {
    pub(super) fn size(self) -> u32 {
        match self {
            Self::Inline(bytes) => bytes.len() as u32,
            Self::Pooled { size, .. } => size,
        }
    }
}

impl<'a> InFlightEntry<'a> {
    pub(super) fn pooled_digest(&self) -> Option<Digest> {
        match self.publish.as_ref()?.message {
            StoredMessage::Inline(_) => None,
            StoredMessage::Pooled { digest, .. } => Some(digest),
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_u64(self.order);
        let Some(publish) = &self.publish else { return out };
        out.extend([publish.qos as u8, publish.retain.into()]);
        out.put_varint(publish.subscription_ids.len() as u64);
        for id in &publish.subscription_ids {
            out.put_u32(id.get());
        }
        match publish.message {
            StoredMessage::Inline(bytes) => out.put_varbytes(bytes),
            StoredMessage::Pooled { digest, size } => {
                out.put_varbytes(&[]);
                out.put_slice(&digest);
                out.put_u32(size);
            }
        }
        if let Some(topic) = publish.topic {
            out.put_varbytes(topic.as_bytes());
        }
        out
    }

    pub(super) fn decode(value: &'a [u8]) -> Result<Self, Malformed> {
        let mut input = Cursor::new(value);
        let order = input.u64()?;
        if input.is_empty() {
            return Ok(Self { order, publish: None });
        }
        let qos = Qos::from_level(input.u8()?).ok_or(Malformed)?;
        let retain = input.u8()? != 0;
        let ids = (0..input.varint()?).map(|_| NonZeroU32::new(input.u32()?).ok_or(Malformed));
        let subscription_ids = ids.collect::<Result<_, _>>()?;
        let message = match input.bytes()? {
            [] => StoredMessage::Pooled { digest: input.array()?, size: input.u32()? },
            bytes if Message::is_whole(bytes) => StoredMessage::Inline(bytes),
            _ => return Err(Malformed),
        };
        let topic = if input.is_empty() { None } else { Some(utf8(input.bytes()?)?) };
        let publish = StoredPublish { qos, retain, subscription_ids, message, topic };
        Ok(Self { order, publish: Some(publish) })
    }
}
