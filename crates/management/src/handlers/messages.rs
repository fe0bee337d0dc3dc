//! Publishing, getting, peeking, and sending dead letters back.

use ferrymq_api::{FetchedMessage, PeekedMessage, Published, Replayed};
use ferrymq_broker::{Gateway, PublishOutcome};
use ferrymq_message::{Address, Draft, Message, Refusal, RefusalKind};
use ferrymq_queue::{
    ConsumerId, ConsumerSpec, ConsumerStatus, Delivery, Outcome, Peek, PeekScope, QueueInfo, Stat,
};
use ferrymq_replication::remote_stats;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

use super::message::{self, Encoding, GivenProperties};
use crate::answer::{Answer, Error, document};
use crate::call::ApiCall;
use crate::json::lenient;
use crate::wait::{self, DISK_TIMEOUT, too_slow};

/// A peek takes no further message once it holds this much. Each counts as 1 KiB more than it is.
const MAX_HELD_BYTES: usize = 64 << 20;
const DEFAULT_PEEK: usize = 10;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Publish {
    routing_key: String,
    payload: String,
    #[serde(default)]
    #[schemars(with = "Option<Encoding>")]
    payload_encoding: Encoding,
    #[serde(default)]
    #[schemars(with = "Option<GivenProperties>")]
    properties: GivenProperties,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Get {
    #[serde(deserialize_with = "lenient")]
    count: usize,
    ackmode: AckMode,
    #[serde(default)]
    #[schemars(with = "Option<Encoding>")]
    encoding: Encoding,
    /// The most bytes of each body to return.
    #[serde(default, deserialize_with = "lenient")]
    truncate: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum AckMode {
    AckRequeueTrue,
    AckRequeueFalse,
    RejectRequeueTrue,
    RejectRequeueFalse,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Replay {
    /// How many messages to go through. By default, all that are ready now.
    count: Option<u64>,
    /// How many to leave before those.
    #[serde(default)]
    skip: u64,
}

pub(super) struct Fetched {
    consumer: ConsumerId,
    serial: u64,
    delivery: Delivery,
    /// How many are left in the queue.
    ready: u64,
}

/// Messages that a request has taken. Whatever becomes of the request, they go back unchanged
/// unless it settles them.
struct Held {
    gateway: Gateway,
    messages: Vec<Fetched>,
}

impl Held {
    fn new(call: &ApiCall) -> Result<Self, Error> {
        Ok(Self { gateway: call.gateway()?, messages: Vec::new() })
    }

    /// Returns false if the queue has no more, or the request holds enough.
    async fn take(&mut self, call: &ApiCall) -> Result<bool, Error> {
        if self.gateway.is_over_unacked_limit() {
            return Ok(false);
        }
        let spec =
            ConsumerSpec { acknowledges: true, is_for_operator: true, ..ConsumerSpec::default() };
        let Some(fetched) = fetch(call, &mut self.gateway, call.part("name"), spec).await? else {
            return Ok(false);
        };
        self.messages.push(fetched);
        Ok(true)
    }

    /// Returns the messages that it has settled.
    fn settle_from(&mut self, first: usize, outcome: Outcome) -> Vec<Fetched> {
        let settled = self.messages.split_off(first);
        for Fetched { consumer, serial, .. } in &settled {
            self.gateway.settle(*consumer, *serial..serial + 1, outcome);
        }
        self.gateway.close_consumers(settled.iter().map(|it| it.consumer).collect());
        settled
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.settle_from(0, Outcome::PutBack);
    }
}

fn weight(message: &Message) -> usize {
    message.body().len() + message.encoded_properties().len() + 1024
}

pub(super) async fn fetch(
    call: &ApiCall,
    gateway: &mut Gateway,
    queue: &str,
    spec: ConsumerSpec,
) -> Result<Option<Fetched>, Error> {
    let consumer = gateway.get(queue, spec).await?;
    let answer =
        || Some(gateway.collect(consumer, 1)).filter(|it| it.status != ConsumerStatus::Active);
    let collected = wait::until(&call.inbox, answer).await?;
    let serial = collected.first_serial;
    let ready = collected.ready;
    Ok(collected.deliveries.into_vec().pop().map(|delivery| Fetched {
        consumer,
        serial,
        delivery,
        ready,
    }))
}

pub(crate) async fn publish(call: &ApiCall) -> Answer<Published> {
    let mut gateway = call.publishing_gateway()?;
    let Publish { routing_key, payload, payload_encoding, properties } = call.json().await?;
    let properties = properties.encode()?;
    let body = call.on_blocking_pool(move |_| payload_encoding.decode(payload)).await?;
    let draft = Draft {
        address: Address::Exchange {
            name: call.exchange("name").as_bytes(),
            key: routing_key.as_bytes(),
        },
        properties: &properties,
        has_text_headers: false,
        jms: &[],
        body: &body,
    };
    gateway.prefetch_to_publish(&draft).await;
    let outcome = gateway.publish(&draft)?;
    wait::finish(&mut gateway).await?;
    if outcome.is_refused().await {
        return Err(Error::bad_request("a queue that is full refused the message"));
    }
    document(Published { routed: !matches!(outcome, PublishOutcome::Unroutable) })
}

pub(crate) async fn get(call: &ApiCall) -> Answer<Vec<FetchedMessage>> {
    let mut held = Held::new(call)?;
    let Get { count, ackmode, encoding, truncate } = call.json().await?;
    while held.messages.len() < count && held.take(call).await? {}
    let outcome = match ackmode {
        AckMode::AckRequeueFalse => Outcome::Acknowledge,
        AckMode::RejectRequeueFalse => Outcome::Reject,
        AckMode::AckRequeueTrue | AckMode::RejectRequeueTrue => Outcome::Return,
    };
    let fetched = held.settle_from(0, outcome);
    wait::finish(&mut held.gateway).await?;
    let describe = move |Fetched { delivery, ready, .. }| FetchedMessage {
        content: message::content(&delivery.message, encoding, truncate),
        properties: message::properties(&delivery.message),
        redelivered: delivery.is_redelivered(),
        message_count: ready,
    };
    call.on_blocking_pool(move |_| document(fetched.into_iter().map(describe).collect())).await
}

pub(crate) async fn peek(call: &ApiCall) -> Answer<Vec<PeekedMessage>> {
    let count = call.number("count")?.unwrap_or(DEFAULT_PEEK);
    let truncate = call.number("truncate")?;
    let mut to_skip: usize = call.number("skip")?.unwrap_or(0);
    let mut next = Some(start_peeking(call, &mut call.gateway()?).await?);
    let mut shown = Vec::new();
    let mut bytes = 0;
    while let Some(peek) = next.take_if(|_| shown.len() < count && bytes < MAX_HELD_BYTES) {
        consume_budget().await;
        let read = timeout(DISK_TIMEOUT, peek.read());
        let (page, rest) = read.await.map_err(|_| too_slow(DISK_TIMEOUT))?;
        let skipped = to_skip.min(page.len());
        for delivery in page.into_iter().skip(skipped).take(count - shown.len()) {
            bytes += weight(&delivery.message);
            shown.push(delivery);
            if bytes >= MAX_HELD_BYTES {
                break;
            }
        }
        to_skip -= skipped;
        next = rest;
    }
    let describe = move |delivery: Delivery| PeekedMessage {
        message: message::describe(&delivery.message, truncate),
        redelivered: delivery.is_redelivered(),
    };
    call.on_blocking_pool(move |_| document(shown.into_iter().map(describe).collect())).await
}

async fn start_peeking(call: &ApiCall, gateway: &mut Gateway) -> Result<Peek, Error> {
    Ok(gateway.with_permissions(|it| it.peek(call.part("name"), PeekScope::Ready)).await?)
}

/// Goes through no more than the queue holds at the start, since a letter may die again at once.
pub(crate) async fn replay(call: &ApiCall) -> Answer<Replayed> {
    let mut held = Held::new(call)?;
    let Replay { count, skip } = call.json().await?;
    start_peeking(call, &mut held.gateway).await?;
    let queue = call.broker().catalog.queue(call.part("vhost"), call.part("name"));
    let ready = match remote_stats::queues(call.broker(), queue).await.pop() {
        Some(queue) if !queue.is_up => return Err(Error::unavailable("the queue is down")),
        queue => queue.map_or(0, |queue| queue.info.stats[Stat::Ready].value),
    };
    let mut report = Replayed { replayed: 0, left: 0, reason: None };
    for index in 0..ready.min(skip.saturating_add(count.unwrap_or(u64::MAX))) {
        if !held.take(call).await? {
            break;
        }
        if index < skip {
            continue;
        }
        let last = held.messages.len() - 1;
        let letter = &held.messages[last].delivery.message;
        let outcome =
            match check_displaces_none(call, held.gateway.replay_target(letter), letter).await {
                Ok(()) => held.gateway.with_permissions(|it| it.replay_dead_letter(letter)).await,
                refused => refused,
            };
        match outcome {
            Ok(()) => {
                held.settle_from(last, Outcome::Acknowledge);
                report.replayed += 1;
            }
            Err(refusal) if refusal.kind == RefusalKind::AccessRefused => {
                return Err(refusal.into());
            }
            Err(refusal) => {
                report.left += 1;
                report.reason.get_or_insert(refusal.detail.into());
            }
        }
    }
    held.settle_from(0, Outcome::PutBack);
    wait::finish(&mut held.gateway).await?;
    document(report)
}

/// A full queue that drops its oldest would lose a live message for each dead one.
async fn check_displaces_none(
    call: &ApiCall,
    target: Option<QueueInfo>,
    letter: &Message,
) -> Result<(), Refusal> {
    let target = target.filter(|it| it.rules.is_limited() && !it.rules.may_refuse());
    match remote_stats::queues(call.broker(), target).await.pop() {
        Some(queue) if queue.info.is_full_for(letter.body().len() as u64) => {
            Err(RefusalKind::PreconditionFailed.because(format_args!(
                "queue '{}' is full, and would drop a message that waits there",
                queue.info.name
            )))
        }
        _ => Ok(()),
    }
}
