//! The message that the broker publishes for a client that has gone without a word.

use std::sync::Arc;

use bytes::BufMut;
use ferrymq_store::Position;

use super::state::Client;
use crate::access::Warrant;
use crate::codec::{Malformed, Put};
use crate::entry::{Entry, Kind};
use crate::{Broker, Draft, Message, Principal, Properties, Routing, Timestamp};

/// What they are counted under, in the place of a protocol.
const WILLS: &str = "will";

pub(super) struct Will {
    pub author: Principal,
    pub message: Message,
    /// In seconds.
    pub delay: u32,
    /// `None` while its client is connected.
    pub due: Option<Timestamp>,
}

impl Will {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_varbytes(self.author.name().as_bytes());
        out.put_varbytes(self.message.as_bytes());
        out.put_u32(self.delay);
        out.put_u64(self.due.unwrap_or_default().0);
        out.put_u8(self.author.is_account().into());
        out
    }

    pub(super) fn decode(mut entry: Entry) -> Result<Self, Malformed> {
        let (name, message) = (entry.text()?.into(), Message::decode(entry.value.bytes()?)?);
        let (delay, due) =
            (entry.value.u32()?, Some(Timestamp(entry.value.u64()?)).filter(|due| due.0 > 0));
        // A token is not stored. It allowed this will when its client connected.
        let warrant = if entry.flag()? { Warrant::Account } else { Warrant::Unlimited };
        Ok(Self { author: Principal { name, warrant }, message, delay, due })
    }

    /// Publishes it as new, with its author's present permissions, and deletes its entry in the
    /// same append. Returns where that is.
    pub(super) fn publish(&self, broker: &Arc<Broker>, client: &Client) -> Position {
        let key = client.key(Kind::Will);
        let Ok(mut link) = broker.link(self.author.clone(), &client.vhost, WILLS, Arc::default())
        else {
            return broker.edit(|edit| edit.records.delete(&key)).1;
        };
        link.actor.client_id = Some(client.id.clone());
        let properties = self.message.properties();
        let timestamp = properties.timestamp.map(|_| link.now().as_secs());
        let properties = Properties { timestamp, ..properties }.to_vec();
        let draft = Draft { properties: &properties, ..self.message.to_draft() };
        let routing = link.publish_with(&draft, |records| records.delete(&key));
        if !matches!(routing, Ok(Routing::Routed | Routing::Unrouted)) {
            let cause = routing
                .map_or_else(|refusal| refusal.to_string(), |_| "a queue is full".to_owned());
            tracing::warn!(client_id = ?client.id, ?cause, "a will was refused");
            link.records().delete(&key);
        }
        link.flush();
        link.commits.appended
    }
}
