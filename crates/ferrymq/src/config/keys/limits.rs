//! What one client may send or hold, where no single protocol's keys say it.

use ferrymq_message::{Limits, Nesting};

use super::{Key, key, some, store};

const MAX_COUNT: usize = u32::MAX as usize;

pub(super) const KEYS: &[Key] = &[
    key(
        "max_header_size",
        "122KiB",
        "Of a message's properties and headers together. It can only be lowered. [Limits](limits.md) lists them all",
        |it, value| {
            store(&mut it.broker.limits.header_bytes, value.size(64..=Limits::MAX_HEADER_BYTES))
        },
    ),
    key("max_header_count", "10000", "How many headers a message may have", |it, value| {
        store(&mut it.broker.limits.headers, value.number(1..=MAX_COUNT))
    }),
    key(
        "max_nesting.tables",
        "64",
        "The levels of tables and arrays in a message's headers. This and the next three can only be lowered",
        |it, value| {
            store(&mut it.broker.limits.nesting.tables, value.number(1..=Nesting::MAX.tables))
        },
    ),
    key("max_nesting.selectors", "50", "Of parentheses, NOT and signs", |it, value| {
        store(&mut it.broker.limits.nesting.selectors, value.number(1..=Nesting::MAX.selectors))
    }),
    key("max_nesting.json", "100", "In the API, in definitions and in JSON STOMP", |it, value| {
        store(&mut it.broker.limits.nesting.json, value.number(2..=Nesting::MAX.json))
    }),
    key("max_nesting.xml", "1000", "In a SOAP request", |it, value| {
        store(&mut it.broker.limits.nesting.xml, value.number(4..=Nesting::MAX.xml))
    }),
    key(
        "max_consumers_per_connection",
        "1048576",
        "How many consumers and unacknowledged gets a connection may have",
        // An MQTT session has a consumer for each of its two queues.
        |it, value| store(&mut it.broker.limits.consumers, value.number(4..=MAX_COUNT)),
    ),
    key(
        "max_open_transactions",
        "",
        "How many transactions a connection may have open: 100 on STOMP and 65536 on JMS, unless set",
        |it, value| some(&mut it.broker.limits.open_transactions, value.number(1..=MAX_COUNT)),
    ),
    key("max_transaction_size", "256MiB", "Of the messages in all of them", |it, value| {
        store(&mut it.broker.limits.transaction_bytes, value.size(1..=1 << 30))
    }),
    key(
        "mqtt.max_topic_levels",
        "256",
        "How many levels a topic or filter may have. A dot starts one too",
        |it, value| store(&mut it.broker.limits.topic_levels, value.number(1..=1 << 16)),
    ),
    key("mqtt.max_subscriptions", "100000", "How many a session may have", |it, value| {
        store(&mut it.broker.limits.subscriptions, value.number(1..=MAX_COUNT))
    }),
    key("ums.max_sessions", "100000", "How many sids may be open", |it, value| {
        store(&mut it.ums.max_sids, value.number(1..=MAX_COUNT))
    }),
    key(
        "initial_frame_max",
        "131072",
        "The largest AMQP frame before the connection is tuned, which a token has to fit",
        |it, value| store(&mut it.amqp.initial_frame_max, value.size(4096..=1 << 20)),
    ),
    key("management.http.max_body_size", "64MiB", "Of a request to the API", |it, value| {
        store(&mut it.management.max_body_size, value.size(1..=1 << 30))
    }),
];
