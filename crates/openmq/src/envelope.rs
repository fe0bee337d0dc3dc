//! A JMS message, to and from the core's.
//!
//! Other protocols see its body, its properties as headers, and what else fits AMQP's properties.
//! All that JMS needs to get it back whole rides in the message's extension:
//!
//! ```text
//! id [32] | kind u8 | whether the content type is implied u8 | expires u64 | origin u64 |
//! then as varint-sized bytes: the id's override, correlation id, type, reply-to, serialized body
//! ```

use std::borrow::Cow;

use bytes::BufMut;
use ferrymq_broker::ROLLED_BACK;
use ferrymq_message::codec::{Cursor, Malformed, Put, utf8};
use ferrymq_message::{
    Draft, MAX_NAME_LEN, Message, Properties, Table, TableBuf, Timestamp, Value,
};
use ferrymq_queue::{DEAD_MESSAGE_QUEUE, Delivery};
use sha2::{Digest, Sha256};

use crate::destination::{Destination, Domain};
use crate::java;
use crate::message_id::MessageId;

pub(crate) const DEFAULT_PRIORITY: u8 = 4;
pub(crate) const MAX_PRIORITY: u8 = 9;
/// The property that stands for the content type of other protocols.
const CONTENT_TYPE: &str = "content-type";

/// Each kind has the number of its packet type.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum BodyKind {
    #[default]
    Text = 1,
    Bytes,
    Map,
    Stream,
    Object,
    None,
}

impl BodyKind {
    pub(crate) fn from_number(number: u16) -> Option<Self> {
        let all = [Self::Text, Self::Bytes, Self::Map, Self::Stream, Self::Object, Self::None];
        all.into_iter().find(|kind| *kind as u16 == number)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Envelope<'a> {
    pub id: MessageId,
    /// What the client shows behind `ID:`, if not the id.
    pub id_override: Option<Cow<'a, str>>,
    pub kind: BodyKind,
    pub is_persistent: bool,
    pub priority: u8,
    /// Both times are in milliseconds since 1970. This one is zero for never.
    pub expires: u64,
    /// This is zero for at once.
    pub delivery_time: u64,
    pub correlation_id: Option<Cow<'a, str>>,
    pub jms_type: Option<Cow<'a, str>>,
    pub reply_to: Option<Destination>,
    pub properties: TableBuf,
    /// The body as other protocols see it, which for a map or a stream is JSON.
    pub body: Cow<'a, [u8]>,
    /// The body as Java wrote it, if it is a map or a stream that could be read.
    pub serialized: Cow<'a, [u8]>,
    /// This stands for the client that sent it, for subscribers that leave out their own.
    pub origin: u64,
}

/// What a [`Draft`] borrows, apart from the body.
pub(crate) struct Encoded {
    properties: Vec<u8>,
    extension: Vec<u8>,
}

impl<'a> Envelope<'a> {
    /// Takes a body as a Java client sends it. JSON of more than `limit` bytes is not made.
    pub(crate) fn set_java_body(&mut self, body: Cow<'a, [u8]>, limit: usize) {
        let json = match self.kind {
            BodyKind::Map => java::read_map(&body, limit).map(serde_json::Value::from),
            BodyKind::Stream => java::read_stream(&body, limit).map(serde_json::Value::from),
            _ => Err(Malformed),
        };
        match json.map(|json| json.to_string().into_bytes()).ok().filter(|it| it.len() <= limit) {
            Some(json) => (self.body, self.serialized) = (json.into(), body),
            None => self.body = body,
        }
    }

    pub(crate) fn java_body(&self) -> &[u8] {
        if self.serialized.is_empty() { &self.body } else { &self.serialized }
    }

    /// The body, for a client that tells only text from bytes.
    pub(crate) fn text(&self) -> Option<&str> {
        let is_text =
            matches!(self.kind, BodyKind::Text | BodyKind::None) || !self.serialized.is_empty();
        str::from_utf8(&self.body).ok().filter(|_| is_text)
    }

    /// Whether it has expired sooner than the core knows. A JMS lifetime starts at the send, but
    /// the core's starts at the commit.
    pub(crate) fn has_expired(&self, delivery: &Delivery, now: Timestamp) -> bool {
        self.expires <= now.0 && delivery.message.expires().is_some_and(|end| self.expires < end.0)
    }

    pub(crate) fn jms_message_id(&self) -> String {
        self.id_override.as_ref().map_or_else(|| self.id.to_string(), |it| format!("ID:{it}"))
    }

    pub(crate) fn encode(&self, now: Timestamp) -> Encoded {
        let all = self.properties.as_table();
        let given_type = all.get(CONTENT_TYPE).and_then(Value::as_str).and_then(short);
        // A message that is sent on still has what its last delivery added.
        let is_kept = |name: &[u8]| {
            !(name == b"JMSXDeliveryCount"
                || (name == CONTENT_TYPE.as_bytes() && given_type.is_some()))
        };
        let mut headers = all.filter(is_kept);
        if self.delivery_time > 0 {
            headers
                .push(Properties::DELIVERY_TIME, Value::Integer(self.delivery_time.cast_signed()));
        }
        for (name, text) in [
            (Properties::LONG_CORRELATION_ID, &self.correlation_id),
            (Properties::LONG_TYPE, &self.jms_type),
        ] {
            if let Some(text) = text.as_deref().filter(|it| short(it).is_none()) {
                headers.push(name, Value::text(text));
            }
        }
        // The core counts a lifetime from when the message is routed.
        let lifetime = (self.expires > 0)
            .then(|| self.expires.saturating_sub(now.0.max(self.delivery_time)).to_string());
        let id = self.jms_message_id();
        let reply_to = self.reply_to.as_ref().map(Destination::to_reply_address);
        let properties = Properties {
            content_type: given_type.or(self.implied_type().map(str::as_bytes)),
            headers: Some(headers.as_table()).filter(|_| !headers.is_empty()),
            delivery_mode: Some(if self.is_persistent {
                Properties::PERSISTENT
            } else {
                Properties::TRANSIENT
            }),
            priority: Some(self.priority),
            correlation_id: self.correlation_id.as_deref().and_then(short),
            reply_to: reply_to.as_deref().and_then(short),
            expiration: lifetime.as_deref().map(str::as_bytes),
            message_id: short(&id),
            timestamp: Some(self.id.timestamp() / 1000),
            kind: self.jms_type.as_deref().and_then(short),
            ..Properties::default()
        };

        let mut extension = self.id.0.to_vec();
        extension.put_slice(&[self.kind as u8, given_type.is_none().into()]);
        extension.put_u64(self.expires);
        extension.put_u64(self.origin);
        for text in [&self.id_override, &self.correlation_id, &self.jms_type] {
            extension.put_varbytes(text.as_deref().unwrap_or_default().as_bytes());
        }
        let reply_to =
            self.reply_to.as_ref().map(|it| [&[it.domain as u8], it.name.as_bytes()].concat());
        extension.put_varbytes(&reply_to.unwrap_or_default());
        extension.put_varbytes(&self.serialized);
        Encoded { properties: properties.to_vec(), extension }
    }

    pub(crate) fn draft<'b>(&'b self, encoded: &'b Encoded, to: &'b Destination) -> Draft<'b> {
        let Encoded { properties, extension } = encoded;
        Draft {
            address: to.address(),
            properties,
            has_text_headers: false,
            jms: extension,
            body: &self.body,
        }
    }

    /// A message of any protocol, as it lies in `queue`.
    pub(crate) fn of(delivery: &'a Delivery, queue: &str) -> Self {
        let message = &delivery.message;
        let properties = message.properties();
        let (mut envelope, is_type_implied) = Self::from_extension(message)
            .unwrap_or_else(|Malformed| (Self::foreign(delivery, queue), false));
        let headers = properties.headers.unwrap_or_default();
        let is_carried = |name: &[u8]| {
            [Properties::DELIVERY_TIME, ROLLED_BACK].iter().all(|it| it.as_bytes() != name)
        };
        let is_long =
            |text: &Option<Cow<str>>| text.as_deref().is_some_and(|it| short(it).is_none());
        let is_copy = |name: &[u8]| {
            (name == Properties::LONG_CORRELATION_ID.as_bytes()
                && is_long(&envelope.correlation_id))
                || (name == Properties::LONG_TYPE.as_bytes() && is_long(&envelope.jms_type))
        };
        envelope.properties = headers.filter(|name| is_carried(name) && !is_copy(name));
        if let Some(given) = properties.content_type.filter(|_| !is_type_implied) {
            envelope.properties.push(CONTENT_TYPE, Value::Text(given));
        }
        if queue == DEAD_MESSAGE_QUEUE {
            add_dead_letter_properties(headers, message, &mut envelope.properties);
        }
        Self {
            is_persistent: message.is_persistent(),
            priority: properties.priority.unwrap_or(DEFAULT_PRIORITY).min(MAX_PRIORITY),
            // A dead letter has lost its lifetime.
            expires: message
                .expires()
                .map_or(0, |end| if envelope.expires > 0 { envelope.expires } else { end.0 }),
            delivery_time: headers
                .get(Properties::DELIVERY_TIME)
                .and_then(Value::as_integer)
                .map_or(0, i64::cast_unsigned),
            body: message.body().into(),
            ..envelope
        }
    }

    fn from_extension(message: &'a Message) -> Result<(Self, bool), Malformed> {
        let mut input = Cursor::new(message.jms());
        let id = MessageId(input.array()?);
        let [kind, is_type_implied] = input.array()?;
        let expires = input.u64()?;
        let origin = input.u64()?;
        let mut text =
            || Ok(Some(utf8(input.bytes()?)?).filter(|it| !it.is_empty()).map(Cow::from));
        let id_override = text()?;
        let correlation_id = text()?;
        let jms_type = text()?;
        let reply_to = input.bytes()?.split_first().map(|(domain, name)| Destination {
            domain: if *domain == Domain::Queue as u8 { Domain::Queue } else { Domain::Topic },
            name: String::from_utf8_lossy(name).into_owned(),
        });
        let kind = BodyKind::from_number(kind.into()).ok_or(Malformed)?;
        let serialized = input.bytes()?.into();
        let envelope = Self {
            id,
            id_override,
            kind,
            expires,
            correlation_id,
            jms_type,
            reply_to,
            serialized,
            origin,
            ..Self::default()
        };
        Ok((envelope, is_type_implied != 0))
    }

    /// Maps a message of another protocol. Its id follows from its place, so it is the same at every delivery and every browse.
    fn foreign(delivery: &'a Delivery, queue: &str) -> Self {
        let message = &delivery.message;
        let place = delivery.position();
        let properties = message.properties();
        let text = |it: Option<&'a [u8]>| it.map(String::from_utf8_lossy);
        let response_topic = properties.header("x-reply-to-topic").and_then(Value::as_str);
        let own_id = properties.message_id.map(|it| it.strip_prefix(b"ID:").unwrap_or(it));
        Self {
            id: MessageId::new(
                message.published(),
                fingerprint(queue),
                u64::from(place.priority) << 56 | place.seq,
            ),
            id_override: text(own_id.filter(|it| !it.is_empty())),
            kind: if is_text(&properties, message.body()) {
                BodyKind::Text
            } else {
                BodyKind::Bytes
            },
            correlation_id: text(properties.correlation_id),
            jms_type: text(properties.kind),
            reply_to: text(properties.reply_to)
                .and_then(|address| Destination::from_reply_address(&address))
                .or_else(|| Destination::new(Domain::Topic, response_topic?).ok()),
            ..Self::default()
        }
    }

    fn implied_type(&self) -> Option<&'static str> {
        Some(match self.kind {
            BodyKind::Text => "text/plain",
            BodyKind::Bytes => "application/octet-stream",
            _ if !self.serialized.is_empty() => "application/json",
            BodyKind::Map | BodyKind::Stream | BodyKind::Object => {
                "application/x-java-serialized-object"
            }
            BodyKind::None => return None,
        })
    }
}

/// The count includes this delivery.
pub(crate) fn delivery_count(delivery: &Delivery) -> u32 {
    let rollbacks = delivery.message.properties().header(ROLLED_BACK).and_then(Value::as_integer);
    delivery
        .delivery_count()
        .saturating_add(rollbacks.and_then(|it| it.try_into().ok()).unwrap_or(0))
}

/// A hash that is the same for the same name, also after a restart.
pub(crate) fn fingerprint(name: &(impl AsRef<[u8]> + ?Sized)) -> u64 {
    u64::from_be_bytes(*Sha256::digest(name).first_chunk().expect("a digest is longer"))
}

fn short(text: &str) -> Option<&[u8]> {
    Some(text.as_bytes()).filter(|it| it.len() <= MAX_NAME_LEN)
}

/// Decides by the content type, or with none, by whether it reads as text.
fn is_text(properties: &Properties, body: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(body) else { return false };
    let Some(content_type) = properties.content_type.map(String::from_utf8_lossy) else {
        return !text.contains(|it: char| it.is_control() && !it.is_whitespace());
    };
    let essence = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    essence.starts_with("text/") || essence.ends_with("json") || essence.ends_with("xml")
}

/// Adds the core's record of the dead-lettering, under Open MQ's names.
fn add_dead_letter_properties(headers: Table, message: &Message, properties: &mut TableBuf) {
    let reason = match headers.get("x-last-death-reason").and_then(Value::as_str) {
        Some("expired") => "EXPIRED",
        Some("maxlen") => "REMOVE_OLDEST",
        Some(_) => "UNDELIVERABLE",
        None => return,
    };
    properties.push("JMS_SUN_DMQ_UNDELIVERED_REASON", Value::text(reason));
    properties.push(
        "JMS_SUN_DMQ_UNDELIVERED_TIMESTAMP",
        Value::Integer(message.published().0.cast_signed()),
    );
}
