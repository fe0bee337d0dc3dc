//! Explaining a route: the walk that a message would take, written down and not acted on.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::Link;
use super::publish::Wishes;
use super::routes::{Route, resolve};
use crate::catalog::{Binding, Exchange};
use crate::message::Parts;
use crate::queue::Queues;
use crate::routing::{Publisher, Step, trace, with_subjects};
use crate::{BindingFacts, Draft, ExchangeKind, Message, Refusal};

/// How many bindings of one exchange are listed: of those that match, and of those that do not.
const MAX_MATCHES: usize = 100;
const MAX_MISSES: usize = 5;

pub struct Explanation {
    pub exchange: Box<str>,
    pub key: Box<str>,
    /// Why this link could not publish the message, whatever its route.
    pub refusal: Option<Refusal>,
    /// In the order in which they are reached. None if the first is not there.
    pub hops: Vec<Hop>,
    pub queues: Vec<Box<str>>,
}

/// What one exchange does with the message.
pub struct Hop {
    pub exchange: Arc<str>,
    /// How it matches, which a delayed exchange says in an argument.
    pub routes_as: ExchangeKind,
    /// It holds the message back this long, and its bindings are tried then.
    pub delay: Option<Duration>,
    /// Where the message goes because no binding took it. That exchange may not be there.
    pub alternate: Option<Box<str>>,
    /// Those that match, and then the nearest of the others.
    pub bindings: Vec<(BindingFacts, Verdict)>,
    pub binding_count: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Followed,
    /// It matches, but its selector turns the message away.
    Deselected,
    /// It matches, but topic permissions keep the message from those who made it.
    Withheld,
    Unmatched,
}

/// A [`Hop`] while the walk goes on.
struct Visit<'a> {
    exchange: &'a Exchange,
    delay: Option<Duration>,
    falls_back: bool,
    matches: BTreeSet<(Verdict, Arc<Binding>)>,
}

impl Link {
    /// Needs no permission beyond the link's, since it tells no more than the list of bindings.
    pub fn explain(&self, draft: &Draft) -> Result<Explanation, Refusal> {
        let actor = &self.actor;
        let (wishes, (exchange, key)) =
            (Wishes::of(draft, actor)?, resolve(actor, &draft.address)?);
        let message = Message::new(&Parts {
            blind_keys: wishes.blind_keys.unwrap_or_default(),
            ..wishes.parts(draft, exchange, &key, actor.broker.now())
        });
        let route = Route::new(actor, &draft.address, None);
        let refusal = route.and_then(|it| it.allow_detours(actor, &message)).err();

        let definitions = actor.broker.catalog.read();
        let (vhost, mut visits) = (definitions.vhost(&actor.vhost)?, Vec::new());
        let found = vhost.exchanges.get(exchange).map(|first| {
            with_subjects(&message, |subjects, facts| {
                trace(vhost, first, subjects, facts, Publisher::default(), |step| {
                    note(&mut visits, step)
                })
            })
        });
        let queues = Queues::new(found.unwrap_or_default().queues);
        Ok(Explanation {
            hops: visits.into_iter().map(|visit| visit.conclude(&key)).collect(),
            queues: queues.names().map(Into::into).collect(),
            exchange: exchange.into(),
            key,
            refusal,
        })
    }
}

fn note<'a>(visits: &mut Vec<Visit<'a>>, step: Step<'a, '_>) {
    let visit =
        |exchange, delay| Visit { exchange, delay, falls_back: false, matches: BTreeSet::new() };
    match (step, visits.last_mut()) {
        (Step::Enter(exchange), _) => visits.push(visit(exchange, None)),
        (Step::Wait(exchange, delay), _) => visits.push(visit(exchange, Some(delay))),
        (Step::Follow(it), Some(last)) => _ = last.matches.insert((Verdict::Followed, it.clone())),
        (Step::Deselect(it), Some(last)) => {
            last.matches.insert((Verdict::Deselected, it.clone()));
        }
        (Step::Withhold(it), Some(last)) => {
            last.matches.insert((Verdict::Withheld, it.clone()));
        }
        (Step::FallBack, Some(last)) => last.falls_back = true,
        (_, None) => {}
    }
}

impl Visit<'_> {
    fn conclude(self, key: &str) -> Hop {
        let Self { exchange, delay, falls_back, matches } = self;
        let mut misses = if delay.is_some() { Vec::new() } else { exchange.router.bindings() };
        let matched: BTreeSet<_> = matches.iter().map(|(_, it)| Arc::as_ptr(it)).collect();
        misses.retain(|it| !matched.contains(&Arc::as_ptr(it)));
        misses.sort_by_cached_key(|it| Reverse(likeness(&it.key, key)));
        let misses = misses.into_iter().take(MAX_MISSES).map(|it| (Verdict::Unmatched, it));
        let bindings = matches.into_iter().take(MAX_MATCHES).chain(misses);
        Hop {
            exchange: exchange.name.clone(),
            routes_as: exchange.spec.routes_as(),
            delay,
            alternate: exchange.alternate.clone().filter(|_| falls_back),
            bindings: bindings.map(|(verdict, it)| (BindingFacts::of(&it), verdict)).collect(),
            binding_count: exchange.bindings,
        }
    }
}

/// How much two keys share at their two ends, which is what a slip in typing leaves alone.
fn likeness(one: &str, other: &str) -> usize {
    let is_same = |(one, other): &(u8, u8)| one.eq_ignore_ascii_case(other);
    one.bytes().zip(other.bytes()).take_while(is_same).count()
        + one.bytes().rev().zip(other.bytes().rev()).take_while(is_same).count()
}
