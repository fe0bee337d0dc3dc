//! Dead-lettering: a message's record of its deaths, and its way to the next queue.

use std::sync::Arc;

use crate::message::Parts;
use crate::queue::{Batch, Death, Identity, Queues, Treatment};
use crate::routing::Found;
use crate::table::ArrayBuf;
use crate::tap::Lookout;
use crate::{
    Broker, Discard, MAX_NAME_LEN, Message, Principal, Properties, QueueType, Table, TableBuf,
    Timestamp, Value,
};

/// Open MQ's name for where dead messages are kept that have no dead-letter exchange.
pub const DEAD_MESSAGE_QUEUE: &str = "mq.sys.dmq";

/// What dead letters are shown and counted under, in the place of a protocol.
const LABEL: &str = "dead-letter";

pub(crate) const X_DEATH: &str = "x-death";
const FIRST: &str = "x-first-death-";
const LAST: &str = "x-last-death-";
/// Of those in `CC`. A letter's headers still have to fit one AMQP frame.
const MAX_RECORDED_KEYS: usize = 8;

impl Death {
    fn reason(self) -> Value<'static> {
        Value::text(match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct DeadLetterRoute {
    pub exchange: Box<str>,
    pub key: Option<Box<str>>,
    /// Whether the letters must not be lost: they are stored, and a full queue takes them too.
    pub at_least_once: bool,
}

impl DeadLetterRoute {
    /// Only expired messages are held to that queue's limits.
    pub(crate) fn to_dead_message_queue(death: Death) -> Self {
        let key = Some(DEAD_MESSAGE_QUEUE.into());
        Self { exchange: "".into(), key, at_least_once: death != Death::Expired }
    }
}

impl Broker {
    /// Adds the letter for `message` to `batch`, or says why it has nowhere to go.
    pub(crate) fn dead_letter(
        &self,
        message: &Message,
        death: Death,
        queue: &Identity,
        route: &DeadLetterRoute,
        now: Timestamp,
        batch: &mut Batch,
    ) -> Result<(), Discard> {
        let (letter, found) = self.find_dead_letter_queues(message, death, queue, route, now)?;
        if found.puts_off([&queue.vhost, &route.exchange], &letter, now, batch) {
            return Ok(());
        }
        found.show(&mut Lookout::new(LABEL), &letter, now);
        found.postpone(&queue.vhost, &letter, now, batch);
        if !found.queues.is_empty() {
            let priority = letter.properties().priority;
            batch.push(
                &Queues::new(found.queues),
                letter,
                Treatment { priority, after_sync: false, insists: route.at_least_once },
            );
        }
        Ok(())
    }

    /// The letter for `message`, and where it goes.
    pub(crate) fn find_dead_letter_queues(
        &self,
        message: &Message,
        death: Death,
        queue: &Identity,
        route: &DeadLetterRoute,
        now: Timestamp,
    ) -> Result<(Message, Found), Discard> {
        let letter = letter(message, death, queue, route, now);
        let mut found = self
            .find_queues(&queue.vhost, &route.exchange, &letter, None)
            .map_err(|_| Discard::DeadLetterExchangeMissing)?;
        if found.is_empty() && found.refusal.is_some() {
            return Err(Discard::Forbidden);
        } else if found.is_empty() {
            return Err(Discard::DeadLetterUnroutable);
        }
        let history = deaths(&letter);
        found.queues.retain(|target| !is_cycle(&history, &target.name));
        if found.is_empty() {
            return Err(Discard::DeadLetterCycle);
        }
        Ok((letter, found))
    }

    /// Makes the virtual host's dead message queue, unless it is there.
    pub(crate) fn provide_dead_message_queue(self: &Arc<Self>, vhost: &str) {
        if let Ok(mut link) = self.link(Principal::operator(), vhost, LABEL, Arc::default()) {
            link.topology(|topology| topology.provide_dead_message_queue());
        }
    }
}

/// A table for each queue and reason, newest first. A history that a client has published again
/// is not counted on.
fn deaths(message: &Message) -> Vec<Table<'_>> {
    let Some(Value::Array(entries)) =
        message.properties().header(X_DEATH).filter(|_| message.has_died())
    else {
        return Vec::new();
    };
    entries
        .iter()
        .filter_map(|entry| if let Value::Table(table) = entry { Some(table) } else { None })
        .collect()
}

/// The queue where `letter` last died, and the letter under the exchange and key that it had there.
/// It keeps its history, so that the count goes on if it dies again.
pub(crate) fn revive(letter: &Message, now: Timestamp) -> Option<(&str, Message)> {
    let last = *deaths(letter).first()?;
    let Value::Array(keys) = last.get("routing-keys")? else { return None };
    let (exchange, key) = (last.get("exchange")?.as_str()?.as_bytes(), keys.texts().next()?);
    let parts = Parts { exchange, key, published: now, ..letter.parts() };
    let fits = exchange.len().max(key.len()) <= MAX_NAME_LEN;
    Some((last.get("queue")?.as_str()?, fits.then(|| Message::new(&parts))?))
}

/// Whether going to `queue` would close a loop that no consumer has a hand in.
fn is_cycle(deaths: &[Table], queue: &str) -> bool {
    let last_there = deaths.iter().position(|it| it.get("queue") == Some(Value::text(queue)));
    last_there.is_some_and(|last| {
        deaths[..=last].iter().all(|it| it.get("reason") != Some(Death::Rejected.reason()))
    })
}

fn letter(
    message: &Message,
    death: Death,
    queue: &Identity,
    route: &DeadLetterRoute,
    now: Timestamp,
) -> Message {
    let (properties, mut history) = (message.properties(), deaths(message));
    let summary = [
        ("queue", Value::text(&queue.name)),
        ("reason", death.reason()),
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
                .chain(properties.copied_keys().take(MAX_RECORDED_KEYS))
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

    let prefixes = if message.has_died() { &[LAST][..] } else { &[FIRST, LAST] };
    let mut headers = properties.headers.unwrap_or_default().filter(|name| {
        let is_rewritten =
            name == X_DEATH.as_bytes() || prefixes.iter().any(|it| name.starts_with(it.as_bytes()));
        !(is_rewritten || (name == Properties::CC.as_bytes() && route.key.is_some()))
    });
    headers.push(X_DEATH, history.as_value());
    for prefix in prefixes {
        summary.iter().for_each(|(name, value)| headers.push([*prefix, name].concat(), *value));
    }
    let properties =
        Properties { headers: Some(headers.as_table()), expiration: None, ..properties }.to_vec();

    let mut parts = message.parts();
    (parts.exchange, parts.properties, parts.published) =
        (route.exchange.as_bytes(), &properties, now);
    (parts.has_died, parts.retain, parts.has_lifetime) = (true, false, false);
    // A quorum queue had stored it whatever its delivery mode.
    parts.persistent |= route.at_least_once && queue.spec.queue_type() == QueueType::Quorum;
    if let Some(key) = &route.key {
        (parts.key, parts.mqtt_topic, parts.mqtt_properties, parts.blind_keys) =
            (key.as_bytes(), &[], &[], &[]);
    }
    Message::new(&parts)
}
