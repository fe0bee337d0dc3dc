//! The metrics of queues, exchanges and connections: for each, or summed.

use std::borrow::Cow;
use std::sync::Arc;

use ferrymq_broker::{Broker, ConnectionInfo};
use ferrymq_catalog::ExchangeInfo;
use ferrymq_queue::Stat::{self, *};
use ferrymq_queue::{QueueInfo, Stats};

use super::exposition::Exposition;
use super::labels::without_client_id;
use crate::call::ApiCall;

/// RabbitMQ's name for a group of metrics, by which `/metrics/detailed` is asked for it.
type Group = &'static str;

struct Metric<T> {
    group: Group,
    name: &'static str,
    help: &'static str,
    value: fn(&T) -> u64,
    /// A counter's total since the start. A sum over the objects would fall when one of them goes.
    total: Option<fn(&Broker) -> u64>,
    /// A value that is not known yet is left out, and so is its sum.
    is_known: fn(&T) -> bool,
}

const fn gauge<T>(
    group: Group,
    name: &'static str,
    help: &'static str,
    value: fn(&T) -> u64,
) -> Metric<T> {
    Metric { group, name, help, value, total: None, is_known: |_| true }
}

const fn counter<T>(
    group: Group,
    name: &'static str,
    help: &'static str,
    value: fn(&T) -> u64,
    total: fn(&Broker) -> u64,
) -> Metric<T> {
    Metric { group, name, help, value, total: Some(total), is_known: |_| true }
}

/// A gauge of the size of a queue's ready messages, which takes a while to learn after a restart.
const fn size(
    name: &'static str,
    help: &'static str,
    value: fn(&QueueInfo) -> u64,
) -> Metric<QueueInfo> {
    Metric { is_known: |queue| queue.is_measured, ..gauge(FINE, name, help, value) }
}

fn figure(queue: &QueueInfo, figure: Stat) -> u64 {
    queue.stats[figure].value
}

fn on_all_protocols(broker: &Broker, figure: Stat) -> u64 {
    broker.connections.traffic().iter().map(|(_, stats)| stats[figure].value).sum()
}

/// A counter of what queues hand out, which each protocol counts too.
macro_rules! delivery {
    ($name:literal, $figure:ident, $help:literal) => {
        counter(
            "queue_delivery_metrics",
            $name,
            $help,
            |queue| figure(queue, $figure),
            |broker| on_all_protocols(broker, $figure),
        )
    };
}

const COARSE: Group = "queue_coarse_metrics";
const FINE: Group = "queue_metrics";

const OF_QUEUES: [Metric<QueueInfo>; 16] = [
    gauge(COARSE, "queue_messages", "Messages, ready or held", |it| {
        figure(it, Ready) + figure(it, Unacked)
    }),
    gauge(COARSE, "queue_messages_ready", "Messages that are ready", |it| figure(it, Ready)),
    gauge(COARSE, "queue_messages_unacked", "Messages that consumers hold", |it| {
        figure(it, Unacked)
    }),
    gauge("queue_consumer_count", "queue_consumers", "Consumers", |it| it.consumers.into()),
    gauge(FINE, "queue_process_memory_bytes", "Memory in use", |it| it.memory),
    size("queue_messages_bytes", "Size of all bodies", |it| it.ready_bytes + it.unacked_bytes),
    size("queue_messages_ready_bytes", "Size of those that are ready", |it| it.ready_bytes),
    gauge(FINE, "queue_messages_unacked_bytes", "Size of those that are held", |it| {
        it.unacked_bytes
    }),
    counter(
        "channel_queue_exchange_metrics",
        "queue_messages_published_total",
        "Messages taken in",
        |it| figure(it, Published),
        |broker| queue_totals(broker)[Published].value,
    ),
    delivery!(
        "queue_messages_delivered_ack_total",
        Delivered,
        "Deliveries that need an acknowledgement"
    ),
    delivery!("queue_messages_delivered_total", DeliveredAutoAck, "Deliveries that need none"),
    delivery!("queue_get_ack_total", Fetched, "Gets that need an acknowledgement"),
    delivery!("queue_get_total", FetchedAutoAck, "Gets that need none"),
    delivery!("queue_get_empty_total", FetchedNothing, "Gets that found it empty"),
    delivery!(
        "queue_messages_redelivered_total",
        Redelivered,
        "Deliveries that were not the first"
    ),
    delivery!("queue_messages_acked_total", Acknowledged, "Acknowledgements"),
];

const OF_EXCHANGES: [Metric<ExchangeInfo>; 1] = [counter(
    "exchange_metrics",
    "exchange_messages_published_total",
    "Messages published to it",
    |it| it.published.value,
    |broker| on_all_protocols(broker, Published),
)];

const OF_CONNECTIONS: [Metric<ConnectionInfo>; 3] = [
    counter(
        "connection_coarse_metrics",
        "connection_incoming_bytes_total",
        "Bytes received",
        |it| it.total_bytes().received,
        |broker| broker.connections.bytes().received,
    ),
    counter(
        "connection_coarse_metrics",
        "connection_outgoing_bytes_total",
        "Bytes sent",
        |it| it.total_bytes().sent,
        |broker| broker.connections.bytes().sent,
    ),
    gauge("connection_metrics", "connection_channels", "Open channels", |it| {
        it.channel_count() as u64
    }),
];

/// The counts of all queues, also of those that are gone.
pub(super) fn queue_totals(broker: &Broker) -> Stats {
    Stats(broker.context.queue_totals.read(broker.now()))
}

pub(super) struct Objects {
    queues: Vec<QueueInfo>,
    exchanges: Vec<(Arc<str>, ExchangeInfo)>,
    connections: Vec<Arc<ConnectionInfo>>,
}

impl Objects {
    pub(super) fn of(call: &ApiCall, is_wanted: impl Fn(&str) -> bool) -> Self {
        let broker = call.broker();
        let vhosts: Vec<_> = broker
            .catalog
            .vhosts()
            .into_iter()
            .map(|it| it.name)
            .filter(|it| is_wanted(it))
            .collect();
        let exchanges = |vhost: &Arc<str>| {
            broker
                .catalog
                .exchanges(vhost)
                .into_iter()
                .map(|it| (vhost.clone(), it))
                .collect::<Vec<_>>()
        };
        let connections =
            broker.connections.iter().filter(|connection| is_wanted(&connection.vhost));
        let queues = vhosts.iter().flat_map(|vhost| broker.catalog.queues(vhost));
        Self {
            queues: queues.filter(|queue| queue.is_here).collect(),
            exchanges: vhosts.iter().flat_map(exchanges).collect(),
            connections: connections.collect(),
        }
    }

    pub(super) fn expose_each(
        &self,
        call: &ApiCall,
        is_wanted: impl Fn(Group) -> bool,
        out: &mut Exposition,
    ) {
        let is_anonymous = !call.principal.is_account() && !call.principal.has_token();
        let queues = self.queues.iter().map(|it| {
            let name = if is_anonymous { without_client_id(&it.name) } else { (*it.name).into() };
            (&*it.vhost, name, it)
        });
        let exchanges = self.exchanges.iter().map(|(vhost, it)| (&**vhost, (*it.name).into(), it));
        let connections =
            self.connections.iter().map(|it| (&*it.vhost, it.serial().to_string().into(), &**it));
        expose_each(&OF_QUEUES, "queue", queues, &is_wanted, out);
        expose_each(&OF_EXCHANGES, "exchange", exchanges, &is_wanted, out);
        // RabbitMQ labels connections as channels too.
        expose_each(&OF_CONNECTIONS, "channel", connections, &is_wanted, out);
    }
}

/// The sums over all objects, which are read one at a time and not kept.
pub(super) struct Totals {
    queues: Sums<QueueInfo>,
    connections: Sums<ConnectionInfo>,
    channels: u64,
    consumers: u64,
    publishers: u64,
}

impl Totals {
    pub(super) fn of(broker: &Broker) -> Self {
        let mut totals = Self {
            queues: Sums::new(&OF_QUEUES),
            connections: Sums::new(&OF_CONNECTIONS),
            channels: 0,
            consumers: 0,
            publishers: 0,
        };
        for vhost in broker.catalog.vhosts() {
            for queue in broker.catalog.iter_queues(&vhost.name).filter(|it| it.is_here) {
                totals.queues.add(&queue);
                totals.consumers += u64::from(queue.consumers);
            }
        }
        for connection in broker.connections.iter() {
            totals.connections.add(&connection);
            totals.channels += connection.channel_count() as u64;
            totals.publishers += u64::from(connection.has_published());
        }
        totals
    }

    pub(super) fn expose_counts(&self, out: &mut Exposition) {
        for (name, count, help) in [
            ("connections", self.connections.count, "Open connections"),
            ("channels", self.channels, "Open channels"),
            ("consumers", self.consumers, "Consumers"),
            ("global_consumers", self.consumers, "Consumers"),
            ("global_publishers", self.publishers, "Open connections that have published"),
            ("queues", self.queues.count, "Queues"),
        ] {
            out.family(name, help).sample(&[], count);
        }
    }

    pub(super) fn expose_sums(&self, broker: &Broker, out: &mut Exposition) {
        self.queues.expose(broker, out);
        // Exchanges have only counters, whose totals need no object.
        Sums::new(&OF_EXCHANGES).expose(broker, out);
        self.connections.expose(broker, out);
    }
}

struct Sums<T: 'static> {
    count: u64,
    /// Each metric with its sum, which is `None` once a value was not known.
    sums: Vec<(&'static Metric<T>, Option<u64>)>,
}

impl<T> Sums<T> {
    fn new(metrics: &'static [Metric<T>]) -> Self {
        Self { count: 0, sums: metrics.iter().map(|metric| (metric, Some(0))).collect() }
    }

    fn add(&mut self, object: &T) {
        self.count += 1;
        for (metric, sum) in self.sums.iter_mut().filter(|(metric, _)| metric.total.is_none()) {
            *sum = sum.filter(|_| (metric.is_known)(object)).map(|it| it + (metric.value)(object));
        }
    }

    fn expose(&self, broker: &Broker, out: &mut Exposition) {
        for (metric, sum) in &self.sums {
            if let Some(sum) = metric.total.map(|total| total(broker)).or(*sum) {
                out.family(metric.name, metric.help).sample(&[], sum);
            }
        }
    }
}

/// Each object comes with its virtual host, and with its value of `label`.
fn expose_each<'a, T: 'a>(
    metrics: &[Metric<T>],
    label: &str,
    objects: impl Iterator<Item = (&'a str, Cow<'a, str>, &'a T)>,
    is_wanted: impl Fn(Group) -> bool,
    out: &mut Exposition,
) {
    let objects: Vec<_> = objects.collect();
    for metric in metrics.iter().filter(|metric| is_wanted(metric.group)) {
        let mut family = out.family(metric.name, metric.help);
        for (vhost, name, object) in objects.iter().filter(|(.., it)| (metric.is_known)(it)) {
            family.sample(&[("vhost", vhost), (label, name)], (metric.value)(object));
        }
    }
}
