//! Topic matching for binding keys and MQTT filters together.
//!
//! From MQTT to MQTT the standard holds, on the topic as written. Every other pair goes by the
//! dotted forms, as in RabbitMQ, except that a `*` in a filter stays plain text. The two agree on a
//! filter with no `.`, so only one that has a dot is entered twice.

use std::sync::Arc;

use crate::message::Message;
use crate::selector::SelectorInput;
use crate::small_map::SmallMap;
use crate::topic;
use crate::trie::{Trie, Word};

/// A key that a message is routed by.
#[derive(Debug, Clone, Copy)]
pub struct RoutingKey<'a> {
    /// The dotted form, which may be too long for AMQP.
    pub dotted: &'a str,
    /// The topic as written, if the message came in by MQTT.
    pub topic: Option<&'a str>,
}

impl RoutingKey<'_> {
    /// To an MQTT client a slash in a routing key parts levels too. This is the key with a dot for
    /// each, if it has any.
    pub fn key_without_slashes(&self) -> Option<String> {
        (self.topic.is_none() && self.dotted.contains('/')).then(|| self.dotted.replace('/', "."))
    }
}

impl<'a> From<&'a str> for RoutingKey<'a> {
    fn from(key: &'a str) -> Self {
        Self { dotted: key, topic: None }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Pattern<'a> {
    Key(&'a str),
    Filter(&'a str),
}

pub trait HasPattern {
    fn pattern(&self) -> Pattern<'_>;
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum OwnedPattern {
    Key(Arc<str>),
    Filter(Arc<str>),
}

impl From<Pattern<'_>> for OwnedPattern {
    fn from(pattern: Pattern) -> Self {
        match pattern {
            Pattern::Key(key) => Self::Key(key.into()),
            Pattern::Filter(filter) => Self::Filter(filter.into()),
        }
    }
}

impl HasPattern for OwnedPattern {
    fn pattern(&self) -> Pattern<'_> {
        match self {
            Self::Key(key) => Pattern::Key(key),
            Self::Filter(filter) => Pattern::Filter(filter),
        }
    }
}

/// A bare string is a filter.
impl HasPattern for str {
    fn pattern(&self) -> Pattern<'_> {
        Pattern::Filter(self)
    }
}

pub struct TopicIndex<T> {
    keys: Trie<SmallMap<T, ()>>,
    filters: Trie<SmallMap<T, ()>>,
}

impl<T> Default for TopicIndex<T> {
    fn default() -> Self {
        Self { keys: Trie::default(), filters: Trie::default() }
    }
}

impl<T: HasPattern + Ord + Clone> TopicIndex<T> {
    pub fn insert(&mut self, item: &T) {
        self.update(item.pattern(), |items| items.insert(item.clone(), ()));
    }

    pub fn remove(&mut self, item: &T) {
        self.update(item.pattern(), |items| _ = items.remove(item));
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let keys = self.keys.values().flat_map(SmallMap::keys);
        let keys = keys.filter(|item| matches!(item.pattern(), Pattern::Key(_)));
        keys.chain(self.filters.values().flat_map(SmallMap::keys))
    }

    pub fn matches(&self, routing_key: RoutingKey, mut found: impl FnMut(&T)) {
        let from_mqtt = routing_key.topic.is_some();
        // A leading wildcard does not match a topic that starts with `$`.
        let is_reserved = routing_key.dotted.starts_with('$');
        let may_see = |it: &str| !(is_reserved && it.starts_with(['+', '#']));
        self.keys.matches(key_words(routing_key.dotted), |items| {
            for item in items.keys() {
                match item.pattern() {
                    Pattern::Filter(filter) if from_mqtt || !may_see(filter) => {}
                    _ => found(item),
                }
            }
        });
        let levels =
            routing_key.topic.map_or(split(routing_key.dotted, b'.'), |topic| split(topic, b'/'));
        // Reading a binding's filter takes parsing its arguments, which a usual topic is spared.
        let takes_all = from_mqtt && !is_reserved;
        let takes = |item: &&T| {
            takes_all
                || matches!(item.pattern(), Pattern::Filter(filter)
                    if may_see(filter) && (from_mqtt || !has_dots(filter)))
        };
        self.filters.matches(levels, |items| items.keys().filter(takes).for_each(&mut found));
    }

    fn update(&mut self, pattern: Pattern, change: impl Fn(&mut SmallMap<T, ()>)) {
        match pattern {
            Pattern::Key(key) => {
                let words = key_words(key).map(|word| word_of(word, b'*'));
                self.keys.update(words, &change, SmallMap::is_empty);
            }
            Pattern::Filter(filter) => {
                if has_dots(filter) {
                    let words = filter.split(['/', '.']).map(|it| word_of(it.as_bytes(), b'+'));
                    self.keys.update(words, &change, SmallMap::is_empty);
                }
                let levels = split(filter, b'/').map(|level| word_of(level, b'+'));
                self.filters.update(levels, &change, SmallMap::is_empty);
            }
        }
    }
}

fn has_dots(filter: &str) -> bool {
    filter.contains('.')
}

/// The empty key has no words, but `a.` ends in an empty one.
fn key_words(key: &str) -> impl Iterator<Item = &[u8]> {
    split(key, b'.').filter(|_| !key.is_empty())
}

fn split(text: &str, separator: u8) -> impl Iterator<Item = &[u8]> {
    text.as_bytes().split(move |byte| *byte == separator)
}

fn word_of(text: &[u8], one: u8) -> Word<'_> {
    match text {
        b"#" => Word::Many,
        _ if text == [one] => Word::One,
        _ => Word::Literal(text),
    }
}

/// Calls `route` with all that `message` is routed by: its own key, those of `CC` and `BCC`, and
/// its properties.
pub fn with_routing_keys<T>(
    message: &Message,
    route: impl FnOnce(&[RoutingKey], &SelectorInput) -> T,
) -> T {
    let input = message.selector_input();
    let topic = message.mqtt_topic().map(String::from_utf8_lossy);
    let key = topic.as_ref().map_or_else(
        || String::from_utf8_lossy(message.routing_key()),
        |it| topic::to_key(it).into(),
    );
    let more_keys = input.properties.cc_keys().chain(message.bcc_keys()).flat_map(str::from_utf8);
    let mut routing_keys = vec![RoutingKey { dotted: &key, topic: topic.as_deref() }];
    routing_keys.extend(more_keys.map(|key| RoutingKey { dotted: key, topic: None }));
    route(&routing_keys, &input)
}

impl<T: HasPattern + ?Sized> HasPattern for Arc<T> {
    #[inline]
    fn pattern(&self) -> Pattern<'_> {
        T::pattern(self)
    }
}
