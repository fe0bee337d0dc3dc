//! The header `x-death` and its kin, which record where and why a message was dead-lettered.

use ferrymq_message::{
    ArrayBuf, MAX_NAME_LEN, Message, MessageParts, Properties, Table, TableBuf, Timestamp, Value,
};

use crate::dead_letter::{DeadLetterReason, DeadLetterRoute};
use crate::queue_type::QueueType;
use crate::spec::QueueIdentity;

pub const HEADER: &str = "x-death";
const FIRST: &str = "x-first-death-";
const LAST: &str = "x-last-death-";
/// So many keys of `CC` are recorded. A letter's headers still have to fit one AMQP frame.
const MAX_RECORDED_KEYS: usize = 8;

/// The entries of `x-death`: a table for each queue and reason, newest first. A history that a
/// client has published again is not trusted.
pub fn read_history(message: &Message) -> Vec<Table<'_>> {
    let Some(Value::Array(entries)) =
        message.properties().header(HEADER).filter(|_| message.was_dead_lettered())
    else {
        return Vec::new();
    };
    entries
        .iter()
        .filter_map(|entry| if let Value::Table(table) = entry { Some(table) } else { None })
        .collect()
}

/// The queue that last dead-lettered `letter`, and the letter under the exchange and key that it
/// had there. It keeps its history, so that the count goes on if it is dead-lettered again.
pub fn restore_original(letter: &Message, now: Timestamp) -> Option<(&str, Message)> {
    let last = *read_history(letter).first()?;
    let Value::Array(keys) = last.get("routing-keys")? else { return None };
    let exchange = last.get("exchange")?.as_str()?.as_bytes();
    let key = keys.texts().next()?;
    let parts = MessageParts { exchange, key, published: now, ..letter.parts() };
    let fits = exchange.len().max(key.len()) <= MAX_NAME_LEN;
    Some((last.get("queue")?.as_str()?, fits.then(|| Message::new(&parts))?))
}

/// Whether going to `queue` would close a loop that no consumer's rejection is part of.
pub fn is_cycle(history: &[Table], queue: &str) -> bool {
    let last_there = history.iter().position(|it| it.get("queue") == Some(Value::text(queue)));
    last_there.is_some_and(|last| {
        history[..=last]
            .iter()
            .all(|it| it.get("reason") != Some(Value::text(DeadLetterReason::Rejected.name())))
    })
}

/// The message that `message` becomes when `queue` dead-letters it by `route`.
pub fn make_dead_letter(
    message: &Message,
    reason: DeadLetterReason,
    queue: &QueueIdentity,
    route: &DeadLetterRoute,
    now: Timestamp,
) -> Message {
    let properties = message.properties();
    let mut history = read_history(message);
    let summary = [
        ("queue", Value::text(&queue.name)),
        ("reason", Value::text(reason.name())),
        ("exchange", Value::Text(message.exchange())),
    ];
    let same = history
        .iter()
        .position(|it| summary[..2].iter().all(|(name, value)| it.get(name) == Some(*value)));
    let newest = match same.map(|index| history.remove(index)) {
        Some(before) => {
            let mut entry = before.filter(|name| name != b"count");
            entry.push(
                "count",
                Value::Integer(
                    before.get("count").and_then(Value::as_integer).unwrap_or(0).saturating_add(1),
                ),
            );
            entry
        }
        None => {
            let keys: ArrayBuf = [message.routing_key()]
                .into_iter()
                .chain(properties.cc_keys().take(MAX_RECORDED_KEYS))
                .map(Value::Text)
                .collect();
            let details = [
                ("count", Value::Integer(1)),
                ("time", Value::Timestamp(now.as_secs())),
                ("routing-keys", keys.as_value()),
            ];
            let expiration =
                properties.expiration.map(|it| ("original-expiration", Value::Text(it)));
            summary.into_iter().chain(details).chain(expiration).collect::<TableBuf>()
        }
    };
    let history: ArrayBuf =
        [newest.as_table()].into_iter().chain(history).map(Value::Table).collect();

    let prefixes = if message.was_dead_lettered() { &[LAST][..] } else { &[FIRST, LAST] };
    let mut headers = properties.headers.unwrap_or_default().filter(|name| {
        let is_rewritten =
            name == HEADER.as_bytes() || prefixes.iter().any(|it| name.starts_with(it.as_bytes()));
        !(is_rewritten || (name == Properties::CC.as_bytes() && route.key.is_some()))
    });
    headers.push(HEADER, history.as_value());
    for prefix in prefixes {
        for (name, value) in summary {
            headers.push([*prefix, name].concat(), value);
        }
    }
    let properties =
        Properties { headers: Some(headers.as_table()), expiration: None, ..properties }.to_vec();

    let mut parts = MessageParts {
        exchange: route.exchange.as_bytes(),
        properties: &properties,
        published: now,
        was_dead_lettered: true,
        retain: false,
        has_ttl: false,
        ..message.parts()
    };

    // A quorum queue had stored it whatever its delivery mode.
    parts.persistent |= route.at_least_once && queue.spec.queue_type() == QueueType::Quorum;
    if let Some(key) = &route.key {
        parts = MessageParts {
            key: key.as_bytes(),
            mqtt_topic: &[],
            mqtt_properties: &[],
            bcc_keys: &[],
            ..parts
        };
    }
    Message::new(&parts)
}
