//! Bindings. An MQTT subscription is one too, with its filter as written among the arguments.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use ferrymq_access::Grantee;
use ferrymq_message::{
    HasPattern, Pattern, RoutingKey, SELECTOR, Selector, Table, TableBuf, Value, topic,
};
use ferrymq_queue::QueueHandle;

use crate::creators::Creators;
use crate::mqtt_queues::client_of_queue;

const MQTT_FILTER: &str = "x-mqtt-filter";
const MQTT_NO_LOCAL: &str = "x-mqtt-no-local";

/// Where a binding leads, by name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DestinationName<'a> {
    Queue(&'a str),
    Exchange(&'a str),
}

impl<'a> DestinationName<'a> {
    pub fn as_str(self) -> &'a str {
        let (Self::Queue(name) | Self::Exchange(name)) = self;
        name
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    Queue(QueueHandle),
    Exchange(Arc<str>),
}

impl Destination {
    pub fn name(&self) -> &Arc<str> {
        match self {
            Self::Queue(queue) => &queue.name,
            Self::Exchange(name) => name,
        }
    }

    pub fn exchange(&self) -> Option<&Arc<str>> {
        if let Self::Exchange(name) = self { Some(name) } else { None }
    }

    /// The client id of the MQTT session whose queue this is.
    fn client_id(&self) -> Option<&str> {
        let Self::Queue(queue) = self else { return None };
        client_of_queue(&queue.name)
    }
}

/// Bindings sort by destination first, so that those that lead to one destination lie together.
#[derive(Clone)]
pub struct Binding {
    pub destination: Destination,
    pub source: Arc<str>,
    criteria: Criteria,
    /// These are no part of the binding's identity.
    creators: Creators,
}

/// A key and its arguments. The usual kinds keep one text, from which all else follows.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Criteria {
    Key(Box<str>),
    /// The key is the filter's, and the arguments are its [usual
    /// ones](Binding::subscription_arguments).
    Subscription {
        filter: Box<str>,
        no_local: bool,
        options: OtherOptions,
    },
    Other(Box<OtherCriteria>),
}

/// The options of a subscription that routing has no use for. They are no part of its identity.
#[derive(Clone, Copy, Default)]
struct OtherOptions(u32);

/// The key and the arguments are compared, since the rest follows from them.
#[derive(Clone)]
struct OtherCriteria {
    key: Box<str>,
    arguments: TableBuf,
    is_subscription: bool,
    selector: Option<Arc<Selector>>,
}

impl Criteria {
    fn new(key: &str, arguments: Table) -> Self {
        Self::usual(key, arguments).unwrap_or_else(|| {
            let arguments = arguments.canonical();
            // The canonical form has no name twice, so it may be a usual one after all.
            Self::usual(key, arguments.as_table()).unwrap_or_else(|| {
                Self::Other(Box::new(OtherCriteria {
                    is_subscription: agreeing_filter(key, arguments.as_table()).is_some(),
                    key: key.into(),
                    arguments,
                    selector: None,
                }))
            })
        })
    }

    fn usual(key: &str, arguments: Table) -> Option<Self> {
        let count = arguments.iter().count();
        if count == 0 {
            return Some(Self::Key(key.into()));
        }
        let filter = agreeing_filter(key, arguments)?;
        let no_local = arguments.get(MQTT_NO_LOCAL) == Some(Value::Bool(true));
        (count == 1 + usize::from(no_local)).then(|| Self::Subscription {
            filter: filter.into(),
            no_local,
            options: OtherOptions::default(),
        })
    }
}

impl Binding {
    /// A binding that serves for comparing. Routing also needs its selector and its creators.
    pub fn new(source: Arc<str>, destination: Destination, key: &str, arguments: Table) -> Self {
        let criteria = Criteria::new(key, arguments);
        Self { destination, source, criteria, creators: Creators::UNKNOWN }
    }

    /// `selector` is the one among the arguments.
    pub fn with_selector(mut self, selector: Option<Selector>) -> Self {
        if let Criteria::Other(other) = &mut self.criteria {
            other.selector = selector.map(Arc::new);
        }
        self
    }

    pub fn with_creators(self, creators: Vec<Grantee>) -> Self {
        Self { creators: Creators::new(creators, self.destination.client_id()), ..self }
    }

    /// The binding of a subscription keeps these bits for its session.
    pub fn with_subscription_options(mut self, bits: u32) -> Self {
        if let Criteria::Subscription { options, .. } = &mut self.criteria {
            *options = OtherOptions(bits);
        }
        self
    }

    pub fn subscription_options(&self) -> u32 {
        if let Criteria::Subscription { options, .. } = &self.criteria { options.0 } else { 0 }
    }

    pub fn key(&self) -> Cow<'_, str> {
        match &self.criteria {
            Criteria::Key(key) => Cow::Borrowed(key),
            Criteria::Subscription { filter, .. } => topic::to_key(filter).into(),
            Criteria::Other(other) => Cow::Borrowed(&other.key),
        }
    }

    /// The arguments, in their canonical form.
    pub fn arguments(&self) -> TableBuf {
        match &self.criteria {
            Criteria::Subscription { filter, no_local, .. } => {
                Self::subscription_arguments(filter, *no_local)
            }
            _ => self.other_arguments().into(),
        }
    }

    /// The arguments, without those that only an MQTT subscription here has a use for.
    pub fn portable_arguments(&self) -> TableBuf {
        let is_of_mqtt =
            |name: &[u8]| [MQTT_FILTER, MQTT_NO_LOCAL].map(str::as_bytes).contains(&name);
        self.other_arguments().filter(|name| !is_of_mqtt(name))
    }

    /// The arguments, unless they are only those of an MQTT subscription.
    pub(crate) fn other_arguments(&self) -> Table<'_> {
        match &self.criteria {
            Criteria::Other(other) => other.arguments.as_table(),
            _ => Table::default(),
        }
    }

    /// The binding's `x-selector`. A message that does not match does not follow the binding.
    #[inline]
    pub fn selector(&self) -> Option<&Selector> {
        let Criteria::Other(other) = &self.criteria else { return None };
        other.selector.as_deref()
    }

    /// Who made the binding. A message follows it only if the topic permissions of one of them
    /// allow that, or if none is known.
    pub fn creators(&self) -> Cow<'_, [Grantee]> {
        self.creators.list(|| self.destination.client_id())
    }

    /// The name of the creator, if there is only one and it goes by its account.
    #[inline]
    pub fn sole_account(&self) -> Option<&str> {
        if let Creators::Account(user) = &self.creators { Some(user) } else { None }
    }

    /// What permissions see of a binding.
    pub fn routing_key_of<'a>(key: &'a str, arguments: Table<'a>) -> RoutingKey<'a> {
        RoutingKey { dotted: key, topic: agreeing_filter(key, arguments) }
    }

    /// The filter, if the binding is an MQTT subscription.
    pub fn filter(&self) -> Option<&str> {
        if let Pattern::Filter(filter) = self.pattern() { Some(filter) } else { None }
    }

    pub fn differs_only_in_selector(&self, other: &Self) -> bool {
        let rest = |it: &Self| it.arguments().as_table().filter(|it| it != SELECTOR.as_bytes());
        self != other
            && (&self.source, self.key()) == (&other.source, other.key())
            && rest(self) == rest(other)
    }

    fn identity(&self) -> (&Destination, &str, &Criteria) {
        (&self.destination, &self.source, &self.criteria)
    }

    pub fn subscription_arguments(filter: &str, no_local: bool) -> TableBuf {
        let no_local = no_local.then_some((MQTT_NO_LOCAL, Value::Bool(true)));
        [(MQTT_FILTER, Value::text(filter))].into_iter().chain(no_local).collect()
    }

    /// Whether the subscriber is spared its own messages.
    #[inline]
    pub fn is_no_local(&self) -> bool {
        match &self.criteria {
            Criteria::Key(_) => false,
            Criteria::Subscription { no_local, .. } => *no_local,
            Criteria::Other(other) => {
                other.is_subscription && other.arguments.as_table().get(MQTT_NO_LOCAL).is_some()
            }
        }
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

impl PartialEq for OtherOptions {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for OtherOptions {}

impl PartialOrd for OtherOptions {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for OtherOptions {
    fn cmp(&self, _: &Self) -> Ordering {
        Ordering::Equal
    }
}

impl PartialEq for OtherCriteria {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for OtherCriteria {}

impl PartialOrd for OtherCriteria {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for OtherCriteria {
    fn cmp(&self, other: &Self) -> Ordering {
        (&self.key, &self.arguments).cmp(&(&other.key, &other.arguments))
    }
}

fn written_filter(arguments: Table<'_>) -> Option<&str> {
    arguments.get(MQTT_FILTER)?.as_str()
}

/// A filter that says something else than the key does not count, for permissions or in routing.
fn agreeing_filter<'a>(key: &str, arguments: Table<'a>) -> Option<&'a str> {
    written_filter(arguments).filter(|it| topic::has_key(it, key) && topic::is_valid_filter(it))
}

impl HasPattern for Binding {
    #[inline]
    fn pattern(&self) -> Pattern<'_> {
        match &self.criteria {
            Criteria::Key(key) => Pattern::Key(key),
            Criteria::Subscription { filter, .. } => Pattern::Filter(filter),
            Criteria::Other(other) => {
                let arguments = other.is_subscription.then(|| other.arguments.as_table());
                arguments.and_then(written_filter).map_or(Pattern::Key(&other.key), Pattern::Filter)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binding_takes_80_bytes() {
        assert!(size_of::<Binding>() <= 80);
    }

    #[test]
    fn every_form_gives_back_its_key_and_its_canonical_arguments() {
        let fields = [
            (MQTT_FILTER, Value::text("a/+")),
            (MQTT_FILTER, Value::text("b")),
            (MQTT_NO_LOCAL, Value::Bool(true)),
            (MQTT_NO_LOCAL, Value::Bool(false)),
            ("other", Value::Void),
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        let bind = |arguments: &TableBuf| {
            Binding::new("x".into(), Destination::Exchange("y".into()), "a.*", arguments.as_table())
        };
        for _ in 0..500 {
            let arguments: TableBuf =
                (0..rng.usize(..4)).map(|_| rng.choice(fields).unwrap()).collect();
            let canonical = arguments.as_table().canonical();
            let binding = bind(&arguments);
            assert!(binding == bind(&canonical));
            assert_eq!((&*binding.key(), &binding.arguments()), ("a.*", &canonical));
            let filter = written_filter(canonical.as_table()).filter(|it| *it == "a/+");
            assert_eq!(binding.filter(), filter);
            let has_no_local = canonical.as_table().get(MQTT_NO_LOCAL).is_some();
            assert_eq!(binding.is_no_local(), filter.is_some() && has_no_local);
        }
    }
}
