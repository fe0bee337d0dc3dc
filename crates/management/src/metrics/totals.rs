//! The sums over all objects, which are read one at a time and not kept.

use std::collections::{BTreeMap, HashMap};

use ferrymq_broker::{Broker, ConnectionInfo};
use ferrymq_queue::QueueInfo;

use super::exposition::Exposition;
use super::families::{self, Metric, Total};
use crate::handlers::channels::{Channel, channels_of};

pub(super) struct Totals {
    queues: Sums<QueueInfo>,
    connections: Sums<ConnectionInfo>,
    channels: Sums<Channel>,
    /// The consumers of the queues that run here.
    consumers: u64,
    by_protocol: BTreeMap<&'static str, Clients>,
}

#[derive(Default)]
struct Clients {
    publishers: u64,
    consumers: u64,
}

impl Totals {
    pub(super) fn of(broker: &Broker) -> Self {
        let labels = broker.connections.traffic().into_iter().map(|it| it.label);
        let mut totals = Self {
            queues: Sums::new(families::OF_QUEUES),
            connections: Sums::new(families::OF_CONNECTIONS),
            channels: Sums::new(families::OF_CHANNELS),
            consumers: 0,
            by_protocol: labels.map(|label| (label, Clients::default())).collect(),
        };
        let mut protocols = HashMap::new();
        for connection in broker.connections.iter() {
            totals.connections.add(&connection);
            let label = connection.protocol.label;
            protocols.insert(connection.serial(), label);
            let clients = totals.by_protocol.entry(label).or_default();
            clients.publishers += u64::from(connection.has_published());
        }
        for vhost in broker.catalog.vhosts() {
            for queue in broker.catalog.iter_queues(&vhost.name).filter(|it| it.is_here) {
                totals.queues.add(&queue);
                totals.consumers += u64::from(queue.figures.consumers);
            }
            for consumer in broker.catalog.iter_consumers(&vhost.name).filter(|it| it.is_active) {
                if let Some(label) = consumer.connection.and_then(|it| protocols.get(&it)) {
                    totals.by_protocol.entry(label).or_default().consumers += 1;
                }
            }
        }
        for channel in channels_of(broker, broker.connections.iter()) {
            totals.channels.add(&channel);
        }
        totals
    }

    pub(super) fn expose_counts(&self, out: &mut Exposition) {
        for (name, count, help) in [
            ("connections", self.connections.count, "Open connections"),
            ("channels", self.channels.count, "Open channels"),
            ("consumers", self.consumers, "Consumers"),
            ("queues", self.queues.count, "Queues"),
        ] {
            out.family(name, help).only(count);
        }
        let mut by_protocol = |name, help, count: fn(&Clients) -> u64| {
            let mut family = out.family(name, help);
            for (label, clients) in &self.by_protocol {
                family.sample(&[("protocol", label)], count(clients));
            }
        };
        by_protocol("global_consumers", "Consumers", |it| it.consumers);
        by_protocol("global_publishers", "Connections that have published", |it| it.publishers);
    }

    pub(super) fn expose_sums(&self, broker: &Broker, out: &mut Exposition) {
        self.queues.expose(broker, out);
        self.connections.expose(broker, out);
        self.channels.expose(broker, out);
        // These have only counters, whose totals need no object.
        Sums::new(families::INTO_QUEUES).expose(broker, out);
        Sums::new(families::OF_EXCHANGES).expose(broker, out);
        Sums::new(families::OF_CHANNELS_BY_EXCHANGE).expose(broker, out);
        Sums::new(families::OF_CHANNELS_BY_QUEUE).expose(broker, out);
    }
}

struct Sums<T: 'static> {
    count: u64,
    /// Each metric with its sum, which is `None` once an object had no value.
    sums: Vec<(&'static Metric<T>, Option<u64>)>,
}

impl<T> Sums<T> {
    fn new(metrics: &'static [Metric<T>]) -> Self {
        Self { count: 0, sums: metrics.iter().map(|metric| (metric, Some(0))).collect() }
    }

    fn add(&mut self, object: &T) {
        self.count += 1;
        for (metric, sum) in self.sums.iter_mut().filter(|it| matches!(it.0.total, Total::Sum)) {
            *sum = sum.zip((metric.value)(object)).map(|(sum, value)| sum + value);
        }
    }

    fn expose(&self, broker: &Broker, out: &mut Exposition) {
        for (metric, sum) in &self.sums {
            let total = match metric.total {
                Total::Sum => *sum,
                Total::SinceStart(total) => Some(total(broker)),
                Total::Nothing => None,
            };
            if let Some(total) = total {
                out.family(metric.name, metric.help).only(total);
            }
        }
    }
}
