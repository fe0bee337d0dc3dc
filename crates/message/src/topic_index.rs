//! Topic matching for binding keys and MQTT filters together.
//!
//! From MQTT to MQTT the standard holds, on the topic as written. Every other pair goes by the
//! dotted forms, as in RabbitMQ, except that a `*` in a filter stays plain text. The two agree on a
//! filter with no `.`, so only one that has a dot is entered twice.
//!
//! Most patterns have no wildcard. Those lie in a hash table, and take no nodes of a trie.

use std::borrow::Cow;
use std::sync::Arc;

use slab::Slab;

use crate::message::Message;
use crate::selector::SelectorInput;
use crate::slot_index::SlotIndex;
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

impl<'a> Pattern<'a> {
    pub fn as_str(self) -> &'a str {
        let (Self::Key(text) | Self::Filter(text)) = self;
        text
    }

    /// The words before the first wildcard, with the separators between them. `None` if the pattern
    /// has no wildcard.
    pub fn literal_prefix(self) -> Option<&'a str> {
        let (separator, one) = match self {
            Self::Key(_) => (b'.', b'*'),
            Self::Filter(_) => (b'/', b'+'),
        };
        let mut end = 0;
        for word in split(self.as_str(), separator) {
            if !matches!(word_of(word, one), Word::Literal(_)) {
                return Some(&self.as_str()[..end.max(1) - 1]);
            }
            end += word.len() + 1;
        }
        None
    }

    /// The dotted form of a pattern that belongs among the [`ExactPatterns`].
    fn exact_key(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Key(key) => self.literal_prefix().is_none().then_some(key.into()),
            Self::Filter(filter) => {
                (!filter.contains(['+', '#', '.'])).then(|| topic::to_key(filter).into())
            }
        }
    }
}

pub trait HasPattern {
    fn pattern(&self) -> Pattern<'_>;
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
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

/// The items whose patterns have no wildcard and, if they are filters, no dot, by dotted form.
struct ExactPatterns<T> {
    slots: Slab<SmallMap<T, ()>>,
    index: SlotIndex,
}

impl<T: HasPattern + Ord> ExactPatterns<T> {
    #[inline]
    fn find(&self, dotted: &str) -> Option<usize> {
        self.index.find(dotted, |slot| {
            self.slots[slot].keys().next().is_some_and(|item| match item.pattern() {
                Pattern::Key(key) => key == dotted,
                Pattern::Filter(filter) => topic::has_key(filter, dotted),
            })
        })
    }

    fn update(&mut self, dotted: &str, change: impl FnOnce(&mut SmallMap<T, ()>)) {
        let slot = self.find(dotted).unwrap_or_else(|| {
            let slot = self.slots.insert(SmallMap::None);
            self.index.insert(dotted, slot);
            slot
        });
        change(&mut self.slots[slot]);
        if self.slots[slot].is_empty() {
            self.slots.remove(slot);
            self.index.remove(dotted, slot);
        }
    }
}

pub struct TopicIndex<T> {
    exact: ExactPatterns<T>,
    keys: Trie<SmallMap<T, ()>>,
    filters: Trie<SmallMap<T, ()>>,
}

impl<T> Default for TopicIndex<T> {
    fn default() -> Self {
        let exact = ExactPatterns { slots: Slab::new(), index: SlotIndex::default() };
        Self { exact, keys: Trie::default(), filters: Trie::default() }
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
        let exact = self.exact.slots.iter().flat_map(|(_, items)| items.keys());
        exact.chain(keys).chain(self.filters.values().flat_map(SmallMap::keys))
    }

    pub fn matches(&self, routing_key: RoutingKey, mut found: impl FnMut(&T)) {
        if let Some(slot) = self.exact.find(routing_key.dotted) {
            // No filter here has a dot, so none is the same as a topic that has one.
            let takes_filters = !routing_key.topic.is_some_and(has_dots);
            let takes = |item: &&T| takes_filters || matches!(item.pattern(), Pattern::Key(_));
            self.exact.slots[slot].keys().filter(takes).for_each(&mut found);
        }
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
        // A usual topic is spared reading each item's filter.
        let takes_all = from_mqtt && !is_reserved;
        let takes = |item: &&T| {
            takes_all
                || matches!(item.pattern(), Pattern::Filter(filter)
                    if may_see(filter) && (from_mqtt || !has_dots(filter)))
        };
        self.filters.matches(levels, |items| items.keys().filter(takes).for_each(&mut found));
    }

    fn update(&mut self, pattern: Pattern, change: impl Fn(&mut SmallMap<T, ()>)) {
        if let Some(dotted) = pattern.exact_key() {
            return self.exact.update(&dotted, change);
        }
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn is_match(pattern: &[&str], one: &str, key: &[&str]) -> bool {
        match (pattern, key) {
            ([], key) => key.is_empty(),
            (["#", rest @ ..], key) => (0..=key.len()).any(|n| is_match(rest, one, &key[n..])),
            ([word, rest @ ..], [first, key @ ..]) => {
                [&one, first].contains(&word) && is_match(rest, one, key)
            }
            (_, []) => false,
        }
    }

    /// The rules at the top of this file, for one pattern.
    fn should_match(pattern: Pattern, key: RoutingKey) -> bool {
        let words = |text: &'_ str, separators: &[char]| -> Vec<String> {
            text.split(separators).map(Into::into).collect()
        };
        let (pattern, one, key) = match (pattern, key.topic) {
            (Pattern::Filter(it), _)
                if key.dotted.starts_with('$') && it.starts_with(['+', '#']) =>
            {
                return false;
            }
            (Pattern::Filter(it), Some(topic)) => (words(it, &['/']), "+", words(topic, &['/'])),
            (Pattern::Filter(it), None) => (words(it, &['/', '.']), "+", words(key.dotted, &['.'])),
            (Pattern::Key(it), _) => (words(it, &['.']), "*", words(key.dotted, &['.'])),
        };
        let [pattern, key] = [&pattern, &key].map(|it| Vec::from_iter(it.iter().map(|it| &**it)));
        is_match(&pattern, one, &key)
    }

    fn text(rng: &mut fastrand::Rng, words: &[&str], separator: &str) -> String {
        Vec::from_iter((0..rng.usize(1..4)).map(|_| *rng.choice(words).unwrap())).join(separator)
    }

    #[test]
    fn keys_and_filters_match_as_each_would_alone() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut patterns = BTreeSet::new();
        for _ in 0..400 {
            let key = text(&mut rng, &["a", "b", "$", "a/b", "*", "#"], ".");
            patterns.insert(OwnedPattern::Key(key.into()));
            let filter = text(&mut rng, &["a", "b", "$", "a.b", "*", "+", "#"], "/");
            if topic::is_valid_filter(&filter) {
                patterns.insert(OwnedPattern::Filter(filter.into()));
            }
        }
        let mut index = TopicIndex::default();
        for pattern in &patterns {
            index.insert(pattern);
        }
        while let Some(leaving) = rng.choice(&patterns).cloned() {
            let topic = text(&mut rng, &["a", "b", "$", "a.b", "*"], "/");
            let of_topic = topic::to_key(&topic);
            let dotted = text(&mut rng, &["a", "b", "$", "a/b", "*"], ".");
            for key in [RoutingKey { dotted: &of_topic, topic: Some(&topic) }, (&*dotted).into()] {
                let mut found = Vec::new();
                index.matches(key, |it| found.push(it.clone()));
                found.sort();
                let expected = patterns.iter().filter(|it| should_match(it.pattern(), key));
                assert_eq!(found, Vec::from_iter(expected.cloned()), "{key:?}");
            }
            assert_eq!(index.iter().count(), patterns.len());
            index.remove(&leaving);
            patterns.remove(&leaving);
        }
        assert!(index.exact.slots.is_empty() && index.exact.index.is_empty());
    }

    #[test]
    fn the_literal_prefix_ends_before_the_first_wildcard() {
        for (pattern, prefix) in [
            (Pattern::Key("a.b.*.c.#"), Some("a.b")),
            (Pattern::Key("#.a"), Some("")),
            (Pattern::Key("a.b*.+"), None),
            (Pattern::Filter("a.b/*/+"), Some("a.b/*")),
        ] {
            assert_eq!(pattern.literal_prefix(), prefix);
        }
    }
}
