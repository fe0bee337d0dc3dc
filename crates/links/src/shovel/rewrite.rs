//! What a shovel changes of a message: its address, and if asked, its properties and headers.

use std::sync::atomic::Ordering;

use ferrymq_amqp::client::Delivery;
use ferrymq_message::{Properties, TableBuf, Value};

use super::replies::Replies;
use super::spec::{Destination, ShovelSpec};
use crate::amqp::headers::{with_entry, with_header, without_cc};
use crate::amqp::uri::AmqpUri;
use crate::link::Link;

pub(super) struct Rewriter<'a> {
    link: &'a Link,
    spec: &'a ShovelSpec,
    /// The shovel's entry in `x-shovelled`, if it adds one.
    entry: Option<TableBuf>,
    properties: Vec<u8>,
    is_for_queue: bool,
    moves_user_id: bool,
    pub replies: Option<Replies<'a>>,
}

impl<'a> Rewriter<'a> {
    pub(super) fn new(
        link: &'a Link,
        spec: &'a ShovelSpec,
        source: &AmqpUri,
        destination: &AmqpUri,
    ) -> Self {
        let entry = spec.adds_forward_headers.then(|| {
            let broker = link.broker().catalog.announced_name();
            let [source, destination] = [source, destination].map(AmqpUri::to_string);
            let about = [
                ("shovelled-by", &*broker),
                ("shovel-type", "dynamic"),
                ("shovel-name", &link.key.name),
                ("shovel-vhost", &link.key.vhost),
                ("src-uri", &source),
                ("dest-uri", &destination),
            ];
            about
                .into_iter()
                .chain(spec.places())
                .map(|(key, text)| (key, Value::text(text)))
                .collect()
        });
        let is_for_queue = matches!(spec.destination, Destination::Queue(_));
        let moves_user_id = link.moves_user_id.load(Ordering::Relaxed);
        let replies = spec
            .reply_exchange
            .as_ref()
            .map(|it| Replies::new(link, it, [source.clone(), destination.clone()]));
        Self { link, spec, entry, properties: Vec::new(), is_for_queue, moves_user_id, replies }
    }

    #[inline]
    pub(super) fn rewrite<'b>(&'b mut self, mut message: Delivery<'b>) -> Delivery<'b> {
        match &self.spec.destination {
            Destination::Queue(queue) => {
                (message.exchange, message.key) = (&[], queue.name.as_bytes())
            }
            Destination::QueueWithAddress(_) => {}
            Destination::Exchange { name, key } => {
                message.exchange = name.as_deref().map_or(message.exchange, str::as_bytes);
                message.key = key.as_deref().map_or(message.key, str::as_bytes);
            }
        }
        // The destination says what is wrong with properties that are malformed.
        if let Ok(properties) = Properties::decode(message.properties)
            && self.changes(&properties)
        {
            self.change(properties);
            message.properties = &self.properties;
        }
        message
    }

    #[inline]
    fn changes(&self, own: &Properties) -> bool {
        self.entry.is_some()
            || self.spec.adds_timestamp
            || self.spec.properties.is_some()
            || (self.is_for_queue && own.header(Properties::CC).is_some())
            || (self.moves_user_id && own.user_id.is_some())
            || self.replies.as_ref().is_some_and(|it| it.replacement(own).is_some())
    }

    fn change(&mut self, mut own: Properties) {
        let renamed = own.headers.filter(|_| self.is_for_queue).and_then(without_cc);
        let mut headers = renamed.or_else(|| own.headers.map(TableBuf::from));
        if let Some(user) = own.user_id.take_if(|_| self.moves_user_id) {
            headers = Some(with_header(
                headers.unwrap_or_default().as_table(),
                "x-original-user-id",
                Value::Text(user),
            ));
        }
        if let Some(entry) = &self.entry {
            let earlier = headers.unwrap_or_default();
            headers = Some(with_entry(earlier.as_table(), "x-shovelled", entry, |_| true));
        }
        if self.spec.adds_timestamp {
            let now = Value::Integer(self.link.broker().now().as_secs().cast_signed());
            headers = Some(with_header(
                headers.unwrap_or_default().as_table(),
                "x-shovelled-timestamp",
                now,
            ));
        }
        let given = self.spec.properties.as_deref().and_then(|it| Properties::decode(it).ok());
        let given = given.unwrap_or_default();
        let reply_to = self.replies.as_ref().and_then(|it| it.replacement(&own)).map(str::as_bytes);
        self.properties.clear();
        Properties {
            content_type: given.content_type.or(own.content_type),
            content_encoding: given.content_encoding.or(own.content_encoding),
            headers: headers.as_ref().map(TableBuf::as_table),
            delivery_mode: given.delivery_mode.or(own.delivery_mode),
            priority: given.priority.or(own.priority),
            correlation_id: given.correlation_id.or(own.correlation_id),
            reply_to: given.reply_to.or(reply_to).or(own.reply_to),
            expiration: given.expiration.or(own.expiration),
            message_id: given.message_id.or(own.message_id),
            timestamp: given.timestamp.or(own.timestamp),
            kind: given.kind.or(own.kind),
            user_id: given.user_id.or(own.user_id),
            app_id: given.app_id.or(own.app_id),
            cluster_id: given.cluster_id.or(own.cluster_id),
        }
        .encode(&mut self.properties);
    }
}
