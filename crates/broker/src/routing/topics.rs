//! Topic matching for binding keys and MQTT filters together.
//!
//! From MQTT to MQTT the standard holds, on the topic as written. Every other pair goes by the
//! dotted forms, as in RabbitMQ, except that a `*` in a filter stays plain text. The two agree on a
//! filter with no `.`, so only one that has a dot is entered twice.

use std::sync::Arc;

use super::trie::{Trie, Word};
use crate::few::Few;

/// What a message is routed by.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Subject<'a> {
    /// The dotted form, uncut.
    pub key: &'a str,
    /// The topic as written, if the message came in by MQTT.
    pub topic: Option<&'a str>,
}

impl Subject<'_> {
    /// To an MQTT client a slash in a routing key parts levels too. This is the key with a dot for
    /// each, if it has any.
    pub(crate) fn key_without_slashes(&self) -> Option<String> {
        (self.topic.is_none() && self.key.contains('/')).then(|| self.key.replace('/', "."))
    }
}

impl<'a> From<&'a str> for Subject<'a> {
    fn from(key: &'a str) -> Self {
        Self { key, topic: None }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Pattern<'a> {
    Key(&'a str),
    Filter(&'a str),
}

pub(crate) trait HasPattern: Ord + Clone {
    fn pattern(&self) -> Pattern<'_>;
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum OwnedPattern {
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
impl HasPattern for Arc<str> {
    fn pattern(&self) -> Pattern<'_> {
        Pattern::Filter(self)
    }
}

pub(crate) struct TopicIndex<T> {
    keys: Trie<Few<T, ()>>,
    filters: Trie<Few<T, ()>>,
}

impl<T> Default for TopicIndex<T> {
    fn default() -> Self {
        Self { keys: Trie::default(), filters: Trie::default() }
    }
}

impl<T: HasPattern> TopicIndex<T> {
    pub(crate) fn insert(&mut self, item: &T) {
        self.update(item.pattern(), |items| items.insert(item.clone(), ()));
    }

    pub(crate) fn remove(&mut self, item: &T) {
        self.update(item.pattern(), |items| _ = items.remove(item));
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        let keys = self.keys.values().flat_map(Few::keys);
        let keys = keys.filter(|item| matches!(item.pattern(), Pattern::Key(_)));
        keys.chain(self.filters.values().flat_map(Few::keys))
    }

    pub(crate) fn matches(&self, subject: Subject, mut found: impl FnMut(&T)) {
        let from_mqtt = subject.topic.is_some();
        // A leading wildcard does not match a topic that starts with `$`.
        let is_reserved = subject.key.starts_with('$');
        let may_see = |it: &str| !(is_reserved && it.starts_with(['+', '#']));
        self.keys.matches(key_words(subject.key), |items| {
            items.keys().for_each(|item| match item.pattern() {
                Pattern::Filter(filter) if from_mqtt || !may_see(filter) => {}
                _ => found(item),
            })
        });
        let levels = subject.topic.map_or(split(subject.key, b'.'), |topic| split(topic, b'/'));
        // Reading a binding's filter takes parsing its arguments, which a usual topic is spared.
        let takes_all = from_mqtt && !is_reserved;
        let takes = |item: &&T| {
            takes_all
                || matches!(item.pattern(), Pattern::Filter(filter)
                    if may_see(filter) && (from_mqtt || !reads_two_ways(filter)))
        };
        self.filters.matches(levels, |items| items.keys().filter(takes).for_each(&mut found));
    }

    fn update(&mut self, pattern: Pattern, change: impl Fn(&mut Few<T, ()>)) {
        match pattern {
            Pattern::Key(key) => {
                let words = key_words(key).map(|word| word_of(word, b'*'));
                self.keys.update(words, &change, Few::is_empty);
            }
            Pattern::Filter(filter) => {
                if reads_two_ways(filter) {
                    let words = filter.split(['/', '.']).map(|it| word_of(it.as_bytes(), b'+'));
                    self.keys.update(words, &change, Few::is_empty);
                }
                let levels = split(filter, b'/').map(|level| word_of(level, b'+'));
                self.filters.update(levels, &change, Few::is_empty);
            }
        }
    }
}

fn reads_two_ways(filter: &str) -> bool {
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
