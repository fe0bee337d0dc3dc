//! Headers, to and from a JMS message.

use std::borrow::Cow;

use ferrymq_message::{MAX_NAME_LEN, TableBuf, Timestamp, Value};

use super::syntax::{Body, Command};
use crate::consumers::Outgoing;
use crate::destination::Destination;
use crate::envelope::{BodyKind, DEFAULT_PRIORITY, Envelope, MAX_PRIORITY};
use crate::error::{OpenMqError, Status};

/// The headers of SEND that do not become properties.
const RESERVED: [&str; 15] = [
    "ack",
    "content-length",
    "correlation-id",
    "destination",
    "expires",
    "message-id",
    "persistent",
    "priority",
    "receipt",
    "redelivered",
    "reply-to",
    "subscription",
    "timestamp",
    "transaction",
    "type",
];

/// Maps all of a SEND but its id and `reply-to`. As in Open MQ, every message is persistent.
pub(super) fn envelope<'a>(
    command: &'a Command,
    now: Timestamp,
) -> Result<Envelope<'a>, OpenMqError> {
    let number = |name: &str, max: u64, default: u64| {
        let number =
            command.get(name).map_or(Some(default), |it| it.parse().ok().filter(|it| *it <= max));
        number.ok_or_else(|| {
            Status::BadRequest
                .because(format_args!("{name} must be a whole number from 0 to {max}"))
        })
    };
    let mut properties = TableBuf::default();
    for (name, value) in
        command.headers.iter().filter(|(name, _)| !RESERVED.contains(&name.as_str()))
    {
        if name.len() > MAX_NAME_LEN {
            return Err(Status::BadRequest
                .because(format_args!("the name of a header may have {MAX_NAME_LEN} bytes")));
        }
        properties.push(name, Value::text(value));
    }
    let lifetime = number("expires", 1 << 62, 0)?;
    Ok(Envelope {
        kind: if command.is_bytes { BodyKind::Bytes } else { BodyKind::Text },
        is_persistent: true,
        priority: number("priority", MAX_PRIORITY.into(), DEFAULT_PRIORITY.into())? as u8,
        expires: if lifetime > 0 { now.0 + lifetime } else { 0 },
        correlation_id: command.get("correlation-id").map(Cow::from),
        jms_type: command.get("type").map(Cow::from),
        properties,
        body: match (!command.is_bytes).then(|| String::from_utf8_lossy(&command.body)) {
            Some(Cow::Owned(repaired)) => repaired.into_bytes().into(),
            _ => Cow::Borrowed(&command.body),
        },
        ..Envelope::default()
    })
}

/// Adds all but `subscription`, `message-id` and `ack`. The broker's own come first, and so win.
pub(super) fn add_headers<'a>(
    Outgoing { envelope, destination, count, .. }: &'a Outgoing,
    headers: &mut Vec<(&'a str, Cow<'a, str>)>,
) {
    headers.extend([
        ("destination", path(destination).into()),
        ("expires", envelope.expires.to_string().into()),
        ("priority", envelope.priority.to_string().into()),
        ("redelivered", (*count > 1).to_string().into()),
        ("timestamp", envelope.id.timestamp().to_string().into()),
    ]);
    headers.extend(envelope.reply_to.as_ref().map(|it| ("reply-to", path(it).into())));
    headers.extend(envelope.correlation_id.as_deref().map(|it| ("correlation-id", it.into())));
    headers.extend(envelope.jms_type.as_deref().map(|it| ("type", it.into())));
    for (name, value) in envelope.properties.as_table().iter() {
        let is_plain =
            !matches!(value, Value::Void | Value::Bytes(_) | Value::Array(_) | Value::Table(_));
        let name = str::from_utf8(name).ok().filter(|name| is_plain && !RESERVED.contains(name));
        headers.extend(name.map(|name| (name, value.to_string().into())));
    }
}

pub(super) fn body<'a>(envelope: &'a Envelope) -> Body<'a> {
    envelope.text().map_or(Body::Bytes(&envelope.body), Body::Text)
}

fn path(destination: &Destination) -> String {
    let kind = if destination.is_temporary() { "temp-" } else { "" };
    format!("/{kind}{}/{}", destination.domain.name(), destination.name)
}
