//! The families that have a series for each queue, exchange, connection or channel.

use ferrymq_broker::{Broker, ConnectionInfo, SubjectCounts};
use ferrymq_catalog::ExchangeInfo;
use ferrymq_queue::QueueInfo;
use ferrymq_queue::Stat::{self, *};

use super::exposition::Group;
use crate::handlers::channels::Channel;

pub(super) struct Metric<T> {
    pub group: Group,
    pub name: &'static str,
    pub help: &'static str,
    /// An object that has no value, or none yet, is left out.
    pub value: fn(&T) -> Option<u64>,
    pub total: Total,
}

/// What `/metrics` gives in place of the series.
pub(super) enum Total {
    /// Their sum, which is left out while an object has no value.
    Sum,
    /// A counter's total since the start. A sum would fall when one of the objects goes.
    SinceStart(fn(&Broker) -> u64),
    Nothing,
}

const fn gauge<T>(
    group: Group,
    name: &'static str,
    help: &'static str,
    value: fn(&T) -> Option<u64>,
) -> Metric<T> {
    Metric { group, name, help, value, total: Total::Sum }
}

const fn counter<T>(
    group: Group,
    name: &'static str,
    help: &'static str,
    value: fn(&T) -> Option<u64>,
    total: fn(&Broker) -> u64,
) -> Metric<T> {
    Metric { group, name, help, value, total: Total::SinceStart(total) }
}

/// A counter of what the protocols count too.
macro_rules! traffic {
    ($group:ident, $name:literal, $stat:ident, $help:literal) => {
        counter($group, $name, $help, |it| Some(it.stats[$stat].value), |it| total(it, None, $stat))
    };
}

/// The same, for the one protocol that has channels.
macro_rules! on_channels {
    ($group:ident, $name:literal, $stat:ident, $help:literal) => {
        counter($group, $name, $help, |it| Some(it[$stat as usize]), |it| total(it, AMQP, $stat))
    };
}

const AMQP: Option<&str> = Some("amqp091");

/// `protocol` is a label, or `None` for all.
fn total(broker: &Broker, protocol: Option<&str>, stat: Stat) -> u64 {
    let protocols = broker.connections.traffic().into_iter();
    let meant = protocols.filter(|it| protocol.is_none_or(|label| it.label == label));
    meant.map(|it| it.total()[stat].value).sum()
}

/// The size of a queue's ready messages takes a while to learn after a restart.
fn if_measured(queue: &QueueInfo, bytes: u64) -> Option<u64> {
    (!queue.figures.is_unmeasured).then_some(bytes)
}

pub(super) const COARSE: Group = "queue_coarse_metrics";
pub(super) const CONSUMER_COUNT: Group = "queue_consumer_count";
pub(super) const FINE: Group = "queue_metrics";
const DELIVERY: Group = "queue_delivery_metrics";

#[rustfmt::skip]
pub(super) const OF_QUEUES: &[Metric<QueueInfo>] = &[
    gauge(COARSE, "queue_messages", "All messages", |it| Some(it.stats.depth().value)),
    gauge(COARSE, "queue_messages_ready", "Those that are ready", |it| Some(it.stats[Ready].value)),
    gauge(COARSE, "queue_messages_unacked", "Those that consumers hold", |it| Some(it.stats[Unacked].value)),
    gauge(CONSUMER_COUNT, "queue_consumers", "Consumers", |it| Some(it.figures.consumers.into())),
    gauge(FINE, "queue_consumer_capacity", "1 if a consumer has room", |it| Some(it.has_consumer_capacity().into())),
    gauge(FINE, "queue_consumer_utilisation", "The same", |it| Some(it.has_consumer_capacity().into())),
    gauge(FINE, "queue_process_memory_bytes", "Memory in use", |it| Some(it.figures.memory)),
    gauge(FINE, "queue_messages_bytes", "Size of all bodies", |it| if_measured(it, it.volume().bytes)),
    gauge(FINE, "queue_messages_ready_bytes", "Size of the ready ones", |it| if_measured(it, it.figures.ready_bytes)),
    gauge(FINE, "queue_messages_unacked_bytes", "Size of the held ones", |it| Some(it.figures.unacked_bytes)),
    gauge(FINE, "queue_messages_ram", "Messages in memory", |it| Some(it.in_memory().messages)),
    gauge(FINE, "queue_messages_ram_bytes", "Their size", |it| Some(it.in_memory().bytes)),
    gauge(FINE, "queue_messages_ready_ram", "Ready ones in memory", |it| Some(it.figures.ready_in_memory.messages)),
    gauge(FINE, "queue_messages_unacked_ram", "Held ones in memory", |it| Some(it.stats[Unacked].value)),
    gauge(FINE, "queue_messages_paged_out", "Messages only on disk", |it| Some(it.paged_out().messages)),
    gauge(FINE, "queue_messages_paged_out_bytes", "Their size", |it| if_measured(it, it.paged_out().bytes)),
    gauge(FINE, "queue_messages_persistent", "Messages that survive a restart", |it| Some(it.persistent().messages)),
    gauge(FINE, "queue_messages_persistent_bytes", "Their size", |it| if_measured(it, it.persistent().bytes)),
    Metric {
        total: Total::Nothing,
        ..gauge(FINE, "queue_head_message_timestamp", "The oldest message's timestamp", |it| it.figures.head_timestamp)
    },
    counter(
        "queue_exchange_metrics",
        "queue_exchange_messages_published_total",
        "Messages taken in",
        |it| Some(it.stats[Published].value),
        |it| it.context.totals.enqueued(),
    ),
    traffic!(DELIVERY, "queue_messages_delivered_ack_total", Delivered, "Deliveries that need an acknowledgement"),
    traffic!(DELIVERY, "queue_messages_delivered_total", DeliveredAutoAck, "Deliveries that need none"),
    traffic!(DELIVERY, "queue_get_ack_total", Fetched, "Gets that need an acknowledgement"),
    traffic!(DELIVERY, "queue_get_total", FetchedAutoAck, "Gets that need none"),
    traffic!(DELIVERY, "queue_get_empty_total", FetchedNothing, "Gets that found it empty"),
    traffic!(DELIVERY, "queue_messages_redelivered_total", Redelivered, "Deliveries that were not the first"),
    traffic!(DELIVERY, "queue_messages_acked_total", Acknowledged, "Acknowledgements"),
];

/// RabbitMQ gives this one the label `queue_vhost`.
pub(super) const INTO_QUEUES: &[Metric<QueueInfo>] = &[counter(
    "channel_queue_exchange_metrics",
    "queue_messages_published_total",
    "Messages taken in",
    |it| Some(it.stats[Published].value),
    |it| it.context.totals.enqueued(),
)];

const EXCHANGE: Group = "exchange_metrics";

#[rustfmt::skip]
pub(super) const OF_EXCHANGES: &[Metric<ExchangeInfo>] = &[
    traffic!(EXCHANGE, "exchange_messages_published_total", Published, "Messages published to it"),
    traffic!(EXCHANGE, "exchange_messages_confirmed_total", Confirmed, "Those that were confirmed"),
    traffic!(EXCHANGE, "exchange_messages_unroutable_returned_total", Returned, "Those that were returned"),
    traffic!(EXCHANGE, "exchange_messages_unroutable_dropped_total", Unroutable, "Those that found no queue and were dropped"),
];

const BYTES: Group = "connection_coarse_metrics";
const CONNECTION: Group = "connection_metrics";

pub(super) const OF_CONNECTIONS: &[Metric<ConnectionInfo>] = &[
    counter(
        BYTES,
        "connection_incoming_bytes_total",
        "Bytes received",
        |it| Some(it.total_bytes().received),
        |it| it.connections.bytes().received,
    ),
    counter(
        BYTES,
        "connection_outgoing_bytes_total",
        "Bytes sent",
        |it| Some(it.total_bytes().sent),
        |it| it.connections.bytes().sent,
    ),
    counter(
        CONNECTION,
        "connection_incoming_packets_total",
        "Reads that brought bytes",
        |it| Some(it.inbox.bytes.calls().received),
        |it| it.connections.socket_calls().received,
    ),
    counter(
        CONNECTION,
        "connection_outgoing_packets_total",
        "Writes",
        |it| Some(it.inbox.bytes.calls().sent),
        |it| it.connections.socket_calls().sent,
    ),
    gauge(CONNECTION, "connection_channels", "Open channels", |it| Some(it.channel_count() as u64)),
];

const CHANNEL: Group = "channel_metrics";

#[rustfmt::skip]
pub(super) const OF_CHANNELS: &[Metric<Channel>] = &[
    gauge(CHANNEL, "channel_consumers", "Consumers", |it| Some(it.consumers as u64)),
    gauge(CHANNEL, "channel_messages_unacked", "Messages that they hold", |it| Some(it.unacked as u64)),
    gauge(CHANNEL, "channel_messages_unconfirmed", "Messages yet to be confirmed", |it| Some(it.info.unconfirmed())),
    gauge(CHANNEL, "channel_messages_uncommitted", "Messages in a transaction", |it| Some(it.info.status.uncommitted_messages as u64)),
    gauge(CHANNEL, "channel_acks_uncommitted", "Settlements in a transaction", |it| Some(it.info.status.uncommitted_settlements as u64)),
    gauge(CHANNEL, "consumer_prefetch", "The prefetch count of each consumer", |it| Some(it.info.status.prefetch.into())),
    gauge(CHANNEL, "channel_prefetch", "That of all together", |it| Some(it.info.status.shared_prefetch.into())),
];

const TO_EXCHANGE: Group = "channel_exchange_metrics";
const FROM_QUEUE: Group = "channel_queue_metrics";

#[rustfmt::skip]
pub(super) const OF_CHANNELS_BY_EXCHANGE: &[Metric<SubjectCounts>] = &[
    on_channels!(TO_EXCHANGE, "channel_messages_published_total", Published, "Messages published"),
    on_channels!(TO_EXCHANGE, "channel_messages_confirmed_total", Confirmed, "Those that were confirmed"),
    on_channels!(TO_EXCHANGE, "channel_messages_unroutable_returned_total", Returned, "Those that were returned"),
    on_channels!(TO_EXCHANGE, "channel_messages_unroutable_dropped_total", Unroutable, "Those that found no queue and were dropped"),
];

#[rustfmt::skip]
pub(super) const OF_CHANNELS_BY_QUEUE: &[Metric<SubjectCounts>] = &[
    on_channels!(FROM_QUEUE, "channel_messages_delivered_ack_total", Delivered, "Deliveries that need an acknowledgement"),
    on_channels!(FROM_QUEUE, "channel_messages_delivered_total", DeliveredAutoAck, "Deliveries that need none"),
    on_channels!(FROM_QUEUE, "channel_get_ack_total", Fetched, "Gets that need an acknowledgement"),
    on_channels!(FROM_QUEUE, "channel_get_total", FetchedAutoAck, "Gets that need none"),
    on_channels!(FROM_QUEUE, "channel_get_empty_total", FetchedNothing, "Gets that found the queue empty"),
    on_channels!(FROM_QUEUE, "channel_messages_redelivered_total", Redelivered, "Deliveries that were not the first"),
    on_channels!(FROM_QUEUE, "channel_messages_acked_total", Acknowledged, "Acknowledgements"),
];
