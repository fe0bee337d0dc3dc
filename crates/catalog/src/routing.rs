//! From an exchange to queues, through other exchanges and alternates.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{TopicAccess, TopicSubject};
use ferrymq_message::{Message, Refusal, RoutingKey, SelectorInput, Timestamp, with_routing_keys};
use ferrymq_queue::{QueueHandle, Queues};
use smallvec::SmallVec;

use crate::binding::{Binding, Destination};
use crate::catalog::Catalog;
use crate::definitions::Definitions;
use crate::exchange::Exchange;
use crate::generations::Dependency;
use crate::mqtt_queues::owns_queue;
use crate::router::SelectorMismatches;
use crate::sharded::Partition;
use crate::tap::Tap;
use crate::tap::writer::{RoutedMessage, TapWriter};
use crate::vhost::Vhost;

#[derive(Default)]
pub struct RouteResult {
    pub queues: Vec<QueueHandle>,
    /// Exchanges that hold the message back, each with for how long.
    pub delays: Vec<(Arc<str>, Duration)>,
    /// Whether another message with the same keys might go elsewhere.
    pub depends_on_properties: bool,
    pub taps: Vec<Arc<Tap>>,
    pub further_exchanges: FurtherExchanges,
    /// Why the message's writer may not send it through a topic exchange, which it has left out.
    pub refusal: Option<Refusal>,
    /// The partitions that this node would have to load. Unless there are none, the rest may be wrong.
    pub missing: Vec<Partition>,
}

/// The exchanges after the first that a route depends on. An alternate counts even if it is not
/// there, or is not entered.
pub type FurtherExchanges = SmallVec<[Dependency; 2]>;

/// Whom a message comes from, as far as that is known.
#[derive(Clone, Copy, Default)]
pub struct Publisher<'a> {
    /// The MQTT client id, for subscriptions that leave out a client's own messages.
    pub client_id: Option<&'a str>,
    /// Whose right to write is checked at each topic exchange after the first.
    pub writer: Option<TopicAccess<'a>>,
}

/// What happens on a walk. All but the first two happen at the exchange that was last entered.
pub enum Step<'a, 'b> {
    Enter(&'a Exchange),
    /// The exchange holds the message back, and is entered when the time is up.
    Wait(&'a Exchange, Duration),
    Follow(&'b Arc<Binding>),
    /// The binding matches, but its selector does not.
    SelectorMismatch(&'b Arc<Binding>),
    /// The binding matches, but topic permissions keep the message from those who made it.
    Forbidden(&'b Arc<Binding>),
    /// The message goes on to the alternate exchange.
    Alternate,
}

impl RouteResult {
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.delays.is_empty() && self.missing.is_empty()
    }

    pub fn delays(&self) -> impl Iterator<Item = Duration> {
        self.delays.iter().map(|(_, delay)| *delay)
    }

    pub fn copy_to_taps(&self, tap_writer: &mut TapWriter, message: &Message, now: Timestamp) {
        tap_writer.copy(&self.taps, now, || RoutedMessage {
            message: message.clone(),
            queues: Queues::new(self.queues.clone()),
            is_delayed: !self.delays.is_empty(),
            accepted: None,
        });
    }
}

impl Catalog {
    /// Routes one message by all its keys and headers. A dead letter goes only where the declarer
    /// of its queue may write.
    pub fn find_queues(
        &self,
        vhost: &str,
        exchange: &str,
        message: &Message,
        publisher: Option<TopicSubject>,
    ) -> Result<RouteResult, Refusal> {
        with_routing_keys(message, |routing_keys, input| {
            let definitions = self.read();
            let vhost = definitions.vhost(vhost)?;
            let first = vhost.exchange(exchange)?;
            let writer = dead_letter_declarer(vhost, message, input);
            if let Some(Err(refusal)) =
                writer.map(|it| vhost.authorize_forwarding(it, first, routing_keys))
            {
                return Ok(RouteResult { refusal: Some(refusal), ..RouteResult::default() });
            }
            // A publisher's way has been checked already, but not the topics that subscribers see.
            let access = publisher.map(|it| vhost.topic_access(it));
            let writer = writer.or(access.filter(|it| it.acl.is_some()));
            let client_id = publisher.and_then(|it| it.client_id);
            Ok(route_with_taps(
                &definitions,
                vhost,
                first,
                routing_keys,
                input,
                Publisher { client_id, writer },
            ))
        })
    }
}

/// Who gave its dead-letter exchange to the queue that dead-lettered `message`, if one did.
fn dead_letter_declarer<'a>(
    vhost: &'a Vhost,
    message: &Message,
    input: &SelectorInput,
) -> Option<TopicAccess<'a>> {
    if !message.was_dead_lettered() || vhost.declarers.is_empty() {
        return None;
    }
    let queue = vhost.queues.get(input.properties.header("x-last-death-queue")?.as_str()?)?;
    Some(vhost.topic_access_of(vhost.declarers.get(&Destination::Queue(queue.clone()))?))
}

/// Whether whoever gave `exchange` its alternate may write the message there.
fn may_fall_back(
    vhost: &Vhost,
    exchange: &Exchange,
    alternate: &str,
    routing_keys: &[RoutingKey],
) -> bool {
    let declarer = vhost.declarers.get(&Destination::Exchange(exchange.name.clone()));
    declarer.zip(vhost.exchanges.get(alternate)).is_none_or(|(declarer, alternate)| {
        vhost.authorize_forwarding(vhost.topic_access_of(declarer), alternate, routing_keys).is_ok()
    })
}

/// Finds the queues, and the taps on the way to them.
pub fn route_with_taps(
    definitions: &Definitions,
    vhost: &Vhost,
    first: &Exchange,
    routing_keys: &[RoutingKey],
    input: &SelectorInput,
    publisher: Publisher,
) -> RouteResult {
    let mut taps = Vec::new();
    let mut further_exchanges = FurtherExchanges::new();
    let mismatches = SelectorMismatches::Skip;
    let found =
        route_with_steps(vhost, first, routing_keys, input, publisher, mismatches, |step| {
            let Step::Enter(exchange) = step else { return };
            if !std::ptr::eq(exchange, first) {
                further_exchanges.push(Dependency::exchange(&vhost.name, &exchange.name));
            }
            if let Some(alternate) = &exchange.alternate {
                further_exchanges.push(Dependency::exchange(&vhost.name, alternate));
            }
            for tap in &vhost.taps {
                if !taps.iter().any(|it| Arc::ptr_eq(it, tap))
                    && routing_keys
                        .iter()
                        .any(|it| vhost.is_tapped_by(tap, definitions, exchange, *it))
                {
                    taps.push(tap.clone());
                }
            }
        });
    RouteResult { taps, further_exchanges, ..found }
}

/// Finds the queues, and tells `note` of each step. Each exchange is visited once, so cycles are
/// harmless.
pub fn route_with_steps<'a>(
    vhost: &'a Vhost,
    first: &'a Exchange,
    routing_keys: &[RoutingKey],
    input: &SelectorInput,
    Publisher { client_id, writer }: Publisher,
    mismatches: SelectorMismatches,
    mut note: impl FnMut(Step<'a, '_>),
) -> RouteResult {
    let is_own = |queue: &str| client_id.is_some_and(|id| owns_queue(id, queue));
    let mut found = RouteResult::default();
    let mut seen = BTreeSet::new();
    let mut start = Some(first);
    let mut to_visit = Vec::new();
    while let Some(exchange) = start.take().or_else(|| to_visit.pop()) {
        if let Some(writer) = writer.filter(|_| !std::ptr::eq(exchange, first))
            && let Err(refusal) = vhost.authorize_forwarding(writer, exchange, routing_keys)
        {
            found.refusal = Some(refusal);
            continue;
        }
        found.depends_on_properties |= exchange.is_delayed;
        if let Some(delay) = exchange.is_delayed.then(|| input.properties.delay()).flatten() {
            let delay = Duration::from_millis(delay.unsigned_abs());
            note(Step::Wait(exchange, delay));
            found.delays.push((exchange.name.clone(), delay));
            continue;
        }
        note(Step::Enter(exchange));
        let mut matched = false;
        let mut follow = |name: &str| {
            let exchange = vhost.exchanges.get(name).filter(|it| it.name != first.name);
            to_visit.extend(exchange.filter(|it| seen.insert(&it.name)));
        };
        let key_count = if exchange.router.takes_further_keys() { routing_keys.len() } else { 1 };
        for routing_key in routing_keys.iter().take(key_count) {
            if exchange.name.is_empty() {
                found.missing.extend(vhost.missing_for_queue(routing_key.dotted));
                match writer.map(|it| vhost.authorize_use_by_name(it, routing_key.dotted)) {
                    Some(Err(refusal)) => found.refusal = Some(refusal),
                    _ => found.queues.extend(vhost.queues.get(routing_key.dotted).cloned()),
                }
            }
            // What lies under `$SYS` goes to MQTT's subscriptions alone.
            let is_system = vhost.is_system_topic(&exchange.name, *routing_key);
            matched |= is_system;
            let mut try_binding = |binding: &Arc<Binding>| {
                if (is_system && (binding.filter().is_none() || routing_key.topic.is_none()))
                    || !vhost.binding_allows(exchange, binding, *routing_key, routing_keys)
                    || !vhost.may_write_as_seen(writer, binding, *routing_key)
                {
                    return note(Step::Forbidden(binding));
                }
                found.depends_on_properties |= binding.selector().is_some();
                if binding.selector().is_some_and(|selector| !selector.matches(input)) {
                    return note(Step::SelectorMismatch(binding));
                }
                note(Step::Follow(binding));
                matched = true;
                match &binding.destination {
                    Destination::Queue(queue) if binding.is_no_local() && is_own(&queue.name) => {}
                    Destination::Queue(queue) => found.queues.push(queue.clone()),
                    Destination::Exchange(name) => follow(name),
                }
            };
            let reads_properties =
                exchange.router.matches(*routing_key, input, mismatches, &mut try_binding);
            if let Some(sharded) =
                vhost.sharded.as_ref().filter(|_| exchange.name == vhost.mqtt_exchange)
            {
                // The exchange has the bindings of the sessions that are loaded here.
                let missing = sharded.matches(*routing_key, |route| {
                    if !vhost.bindings.contains(route) {
                        try_binding(route);
                    }
                });
                found.missing.extend(missing);
            }
            found.depends_on_properties |= reads_properties;
        }
        if !matched
            && let Some(alternate) = &exchange.alternate
            && may_fall_back(vhost, exchange, alternate, routing_keys)
        {
            note(Step::Alternate);
            follow(alternate);
        }
    }
    // Such a route must not be cached.
    found.depends_on_properties |= !found.missing.is_empty();
    found
}
