//! The message that the broker publishes for a client that has gone without a word.

use std::sync::Arc;

use bytes::BufMut;
use ferrymq_store::Position;

use super::state::Client;
use crate::access::{Glob, GlobPart, Grantee, Right, Scope};
use crate::codec::{Malformed, Put};
use crate::entry::{Entry, Kind};
use crate::{Broker, Discard, Draft, Message, Principal, Properties, Routing, Timestamp, topic};

/// What they are counted under, in the place of a protocol.
const WILLS: &str = "will";

pub(super) struct Will {
    pub author: Grantee,
    pub message: Message,
    /// In seconds.
    pub delay: u32,
    /// `None` while its client is connected.
    pub due: Option<Timestamp>,
}

impl Will {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_varbytes(self.author.principal().name().as_bytes());
        out.put_varbytes(self.message.as_bytes());
        out.put_u32(self.delay);
        out.put_u64(self.due.unwrap_or_default().0);
        out.put_u8(self.author.principal().is_account().into());
        self.author.encode(&mut out);
        out
    }

    pub(super) fn decode(mut entry: Entry) -> Result<Self, Malformed> {
        let (name, message) = (entry.text()?.into(), Message::decode(entry.value.bytes()?)?);
        let (delay, due) =
            (entry.value.u32()?, Some(Timestamp(entry.value.u64()?)).filter(|due| due.0 > 0));
        let is_account = entry.flag()?;
        // An entry of format version 1 ends here.
        let author = if !entry.value.is_empty() {
            Grantee::decode(&mut entry.value)?
        } else if is_account {
            Grantee::new(&Principal::vouched_for(name, None), None, |_| false)
        } else {
            Grantee::with_scopes(name, vec![own_topic(&message)])
        };
        Ok(Self { author, message, delay, due })
    }

    /// Publishes it as new, with its author's present permissions or the scopes that its author's
    /// token had, and deletes its entry in the same append. Returns where that is.
    pub(super) fn publish(&self, broker: &Arc<Broker>, client: &Client) -> Position {
        let key = client.key(Kind::Will);
        let author = self.author.principal().clone();
        let Ok(mut link) = broker.link(author, &client.vhost, WILLS, Arc::default()) else {
            broker.shard.discards.note(Discard::Forbidden, 1, format_args!("the will of {client}"));
            return broker.edit(|edit| edit.records.delete(&key)).1;
        };
        link.actor.client_id = Some(client.id.clone());
        // Its own session may still be there to get it.
        link.actor.signs_messages = true;
        let properties = self.message.properties();
        let timestamp = properties.timestamp.map(|_| link.now().as_secs());
        let properties = Properties { timestamp, ..properties }.to_vec();
        let draft = Draft { properties: &properties, ..self.message.to_draft() };
        let routing = link.publish_with(&draft, |records| records.delete(&key));
        if let Err(refusal) = &routing {
            let place = format_args!("the will of {client}: {refusal}");
            broker.shard.discards.note(Discard::Forbidden, 1, place);
        }
        if !matches!(routing, Ok(Routing::Routed | Routing::Unrouted)) {
            link.records().delete(&key);
        }
        link.flush();
        link.commits.appended
    }
}

/// The one right that a token is known to have had, since it allowed this will.
fn own_topic(will: &Message) -> Scope {
    let exactly = |text: String| Glob::from_iter([GlobPart::Text(text)]);
    Scope {
        right: Right::Write,
        vhost: Glob::from_iter([GlobPart::Any]),
        name: exactly(String::from_utf8_lossy(will.exchange()).into_owned()),
        key: Some(exactly(topic::to_key(&will.topic()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TopicKey;
    use crate::message::Parts;

    #[test]
    fn a_tokens_will_of_format_version_1_may_go_only_to_its_own_topic() {
        let parts = Parts { exchange: b"amq.topic", mqtt_topic: b"ann/v1.2", ..Parts::default() };
        let mut value = Vec::new();
        value.put_varbytes(b"ann");
        value.put_varbytes(Message::new(&parts).as_bytes());
        // No delay, not due, and no account.
        value.extend([0; 4 + 8 + 1]);
        let will = Will::decode(Entry::new(&Kind::Will.key(&[]), &value).unwrap()).unwrap();

        let [scope] = will.author.principal().scopes() else { panic!("it has one scope") };
        assert!(scope.allows(Right::Write, "/", "amq.topic"));
        assert!(!scope.allows(Right::Write, "/", "other"));
        let allows =
            |topic| scope.key.as_ref().unwrap().matches_key(&TopicKey::of_topic(topic), "/");
        assert!(allows("ann/v1.2") && !allows("ann/other"));
    }
}
