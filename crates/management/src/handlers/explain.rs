//! Where a message would go, and why.

use ferrymq_api::{ReachedQueue, RouteExplanation, RouteHop, TriedBinding};
use ferrymq_broker::{BindingMatch, Explanation, Gateway, Hop};
use ferrymq_message::{Address, Draft, MqttPublish, Qos, topic};
use ferrymq_queue::Stat;
use ferrymq_replication::remote_stats;
use schemars::JsonSchema;
use serde::Deserialize;

use super::bindings;
use super::message::GivenProperties;
use crate::answer::{Answer, Error, document};
use crate::call::ApiCall;

/// How many of the queues that are reached are described.
const MAX_QUEUES: usize = 100;

/// A question has one of `exchange`, `topic` and `destination`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Question {
    exchange: Option<String>,
    #[serde(default)]
    routing_key: String,
    /// As an MQTT client publishes to it.
    topic: Option<String>,
    /// As a STOMP client sends to it.
    destination: Option<String>,
    #[serde(default)]
    #[schemars(with = "Option<GivenProperties>")]
    properties: GivenProperties,
}

pub(crate) async fn explain(call: &ApiCall) -> Answer<RouteExplanation> {
    let mut gateway = call.gateway()?;
    let question: Question = call.json().await?;
    gateway
        .prefetch(|it| _ = with_draft(call, &question, |draft, _| it.check_publish(draft)))
        .await;
    let vhost = call.part("vhost");
    let (explanation, declares_queue) =
        call.on_blocking_pool(move |call| ask(call, &gateway, &question)).await?;
    let queues =
        explanation.queues.iter().filter_map(|name| call.broker().catalog.queue(vhost, name));
    let queues: Vec<_> = queues.take(MAX_QUEUES).collect();
    let queues = remote_stats::queues(call.broker(), queues).await;
    let queues = queues.into_iter().map(|it| it.info).map(|queue| ReachedQueue {
        consumers: queue.figures.consumers,
        messages_ready: queue.stats[Stat::Ready].value,
        name: queue.name,
    });
    document(RouteExplanation {
        exchange: explanation.exchange,
        routing_key: explanation.key,
        refusal: explanation.refusal.map(|it| it.detail.into()),
        hops: explanation.hops.iter().map(|hop| describe(vhost, hop)).collect(),
        queues: queues.collect(),
        queue_count: explanation.queues.len(),
        declares_queue,
    })
}

/// The explanation, and whether a STOMP client would make the queue by sending.
fn ask(
    call: &ApiCall,
    gateway: &Gateway,
    question: &Question,
) -> Result<(Explanation, bool), Error> {
    with_draft(call, question, |draft, declares_queue| {
        let explanation = gateway.explain(draft)?;
        let declares_queue = declares_queue && explanation.queues.is_empty();
        Ok((explanation, declares_queue))
    })?
}

/// Gives `work` the message in question, and whether its sender would declare a missing queue.
fn with_draft<T>(
    call: &ApiCall,
    question: &Question,
    work: impl FnOnce(&Draft, bool) -> T,
) -> Result<T, Error> {
    let topic_exchange = call.state.node.stomp_topic_exchange();
    let stomp =
        question.destination.as_deref().map(|it| ferrymq_stomp::route_of(it, topic_exchange));
    let stomp = stomp.transpose().map_err(Error::bad_request)?;
    let address = match (question.exchange.as_deref(), question.topic.as_deref(), &stomp) {
        (Some("amq.default"), None, None) => by_key("", &question.routing_key),
        (Some(exchange), None, None) => by_key(exchange, &question.routing_key),
        (None, Some(topic), None) => by_topic(topic)?,
        (None, None, Some(route)) => by_key(&route.exchange, &route.key),
        _ => return Err(Error::bad_request("give one of exchange, topic and destination")),
    };
    let properties = &question.properties.encode()?;
    let has_text_headers = question.exchange.is_none();
    let draft = Draft { address, properties, has_text_headers, jms: &[], body: &[] };
    Ok(work(&draft, stomp.as_ref().is_some_and(|it| it.declares)))
}

fn by_key<'a>(exchange: &'a str, key: &'a str) -> Address<'a> {
    Address::Exchange { name: exchange.as_bytes(), key: key.as_bytes() }
}

fn by_topic(topic: &str) -> Result<Address<'_>, Error> {
    if !topic::is_valid(topic) || topic.len() > u16::MAX.into() {
        return Err(Error::bad_request("a message's topic has 1 to 65,535 bytes, and no + or #"));
    }
    Ok(Address::Mqtt(MqttPublish { topic, qos: Qos::AtMostOnce, retain: false, properties: &[] }))
}

fn describe(vhost: &str, hop: &Hop) -> RouteHop {
    let bindings = hop.bindings.iter().map(|(binding, verdict)| {
        let verdict = match verdict {
            BindingMatch::Followed => "followed",
            BindingMatch::SelectorMismatch => "deselected",
            BindingMatch::Forbidden => "withheld",
            BindingMatch::Unmatched => "unmatched",
        };
        TriedBinding { definition: bindings::definition(vhost, binding), verdict }
    });
    RouteHop {
        exchange: hop.exchange.clone(),
        kind: hop.routes_as.name(),
        delay: hop.delay.map(|it| it.as_millis() as u64),
        alternate: hop.alternate.clone(),
        bindings: bindings.collect(),
        binding_count: hop.binding_count,
    }
}
