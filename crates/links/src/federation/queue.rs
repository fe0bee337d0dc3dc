//! A federated queue, which takes messages from upstream while its consumers have nothing to do.

use ferrymq_amqp::client::Delivery;
use ferrymq_message::{Properties, Table, TableBuf, Value};
use ferrymq_queue::QueueHandle;

use super::hops::RECEIVED_FROM;
use super::spec::UpstreamSpec;
use crate::amqp::end::AmqpEnd;
use crate::amqp::headers::{entries, with_entry, with_header, without_cc};
use crate::amqp::transfer::{Consumer, Forwarding, Transfer};
use crate::failure::Failure;
use crate::link::Link;

const VISITS: &str = "visit-count";

struct Federating<'a> {
    link: &'a Link,
    spec: &'a UpstreamSpec,
    queue: &'a QueueHandle,
    /// The fields by which the upstream's entry among a message's hops is known.
    entry: TableBuf,
    properties: Vec<u8>,
}

/// Succeeds once the link has been asked to stop. `name` is the queue's name upstream.
pub(crate) async fn run(
    link: &Link,
    spec: &UpstreamSpec,
    queue: &QueueHandle,
    name: &str,
) -> Result<(), Failure> {
    let destination = AmqpEnd::downstream(link).await?;
    let mut source = AmqpEnd::connect(link, &spec.uris).await?;
    source.ensure_queue(name, &queue.spec).await?;
    let uri = source.uri.to_string();
    let entry = TableBuf::from_iter([("uri", Value::text(&uri)), ("queue", Value::text(name))]);
    let federating = Federating { link, spec, queue, entry, properties: Vec::new() };
    // The upstream's own consumers go first, and this one makes no demand there.
    let arguments = TableBuf::from_iter([("x-priority", Value::Integer(-1))]);
    let tag = &consumer_tag(link, spec);
    let consumer = Consumer { queue: name, tag, arguments: arguments.as_table(), binding: None };
    Transfer::new(link, spec.transfer, consumer, federating, [source, destination]).run().await
}

pub(crate) fn consumer_tag(link: &Link, spec: &UpstreamSpec) -> String {
    let upstream = link.key.upstream.as_ref().map_or("", |[name, _]| name);
    spec.consumer_tag.clone().unwrap_or_else(|| format!("federation-link-{upstream}"))
}

impl Federating<'_> {
    /// A message may go back and forth, so each upstream has one entry, which counts its visits.
    fn headers(&self, own: Table, delivery: &Delivery) -> TableBuf {
        let is_of_upstream =
            |entry: Table| self.entry.as_table().iter().all(|(key, it)| entry.get(key) == Some(it));
        let earlier = entries(own, RECEIVED_FROM).find(|it| is_of_upstream(*it));
        let visits = earlier.and_then(|it| it.get(VISITS)?.as_integer()).unwrap_or(0);
        let mut entry = self.entry.clone();
        entry.push("redelivered", Value::Bool(delivery.is_redelivered));
        entry.push(VISITS, Value::Integer(visits.saturating_add(1)));
        let mut headers = with_entry(own, RECEIVED_FROM, &entry, |it| !is_of_upstream(it));
        if entries(own, RECEIVED_FROM).next().is_none() {
            headers = with_header(
                headers.as_table(),
                "x-original-exchange",
                Value::Text(delivery.exchange),
            );
            headers = with_header(
                headers.as_table(),
                "x-original-routing-key",
                Value::Text(delivery.key),
            );
        }
        without_cc(headers.as_table()).unwrap_or(headers)
    }
}

impl Forwarding for Federating<'_> {
    const FOLLOWS_DEMAND: bool = true;

    async fn reopen_destination(&mut self) -> Result<AmqpEnd, Failure> {
        AmqpEnd::downstream(self.link).await
    }

    fn rewrite<'a>(&'a mut self, delivery: Delivery<'a>) -> Option<Delivery<'a>> {
        let message = Delivery { exchange: &[], key: self.queue.name.as_bytes(), ..delivery };
        // This broker says what is wrong with properties that are malformed.
        let Ok(properties) = Properties::decode(delivery.properties) else { return Some(message) };
        let headers = self.headers(properties.headers.unwrap_or_default(), &delivery);
        let user_id = properties.user_id.filter(|_| self.spec.keeps_user_id(self.link));
        self.properties.clear();
        Properties { headers: Some(headers.as_table()), user_id, ..properties }
            .encode(&mut self.properties);
        Some(Delivery { properties: &self.properties, ..message })
    }

    fn has_demand(&self) -> Result<bool, Failure> {
        let has_demand = self.queue.operations().has_demand();
        has_demand.ok_or_else(|| Failure::new("the queue no longer runs on this node"))
    }
}
