//! Where a message would go, and why.

use ferrymq_api::{
    ExpectedQueue, QueueRoom, ReachedQueue, RouteExplanation, RouteHop, TriedBinding,
};
use ferrymq_broker::{BindingMatch, Explanation, Gateway, Hop, TraceScope};
use ferrymq_message::{Address, Draft, MqttPublish, Qos, exchange_name, topic};
use ferrymq_queue::{QueueHandle, QueueInfo, Stat};
use ferrymq_replication::remote_stats;
use schemars::JsonSchema;
use serde::Deserialize;

use super::bindings;
use super::message::GivenProperties;
use crate::answer::{Answer, Error, document};
use crate::call::ApiCall;

/// How many of the queues that are reached are described.
const MAX_QUEUES: usize = 100;
/// How many bindings of one exchange are listed: of those that match, and of those that do not.
const USUAL_SCOPE: TraceScope = TraceScope { max_matches: 100, max_misses: 5, toward: None };
const WIDEST_SCOPE: TraceScope = TraceScope { max_matches: 1000, max_misses: 1000, toward: None };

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
    /// The queue that the message is meant for. Only the bindings on the way there are then listed.
    queue: Option<String>,
    /// Whether to list up to 1,000 of an exchange's bindings that do not match, instead of 5.
    #[serde(default)]
    all: bool,
}

pub(crate) async fn explain(call: &ApiCall) -> Answer<RouteExplanation> {
    let mut gateway = call.gateway()?;
    let question: Question = call.json().await?;
    gateway
        .prefetch(|it| _ = with_draft(call, &question, |draft, _| it.check_publish(draft)))
        .await;
    let vhost = call.part("vhost");
    let expected = question.queue.clone();
    let (Explanation { exchange, key, refusal, trace }, declares_queue) =
        call.on_blocking_pool(move |call| ask(call, &gateway, &question)).await?;
    let expected = expected.as_deref();
    let is_expected = |it: &&QueueHandle| Some(&*it.name) == expected;
    // Whatever else is left out, these decide the verdict.
    let mut queues: Vec<_> = trace.queues.handles().iter().collect();
    queues.sort_by_cached_key(|it| (!is_expected(it), !it.operations().may_refuse()));
    let queues = queues.into_iter().take(MAX_QUEUES).map(|it| it.operations().info());
    let queues = remote_stats::queues(call.broker(), Vec::from_iter(queues)).await;
    document(RouteExplanation {
        exchange,
        routing_key: key,
        refusal: refusal.map(|it| it.detail.into()),
        hops: trace.hops.iter().map(|hop| describe(vhost, hop)).collect(),
        queues: queues.into_iter().map(|it| describe_queue(call, it.info)).collect(),
        queue_count: trace.queues.handles().len(),
        declares_queue,
        expected: expected.map(|name| ExpectedQueue {
            exists: call.broker().catalog.has_queue(vhost, name),
            is_reached: trace.queues.names().any(|it| it == name),
        }),
    })
}

/// The question has no body, so a queue is full if it has no room for one byte.
fn describe_queue(call: &ApiCall, queue: QueueInfo) -> ReachedQueue {
    let overflow = if queue.rules.may_refuse() { "refuses" } else { "drops_oldest" };
    let is_full = queue.is_full_for(1);
    let largest_body = u64::from(call.broker().settings.max_message_size);
    let room = queue.room_in_bytes().filter(|it| !is_full && *it < largest_body);
    ReachedQueue {
        consumers: queue.figures.consumers,
        messages_ready: queue.stats[Stat::Ready].value,
        overflow: is_full.then_some(overflow),
        room: room.map(|bytes| QueueRoom { bytes, overflow }),
        name: queue.name,
    }
}

/// The explanation, and whether a STOMP client would make the queue by sending.
fn ask(
    call: &ApiCall,
    gateway: &Gateway,
    question: &Question,
) -> Result<(Explanation, bool), Error> {
    with_draft(call, question, |draft, declares_queue| {
        let scope = if question.all { WIDEST_SCOPE } else { USUAL_SCOPE };
        let explanation =
            gateway.explain(draft, TraceScope { toward: question.queue.as_deref(), ..scope })?;
        let declares_queue = declares_queue && explanation.trace.queues.is_empty();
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
        (Some(exchange), None, None) => by_key(exchange_name(exchange), &question.routing_key),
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
    let bindings = hop.bindings.iter().map(|tried| {
        let verdict = match tried.verdict {
            BindingMatch::Followed => "followed",
            BindingMatch::SelectorMismatch => "deselected",
            BindingMatch::Forbidden => "withheld",
            BindingMatch::Unmatched(_) => "unmatched",
        };
        TriedBinding {
            definition: bindings::definition(vhost, &tried.binding),
            verdict,
            reason: tried.reason.clone(),
            is_slip: tried.is_slip(),
        }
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
