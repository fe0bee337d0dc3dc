//! Which of an exchange's bindings a message follows.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use ferrymq_message::consistent_hash::{self, HashedField};
use ferrymq_message::{
    Clause, ConditionIndex, HasPattern, OwnedPattern, RoutingKey, Selector, SelectorInput,
    TopicIndex, header_match,
};

use crate::binding::{Binding, Destination};
use crate::exchange_spec::{ExchangeKind, ExchangeSpec};

/// Bindings that match the same keys, by what their selectors need.
type BySelector = ConditionIndex<Arc<Binding>>;

pub(crate) enum Router {
    Direct(HashMap<Box<str>, BySelector>),
    Fanout(BySelector),
    Topic(Box<TopicRouter>),
    /// The bindings are indexed by the headers that they ask for.
    Headers(ConditionIndex<Arc<Binding>>),
    /// The bindings are grouped by weight.
    Hash(BTreeMap<u32, BTreeSet<Arc<Binding>>>, HashedField),
    /// The bindings are sorted by the name of their destination, as on every node and after every
    /// restart.
    OneOf(Vec<Arc<Binding>>, Choice),
}

/// How an exchange picks the one binding that a message follows.
pub(crate) enum Choice {
    ByKey,
    AtRandom,
    /// A queue on another node is never picked.
    AtRandomHere,
}

#[derive(Default)]
pub(crate) struct TopicRouter {
    without_selector: TopicIndex<Arc<Binding>>,
    with_selector: BTreeMap<OwnedPattern, BySelector>,
    /// The patterns of those with a selector.
    patterns: TopicIndex<OwnedPattern>,
}

/// What a router does with a binding whose key matches, and whose selector surely does not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SelectorMismatches {
    Skip,
    Report,
}

impl Router {
    /// An empty router for `spec`, which has been validated.
    pub(crate) fn new(spec: &ExchangeSpec) -> Self {
        match spec.routes_as() {
            ExchangeKind::ConsistentHash => Self::Hash(
                BTreeMap::new(),
                HashedField::from_arguments(spec.arguments.as_table())
                    .unwrap_or(HashedField::RoutingKey),
            ),
            ExchangeKind::ModulusHash => Self::OneOf(Vec::new(), Choice::ByKey),
            ExchangeKind::Random => Self::OneOf(Vec::new(), Choice::AtRandom),
            ExchangeKind::LocalRandom => Self::OneOf(Vec::new(), Choice::AtRandomHere),
            ExchangeKind::Direct | ExchangeKind::Delayed => Self::Direct(HashMap::new()),
            // The downstream broker drops what has made too many hops.
            ExchangeKind::Fanout | ExchangeKind::FederationUpstream => {
                Self::Fanout(BySelector::default())
            }
            ExchangeKind::Topic => Self::Topic(Box::default()),
            ExchangeKind::Headers => Self::Headers(ConditionIndex::default()),
        }
    }

    /// Adds a binding that is not there.
    pub(crate) fn insert(&mut self, binding: &Arc<Binding>) {
        let clauses = self.clauses(binding);
        match self {
            Self::Direct(keys) => {
                keys.entry(binding.key().into()).or_default().insert(binding, &clauses);
            }
            Self::Fanout(bindings) | Self::Headers(bindings) => bindings.insert(binding, &clauses),
            Self::Topic(topics) if clauses.is_empty() => topics.without_selector.insert(binding),
            Self::Topic(topics) => {
                let pattern = OwnedPattern::from(binding.pattern());
                topics.patterns.insert(&pattern);
                topics.with_selector.entry(pattern).or_default().insert(binding, &clauses);
            }
            Self::Hash(weights, _) => {
                weights.entry(weight(binding)).or_default().insert(binding.clone());
            }
            Self::OneOf(bindings, _) => {
                if let Err(index) = position(bindings, binding) {
                    bindings.insert(index, binding.clone());
                }
            }
        }
    }

    pub(crate) fn remove(&mut self, binding: &Arc<Binding>) {
        let clauses = self.clauses(binding);
        let is_last_of = |bindings: &mut BySelector| {
            bindings.remove(binding, &clauses);
            bindings.is_empty()
        };
        match self {
            Self::Direct(keys) => {
                let key = binding.key();
                if keys.get_mut(&*key).is_some_and(is_last_of) {
                    keys.remove(&*key);
                }
            }
            Self::Fanout(bindings) | Self::Headers(bindings) => bindings.remove(binding, &clauses),
            Self::Topic(topics) if clauses.is_empty() => topics.without_selector.remove(binding),
            Self::Topic(topics) => {
                let pattern = OwnedPattern::from(binding.pattern());
                if topics.with_selector.get_mut(&pattern).is_some_and(is_last_of) {
                    topics.with_selector.remove(&pattern);
                    topics.patterns.remove(&pattern);
                }
            }
            Self::Hash(weights, _) => {
                let weight = weight(binding);
                if weights.get_mut(&weight).is_some_and(|it| it.remove(binding) && it.is_empty()) {
                    weights.remove(&weight);
                }
            }
            Self::OneOf(bindings, _) => {
                if let Ok(index) = position(bindings, binding) {
                    bindings.remove(index);
                }
            }
        }
    }

    pub(crate) fn bindings(&self) -> Vec<Arc<Binding>> {
        let mut all = Vec::new();
        let mut add = |binding: &Arc<Binding>| all.push(binding.clone());
        match self {
            Self::Direct(keys) => keys.values().for_each(|it| it.for_each(&mut add)),
            Self::Fanout(bindings) | Self::Headers(bindings) => bindings.for_each(add),
            Self::Topic(topics) => {
                topics.without_selector.iter().for_each(&mut add);
                topics.with_selector.values().for_each(|it| it.for_each(&mut add));
            }
            Self::Hash(weights, _) => weights.values().flatten().for_each(add),
            Self::OneOf(bindings, _) => bindings.iter().for_each(add),
        }
        all
    }

    /// Gives `found` the bindings that match, whose selectors are still to be tried. Returns
    /// whether a message with the same key and other properties might be given others.
    #[inline]
    pub(crate) fn matches(
        &self,
        routing_key: RoutingKey,
        input: &SelectorInput,
        mismatches: SelectorMismatches,
        mut found: impl FnMut(&Arc<Binding>),
    ) -> bool {
        let terms = LazyCell::new(|| input.terms());
        let select = |bindings: &BySelector, found: &mut _| {
            match mismatches {
                SelectorMismatches::Skip => bindings.candidates(|| &terms, found),
                SelectorMismatches::Report => bindings.for_each(found),
            }
            bindings.has_conditions()
        };
        match self {
            Self::Direct(keys) => {
                keys.get(routing_key.dotted).is_some_and(|it| select(it, &mut found))
            }
            Self::Fanout(bindings) => select(bindings, &mut found),
            Self::Topic(topics) => {
                topics.without_selector.matches(routing_key, &mut found);
                let mut has_conditions = false;
                if !topics.with_selector.is_empty() {
                    topics.patterns.matches(routing_key, |pattern| {
                        has_conditions |= select(&topics.with_selector[pattern], &mut found);
                    });
                }
                has_conditions
            }
            Self::Headers(bindings) => {
                let headers = input.properties.headers.unwrap_or_default();
                let terms = LazyCell::new(|| header_match::terms(headers));
                let try_binding = |binding: &Arc<Binding>| {
                    if header_match::matches(binding.other_arguments(), headers) {
                        found(binding);
                    }
                };
                bindings.candidates(|| &terms, try_binding);
                true
            }
            Self::Hash(weights, field) => {
                let hash = field.hash_of(routing_key.dotted, &input.properties);
                if let Some(chosen) = choose_by_hash(weights, hash) {
                    found(chosen);
                }
                !matches!(field, HashedField::RoutingKey)
            }
            Self::OneOf(bindings, choice) => {
                if let Some(chosen) = choice.among(bindings, routing_key.dotted, input) {
                    found(chosen);
                }
                !matches!(choice, Choice::ByKey)
            }
        }
    }

    /// Whether a message's `CC` and `BCC` keys are routed too.
    pub(crate) fn takes_further_keys(&self) -> bool {
        !matches!(self, Self::OneOf(..))
    }

    /// What a binding is indexed by, besides its key.
    fn clauses(&self, binding: &Binding) -> Vec<Clause> {
        match self {
            Self::Headers(_) => header_match::clauses(binding.other_arguments()),
            _ => binding.selector().map(Selector::clauses).unwrap_or_default(),
        }
    }
}

impl Choice {
    fn among<'a>(
        &self,
        bindings: &'a [Arc<Binding>],
        key: &str,
        input: &SelectorInput,
    ) -> Option<&'a Arc<Binding>> {
        match self {
            Self::ByKey => {
                let hash = HashedField::RoutingKey.hash_of(key, &input.properties);
                bindings.get(hash.checked_rem(bindings.len() as u64)? as usize)
            }
            Self::AtRandom => fastrand::choice(bindings),
            Self::AtRandomHere => {
                let here = bindings.iter().filter(|it| match &it.destination {
                    Destination::Queue(queue) => queue.as_local().is_some(),
                    Destination::Exchange(_) => true,
                });
                fastrand::choice(here.collect::<Vec<_>>())
            }
        }
    }
}

fn position(bindings: &[Arc<Binding>], binding: &Arc<Binding>) -> Result<usize, usize> {
    bindings.binary_search_by_key(&(binding.destination.name(), binding), |it| {
        (it.destination.name(), it)
    })
}

fn weight(binding: &Binding) -> u32 {
    consistent_hash::weight(&binding.key()).unwrap_or(0)
}

/// Every binding draws, which is what keeps the choice the same when others come and go. Only the
/// best draw of each weight needs a score.
fn choose_by_hash(
    weights: &BTreeMap<u32, BTreeSet<Arc<Binding>>>,
    hash: u64,
) -> Option<&Arc<Binding>> {
    let best_of_each = weights.iter().filter_map(|(weight, bindings)| {
        let draws =
            bindings.iter().map(|it| (consistent_hash::draw(hash, it.destination.name()), it));
        let (draw, binding) = draws.max_by_key(|(draw, _)| *draw)?;
        Some((consistent_hash::score(draw, *weight), binding))
    });
    best_of_each.max_by(|(one, _), (other, _)| one.total_cmp(other)).map(|(_, binding)| binding)
}
