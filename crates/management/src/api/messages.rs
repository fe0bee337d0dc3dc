//! Publishing, getting, peeking, and sending dead letters back.

use std::sync::mpsc;

use ferrymq_broker::{
    Address, ConsumerId, ConsumerSpec, Delivery, Draft, Figure, Link, Message, Outcome,
    RefusalKind, Routing, Supply,
};
use ferrymq_net::nodes::census;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::message::{Encoding, GivenProperties, describe, describe_fully};
use crate::answer::{Answer, Error, document};
use crate::call::Call;
use crate::json::{lenient, merged};
use crate::wait::{self, PATIENCE, too_slow};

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
    link: Link,
    messages: Vec<Fetched>,
}

impl Held {
    fn new(call: &Call) -> Result<Self, Error> {
        Ok(Self { link: call.link()?, messages: Vec::new() })
    }

    /// Returns false if the queue has no more, or the request holds enough.
    fn take(&mut self, call: &Call) -> Result<bool, Error> {
        if self.link.is_overdrawn() {
            return Ok(false);
        }
        let spec = ConsumerSpec { acknowledges: true, ..ConsumerSpec::default() };
        let Some(fetched) = fetch(call, &mut self.link, call.part("name"), spec)? else {
            return Ok(false);
        };
        self.messages.push(fetched);
        Ok(true)
    }

    fn settle_from(&mut self, first: usize, outcome: Outcome) {
        let settled = self.messages.split_off(first);
        for Fetched { consumer, serial, .. } in &settled {
            self.link.settle(*consumer, *serial..serial + 1, outcome);
        }
        self.link.release_all(settled.iter().map(|it| it.consumer).collect());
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

pub(super) fn fetch(
    call: &Call,
    link: &mut Link,
    queue: &str,
    spec: ConsumerSpec,
) -> Result<Option<Fetched>, Error> {
    let consumer = link.get(queue, spec)?;
    let answer = || Some(link.collect(consumer, 1)).filter(|it| it.supply != Supply::Open);
    let mut collected = wait::until(&call.inbox, answer)?;
    let (serial, ready) = (collected.first_serial, collected.ready);
    Ok(collected.deliveries.pop().map(|delivery| Fetched { consumer, serial, delivery, ready }))
}

pub(crate) fn publish(call: &Call) -> Answer {
    let (mut link, request) = (call.publishing_link()?, call.json::<Publish>()?);
    let routing = link.publish(&Draft {
        address: Address::Exchange {
            name: call.exchange("name").as_bytes(),
            key: request.routing_key.as_bytes(),
        },
        properties: &request.properties.encode()?,
        is_untyped: false,
        jms: &[],
        body: &request.payload_encoding.decode(request.payload)?,
    })?;
    if routing == Routing::Refused {
        return Err(Error::bad_request("a queue that is full refused the message"));
    }
    document(json!({"routed": routing == Routing::Routed}))
}

pub(crate) fn get(call: &Call) -> Answer {
    let (mut held, request) = (Held::new(call)?, call.json::<Get>()?);
    while held.messages.len() < request.count && held.take(call)? {}
    let messages = held.messages.iter().map(|Fetched { delivery, ready, .. }| {
        let place = json!({"redelivered": delivery.is_redelivered(), "message_count": ready});
        merged(describe(&delivery.message, request.encoding, request.truncate), place)
    });
    let messages: Value = messages.collect();
    held.settle_from(
        0,
        match request.ackmode {
            AckMode::AckRequeueFalse => Outcome::Acknowledge,
            AckMode::RejectRequeueFalse => Outcome::Reject,
            AckMode::AckRequeueTrue | AckMode::RejectRequeueTrue => Outcome::Requeue,
        },
    );
    document(messages)
}

pub(crate) fn peek(call: &Call) -> Answer {
    let (count, truncate) =
        (call.number("count")?.unwrap_or(DEFAULT_PEEK), call.number("truncate")?);
    let mut to_skip: usize = call.number("skip")?.unwrap_or(0);
    let (mut place, mut shown, mut bytes) =
        (Some(call.link()?.peek(call.part("name"))?), Vec::new(), 0);
    while let Some(peek) = place.take_if(|_| shown.len() < count && bytes < MAX_HELD_BYTES) {
        let (done, answer) = mpsc::channel();
        peek.read(move |page, rest| _ = done.send((page, rest)));
        let (page, rest) = answer.recv_timeout(PATIENCE).map_err(|_| too_slow(PATIENCE))?;
        for delivery in page.iter().skip(to_skip).take(count - shown.len()) {
            bytes += weight(&delivery.message);
            let redelivered = json!({"redelivered": delivery.is_redelivered()});
            shown.push(merged(describe_fully(&delivery.message, truncate), redelivered));
            if bytes >= MAX_HELD_BYTES {
                break;
            }
        }
        (to_skip, place) = (to_skip.saturating_sub(page.len()), rest);
    }
    document(shown.into())
}

/// Goes through no more than the queue holds at the start, since a letter may die again at once.
pub(crate) fn replay(call: &Call) -> Answer {
    let (mut held, request) = (Held::new(call)?, call.json::<Replay>()?);
    held.link.peek(call.part("name"))?;
    let queue = call.broker().queue(call.part("vhost"), call.part("name"));
    let ready = match census::queues(call.broker(), queue).pop() {
        Some((_, false)) => return Err(Error::unavailable("the queue is down")),
        queue => queue.map_or(0, |(queue, _)| queue.figures[Figure::Ready].value),
    };
    let (mut replayed, mut left, mut cause) = (0, 0, None);
    for index in 0..ready.min(request.skip.saturating_add(request.count.unwrap_or(u64::MAX))) {
        if !held.take(call)? {
            break;
        }
        let last = held.messages.len() - 1;
        match (index >= request.skip)
            .then(|| held.link.send_back(&held.messages[last].delivery.message))
        {
            None => {}
            Some(Ok(())) => {
                held.settle_from(last, Outcome::Acknowledge);
                replayed += 1;
            }
            Some(Err(refusal)) if refusal.kind == RefusalKind::AccessRefused => {
                return Err(refusal.into());
            }
            Some(Err(refusal)) => (left, cause) = (left + 1, cause.or(Some(refusal.detail))),
        }
    }
    document(json!({"replayed": replayed, "left": left, "reason": cause}))
}
