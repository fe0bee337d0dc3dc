//! The metrics of queues, exchanges and connections: for each, or summed.

use std::sync::Arc;

use ferrymq_broker::Figure::{self, *};
use ferrymq_broker::{ExchangeFacts, Member, QueueFacts, Timestamp};

use super::exposition::Exposition;
use crate::call::Call;

/// RabbitMQ's name for a group of metrics, by which `/metrics/detailed` is asked for it.
type Group = &'static str;
type Metric<T> = (Group, &'static str, fn(&T) -> u64, &'static str);

fn figure(queue: &QueueFacts, figure: Figure) -> u64 {
    queue.figures[figure].value
}

const COARSE: Group = "queue_coarse_metrics";
const FINE: Group = "queue_metrics";
const DELIVERY: Group = "queue_delivery_metrics";

const OF_QUEUES: [Metric<QueueFacts>; 16] = [
    (
        COARSE,
        "queue_messages",
        |it| figure(it, Ready) + figure(it, Unacknowledged),
        "Messages, ready or held",
    ),
    (COARSE, "queue_messages_ready", |it| figure(it, Ready), "Messages that are ready"),
    (
        COARSE,
        "queue_messages_unacked",
        |it| figure(it, Unacknowledged),
        "Messages that consumers hold",
    ),
    ("queue_consumer_count", "queue_consumers", |it| it.consumers.into(), "Consumers"),
    (FINE, "queue_process_memory_bytes", |it| it.memory, "Memory in use"),
    (
        FINE,
        "queue_messages_bytes",
        |it| it.ready_bytes + it.unacknowledged_bytes,
        "Size of all bodies",
    ),
    (FINE, "queue_messages_ready_bytes", |it| it.ready_bytes, "Size of those that are ready"),
    (
        FINE,
        "queue_messages_unacked_bytes",
        |it| it.unacknowledged_bytes,
        "Size of those that are held",
    ),
    (
        "channel_queue_exchange_metrics",
        "queue_messages_published_total",
        |it| figure(it, Published),
        "Messages taken in",
    ),
    (
        DELIVERY,
        "queue_messages_delivered_ack_total",
        |it| figure(it, Delivered),
        "Deliveries that need an acknowledgement",
    ),
    (
        DELIVERY,
        "queue_messages_delivered_total",
        |it| figure(it, DeliveredAutoAck),
        "Deliveries that need none",
    ),
    (
        DELIVERY,
        "queue_get_ack_total",
        |it| figure(it, Fetched),
        "Gets that need an acknowledgement",
    ),
    (DELIVERY, "queue_get_total", |it| figure(it, FetchedAutoAck), "Gets that need none"),
    (
        DELIVERY,
        "queue_get_empty_total",
        |it| figure(it, FetchedNothing),
        "Gets that found it empty",
    ),
    (
        DELIVERY,
        "queue_messages_redelivered_total",
        |it| figure(it, Redelivered),
        "Deliveries that were not the first",
    ),
    (DELIVERY, "queue_messages_acked_total", |it| figure(it, Acknowledged), "Acknowledgements"),
];

const OF_EXCHANGES: [Metric<ExchangeFacts>; 1] = [(
    "exchange_metrics",
    "exchange_messages_published_total",
    |it| it.published.value,
    "Messages published to it",
)];

const OF_CONNECTIONS: [Metric<Member>; 3] = [
    (
        "connection_coarse_metrics",
        "connection_incoming_bytes_total",
        |it| octets(it)[0],
        "Bytes received",
    ),
    (
        "connection_coarse_metrics",
        "connection_outgoing_bytes_total",
        |it| octets(it)[1],
        "Bytes sent",
    ),
    ("connection_metrics", "connection_channels", |it| it.channels().len() as u64, "Open channels"),
];

/// Only their rates depend on the time.
fn octets(member: &Member) -> [u64; 2] {
    member.octets(Timestamp::default()).map(|reading| reading.value)
}

pub(super) struct Objects {
    queues: Vec<QueueFacts>,
    exchanges: Vec<(Arc<str>, ExchangeFacts)>,
    members: Vec<(String, Arc<Member>)>,
}

impl Objects {
    pub(super) fn of(call: &Call, is_wanted: impl Fn(&str) -> bool) -> Self {
        let broker = call.broker();
        let vhosts: Vec<_> =
            broker.vhosts().into_iter().map(|it| it.name).filter(|it| is_wanted(it)).collect();
        let exchanges = |vhost: &Arc<str>| {
            broker.exchanges(vhost).into_iter().map(|it| (vhost.clone(), it)).collect::<Vec<_>>()
        };
        let members = broker.members().into_iter().filter(|member| is_wanted(&member.vhost));
        let queues = vhosts.iter().flat_map(|vhost| broker.queues(vhost));
        Self {
            queues: queues.filter(|queue| queue.is_here).collect(),
            exchanges: vhosts.iter().flat_map(exchanges).collect(),
            members: members.map(|member| (member.name(), member)).collect(),
        }
    }

    pub(super) fn totals(&self, out: &mut Exposition) {
        let channels = self.members.iter().map(|(_, member)| member.channels().len()).sum();
        let consumers = self.queues.iter().map(|queue| queue.consumers as usize).sum();
        let publishers = self.members.iter().filter(|(_, member)| member.has_published()).count();
        for (name, count, help) in [
            ("connections", self.members.len(), "Open connections"),
            ("channels", channels, "Open channels"),
            ("consumers", consumers, "Consumers"),
            ("global_consumers", consumers, "Consumers"),
            ("global_publishers", publishers, "Open connections that have published"),
            ("queues", self.queues.len(), "Queues"),
        ] {
            out.family(name, help).sample(&[], count as u64);
        }
    }

    pub(super) fn expose(
        &self,
        per_object: bool,
        is_wanted: impl Fn(Group) -> bool,
        out: &mut Exposition,
    ) {
        let queues =
            self.queues.iter().map(|it| ([("vhost", &*it.vhost), ("queue", &*it.name)], it));
        let exchanges = self
            .exchanges
            .iter()
            .map(|(vhost, it)| ([("vhost", &**vhost), ("exchange", &*it.name)], it));
        let members = self
            .members
            .iter()
            .map(|(name, it)| ([("vhost", &*it.vhost), ("channel", &**name)], &**it));
        expose(&OF_QUEUES, queues, per_object, &is_wanted, out);
        expose(&OF_EXCHANGES, exchanges, per_object, &is_wanted, out);
        expose(&OF_CONNECTIONS, members, per_object, &is_wanted, out);
    }
}

fn expose<'a, T: 'a>(
    metrics: &[Metric<T>],
    objects: impl Iterator<Item = ([(&'a str, &'a str); 2], &'a T)> + Clone,
    per_object: bool,
    is_wanted: impl Fn(Group) -> bool,
    out: &mut Exposition,
) {
    for (_, name, value, help) in metrics.iter().filter(|(group, ..)| is_wanted(group)) {
        let mut family = out.family(name, help);
        if per_object {
            objects.clone().for_each(|(labels, object)| family.sample(&labels, value(object)));
        } else {
            family.sample(&[], objects.clone().map(|(_, object)| value(object)).sum());
        }
    }
}
