//! Bindings. An MQTT subscription is one too, with its filter as written among the arguments.

use std::cmp::Ordering;
use std::sync::Arc;

use ferrymq_access::Grantee;
use ferrymq_message::{
    HasPattern, Pattern, RoutingKey, SELECTOR, Selector, Table, TableBuf, Value, topic,
};
use ferrymq_queue::QueueHandle;

const MQTT_FILTER: &str = "x-mqtt-filter";
const MQTT_NO_LOCAL: &str = "x-mqtt-no-local";

/// Where a binding leads, by name.
#[derive(Debug, Clone, Copy)]
pub enum DestinationName<'a> {
    Queue(&'a str),
    Exchange(&'a str),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    Queue(QueueHandle),
    Exchange(Arc<str>),
}

impl Destination {
    pub(crate) fn name(&self) -> &Arc<str> {
        match self {
            Self::Queue(queue) => &queue.name,
            Self::Exchange(name) => name,
        }
    }

    pub(crate) fn exchange(&self) -> Option<&Arc<str>> {
        if let Self::Exchange(name) = self { Some(name) } else { None }
    }
}

/// Bindings sort by destination first, so that those that lead to one destination lie together.
pub struct Binding {
    pub(crate) destination: Destination,
    pub(crate) source: Arc<str>,
    pub(crate) key: Box<str>,
    pub(crate) arguments: TableBuf,
    /// The binding's `x-selector`. A message that does not match does not follow the binding.
    pub(crate) selector: Option<Arc<Selector>>,
    /// Who made the binding. A message follows it only if the topic permissions of one of them
    /// allow that, or if none is known. They are no part of the binding's identity.
    pub(crate) creators: Box<[Grantee]>,
    is_topic_subscriber: bool,
}

impl Binding {
    pub(crate) fn new(
        source: Arc<str>,
        destination: Destination,
        key: &str,
        arguments: Table,
        selector: Option<Selector>,
    ) -> Self {
        let is_topic_subscriber = Self::routing_key_of(key, arguments).topic.is_some();
        Self {
            destination,
            source,
            key: key.into(),
            arguments: arguments.canonical(),
            selector: selector.map(Arc::new),
            creators: Box::default(),
            is_topic_subscriber,
        }
    }

    pub(crate) fn with_creators(&self, creators: Vec<Grantee>) -> Self {
        Self {
            destination: self.destination.clone(),
            source: self.source.clone(),
            key: self.key.clone(),
            arguments: self.arguments.clone(),
            selector: self.selector.clone(),
            creators: creators.into(),
            is_topic_subscriber: self.is_topic_subscriber,
        }
    }

    /// What permissions see of a binding. A filter that says something else than the key does not
    /// count, there or in routing.
    pub(crate) fn routing_key_of<'a>(key: &'a str, arguments: Table<'a>) -> RoutingKey<'a> {
        let agrees = |filter: &&str| topic::is_valid_filter(filter) && topic::to_key(filter) == key;
        RoutingKey { dotted: key, topic: filter(arguments).filter(agrees) }
    }

    pub(crate) fn routing_key(&self) -> RoutingKey<'_> {
        Self::routing_key_of(&self.key, self.arguments.as_table())
    }

    pub(crate) fn differs_only_in_selector(&self, other: &Self) -> bool {
        let [rest, others] = [self, other]
            .map(|it| it.arguments.as_table().filter(|name| name != SELECTOR.as_bytes()));
        self != other && (&self.source, &self.key, rest) == (&other.source, &other.key, others)
    }

    fn identity(&self) -> (&Destination, &str, &str, &TableBuf) {
        (&self.destination, &self.source, &self.key, &self.arguments)
    }

    pub(crate) fn subscription_arguments(filter: &str, no_local: bool) -> TableBuf {
        let no_local = no_local.then_some((MQTT_NO_LOCAL, Value::Bool(true)));
        [(MQTT_FILTER, Value::text(filter))].into_iter().chain(no_local).collect()
    }

    /// Whether the subscriber is spared its own messages.
    pub(crate) fn is_no_local(&self) -> bool {
        self.is_topic_subscriber && self.arguments.as_table().get(MQTT_NO_LOCAL).is_some()
    }
}

impl PartialEq for Binding {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Binding {}

impl PartialOrd for Binding {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Binding {
    fn cmp(&self, other: &Self) -> Ordering {
        self.identity().cmp(&other.identity())
    }
}

fn filter(arguments: Table<'_>) -> Option<&str> {
    arguments.get(MQTT_FILTER)?.as_str()
}

impl HasPattern for Binding {
    fn pattern(&self) -> Pattern<'_> {
        let filter = self.is_topic_subscriber.then(|| filter(self.arguments.as_table())).flatten();
        filter.map_or(Pattern::Key(&self.key), Pattern::Filter)
    }
}
