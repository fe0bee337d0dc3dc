//! Publishing: the checks that every protocol's messages pass, and their way into the batch.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrymq_store::Records;

use super::routes::text;
use super::{Actor, Link};
use crate::access::{Right, Role};
use crate::message::Parts;
use crate::queue::{Queues, Treatment};
use crate::schedule::{DELAY, Postponed};
use crate::{
    Address, Draft, Limits, Message, Properties, Qos, Refusal, RefusalKind, Table, Timestamp,
    Value, topic,
};

const CC: &[u8] = Properties::CC.as_bytes();
/// As `CC`, but removed before delivery.
const BCC: &[u8] = b"BCC";
/// Lets a publisher on any protocol set a retained message.
const RETAIN: &[u8] = b"x-retain";
const DELIVERY_TIME: &[u8] = Properties::DELIVERY_TIME.as_bytes();
/// A century. A longer wait comes from a number in the wrong unit, and would never end.
const MAX_DELAY: Duration = Duration::from_hours(36_525 * 24);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Routing {
    Routed,
    /// No queue was there to take it.
    Unrouted,
    /// A queue that is full turned it away. Others may have taken it.
    Refused,
}

/// What a draft's properties ask of the broker.
#[derive(Default)]
pub(super) struct Wishes<'a> {
    has_more_keys: bool,
    /// The encoded array of `BCC`.
    pub blind_keys: Option<&'a [u8]>,
    delivery_time: Option<Timestamp>,
    /// The client id that the message is to carry.
    signature: Option<Arc<str>>,
    priority: Option<u8>,
    persistent: bool,
    retain: bool,
    has_lifetime: bool,
}

impl Link {
    /// Adds a message to the batch. A [ticket](Self::ticket) taken afterwards says when it is safe.
    #[inline]
    pub fn publish(&mut self, draft: &Draft) -> Result<Routing, Refusal> {
        self.publish_with(draft, |_| {})
    }

    /// `entries` are logged in one append with the message, unless it is refused.
    #[inline]
    pub(crate) fn publish_with(
        &mut self,
        draft: &Draft,
        entries: impl FnOnce(&mut Records),
    ) -> Result<Routing, Refusal> {
        let after_sync = matches!(draft.address, Address::Mqtt(it) if it.qos == Qos::ExactlyOnce);
        let (routing, may_be_refused) = self.route_into_batch(draft, after_sync, false, true)?;
        entries(&mut self.batch.records);
        Ok(if may_be_refused && self.flush_for_verdict() { Routing::Refused } else { routing })
    }

    /// As [`publish_with`](Self::publish_with) at QoS 2, but if one queue is full then none takes
    /// the message. The publisher will send it again, and the others would have it twice.
    pub(crate) fn publish_whole(
        &mut self,
        draft: &Draft,
        entries: impl FnOnce(&mut Records),
    ) -> Result<Routing, Refusal> {
        let (routing, _) = self.route_into_batch(draft, true, true, true)?;
        if routing != Routing::Refused {
            entries(&mut self.batch.records);
        }
        // In a cluster the message can fail alone, and a stored session must not count it as taken.
        let may_fail = self.actor.broker.cluster().is_some() && !self.batch.records.is_empty();
        Ok(if may_fail && self.flush_for_verdict() { Routing::Refused } else { routing })
    }

    /// Checks a draft as if publishing it, and keeps it for later.
    pub(crate) fn admit(&mut self, draft: &Draft) -> Result<Message, Refusal> {
        let (wishes, now) = (Wishes::of(draft, &self.actor)?, self.now());
        let route = self.routes.get(&self.actor, &draft.address)?;
        Ok(Message::new(&wishes.parts(draft, &route.exchange, &route.key, now)))
    }

    /// Also returns whether a queue may refuse the message. If so, and `isolate` is set, the
    /// batch holds nothing else. One that `insists` is refused here, or by no queue.
    #[inline(always)]
    pub(super) fn route_into_batch(
        &mut self,
        draft: &Draft,
        after_sync: bool,
        insists: bool,
        isolate: bool,
    ) -> Result<(Routing, bool), Refusal> {
        let (wishes, now) = (Wishes::of(draft, &self.actor)?, self.now());
        let treatment = Treatment { priority: wishes.priority, after_sync, insists };
        let route = self.routes.get(&self.actor, &draft.address)?;
        let is_plain = !(wishes.has_more_keys || wishes.retain || wishes.delivery_time.is_some());
        if !self.tally.has_aimed()
            && let Some(member) = &self.member
        {
            member.has_published.store(true, Ordering::Relaxed);
        }
        self.tally.aim(&self.actor, &route.meter, now);
        let outcome = match route.queues.as_ref().filter(|queues| is_plain && !queues.may_refuse) {
            Some(queues) if queues.is_empty() => {
                if !route.taps.is_empty() {
                    self.lookout.show(&route.taps, now, false, || {
                        let parts = wishes.parts(draft, &route.exchange, &route.key, now);
                        (Message::new(&parts), queues.clone())
                    });
                }
                self.tally.note_unroutable(&self.actor, route);
                (Routing::Unrouted, false)
            }
            Some(queues) => {
                let message = Message::new(&wishes.parts(draft, &route.exchange, &route.key, now));
                if !route.taps.is_empty() {
                    self.lookout
                        .show(&route.taps, now, false, || (message.clone(), queues.clone()));
                }
                self.batch.push(queues, message, treatment);
                (Routing::Routed, false)
            }
            None => {
                let outcome = self.route_with_care(draft, &wishes, treatment, isolate)?;
                if outcome.0 == Routing::Unrouted {
                    let route = self.routes.get(&self.actor, &draft.address)?;
                    self.tally.note_unroutable(&self.actor, route);
                }
                outcome
            }
        };
        self.tally.count(outcome.0);
        Ok(outcome)
    }

    fn route_with_care(
        &mut self,
        draft: &Draft,
        wishes: &Wishes,
        treatment: Treatment,
        isolate: bool,
    ) -> Result<(Routing, bool), Refusal> {
        let now = self.now();
        let Actor { broker, vhost, client_id, .. } = &self.actor;
        let route = self.routes.get(&self.actor, &draft.address)?;
        let without_bcc = wishes.blind_keys.map(|_| properties_without_bcc(draft));
        let properties = without_bcc.as_deref().unwrap_or(draft.properties);
        let message = Message::new(&Parts {
            properties,
            blind_keys: wishes.blind_keys.unwrap_or_default(),
            ..wishes.parts(draft, &route.exchange, &route.key, now)
        });
        if wishes.has_more_keys || route.queues.is_none() {
            route.allow_detours(&self.actor, &message)?;
        }

        if let Some(due) = wishes.delivery_time.filter(|due| *due > now) {
            // Bindings may yet be made, but a queue that is named has to be there.
            if route.exchange.is_empty()
                && let Some(queues) = route.queues.as_ref().filter(|it| it.is_empty())
            {
                self.lookout.show(&route.taps, now, false, || (message, queues.clone()));
                return Ok((Routing::Unrouted, false));
            }
            self.batch.postponed.push(Postponed {
                due,
                vhost: vhost.clone(),
                exchange: route.exchange.clone(),
                message,
                is_delay: false,
            });
            return Ok((Routing::Routed, false));
        }
        // Retain, then route: a subscriber that comes between gets it one way or the other.
        broker.retain_if_asked(vhost, &message, client_id.as_ref(), &mut self.batch);
        let route = self.routes.get(&self.actor, &draft.address)?;
        let (queues, found) = match route.queues.clone().filter(|_| !wishes.has_more_keys) {
            Some(queues) => {
                self.lookout.show(&route.taps, now, false, || (message.clone(), queues.clone()));
                (queues, None)
            }
            None => {
                let found =
                    broker.find_queues(vhost, &route.exchange, &message, client_id.as_deref())?;
                found.delays().try_for_each(|delay| check_delay(DELAY, delay))?;
                found.show(&mut self.lookout, &message, now);
                (Queues::new(found.queues.clone()), Some(found).filter(|it| !it.is_empty()))
            }
        };
        if queues.may_refuse && isolate {
            self.flush();
            self.now = Some(now);
            let bytes = message.body().len() as u64;
            if treatment.insists && queues.that_may_refuse().any(|it| !it.has_room(1, bytes)) {
                return Ok((Routing::Refused, false));
            }
        }
        found
            .iter()
            .for_each(|found| found.postpone(&self.actor.vhost, &message, now, &mut self.batch));
        if queues.is_empty() {
            return Ok((if found.is_some() { Routing::Routed } else { Routing::Unrouted }, false));
        }
        self.batch.push(&queues, message, treatment);
        Ok((Routing::Routed, queues.may_refuse))
    }
}

impl<'a> Wishes<'a> {
    #[inline(always)]
    pub(super) fn of(draft: &Draft<'a>, actor: &Actor) -> Result<Self, Refusal> {
        actor.broker.check_message_size(draft.body.len() as u64)?;
        let limits = actor.broker.limits();
        if draft.properties.len() > limits.header_bytes {
            return Err(RefusalKind::PreconditionFailed.because(format_args!(
                "a message's properties and headers may have {} bytes",
                limits.header_bytes
            )));
        }
        let properties = Properties::decode(draft.properties).map_err(|_| {
            RefusalKind::SyntaxError
                .because("the message's properties are malformed or nested too deep")
        })?;
        let mut wishes = Self {
            signature: actor.client_id.as_ref().filter(|_| actor.signs_messages).cloned(),
            priority: properties.priority,
            persistent: properties.is_persistent(),
            retain: matches!(draft.address, Address::Mqtt(it) if it.retain),
            ..Self::default()
        };
        if let Some(claimed) =
            properties.user_id.filter(|it| *it != actor.principal.name().as_bytes())
            && !actor.broker.has_role(&actor.principal, Role::Impersonator)
        {
            return Err(RefusalKind::PreconditionFailed.because(format_args!(
                "user_id property set to '{}' but authenticated user was '{}'",
                String::from_utf8_lossy(claimed),
                actor.principal.name()
            )));
        }
        if let Some(expiration) = properties.expiration {
            properties.time_to_live().ok_or_else(|| {
                RefusalKind::PreconditionFailed.because(format_args!(
                    "invalid expiration '{}': it must be a whole number of milliseconds",
                    String::from_utf8_lossy(expiration)
                ))
            })?;
            wishes.has_lifetime = true;
        }
        if let Some(headers) = properties.headers {
            wishes.read_headers(headers, !draft.jms.is_empty(), limits)?;
            if let Some(due) = wishes.delivery_time {
                check_delay(Properties::DELIVERY_TIME, due.since(actor.broker.now()))?;
            }
            if wishes.has_more_keys {
                allow_more_keys(&draft.address, headers, actor)?;
            }
        }
        Ok(wishes)
    }

    fn read_headers(
        &mut self,
        headers: Table<'a>,
        is_jms: bool,
        limits: &Limits,
    ) -> Result<(), Refusal> {
        if !headers.is_within(limits.nesting.tables) {
            return Err(RefusalKind::PreconditionFailed.because(format_args!(
                "a message's headers may be nested {} deep",
                limits.nesting.tables
            )));
        }
        for (count, (name, value)) in headers.iter().enumerate() {
            if count == limits.headers {
                return Err(RefusalKind::PreconditionFailed
                    .because(format_args!("a message may have {count} headers")));
            }
            let refuse = |expected| {
                RefusalKind::PreconditionFailed.because(format_args!(
                    "invalid message: the header {} must be {expected}",
                    name.escape_ascii()
                ))
            };
            match (name, value) {
                (CC, Value::Array(_)) => self.has_more_keys = true,
                (BCC, Value::Array(keys)) => {
                    (self.has_more_keys, self.blind_keys) = (true, Some(keys.as_bytes()))
                }
                // To JMS these are names like any other.
                (CC | BCC, _) if !is_jms => return Err(refuse("an array of routing keys")),
                (RETAIN, _) => self.retain |= value.is_true(),
                (DELIVERY_TIME, Value::Timestamp(seconds)) => {
                    self.delivery_time = Some(Timestamp(seconds.saturating_mul(1000)))
                }
                (DELIVERY_TIME, _) => {
                    let millis = value.to_integer().and_then(|it| it.try_into().ok());
                    self.delivery_time = Some(Timestamp(
                        millis.ok_or_else(|| refuse("a time in milliseconds since 1970"))?,
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn parts<'b>(
        &'b self,
        draft: &Draft<'b>,
        exchange: &'b str,
        key: &'b str,
        published: Timestamp,
    ) -> Parts<'b> {
        let (exactly_once, mqtt_topic, mqtt_properties) = match draft.address {
            Address::Mqtt(it) => (it.qos == Qos::ExactlyOnce, it.topic.as_bytes(), it.properties),
            Address::Exchange { .. } => (false, &[][..], &[][..]),
        };
        Parts {
            persistent: self.persistent,
            retain: self.retain,
            exactly_once,
            has_lifetime: self.has_lifetime,
            is_untyped: draft.is_untyped,
            has_died: false,
            published,
            exchange: exchange.as_bytes(),
            key: topic::cut(key).as_bytes(),
            properties: draft.properties,
            mqtt_topic,
            mqtt_properties,
            blind_keys: &[],
            jms: draft.jms,
            mqtt_publisher: self.signature.as_deref().unwrap_or_default().as_bytes(),
            body: draft.body,
        }
    }
}

fn check_delay(header: &str, delay: Duration) -> Result<(), Refusal> {
    if delay > MAX_DELAY {
        return Err(RefusalKind::PreconditionFailed.because(format_args!(
            "invalid message: the header {header} is over a century ahead; it counts milliseconds"
        )));
    }
    Ok(())
}

/// Topic permissions hold for the keys in `CC` and `BCC` too.
fn allow_more_keys(address: &Address, headers: Table, actor: &Actor) -> Result<(), Refusal> {
    let exchange = match address {
        Address::Exchange { name, .. } => text("exchange name", name)?,
        Address::Mqtt(_) => &actor.broker.settings.mqtt_exchange,
    };
    let definitions = actor.broker.catalog.read();
    let vhost = definitions.vhost(&actor.vhost)?;
    for field in headers.iter() {
        if let (CC | BCC, Value::Array(keys)) = field {
            keys.texts()
                .flat_map(str::from_utf8)
                .try_for_each(|key| vhost.allow_key(actor.caller(), Right::Write, exchange, key))?;
        }
    }
    Ok(())
}

fn properties_without_bcc(draft: &Draft) -> Vec<u8> {
    let properties = Properties::decode(draft.properties).unwrap_or_default();
    let headers = properties.headers.unwrap_or_default().filter(|name| name != BCC);
    Properties { headers: Some(headers.as_table()), ..properties }.to_vec()
}
