//! Tells `amq.rabbitmq.event` of connections and queues that come and go.
//!
//! Each virtual host hears of its own, so that nobody learns of another's by being let into one.

use std::iter;
use std::sync::Arc;

use ferrymq_catalog::{Definitions, EVENT_EXCHANGE, TapWriter};
use ferrymq_message::{Message, MessageParts, Properties, TableBuf, Timestamp, Value};
use ferrymq_queue::{EnqueueOptions, QueueIdentity, Queues};

use crate::batch::Batch;
use crate::connections::info::ConnectionInfo;
use crate::core::Core;
use crate::settings::Settings;

pub(crate) struct Event {
    /// The virtual hosts in which something is bound to the exchange, or watches it.
    vhosts: Vec<Arc<str>>,
    key: &'static str,
    headers: TableBuf,
}

impl Event {
    /// An event, or `None` at no further cost if nobody listens.
    pub(crate) fn new(
        settings: &Settings,
        definitions: &Definitions,
        vhost: &str,
        key: &'static str,
        describe: impl FnOnce() -> TableBuf,
    ) -> Option<Self> {
        let central = settings.event_vhost.as_deref().filter(|it| *it != vhost);
        let vhosts: Vec<_> = iter::once(vhost)
            .chain(central)
            .filter_map(|name| definitions.vhosts.get(name))
            .filter(|it| {
                it.exchanges.get(EVENT_EXCHANGE).is_some_and(|it| it.bindings > 0)
                    || it.taps.iter().any(|tap| tap.is_on(EVENT_EXCHANGE))
            })
            .map(|it| it.name.clone())
            .collect();
        (!vhosts.is_empty()).then(|| {
            let mut headers = describe();
            headers.push("vhost", Value::text(vhost));
            Self { vhosts, key, headers }
        })
    }

    /// Routes the event. The catalogue must not be locked.
    pub(crate) fn publish(self, core: &Core) {
        let now = core.now();
        let message = message(self.key, self.headers, now);
        let mut batch = Batch::default();
        for vhost in self.vhosts {
            if let Ok(found) = core.catalog.find_queues(&vhost, EVENT_EXCHANGE, &message, None) {
                if !found.missing.is_empty()
                    && batch.retry_if_unreachable(&found, &vhost, EVENT_EXCHANGE, &message, now)
                {
                    continue;
                }
                found.copy_to_taps(&mut TapWriter::new("event"), &message, now);
                batch.queues.push(
                    &Queues::new(found.queues),
                    message.clone(),
                    EnqueueOptions::default(),
                );
            }
        }
        // Only entries and settlements make a batch go in stages, and this has neither.
        drop(batch.apply(core, now));
    }
}

fn message(key: &str, mut headers: TableBuf, now: Timestamp) -> Message {
    headers.push("timestamp_in_ms", Value::Integer(now.0.cast_signed()));
    let properties = Properties {
        headers: Some(headers.as_table()),
        delivery_mode: Some(Properties::PERSISTENT),
        timestamp: Some(now.as_secs()),
        ..Properties::default()
    };
    Message::new(&MessageParts {
        persistent: true,
        published: now,
        exchange: EVENT_EXCHANGE.as_bytes(),
        key: key.as_bytes(),
        properties: &properties.to_vec(),
        ..MessageParts::default()
    })
}

pub(crate) fn describe_queue(queue: &QueueIdentity) -> TableBuf {
    TableBuf::from_iter([
        ("name", Value::text(&queue.name)),
        ("type", Value::text(queue.spec.queue_type().name())),
        ("durable", Value::Bool(queue.spec.durable)),
        ("auto_delete", Value::Bool(queue.spec.auto_delete)),
        ("exclusive", Value::Bool(queue.spec.exclusive)),
        ("arguments", Value::Table(queue.spec.arguments.as_table())),
    ])
}

pub(crate) fn describe_connection(connection: &ConnectionInfo) -> TableBuf {
    let name = connection.name();
    let protocol = connection.protocol_name();
    let [host, peer_host] =
        [connection.listener(), connection.address()].map(|it| it.ip().to_string());
    let mut headers = TableBuf::from_iter([
        ("name", Value::text(&name)),
        ("user", Value::text(&connection.user)),
        ("protocol", Value::text(&protocol)),
        ("host", Value::text(&host)),
        ("port", Value::Integer(connection.listener().port().into())),
        ("peer_host", Value::text(&peer_host)),
        ("peer_port", Value::Integer(connection.address().port().into())),
        ("ssl", Value::Bool(connection.tls().is_some())),
        ("connected_at", Value::Integer(connection.connected.0.cast_signed())),
    ]);
    for (header, value) in [
        ("client_id", connection.client_id.as_deref()),
        ("user_provided_name", connection.client_provided_name()),
    ] {
        if let Some(value) = value {
            headers.push(header, Value::text(value));
        }
    }
    headers
}
