//! Finding a message's queues, and checking that its publisher may send it there.

use std::iter;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use ferrymq_access::Right;
use ferrymq_catalog::{
    Definitions, Dependency, Exchange, FurtherExchanges, Publisher, RouteResult,
    SelectorMismatches, Tap, Vhost, route_with_steps, route_with_taps,
};
use ferrymq_message::{
    Address, MAX_NAME_LEN, Message, Properties, Refusal, RefusalKind, Resource, RoutingKey,
    SelectorInput, Value, topic, with_routing_keys,
};
use ferrymq_queue::{ExchangeMeter, Queues};

use crate::gateway::requester::Requester;

/// Where an address leads. That one exists also means that the user may publish there.
pub(super) struct Route {
    pub exchange: Arc<str>,
    pub meter: Arc<ExchangeMeter>,
    /// The dotted form, which may be too long for AMQP.
    pub key: Box<str>,
    pub topic: Option<String>,
    /// The queues, or `None` where they depend on the message's properties.
    pub queues: Option<Queues>,
    /// The taps on the way to `queues`.
    pub taps: Box<[Arc<Tap>]>,
    further_exchanges: FurtherExchanges,
    /// Whether the user has topic permissions, or a token.
    may_be_restricted: bool,
    /// The period in which the route was last sampled for leading to no queue.
    pub sampled_in: AtomicU32,
}

/// An address as a key: the exchange, which is implied for a topic, and the key or topic.
pub(super) type RouteName<'a> = (Option<&'a [u8]>, &'a [u8]);

impl Route {
    #[inline]
    pub(super) fn name_of<'a>(address: &Address<'a>) -> RouteName<'a> {
        match *address {
            Address::Exchange { name, key } => (Some(name), key),
            Address::Mqtt(publish) => (None, publish.topic.as_bytes()),
        }
    }

    #[inline]
    pub(super) fn name(&self) -> RouteName<'_> {
        match &self.topic {
            Some(topic) => (None, topic.as_bytes()),
            None => (Some(self.exchange.as_bytes()), self.key.as_bytes()),
        }
    }

    #[inline]
    pub(super) fn has_name(&self, (exchange, key): RouteName) -> bool {
        let (own_exchange, own_key) = self.name();
        // An empty key points to no page of memory, which makes `memcmp` slow with AVX-512.
        own_exchange == exchange && if key.is_empty() { own_key.is_empty() } else { own_key == key }
    }

    /// About how many bytes the route points to.
    pub(super) fn weight(&self) -> usize {
        2 * self.key.len() + self.queues.as_ref().map_or(0, Queues::weight)
    }

    /// Whether an exchange on the way may send the key elsewhere `since` that generation.
    pub(super) fn has_changed(&self, requester: &Requester, since: u64) -> bool {
        let generations = &requester.core.catalog.generations;
        iter::once(Dependency::exchange(&requester.vhost, &self.exchange))
            .chain(self.further_exchanges.iter().copied())
            .any(|exchange| generations.has_key_changed(exchange, &self.key, since))
    }

    /// Finds the route of `address`. `previous` is a route that the requester was given under
    /// the same permissions.
    pub(super) fn new(
        requester: &Requester,
        address: &Address,
        previous: Option<&Self>,
    ) -> Result<Self, Refusal> {
        let (exchange, key) = resolve(requester, address)?;
        let definitions = requester.core.catalog.read();
        let vhost = definitions.vhost(&requester.vhost)?;
        let routing_key = RoutingKey { dotted: &key, topic: mqtt_topic(address) };
        let (exchange, found) =
            find_route(requester, &definitions, vhost, exchange, routing_key, previous)?;
        let mut route = Self {
            exchange: exchange.name.clone(),
            meter: exchange.meter.clone(),
            key,
            topic: mqtt_topic(address).map(Into::into),
            queues: previous.and_then(|it| it.queues.clone()),
            taps: Box::default(),
            further_exchanges: FurtherExchanges::new(),
            may_be_restricted: vhost.topic_access(requester.topic_subject()).may_be_restricted(),
            sampled_in: AtomicU32::new(0),
        };
        route.set_result(found);
        Ok(route)
    }

    /// Checks the way of a message whose properties may lead it elsewhere than its address does.
    pub(super) fn authorize_whole_route(
        &self,
        requester: &Requester,
        message: &Message,
    ) -> Result<(), Refusal> {
        if !self.may_be_restricted {
            return Ok(());
        }
        // A message's publisher is no longer known when a delay ends, so the way beyond is checked
        // now.
        let undelayed = message
            .properties()
            .delay()
            .map(|_| message.with_header(Properties::DELAY, Value::Integer(0)));
        let definitions = requester.core.catalog.read();
        let vhost = definitions.vhost(&requester.vhost)?;
        let first = vhost.exchange(&self.exchange)?;
        let found =
            with_routing_keys(undelayed.as_ref().unwrap_or(message), |routing_keys, input| {
                route_with_steps(
                    vhost,
                    first,
                    routing_keys,
                    input,
                    publisher(requester, vhost),
                    SelectorMismatches::Skip,
                    |_| {},
                )
            });
        found.refusal.map_or(Ok(()), Err)
    }

    /// Becomes the route of an address under the same permissions. It keeps what is the same,
    /// which is mostly all but the key. If this is refused, it is unchanged.
    pub(super) fn reuse_for(
        &mut self,
        requester: &Requester,
        address: &Address,
    ) -> Result<(), Refusal> {
        let (exchange, key) = resolve(requester, address)?;
        let definitions = requester.core.catalog.read();
        let vhost = definitions.vhost(&requester.vhost)?;
        let routing_key = RoutingKey { dotted: &key, topic: mqtt_topic(address) };
        let (exchange, found) =
            find_route(requester, &definitions, vhost, exchange, routing_key, Some(self))?;
        if !Arc::ptr_eq(&self.meter, &exchange.meter) {
            self.exchange = exchange.name.clone();
            self.meter = exchange.meter.clone();
        }
        self.key = key;
        self.sampled_in = AtomicU32::new(0);
        match mqtt_topic(address) {
            Some(topic) => topic.clone_into(self.topic.get_or_insert_default()),
            None => self.topic = None,
        }
        self.set_result(found);
        Ok(())
    }

    #[inline]
    fn set_result(&mut self, found: RouteResult) {
        self.taps = found.taps.into();
        self.further_exchanges = found.further_exchanges;
        self.queues = (!found.depends_on_properties)
            .then(|| Queues::sharing(found.queues, self.queues.take()));
    }
}

fn mqtt_topic<'a>(address: &Address<'a>) -> Option<&'a str> {
    if let Address::Mqtt(it) = address { Some(it.topic) } else { None }
}

fn publisher<'a>(requester: &'a Requester, vhost: &'a Vhost) -> Publisher<'a> {
    Publisher {
        client_id: requester.client_id.as_deref(),
        writer: Some(vhost.topic_access(requester.topic_subject())),
    }
}

/// The exchange of that name and where it leads, if the requester may send `routing_key` all that
/// way.
#[inline(always)]
fn find_route<'a>(
    requester: &Requester,
    definitions: &Definitions,
    vhost: &'a Vhost,
    exchange: &str,
    routing_key: RoutingKey,
    previous: Option<&Route>,
) -> Result<(&'a Exchange, RouteResult), Refusal> {
    let exchange = authorize_publish(requester, vhost, exchange, routing_key, previous)?;
    let input = SelectorInput::default();
    let mut found = route_with_taps(
        definitions,
        vhost,
        exchange,
        &[routing_key],
        &input,
        publisher(requester, vhost),
    );
    // Where properties decide, a message need not take the way that was refused here.
    match found.refusal.take().filter(|_| !found.depends_on_properties) {
        Some(refusal) => Err(refusal),
        None => Ok((exchange, found)),
    }
}

/// The exchange of that name, if the requester may publish `routing_key` there.
#[inline]
fn authorize_publish<'a>(
    requester: &Requester,
    vhost: &'a Vhost,
    exchange: &str,
    routing_key: RoutingKey,
    previous: Option<&Route>,
) -> Result<&'a Exchange, Refusal> {
    if previous.is_none_or(|it| *it.exchange != *exchange) {
        vhost.authorize_exchange(&requester.principal, Right::Write, exchange)?;
    }
    vhost.authorize_key(requester.topic_subject(), Right::Write, exchange, routing_key)?;
    let exchange = vhost.exchange(exchange)?;
    if exchange.spec.internal {
        let exchange = Resource::exchange(&vhost.name, &exchange.name);
        return Err(RefusalKind::AccessRefused
            .because(format_args!("cannot publish to internal {exchange}")));
    }
    Ok(exchange)
}

/// The exchange and the whole key that an address stands for.
pub(super) fn resolve<'a>(
    requester: &'a Requester,
    address: &Address<'a>,
) -> Result<(&'a str, Box<str>), Refusal> {
    Ok(match *address {
        Address::Exchange { name, key } => {
            (text("exchange name", name)?, text("routing key", key)?.into())
        }
        Address::Mqtt(it) => {
            requester.core.limits().check_levels(it.topic)?;
            (&requester.core.settings.mqtt_exchange, topic::to_key(it.topic).into())
        }
    })
}

pub(super) fn text<'a>(what: &str, bytes: &'a [u8]) -> Result<&'a str, Refusal> {
    str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_NAME_LEN).ok_or_else(|| {
        RefusalKind::SyntaxError
            .because(format_args!("the {what} is not UTF-8 of at most {MAX_NAME_LEN} bytes"))
    })
}
