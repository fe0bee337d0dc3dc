//! A federated exchange, which gets what is published upstream and is bound here.

use std::slice;

use ferrymq_amqp::client::{Delivery, PRECONDITION_FAILED};
use ferrymq_message::{Properties, Resource, Table, TableBuf, Value};
use ferrymq_queue::QueueSpec;

use super::bindings::{SUFFIXES, UpstreamBindings, internal_exchange};
use super::hops::{Place, RECEIVED_FROM};
use super::spec::UpstreamSpec;
use crate::amqp::end::AmqpEnd;
use crate::amqp::headers::{entries, with_entry};
use crate::amqp::own_queue::{OwnQueue, own_queue_name};
use crate::amqp::transfer::{Consumer, Forwarding, Transfer};
use crate::failure::Failure;
use crate::link::Link;
use crate::subscriptions::Subscription;

struct Federating<'a> {
    link: &'a Link,
    spec: &'a UpstreamSpec,
    downstream: Place,
    /// The upstream's entry among a message's hops, but for whether that is redelivered.
    entry: TableBuf,
    properties: Vec<u8>,
}

/// Succeeds once the link has been asked to stop. `exchange` is the name upstream.
pub(crate) async fn run(link: &Link, spec: &UpstreamSpec, exchange: &str) -> Result<(), Failure> {
    let (broker, key) = (link.broker(), &link.key);
    let federating = federate(link, spec, exchange);
    if *key.name != *broker.settings.mqtt_exchange {
        return federating.await;
    }
    // Every MQTT subscription of a cluster has to travel upstream.
    broker.with_all_sessions(slice::from_ref(&key.vhost), federating).await?
}

async fn federate(link: &Link, spec: &UpstreamSpec, exchange: &str) -> Result<(), Failure> {
    let destination = AmqpEnd::downstream(link).await?;
    let mut commands = AmqpEnd::connect(link, &spec.uris).await?;
    let uri = commands.uri.clone();
    let queue = &own_queue_name(link, "federation", exchange, "");
    declare(link, spec, &mut commands, [exchange, queue]).await?;
    let mut own_queue = OwnQueue::new(&uri, queue);
    own_queue.exchanges = SUFFIXES.map(|it| internal_exchange(queue, it)).into();
    match Subscription::Queue(own_queue) {
        subscription if spec.keeps_queue => subscription.forget(link).await?,
        subscription => subscription.remember(link).await?,
    }
    let mut bindings =
        UpstreamBindings::establish(link, commands, [exchange, queue], spec.max_hops).await?;

    let source = AmqpEnd::connect(link, slice::from_ref(&uri)).await?;
    let mut entry = Place::upstream(&source).fields();
    entry.extend([("uri", Value::text(&uri.to_string())), ("exchange", Value::text(exchange))]);
    let downstream = Place::downstream(link);
    let federating = Federating { link, spec, downstream, entry, properties: Vec::new() };
    let tag = &format!("federation-link-{}", link.id);
    let consumer = Consumer { queue, tag, arguments: Table::default(), binding: None };
    let mut transfer =
        Transfer::new(link, spec.transfer, consumer, federating, [source, destination]);
    tokio::select! {
        outcome = transfer.run() => outcome?,
        failure = bindings.keep_up() => return Err(failure),
    }
    bindings.close().await;
    Ok(())
}

/// An exchange that is missing upstream is made like the one here.
async fn declare(
    link: &Link,
    spec: &UpstreamSpec,
    upstream: &mut AmqpEnd,
    [exchange, queue]: [&str; 2],
) -> Result<(), Failure> {
    if !upstream.has_exchange(exchange).await? {
        let (vhost, name) = (&link.key.vhost, &link.key.name);
        let here = link.broker().catalog.exchange(vhost, name);
        let here = here.ok_or_else(|| Resource::exchange(vhost, name).not_found())?;
        upstream.declare_exchange(exchange, &here.spec).await?;
    }
    let arguments = spec.queue_arguments.clone();
    match upstream
        .declare_queue(queue, &QueueSpec { durable: true, arguments, ..QueueSpec::default() })
        .await
    {
        // Making the queue anew would lose what waits in it.
        Err(failure) if failure.code == Some(PRECONDITION_FAILED) => {
            link.note_error(&format_args!(
                "the queue upstream keeps its old settings, since {failure}"
            ));
            upstream.queue_depth(queue).await.map(drop).map_err(|_| failure)
        }
        declared => declared.map(drop),
    }
}

impl Forwarding for Federating<'_> {
    async fn reopen_destination(&mut self) -> Result<AmqpEnd, Failure> {
        AmqpEnd::downstream(self.link).await
    }

    fn rewrite<'a>(&'a mut self, delivery: Delivery<'a>) -> Option<Delivery<'a>> {
        let message = Delivery { exchange: self.link.key.name.as_bytes(), ..delivery };
        // This broker says what is wrong with properties that are malformed.
        let Ok(properties) = Properties::decode(delivery.properties) else { return Some(message) };
        let headers = properties.headers.unwrap_or_default();
        let hops = || entries(headers, RECEIVED_FROM);
        if hops().count() >= self.spec.max_hops.into()
            || hops().any(|it| self.downstream.is_named_by(it))
        {
            return None;
        }
        let mut entry = self.entry.clone();
        entry.push("redelivered", Value::Bool(delivery.is_redelivered));
        let headers = with_entry(headers, RECEIVED_FROM, &entry, |_| true);
        let user_id = properties.user_id.filter(|_| self.spec.keeps_user_id(self.link));
        self.properties.clear();
        Properties { headers: Some(headers.as_table()), user_id, ..properties }
            .encode(&mut self.properties);
        Some(Delivery { properties: &self.properties, ..message })
    }
}
