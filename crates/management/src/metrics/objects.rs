//! A series for each queue, exchange, connection and channel.

use std::borrow::Borrow;
use std::sync::Arc;

use ferrymq_broker::{Broker, ConnectionInfo, Subject};
use ferrymq_catalog::DIRECT_REPLY_TO;
use ferrymq_queue::QueueInfo;

use super::exposition::{Exposition, Group};
use super::families::{self, COARSE, CONSUMER_COUNT, FINE, Metric};
use super::labels::without_client_id;
use crate::call::ApiCall;
use crate::handlers::channels::channels_of;

type Labels = Vec<(&'static str, Arc<str>)>;

pub(super) struct Objects<'a> {
    pub call: &'a ApiCall,
    /// These are sorted.
    pub vhosts: Vec<Arc<str>>,
    pub is_wanted: &'a dyn Fn(Group) -> bool,
}

impl Objects<'_> {
    pub(super) fn expose(&self, out: &mut Exposition) {
        self.expose_queues(out);
        let catalog = &self.broker().catalog;
        let exchanges = self.vhosts.iter().flat_map(|vhost| {
            let exchanges = catalog.exchanges(vhost).into_iter();
            exchanges.map(|it| (vec![("vhost", vhost.clone()), ("exchange", it.name.clone())], it))
        });
        self.expose_each(families::OF_EXCHANGES, &exchanges.collect::<Vec<_>>(), out);

        let connections = self.broker().connections.iter();
        let connections: Vec<_> =
            connections.filter(|it| self.vhosts.binary_search(&it.vhost).is_ok()).collect();
        // RabbitMQ labels connections as channels too.
        let labelled = connections.iter().map(|it| {
            (vec![("vhost", it.vhost.clone()), ("channel", it.serial().to_string().into())], &**it)
        });
        self.expose_each(families::OF_CONNECTIONS, &labelled.collect::<Vec<_>>(), out);
        self.expose_channels(connections, out);
    }

    /// What every node of a cluster says alike.
    pub(super) fn expose_definitions(&self, out: &mut Exposition) {
        if (self.is_wanted)("vhost_status") {
            let mut family = out.family("vhost_status", "1 for each virtual host");
            self.vhosts.iter().for_each(|vhost| family.sample(&[("vhost", vhost)], 1));
        }
        let mut of_exchanges = |group, name, help, value: fn(usize) -> u64| {
            if !(self.is_wanted)(group) {
                return;
            }
            let mut family = out.family(name, help);
            for vhost in &self.vhosts {
                for it in self.broker().catalog.exchanges(vhost) {
                    let kind = it.spec.kind.name();
                    let labels = [("vhost", &**vhost), ("exchange", &it.name), ("type", kind)];
                    family.sample(&labels, value(it.bindings));
                }
            }
        };
        of_exchanges("exchange_bindings", "exchange_bindings", "Its bindings", |it| it as u64);
        of_exchanges("exchange_names", "exchange_name", "1 for each exchange", |_| 1);
    }

    fn expose_queues(&self, out: &mut Exposition) {
        let queues = self.vhosts.iter().flat_map(|vhost| self.broker().catalog.queues(vhost));
        let label = |queue: QueueInfo| {
            (vec![("vhost", queue.vhost.clone()), ("queue", self.queue_label(&queue.name))], queue)
        };
        let mut queues: Vec<_> = queues.filter(|it| it.is_here).map(label).collect();
        self.expose_each(families::OF_QUEUES, &queues, out);
        if [COARSE, CONSUMER_COUNT, FINE].into_iter().any(self.is_wanted) {
            let mut family = out.family("queue_info", "1 for each queue that runs here");
            for (labels, queue) in &queues {
                let kind = queue.spec.queue_type().erlang_module();
                let more = [("queue_type", kind.into()), ("membership", "leader".into())];
                family.sample(&[labels, &more[..]].concat(), 1);
            }
        }
        for (labels, queue) in &mut queues {
            labels.push(("queue_vhost", queue.vhost.clone()));
        }
        self.expose_each(families::INTO_QUEUES, &queues, out);
    }

    fn expose_channels(&self, connections: Vec<Arc<ConnectionInfo>>, out: &mut Exposition) {
        let catalog = &self.broker().catalog;
        let (mut channels, mut by_exchange, mut by_queue) = (Vec::new(), Vec::new(), Vec::new());
        for channel in channels_of(self.broker(), connections) {
            let (vhost, number) = (&channel.connection.vhost, channel.info.number);
            let name = format!("{}.{number}", channel.connection.serial());
            let labels: Labels = vec![("vhost", vhost.clone()), ("channel", name.into())];
            let exists = |subject: &Subject| match subject {
                Subject::Exchange(Some(name)) => catalog.has_exchange(vhost, name),
                // The name of a queue for direct replies is its secret.
                Subject::Queue(Some(name)) => {
                    !name.starts_with(DIRECT_REPLY_TO) && catalog.has_queue(vhost, name)
                }
                Subject::Exchange(None) | Subject::Queue(None) => true,
            };
            for (subject, counts) in channel.connection.counts_by_subject(number, exists) {
                let (series, label) = match subject {
                    Subject::Exchange(name) => (&mut by_exchange, name.map(|it| ("exchange", it))),
                    Subject::Queue(name) => {
                        (&mut by_queue, name.map(|it| ("queue", self.queue_label(&it))))
                    }
                };
                series.push((labels.iter().cloned().chain(label).collect(), counts));
            }
            channels.push((labels, channel));
        }
        self.expose_each(families::OF_CHANNELS, &channels, out);
        self.expose_each(families::OF_CHANNELS_BY_EXCHANGE, &by_exchange, out);
        self.expose_each(families::OF_CHANNELS_BY_QUEUE, &by_queue, out);
    }

    fn expose_each<T>(
        &self,
        metrics: &[Metric<T>],
        objects: &[(Labels, impl Borrow<T>)],
        out: &mut Exposition,
    ) {
        for metric in metrics.iter().filter(|metric| (self.is_wanted)(metric.group)) {
            let mut family = out.family(metric.name, metric.help);
            for (labels, object) in objects {
                if let Some(value) = (metric.value)(object.borrow()) {
                    family.sample(labels, value);
                }
            }
        }
    }

    fn queue_label(&self, name: &Arc<str>) -> Arc<str> {
        // A scrape that needs no login runs as the operator.
        if self.call.principal.is_unlimited() {
            without_client_id(name).into()
        } else {
            name.clone()
        }
    }

    fn broker(&self) -> &Broker {
        self.call.broker()
    }
}
