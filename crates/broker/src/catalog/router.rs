//! Which of an exchange's bindings a message follows.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use ferrymq_message::consistent_hash::{self, HashedField};
use ferrymq_message::{Properties, RoutingKey, TopicIndex, header_match};

use crate::catalog::binding::Binding;
use crate::catalog::exchange_spec::{ExchangeKind, ExchangeSpec};

type Bindings = BTreeSet<Arc<Binding>>;

pub(crate) enum Router {
    Direct(HashMap<Box<str>, Bindings>),
    Fanout(Bindings),
    Topic(Box<TopicIndex<Arc<Binding>>>),
    Headers(Bindings),
    Hash(Bindings, HashedField),
}

impl Router {
    /// An empty router for `spec`, which has been validated.
    pub(crate) fn new(spec: &ExchangeSpec) -> Self {
        match spec.routes_as() {
            ExchangeKind::ConsistentHash => Self::Hash(
                Bindings::new(),
                HashedField::from_arguments(spec.arguments.as_table())
                    .unwrap_or(HashedField::RoutingKey),
            ),
            ExchangeKind::Direct | ExchangeKind::Delayed => Self::Direct(HashMap::new()),
            ExchangeKind::Fanout => Self::Fanout(Bindings::new()),
            ExchangeKind::Topic => Self::Topic(Box::default()),
            ExchangeKind::Headers => Self::Headers(Bindings::new()),
        }
    }

    /// Whether two messages with one key can go different ways.
    pub(crate) fn reads_properties(&self) -> bool {
        match self {
            Self::Headers(_) => true,
            Self::Hash(_, field) => !matches!(field, HashedField::RoutingKey),
            _ => false,
        }
    }

    pub(crate) fn insert(&mut self, binding: Arc<Binding>) {
        match self {
            Self::Direct(keys) => _ = keys.entry(binding.key.clone()).or_default().insert(binding),
            Self::Fanout(bindings) | Self::Headers(bindings) | Self::Hash(bindings, _) => {
                _ = bindings.insert(binding)
            }
            Self::Topic(index) => index.insert(&binding),
        }
    }

    pub(crate) fn remove(&mut self, binding: &Arc<Binding>) {
        match self {
            Self::Direct(keys) => {
                if keys.get_mut(&binding.key).is_some_and(|it| it.remove(binding) && it.is_empty())
                {
                    keys.remove(&binding.key);
                }
            }
            Self::Fanout(bindings) | Self::Headers(bindings) | Self::Hash(bindings, _) => {
                _ = bindings.remove(binding)
            }
            Self::Topic(index) => index.remove(binding),
        }
    }

    pub(crate) fn bindings(&self) -> Vec<Arc<Binding>> {
        match self {
            Self::Direct(keys) => keys.values().flatten().cloned().collect(),
            Self::Fanout(bindings) | Self::Headers(bindings) | Self::Hash(bindings, _) => {
                bindings.iter().cloned().collect()
            }
            Self::Topic(index) => index.iter().cloned().collect(),
        }
    }

    pub(crate) fn matches(
        &self,
        routing_key: RoutingKey,
        properties: &Properties,
        mut found: impl FnMut(&Arc<Binding>),
    ) {
        match self {
            Self::Direct(keys) => {
                keys.get(routing_key.dotted).into_iter().flatten().for_each(found)
            }
            Self::Fanout(bindings) => bindings.iter().for_each(found),
            Self::Topic(index) => index.matches(routing_key, found),
            Self::Hash(bindings, field) => {
                let hash = field.hash_of(routing_key.dotted, properties);
                let scored = bindings
                    .iter()
                    .map(|it| (consistent_hash::score(hash, it.destination.name(), &it.key), it));
                if let Some((_, chosen)) =
                    scored.max_by(|(one, _), (other, _)| one.total_cmp(other))
                {
                    found(chosen);
                }
            }
            Self::Headers(bindings) => bindings
                .iter()
                .filter(|binding| {
                    header_match::matches(
                        binding.arguments.as_table(),
                        properties.headers.unwrap_or_default(),
                    )
                })
                .for_each(found),
        }
    }
}
