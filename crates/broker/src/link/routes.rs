//! Finding a message's queues, and remembering them for as long as the catalogue is unchanged.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::Actor;
use crate::access::Right;
use crate::catalog::{Definitions, Exchange, Vhost};
use crate::meter::SharedMeter;
use crate::queue::Queues;
use crate::refusal::Resource;
use crate::routing::{Found, Publisher, Subject, trace, walk, with_subjects};
use crate::schedule::DELAY;
use crate::selector::Facts;
use crate::tap::Tap;
use crate::{Address, MAX_NAME_LEN, Message, Refusal, RefusalKind, Value, topic};

/// A link keeps no more routes than this, in no more memory. The bound also makes a fast hash safe
/// on keys that clients choose.
const MAX_ROUTES: usize = 1024;
const MAX_BYTES: usize = 256 << 10;
/// When so many have found no room, it starts anew, since the publisher may have moved on.
const MAX_SURPLUS: usize = 16 * MAX_ROUTES;

/// Where an address leads. That one exists also means that the user may publish there.
pub(super) struct Route {
    pub exchange: Arc<str>,
    pub meter: Arc<SharedMeter<2>>,
    /// The dotted form, uncut.
    pub key: Box<str>,
    topic: Option<String>,
    /// `None` where that depends on the message's properties.
    pub queues: Option<Queues>,
    /// Those who watch the way to `queues`.
    pub taps: Box<[Arc<Tap>]>,
    /// Whether the user has topic permissions, or a token.
    may_be_restricted: bool,
}

/// Boxed, since many clients never publish.
#[derive(Default)]
pub(super) struct Routes(Option<Box<Cache>>);

#[derive(Default)]
struct Cache {
    generation: u64,
    /// Those in the index, and then the last one that found no room there.
    known: Vec<Route>,
    bytes: usize,
    surplus: usize,
    index: HashTable<usize>,
    hasher: DefaultHashBuilder,
    /// Most publishers repeat themselves.
    last: usize,
}

/// An address as a cache key: the exchange, which is implied for a topic, and the key or topic.
type Name<'a> = (Option<&'a [u8]>, &'a [u8]);

impl Route {
    #[inline]
    fn name(&self) -> Name<'_> {
        match &self.topic {
            Some(topic) => (None, topic.as_bytes()),
            None => (Some(self.exchange.as_bytes()), self.key.as_bytes()),
        }
    }

    /// `previous` is a route that the actor was given from the same catalogue.
    pub(super) fn new(
        actor: &Actor,
        address: &Address,
        previous: Option<&Self>,
    ) -> Result<Self, Refusal> {
        let (exchange, key) = resolve(actor, address)?;
        let definitions = actor.broker.catalog.read();
        let vhost = definitions.vhost(&actor.vhost)?;
        let subject = Subject { key: &key, topic: mqtt_topic(address) };
        let (exchange, found) = follow(actor, &definitions, vhost, exchange, subject, previous)?;
        let mut route = Self {
            exchange: exchange.name.clone(),
            meter: exchange.meter.clone(),
            key,
            topic: mqtt_topic(address).map(Into::into),
            queues: previous.and_then(|it| it.queues.clone()),
            taps: Box::default(),
            may_be_restricted: vhost.caller(actor.caller()).may_be_restricted(),
        };
        route.lead_to(found);
        Ok(route)
    }

    /// Checks the way of a message whose properties may lead it elsewhere than its address does.
    pub(super) fn allow_detours(&self, actor: &Actor, message: &Message) -> Result<(), Refusal> {
        if !self.may_be_restricted {
            return Ok(());
        }
        // Its publisher is no longer known when a delay ends, so the way beyond is checked now.
        let undelayed =
            message.properties().delay().map(|_| message.with_header(DELAY, Value::Integer(0)));
        let definitions = actor.broker.catalog.read();
        let vhost = definitions.vhost(&actor.vhost)?;
        let first = vhost.exchange(&self.exchange)?;
        let found = with_subjects(undelayed.as_ref().unwrap_or(message), |subjects, facts| {
            trace(vhost, first, subjects, facts, publisher(actor, vhost), |_| {})
        });
        found.refusal.map_or(Ok(()), Err)
    }

    /// Becomes the route of another address in the same catalogue. It keeps what is the same,
    /// which is mostly all but the key. If this is refused, it is unchanged.
    fn redirect(&mut self, actor: &Actor, address: &Address) -> Result<(), Refusal> {
        let (exchange, key) = resolve(actor, address)?;
        let definitions = actor.broker.catalog.read();
        let vhost = definitions.vhost(&actor.vhost)?;
        let subject = Subject { key: &key, topic: mqtt_topic(address) };
        let (exchange, found) = follow(actor, &definitions, vhost, exchange, subject, Some(self))?;
        if !Arc::ptr_eq(&self.meter, &exchange.meter) {
            (self.exchange, self.meter) = (exchange.name.clone(), exchange.meter.clone());
        }
        self.key = key;
        match mqtt_topic(address) {
            Some(topic) => topic.clone_into(self.topic.get_or_insert_default()),
            None => self.topic = None,
        }
        self.lead_to(found);
        Ok(())
    }

    #[inline]
    fn lead_to(&mut self, found: Found) {
        self.taps = found.taps.into();
        self.queues =
            (!found.is_particular).then(|| Queues::sharing(found.queues, self.queues.take()));
    }
}

fn mqtt_topic<'a>(address: &Address<'a>) -> Option<&'a str> {
    if let Address::Mqtt(it) = address { Some(it.topic) } else { None }
}

fn publisher<'a>(actor: &'a Actor, vhost: &'a Vhost) -> Publisher<'a> {
    Publisher { client_id: actor.client_id.as_deref(), writer: Some(vhost.caller(actor.caller())) }
}

/// The exchange of that name and where it leads, if the actor may send `subject` all that way.
#[inline(always)]
fn follow<'a>(
    actor: &Actor,
    definitions: &Definitions,
    vhost: &'a Vhost,
    exchange: &str,
    subject: Subject,
    previous: Option<&Route>,
) -> Result<(&'a Exchange, Found), Refusal> {
    let exchange = enter(actor, vhost, exchange, subject, previous)?;
    let (facts, publisher) = (Facts::default(), publisher(actor, vhost));
    let mut found = walk(definitions, vhost, exchange, &[subject], &facts, publisher);
    // Where properties decide, a message need not take the way that was refused here.
    match found.refusal.take().filter(|_| !found.is_particular) {
        Some(refusal) => Err(refusal),
        None => Ok((exchange, found)),
    }
}

/// The exchange of that name, if the actor may publish `subject` there.
#[inline]
fn enter<'a>(
    actor: &Actor,
    vhost: &'a Vhost,
    exchange: &str,
    subject: Subject,
    previous: Option<&Route>,
) -> Result<&'a Exchange, Refusal> {
    if previous.is_none_or(|it| *it.exchange != *exchange) {
        vhost.allow_exchange(&actor.principal, Right::Write, exchange)?;
    }
    vhost.allow_key(actor.caller(), Right::Write, exchange, subject)?;
    let exchange = vhost.exchange(exchange)?;
    if exchange.spec.internal {
        let exchange = Resource::exchange(&vhost.name, &exchange.name);
        return Err(RefusalKind::AccessRefused
            .because(format_args!("cannot publish to internal {exchange}")));
    }
    Ok(exchange)
}

/// The exchange and the uncut key that an address stands for.
pub(super) fn resolve<'a>(
    actor: &'a Actor,
    address: &Address<'a>,
) -> Result<(&'a str, Box<str>), Refusal> {
    Ok(match *address {
        Address::Exchange { name, key } => {
            (text("exchange name", name)?, text("routing key", key)?.into())
        }
        Address::Mqtt(it) => {
            actor.broker.limits().check_levels(it.topic)?;
            (&actor.broker.settings.mqtt_exchange, topic::to_key(it.topic).into())
        }
    })
}

pub(super) fn text<'a>(what: &str, bytes: &'a [u8]) -> Result<&'a str, Refusal> {
    str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_NAME_LEN).ok_or_else(|| {
        RefusalKind::SyntaxError
            .because(format_args!("the {what} is not UTF-8 of at most {MAX_NAME_LEN} bytes"))
    })
}

impl Routes {
    #[inline(always)]
    pub(super) fn get(&mut self, actor: &Actor, address: &Address) -> Result<&Route, Refusal> {
        let name: Name = match address {
            Address::Exchange { name, key } => (Some(name), key),
            Address::Mqtt(publish) => (None, publish.topic.as_bytes()),
        };
        let generation = actor.broker.catalog.generation();
        let cache = match &mut self.0 {
            Some(cache) => cache,
            unset => unset.insert(Box::default()),
        };
        if generation != cache.generation {
            **cache = Cache { generation, ..Cache::default() };
        }
        if cache.known.get(cache.last).is_none_or(|last| last.name() != name) {
            cache.last = cache.find_or_add(actor, address, name)?;
        }
        Ok(&cache.known[cache.last])
    }
}

impl Cache {
    fn find_or_add(
        &mut self,
        actor: &Actor,
        address: &Address,
        name: Name,
    ) -> Result<usize, Refusal> {
        let hash = self.hasher.hash_one(name);
        if let Some(at) = self.index.find(hash, |at| self.known[*at].name() == name) {
            return Ok(*at);
        }
        if self.surplus == MAX_SURPLUS {
            self.index.clear();
            self.known.clear();
            (self.bytes, self.surplus) = (0, 0);
        }
        let at = self.index.len();
        match self.known.get_mut(at) {
            Some(surplus) => surplus.redirect(actor, address)?,
            None => self.known.push(Route::new(actor, address, self.known.last())?),
        }
        if at == MAX_ROUTES || self.bytes > MAX_BYTES {
            self.surplus += 1;
        } else {
            let Route { key, queues, .. } = &self.known[at];
            self.bytes += 2 * key.len() + queues.as_ref().map_or(0, Queues::weight);
            self.index.insert_unique(hash, at, |at| self.hasher.hash_one(self.known[*at].name()));
        }
        Ok(at)
    }
}
