//! The message that the broker publishes for a client that has gone without a word.

use std::sync::Arc;

use bytes::BufMut;
use ferrymq_access::{Glob, GlobPart, Grantee, Principal, Right, Scope};
use ferrymq_message::codec::{Malformed, Put};
use ferrymq_message::{Draft, Message, Properties, Timestamp, topic};
use ferrymq_queue::Discard;
use ferrymq_store::{Entry, EntryKind, Position, Records};

use crate::core::Core;
use crate::gateway::Gateway;
use crate::session::key::SessionKey;

/// What wills are counted under, in the place of a protocol.
const WILLS: &str = "will";
/// What a will's entry mostly has besides the message.
const USUAL_OVERHEAD: usize = 128;

pub(super) struct Will {
    pub author: Grantee,
    pub message: Message,
    /// For how many seconds the will waits.
    pub delay: u32,
    /// When the will is published. `None` while its client is connected.
    pub due: Option<Timestamp>,
}

impl Will {
    /// A will is stored even if its session is not, so that it is published after a crash.
    pub(super) fn save(&self, session: &SessionKey, records: &mut Records) {
        let mut out = Vec::with_capacity(self.message.as_bytes().len() + USUAL_OVERHEAD);
        out.put_varbytes(self.author.principal().name().as_bytes());
        out.put_varbytes(self.message.as_bytes());
        out.put_u32(self.delay);
        out.put_u64(self.due.unwrap_or_default().0);
        out.put_u8(self.author.principal().is_account().into());
        self.author.encode(&mut out);
        records.put(&session.entry_key(EntryKind::Will), &out);
        records.allow_waiting();
    }

    pub(super) fn decode(mut entry: Entry) -> Result<Self, Malformed> {
        let name = entry.text()?.into();
        let message = Message::decode(entry.value.bytes()?)?;
        let delay = entry.value.u32()?;
        let due = Some(Timestamp(entry.value.u64()?)).filter(|due| due.0 > 0);
        let is_account = entry.flag()?;
        // An entry of format version 1 ends here.
        let author = if !entry.value.is_empty() {
            Grantee::decode(&mut entry.value)?
        } else if is_account {
            Grantee::new(&Principal::account(name), None, |_| false)
        } else {
            Grantee::with_scopes(name, vec![own_topic(&message)])
        };
        Ok(Self { author, message, delay, due })
    }

    /// Publishes the will as new, with its author's present permissions or the scopes that its
    /// author's token had, and deletes its entry in the same append. Returns where that is.
    pub(super) async fn publish(&self, core: &Core, session: &SessionKey) -> Position {
        let key = session.entry_key(EntryKind::Will);
        let author = self.author.principal().clone();
        let Ok(mut gateway) =
            Gateway::for_request(core, author, &session.vhost, WILLS, Arc::default())
        else {
            core.context.discards.note(
                Discard::Forbidden,
                1,
                &format_args!("the will of {session}"),
            );
            let ((), position) = core.edit(|edit| edit.records.delete(&key)).await;
            return position;
        };
        gateway.requester.client_id = Some(session.client_id.clone());
        // The will's own session may still be there to get it.
        gateway.requester.adds_client_id = true;
        let properties = self.message.properties();
        let timestamp = properties.timestamp.map(|_| gateway.now().as_secs());
        let properties = Properties { timestamp, ..properties }.to_vec();
        let draft = Draft { properties: &properties, ..self.message.to_draft() };
        // A will waits for its routes for as long as it takes.
        while !core.replication.is_halted() && gateway.lacks_routes_for(&draft).await {}
        let delete_entry = |records: &mut Records| {
            records.delete(&key);
            records.allow_waiting();
        };
        let is_entry_left = match gateway.publish_with(&draft, delete_entry) {
            Ok(routing) => routing.is_refused().await,
            Err(refusal) => {
                core.context.discards.note(
                    Discard::Forbidden,
                    1,
                    &format_args!("the will of {session}: {refusal}"),
                );
                true
            }
        };
        if is_entry_left {
            delete_entry(gateway.records());
        }
        gateway.finish_earlier_work().await;
        gateway.tickets.appended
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
    use ferrymq_access::TopicKey;
    use ferrymq_message::MessageParts;

    use super::*;

    #[test]
    fn a_tokens_will_of_format_version_1_may_go_only_to_its_own_topic() {
        let parts = MessageParts {
            exchange: b"amq.topic",
            mqtt_topic: b"ann/v1.2",
            ..MessageParts::default()
        };
        let mut value = Vec::new();
        value.put_varbytes(b"ann");
        value.put_varbytes(Message::new(&parts).as_bytes());
        // No delay, not due, and no account.
        value.extend([0; 4 + 8 + 1]);
        let will = Will::decode(Entry::new(&EntryKind::Will.key(&[]), &value).unwrap()).unwrap();

        let [scope] = will.author.principal().scopes() else { panic!("it has one scope") };
        assert!(scope.allows(Right::Write, "/", "amq.topic"));
        assert!(!scope.allows(Right::Write, "/", "other"));
        let allows =
            |topic| scope.key.as_ref().unwrap().matches_key(&TopicKey::of_topic(topic), "/");
        assert!(allows("ann/v1.2") && !allows("ann/other"));
    }
}
