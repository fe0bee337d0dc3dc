//! Reading the messages that were in flight from their entries, a page at a time.

use std::collections::HashMap;
use std::sync::Arc;

use ferrymq_message::Message;
use ferrymq_store::EntryKind;
use ferrymq_task::Pending;

use crate::core::Core;
use crate::session::in_flight::{InFlightDelivery, OutgoingPublish};
use crate::session::in_flight_entry::{Digest, InFlightEntry, StoredMessage, pooled_key};
use crate::session::key::SessionKey;

/// A page has no more messages than this, and ends with the one that reaches this size.
const PAGE_MESSAGES: usize = 256;
const PAGE_BYTES: usize = 256 << 10;

/// Messages by their packet ids. One that a repair has left missing or damaged is `None`.
pub(super) type Publications = HashMap<u16, Option<OutgoingPublish>>;

pub(super) enum ResendPage {
    /// This gives `None` if the log does not answer.
    Reading(Pending<Option<Publications>>),
    Read(Publications),
}

impl ResendPage {
    /// Starts on the first of `deliveries`.
    pub(super) fn of<'a>(
        deliveries: impl Iterator<Item = &'a InFlightDelivery>,
        session: &SessionKey,
        core: &Arc<Core>,
    ) -> Self {
        let mut ids = Vec::new();
        let mut bytes = 0;
        for delivery in deliveries.take(PAGE_MESSAGES) {
            ids.push(delivery.id);
            bytes += delivery.size as usize;
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        Self::Reading(Box::pin(read_page(ids, session.clone(), core.clone())))
    }
}

async fn read_page(ids: Vec<u16>, session: SessionKey, core: Arc<Core>) -> Option<Publications> {
    let key_of = |id: &u16| session.entry_key_of(EntryKind::InFlight, &id.to_be_bytes());
    let keys = ids.iter().map(key_of).collect();
    let values = core.replication.read_session_entries(&session, keys).await?;
    let entries: Vec<_> =
        values.iter().map(|value| InFlightEntry::decode(value.as_ref()?).ok()).collect();
    let digests = entries.iter().flatten().filter_map(InFlightEntry::pooled_digest).collect();
    let pooled = read_pooled(digests, &session, &core).await?;

    let publication_of = |entry: Option<InFlightEntry>| {
        let publish = entry?.publish?;
        let message = match publish.message {
            StoredMessage::Inline(bytes) => Message::decode(bytes).ok()?,
            StoredMessage::Pooled { digest, .. } => pooled.get(&digest)?.clone(),
        };
        Some(OutgoingPublish {
            message,
            topic: publish.topic.map(Into::into),
            qos: publish.qos,
            retain: publish.retain,
            subscription_ids: publish.subscription_ids,
        })
    };
    Some(ids.into_iter().zip(entries.into_iter().map(publication_of)).collect())
}

async fn read_pooled(
    digests: Vec<Digest>,
    session: &SessionKey,
    core: &Core,
) -> Option<HashMap<Digest, Message>> {
    let mut messages = HashMap::new();
    let mut uncached = Vec::new();
    for digest in digests {
        match core.pooled_messages.lock().get(&digest) {
            Some(message) => _ = messages.insert(digest, message.clone()),
            None if uncached.contains(&digest) => {}
            None => uncached.push(digest),
        }
    }
    if uncached.is_empty() {
        return Some(messages);
    }
    let keys = uncached.iter().map(pooled_key).collect();
    let values = core.replication.read_session_entries(session, keys).await?;
    for (digest, value) in uncached.into_iter().zip(values) {
        let Some(read) = value.and_then(|it| Message::decode(&it).ok()) else { continue };
        // Another session may have read the message meanwhile, and all should share that copy.
        let mut cache = core.pooled_messages.lock();
        let message = cache.get(&digest).cloned().unwrap_or(read);
        cache.insert(digest, message.clone(), message.weight());
        messages.insert(digest, message);
    }
    Some(messages)
}
