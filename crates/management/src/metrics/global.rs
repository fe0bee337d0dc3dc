//! RabbitMQ's global counters: messages by protocol and by type of queue, since the start.

use ferrymq_broker::{Broker, SIZE_BOUNDS};
use ferrymq_queue::Stat::{self, *};
use ferrymq_queue::{DeadLetterStrategy, QueueType, Stats};

use super::exposition::Exposition;

/// The name between `global_messages_` and `_total`, and what it counts.
type Counter = (&'static str, Stat, &'static str);

const OF_PUBLISHERS: [Counter; 6] = [
    ("received", Published, "Messages from publishers"),
    ("received_confirm", Answered, "Messages whose publishers ask to be told that they are safe"),
    ("confirmed", Confirmed, "Messages whose publishers are told that they are safe"),
    ("routed", Routed, "Messages that found a queue"),
    ("unroutable_dropped", Unroutable, "Messages that found no queue and were dropped"),
    ("unroutable_returned", Returned, "Messages that found no queue and were returned"),
];
const OF_CONSUMERS: [Counter; 7] = [
    ("delivered_consume_manual_ack", Delivered, "Deliveries that need an acknowledgement"),
    ("delivered_consume_auto_ack", DeliveredAutoAck, "Deliveries that need none"),
    ("delivered_get_manual_ack", Fetched, "Gets that need an acknowledgement"),
    ("delivered_get_auto_ack", FetchedAutoAck, "Gets that need none"),
    ("get_empty", FetchedNothing, "Gets that found the queue empty"),
    ("redelivered", Redelivered, "Deliveries that were not the first"),
    ("acknowledged", Acknowledged, "Messages that consumers have acknowledged"),
];
const DEAD_LETTERS: [Counter; 4] = [
    ("dead_lettered_rejected", Rejected, "Messages that consumers have rejected"),
    ("dead_lettered_expired", Expired, "Messages that have expired"),
    ("dead_lettered_maxlen", Overflowed, "Messages pushed out of full queues"),
    ("dead_lettered_delivery_limit", OverDeliveryLimit, "Messages delivered too often"),
];
/// The kinds of queue that can have dead letters.
const DEAD_LETTER_SOURCES: [(QueueType, DeadLetterStrategy, &str); 5] = [
    (QueueType::Classic, DeadLetterStrategy::Disabled, "disabled"),
    (QueueType::Classic, DeadLetterStrategy::AtMostOnce, "at_most_once"),
    (QueueType::Quorum, DeadLetterStrategy::Disabled, "disabled"),
    (QueueType::Quorum, DeadLetterStrategy::AtMostOnce, "at_most_once"),
    (QueueType::Quorum, DeadLetterStrategy::AtLeastOnce, "at_least_once"),
];

pub(super) fn expose(broker: &Broker, out: &mut Exposition) {
    let full = |name| format!("global_messages_{name}_total");
    let protocols = broker.connections.traffic();
    for (name, stat, help) in OF_PUBLISHERS {
        let mut family = out.family(&full(name), help);
        for it in &protocols {
            family.sample(&[("protocol", it.label)], it.of_publishers[stat].value);
        }
    }
    let mut of_consumers = |name, help, value: &dyn Fn(&Stats) -> u64| {
        let mut family = out.family(&full(name), help);
        for it in &protocols {
            for (kind, stats) in QueueType::ALL.iter().zip(&it.of_consumers) {
                let labels = [("protocol", it.label), ("queue_type", kind.erlang_module())];
                family.sample(&labels, value(stats));
            }
        }
    };
    for (name, stat, help) in OF_CONSUMERS {
        of_consumers(name, help, &|it| it[stat].value);
    }
    of_consumers("delivered", "Deliveries and gets", &|it| it.deliver_get().value);

    let mut sizes = out.histogram("message_size_bytes", "The bodies of published messages");
    for it in &protocols {
        sizes.buckets(("protocol", it.label), &SIZE_BOUNDS, &it.sizes.classes, it.sizes.bytes);
    }

    let losses = |stat| {
        DEAD_LETTER_SOURCES.map(|(kind, strategy, name)| {
            let labels = [("queue_type", kind.erlang_module()), ("dead_letter_strategy", name)];
            (labels, broker.context.totals.losses(kind, strategy, stat))
        })
    };
    for (name, stat, help) in DEAD_LETTERS {
        let mut family = out.family(&full(name), help);
        losses(stat).iter().for_each(|(labels, count)| family.sample(labels, *count));
    }
    let help = "QoS 0 messages dropped for subscribers that were not reading";
    let dropped = losses(DroppedWhenStalled).iter().map(|(_, count)| count).sum();
    out.family(&full("dropped_qos0"), help).only(dropped);
}
