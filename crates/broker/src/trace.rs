//! The walk that a message would take, written down and not acted on.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use ferrymq_catalog::{
    Binding, BindingInfo, Catalog, Destination, Exchange, ExchangeKind, Publisher,
    SelectorMismatches, Step, Unmatched, route_with_steps, why_deselected,
};
use ferrymq_message::near_miss::Distance;
use ferrymq_message::{
    Message, MessageParts, Refusal, RoutingKey, SelectorInput, with_routing_keys,
};
use ferrymq_queue::{DeadLetterRoute, Queues};

/// Which of each exchange's bindings are listed.
#[derive(Clone, Copy)]
pub struct TraceScope<'a> {
    pub max_matches: usize,
    /// Unless this is zero, a trace goes through all the bindings that it is given.
    pub max_misses: usize,
    /// If given, only the bindings on a way to this queue count.
    pub toward: Option<&'a str>,
}

pub struct Trace {
    /// Whether shards have routes for the message that this node has not loaded.
    pub lacks_routes: bool,
    /// The exchanges in the order in which they are reached. There are none if the first is not
    /// there.
    pub hops: Vec<Hop>,
    pub queues: Queues,
}

/// What one exchange does with the message.
pub struct Hop {
    pub exchange: Arc<str>,
    /// How the exchange matches, which a delayed exchange says in an argument.
    pub routes_as: ExchangeKind,
    /// The exchange holds the message back this long, and its bindings are tried then.
    pub delay: Option<Duration>,
    /// Where the message goes because no binding took it. That exchange may not be there.
    pub alternate: Option<Box<str>>,
    /// The bindings that match, and then the nearest of the others.
    pub bindings: Vec<TriedBinding>,
    pub binding_count: usize,
}

pub struct TriedBinding {
    pub binding: BindingInfo,
    pub verdict: BindingMatch,
    /// Why the message does not follow it, in words that go on from "the binding".
    pub reason: Option<String>,
    pub(crate) handle: Weak<Binding>,
}

impl TriedBinding {
    /// Whether it misses by so little that it was probably meant to match.
    pub fn is_slip(&self) -> bool {
        matches!(self.verdict, BindingMatch::Unmatched(distance) if distance.is_slip())
    }

    pub(crate) fn is_evident_slip(&self) -> bool {
        matches!(self.verdict, BindingMatch::Unmatched(distance) if distance.is_evident_slip())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum BindingMatch {
    Followed,
    /// The binding matches, but its selector turns the message away.
    SelectorMismatch,
    /// The binding matches, but topic permissions keep the message from those who made it.
    Forbidden,
    Unmatched(Distance),
}

/// A [`Hop`] while its bindings are gathered.
struct Visit {
    hop: Hop,
    /// The exchange's alternate, whether or not the message goes there.
    alternate: Option<Box<str>>,
    matches: Vec<(BindingMatch, Arc<Binding>)>,
    /// The nearest of the other bindings so far, the nearest first.
    misses: BTreeSet<(BindingMatch, Arc<Binding>)>,
}

/// The message that is traced.
#[derive(Clone, Copy)]
struct Probe<'a> {
    message: &'a Message,
    key: RoutingKey<'a>,
    input: &'a SelectorInput<'a>,
}

pub(crate) fn trace(
    catalog: &Catalog,
    vhost: &str,
    exchange: &str,
    message: &Message,
    scope: TraceScope,
) -> Result<Trace, Refusal> {
    trace_among(catalog, vhost, exchange, message, scope, catalog.binding_handles(vhost))
}

/// A [`trace`] that looks for the nearest misses only among `candidates`.
pub(crate) fn trace_among(
    catalog: &Catalog,
    vhost: &str,
    exchange: &str,
    message: &Message,
    scope: TraceScope,
    candidates: impl Iterator<Item = Arc<Binding>>,
) -> Result<Trace, Refusal> {
    with_routing_keys(message, |keys, input| {
        let mut visits = Vec::new();
        let found = {
            let definitions = catalog.read();
            let vhost = definitions.vhost(vhost)?;
            vhost.exchanges.get(exchange).map(|first| {
                let (publisher, mismatches) = (Publisher::default(), SelectorMismatches::Report);
                let note = |step: Step| note(&mut visits, step);
                route_with_steps(vhost, first, keys, input, publisher, mismatches, note)
            })
        };
        let way = scope.toward.map(|queue| WayTo::new(queue, catalog.binding_handles(vhost)));
        let counts = |binding: &Binding| way.as_ref().is_none_or(|it| it.has(binding));
        let probe = Probe { message, key: keys[0], input };
        if scope.max_misses > 0 {
            add_misses(&mut visits, probe, candidates.filter(|it| counts(it)), scope.max_misses);
        }
        let into_hop = |mut visit: Visit| {
            visit.matches.retain(|(_, binding)| counts(binding));
            visit.into_hop(probe, scope.max_matches)
        };
        let hops = visits.into_iter().map(into_hop).collect();
        let found = found.unwrap_or_default();
        Ok(Trace {
            hops,
            queues: Queues::new(found.queues),
            lacks_routes: !found.missing.is_empty(),
        })
    })
}

/// Whether some dead letter could find a queue by this route, whose exchange is there.
pub fn dead_letters_find_queue(catalog: &Catalog, vhost: &str, route: &DeadLetterRoute) -> bool {
    let Some(key) = &route.key else {
        let definitions = catalog.read();
        let exchange = definitions.vhost(vhost).and_then(|it| it.exchange(&route.exchange));
        let leads_on =
            |it: &Exchange| it.name.is_empty() || it.bindings > 0 || it.alternate.is_some();
        return exchange.is_ok_and(leads_on)
            || definitions.vhost(vhost).is_ok_and(|it| it.has_sharded_bindings(&route.exchange));
    };
    let message = Message::new(&MessageParts { key: key.as_bytes(), ..MessageParts::default() });
    let found = catalog.find_queues(vhost, &route.exchange, &message, None);
    found.is_ok_and(|it| !it.is_empty() || it.depends_on_properties)
}

fn note(visits: &mut Vec<Visit>, step: Step) {
    match (step, visits.last_mut()) {
        (Step::Enter(exchange), _) => visits.push(Visit::new(exchange, None)),
        (Step::Wait(exchange, delay), _) => visits.push(Visit::new(exchange, Some(delay))),
        (Step::Follow(it), Some(last)) => last.matches.push((BindingMatch::Followed, it.clone())),
        (Step::SelectorMismatch(it), Some(last)) => {
            last.matches.push((BindingMatch::SelectorMismatch, it.clone()));
        }
        (Step::Forbidden(it), Some(last)) => {
            last.matches.push((BindingMatch::Forbidden, it.clone()))
        }
        (Step::Alternate, Some(last)) => last.hop.alternate = last.alternate.take(),
        (_, None) => {}
    }
}

/// Gives each exchange that was entered the nearest of its other `bindings`.
fn add_misses(
    visits: &mut [Visit],
    probe: Probe,
    bindings: impl Iterator<Item = Arc<Binding>>,
    max_misses: usize,
) {
    let mut entered = HashMap::new();
    for Visit { hop, matches, misses, .. } in visits.iter_mut().filter(|it| it.hop.delay.is_none())
    {
        let mut matched: Vec<_> = matches.iter().map(|(_, binding)| binding).collect();
        matched.sort_unstable();
        entered.insert(&hop.exchange, (probe.at(hop), matched, misses));
    }
    for binding in bindings {
        if let Some((unmatched, matched, misses)) = entered.get_mut(&binding.source)
            && matched.binary_search(&&binding).is_err()
        {
            misses.insert((BindingMatch::Unmatched(unmatched.distance(&binding)), binding));
            if misses.len() > max_misses {
                misses.pop_last();
            }
        }
    }
}

impl<'a> Probe<'a> {
    fn at(self, hop: &Hop) -> Unmatched<'a> {
        let headers = self.input.properties.headers.unwrap_or_default();
        Unmatched { kind: hop.routes_as, key: self.key, headers }
    }
}

impl Visit {
    fn new(exchange: &Exchange, delay: Option<Duration>) -> Self {
        let hop = Hop {
            exchange: exchange.name.clone(),
            routes_as: exchange.spec.routes_as(),
            delay,
            alternate: None,
            bindings: Vec::new(),
            binding_count: exchange.bindings,
        };
        let alternate = exchange.alternate.clone();
        Self { hop, alternate, matches: Vec::new(), misses: BTreeSet::new() }
    }

    fn into_hop(self, probe: Probe, max_matches: usize) -> Hop {
        let Self { hop, mut matches, misses, .. } = self;
        matches.sort_unstable();
        matches.dedup();
        let describe = |(verdict, binding): (BindingMatch, Arc<Binding>)| {
            let reason = match verdict {
                BindingMatch::Followed => None,
                BindingMatch::SelectorMismatch => {
                    binding.selector().map(|it| why_deselected(it, probe.message, probe.input))
                }
                BindingMatch::Forbidden => {
                    Some("was made by a user whose topic permissions say no".to_owned())
                }
                BindingMatch::Unmatched(_) => Some(probe.at(&hop).reason(&binding)),
            };
            let handle = Arc::downgrade(&binding);
            TriedBinding { binding: BindingInfo::of(&binding), verdict, reason, handle }
        };
        let bindings = matches.into_iter().take(max_matches).chain(misses).map(describe).collect();
        Hop { bindings, ..hop }
    }
}

/// A queue, and the exchanges from which bindings lead there.
struct WayTo<'a> {
    queue: &'a str,
    exchanges: HashSet<Arc<str>>,
}

impl<'a> WayTo<'a> {
    fn new(queue: &'a str, bindings: impl Iterator<Item = Arc<Binding>>) -> Self {
        let mut sources = HashMap::<_, Vec<_>>::new();
        let mut to_visit = Vec::new();
        for binding in bindings {
            let source = binding.source.clone();
            match &binding.destination {
                Destination::Exchange(name) => {
                    sources.entry(name.clone()).or_default().push(source)
                }
                Destination::Queue(it) if *it.name == *queue => to_visit.push(source),
                Destination::Queue(_) => {}
            }
        }
        let mut exchanges = HashSet::new();
        while let Some(exchange) = to_visit.pop() {
            to_visit.extend(sources.remove(&exchange).unwrap_or_default());
            exchanges.insert(exchange);
        }
        Self { queue, exchanges }
    }

    fn has(&self, binding: &Binding) -> bool {
        match &binding.destination {
            Destination::Queue(queue) => *queue.name == *self.queue,
            Destination::Exchange(name) => self.exchanges.contains(name),
        }
    }
}
