//! Explaining a route: the walk that a message would take, written down and not acted on.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use ferrymq_catalog::{
    Binding, BindingInfo, Exchange, ExchangeKind, Publisher, SelectorMismatches, Step,
    route_with_steps,
};
use ferrymq_message::{Draft, Message, MessageParts, Refusal, with_routing_keys};
use ferrymq_queue::Queues;

use crate::gateway::Gateway;
use crate::gateway::publish_options::PublishOptions;
use crate::gateway::routes::{Route, resolve};

/// How many bindings of one exchange are listed: of those that match, and of those that do not.
const MAX_MATCHES: usize = 100;
const MAX_MISSES: usize = 5;

pub struct Explanation {
    pub exchange: Box<str>,
    pub key: Box<str>,
    /// Why this gateway could not publish the message, whatever its route.
    pub refusal: Option<Refusal>,
    /// The exchanges in the order in which they are reached. There are none if the first is not
    /// there.
    pub hops: Vec<Hop>,
    pub queues: Vec<Box<str>>,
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
    pub bindings: Vec<(BindingInfo, BindingMatch)>,
    pub binding_count: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum BindingMatch {
    Followed,
    /// The binding matches, but its selector turns the message away.
    SelectorMismatch,
    /// The binding matches, but topic permissions keep the message from those who made it.
    Forbidden,
    Unmatched,
}

/// A [`Hop`] while its bindings are gathered.
struct Visit {
    hop: Hop,
    /// The exchange's alternate, whether or not the message goes there.
    alternate: Option<Box<str>>,
    matches: Vec<(BindingMatch, Arc<Binding>)>,
    /// The nearest of the other bindings so far, the nearest first.
    misses: BTreeSet<(Reverse<usize>, Arc<Binding>)>,
}

impl Gateway {
    /// Says where a message would go. That needs no permission beyond the gateway's, since it tells
    /// no more than the list of bindings. This goes through all the virtual host's bindings.
    pub fn explain(&self, draft: &Draft) -> Result<Explanation, Refusal> {
        let requester = &self.requester;
        let options = PublishOptions::of(draft, requester)?;
        let (exchange, key) = resolve(requester, &draft.address)?;
        let message = Message::new(&MessageParts {
            bcc_keys: options.bcc_keys.unwrap_or_default(),
            ..options.parts(draft, exchange, &key, requester.core.now())
        });
        let route = Route::new(requester, &draft.address, None);
        let refusal = route.and_then(|it| it.authorize_whole_route(requester, &message)).err();

        let definitions = requester.core.catalog.read();
        let vhost = definitions.vhost(&requester.vhost)?;
        let mut visits = Vec::new();
        let found = vhost.exchanges.get(exchange).map(|first| {
            with_routing_keys(&message, |routing_keys, input| {
                let publisher = Publisher::default();
                let mismatches = SelectorMismatches::Report;
                route_with_steps(vhost, first, routing_keys, input, publisher, mismatches, |step| {
                    note(&mut visits, step)
                })
            })
        });
        drop(definitions);
        add_misses(&mut visits, &key, requester.core.catalog.binding_handles(&requester.vhost));
        let queues = Queues::new(found.unwrap_or_default().queues);
        Ok(Explanation {
            hops: visits.into_iter().map(Visit::into_hop).collect(),
            queues: queues.names().map(Into::into).collect(),
            exchange: exchange.into(),
            key,
            refusal,
        })
    }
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

/// Gives each exchange that was entered those of its other `bindings` that are nearest to `key`.
fn add_misses(visits: &mut [Visit], key: &str, bindings: impl Iterator<Item = Arc<Binding>>) {
    let mut entered = HashMap::new();
    for Visit { hop, matches, misses, .. } in visits.iter_mut().filter(|it| it.hop.delay.is_none())
    {
        let mut matched: Vec<_> = matches.iter().map(|(_, binding)| binding).collect();
        matched.sort_unstable();
        entered.insert(&hop.exchange, (matched, misses));
    }
    for binding in bindings {
        if let Some((matched, misses)) = entered.get_mut(&binding.source)
            && matched.binary_search(&&binding).is_err()
        {
            misses.insert((Reverse(similarity(&binding.key(), key)), binding));
            if misses.len() > MAX_MISSES {
                misses.pop_last();
            }
        }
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

    fn into_hop(self) -> Hop {
        let Self { hop, mut matches, misses, .. } = self;
        matches.sort_unstable();
        matches.dedup();
        let misses = misses.into_iter().map(|(_, it)| (BindingMatch::Unmatched, it));
        let bindings = matches.into_iter().take(MAX_MATCHES).chain(misses);
        let bindings = bindings.map(|(verdict, it)| (BindingInfo::of(&it), verdict)).collect();
        Hop { bindings, ..hop }
    }
}

/// How much two keys share at their two ends, which is what a slip in typing leaves alone.
fn similarity(one: &str, other: &str) -> usize {
    let is_same = |(one, other): &(u8, u8)| one.eq_ignore_ascii_case(other);
    one.bytes().zip(other.bytes()).take_while(is_same).count()
        + one.bytes().rev().zip(other.bytes().rev()).take_while(is_same).count()
}
