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
use crate::routing::{Subject, walk};
use crate::selector::Facts;
use crate::tap::Tap;
use crate::{Address, MAX_NAME_LEN, Refusal, RefusalKind, topic};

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
        let exchange = enter(actor, vhost, exchange, &key, previous)?;
        let mut route = Self {
            exchange: exchange.name.clone(),
            meter: exchange.meter.clone(),
            key,
            topic: if let Address::Mqtt(it) = address { Some(it.topic.into()) } else { None },
            queues: previous.and_then(|it| it.queues.clone()),
            taps: Box::default(),
        };
        route.find_queues(actor, &definitions, vhost, exchange);
        Ok(route)
    }

    /// Becomes the route of another address in the same catalogue. It keeps what is the same,
    /// which is mostly all but the key. If this is refused, it is unchanged.
    fn redirect(&mut self, actor: &Actor, address: &Address) -> Result<(), Refusal> {
        let (exchange, key) = resolve(actor, address)?;
        let definitions = actor.broker.catalog.read();
        let vhost = definitions.vhost(&actor.vhost)?;
        let exchange = enter(actor, vhost, exchange, &key, Some(self))?;
        if !Arc::ptr_eq(&self.meter, &exchange.meter) {
            (self.exchange, self.meter) = (exchange.name.clone(), exchange.meter.clone());
        }
        self.key = key;
        match address {
            Address::Mqtt(it) => it.topic.clone_into(self.topic.get_or_insert_default()),
            Address::Exchange { .. } => self.topic = None,
        }
        self.find_queues(actor, &definitions, vhost, exchange);
        Ok(())
    }

    #[inline]
    fn find_queues(
        &mut self,
        actor: &Actor,
        definitions: &Definitions,
        vhost: &Vhost,
        exchange: &Exchange,
    ) {
        let subject = Subject { key: &self.key, topic: self.topic.as_deref() };
        let (facts, client_id) = (Facts::default(), actor.client_id.as_deref());
        let found = walk(definitions, vhost, exchange, &[subject], &facts, client_id);
        self.taps = found.taps.into();
        self.queues =
            (!found.is_particular).then(|| Queues::sharing(found.queues, self.queues.take()));
    }
}

/// The exchange of that name, if the actor may publish there with `key`.
#[inline]
fn enter<'a>(
    actor: &Actor,
    vhost: &'a Vhost,
    exchange: &str,
    key: &str,
    previous: Option<&Route>,
) -> Result<&'a Exchange, Refusal> {
    if previous.is_none_or(|it| *it.exchange != *exchange) {
        vhost.allow_exchange(&actor.principal, Right::Write, exchange)?;
    }
    vhost.allow_key(actor.caller(), Right::Write, exchange, key)?;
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
    #[inline]
    pub(super) fn get(&mut self, actor: &Actor, address: &Address) -> Result<&Route, Refusal> {
        let name: Name = match address {
            Address::Exchange { name, key } => (Some(name), key),
            Address::Mqtt(publish) => (None, publish.topic.as_bytes()),
        };
        let (cache, generation) =
            (self.0.get_or_insert_default(), actor.broker.catalog.generation());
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
