//! Routing keys, topics and filters in the one form that topic permissions are matched against.

use std::borrow::Cow;

use ferrymq_message::{Pattern, RoutingKey};

/// Stands for a dot within a level of an MQTT topic. No topic has a NUL.
pub(super) const INNER_DOT: char = '\0';

/// Levels with dots between them. Unlike a routing key, it tells `a.b/c` from `a/b/c`.
#[derive(Debug)]
pub struct TopicKey<'a> {
    pub(super) text: Cow<'a, str>,
    is_mqtt: bool,
}

impl<'a> TopicKey<'a> {
    /// The form of a routing key or a binding key.
    pub fn of_key(key: &'a str) -> Self {
        // A NUL in a key must not pass for a dot.
        let text = if key.contains(INNER_DOT) {
            key.replace(INNER_DOT, "\x01").into()
        } else {
            key.into()
        };
        Self { text, is_mqtt: false }
    }

    /// The form of an MQTT topic or filter.
    pub fn of_topic(topic: &str) -> Self {
        let translate = |character| match character {
            '/' => '.',
            '.' => INNER_DOT,
            '+' => '*',
            other => other,
        };
        Self { text: topic.chars().map(translate).collect(), is_mqtt: true }
    }

    pub fn of_routing_key(routing_key: RoutingKey<'a>) -> Self {
        routing_key.topic.map_or_else(|| Self::of_key(routing_key.dotted), Self::of_topic)
    }

    pub(super) fn of_pattern(pattern: Pattern<'a>) -> Self {
        match pattern {
            Pattern::Key(key) => Self::of_key(key),
            Pattern::Filter(filter) => Self::of_topic(filter),
        }
    }

    /// The text with a plain dot for each inner one, as in its routing key.
    pub(super) fn dotted(&self) -> Cow<'_, str> {
        if self.text.contains(INNER_DOT) {
            self.text.replace(INNER_DOT, ".").into()
        } else {
            Cow::Borrowed(&self.text)
        }
    }

    /// How a variable's value is written in this key. In MQTT its dots lie within one level.
    pub(super) fn encode_value<'v>(&self, value: &'v str) -> Cow<'v, str> {
        if self.is_mqtt && value.contains('.') {
            value.replace('.', "\0").into()
        } else {
            value.into()
        }
    }

    /// The byte offsets of the key's wildcards.
    pub(super) fn wildcards(&self) -> impl Iterator<Item = usize> {
        let mut start = 0;
        self.text.split('.').filter_map(move |level| {
            let at = start;
            start += level.len() + 1;
            is_wildcard(level).then_some(at)
        })
    }

    /// A copy with `word` for the wildcard at that offset.
    pub(super) fn replacing(&self, wildcard: usize, word: &str) -> TopicKey<'static> {
        let text = [&self.text[..wildcard], word, &self.text[wildcard + 1..]].concat();
        TopicKey { text: text.into(), is_mqtt: self.is_mqtt }
    }

    /// This key, which `binding` matches, with the levels that the wildcards at the offsets
    /// `chosen` stand for replaced by those wildcards.
    pub(super) fn generalised(&self, binding: &TopicKey, chosen: &[usize]) -> TopicKey<'static> {
        // Only from MQTT to MQTT does a wildcard take an inner dot for part of its level.
        let separators: &[char] =
            if self.is_mqtt && binding.is_mqtt { &['.'] } else { &['.', INNER_DOT] };
        let wanted = binding.levels(separators);
        let mut levels = self.levels(separators);
        let is_chosen = |level: &Level| chosen.contains(&level.offset);
        let head = wanted.iter().take_while(|it| it.text != "#").count();
        let tail = wanted[head..].iter().rev().take_while(|it| it.text != "#").count();

        for (level, wanted) in levels.iter_mut().zip(&wanted[..head]) {
            level.text = if is_chosen(wanted) { wanted.text } else { level.text };
        }
        for (level, wanted) in levels.iter_mut().rev().zip(wanted.iter().rev().take(tail)) {
            level.text = if is_chosen(wanted) { wanted.text } else { level.text };
        }
        // From the first `#` to the last, no level can be told to belong to one wildcard.
        let middle = &wanted[head..wanted.len() - tail];
        if head + tail <= levels.len()
            && middle.iter().all(|it| is_chosen(it) || !is_wildcard(it.text))
        {
            let first_separator = levels.get(head).map_or('.', |it| it.separator);
            let mut middle = middle.to_vec();
            if let Some(first) = middle.first_mut() {
                first.separator = first_separator;
            }
            levels.splice(head..levels.len() - tail, middle);
        }

        let mut text = String::new();
        for (index, level) in levels.iter().enumerate() {
            if index > 0 {
                text.push(level.separator);
            }
            text.push_str(level.text);
        }
        TopicKey { text: text.into(), is_mqtt: self.is_mqtt }
    }

    fn levels(&self, separators: &[char]) -> Vec<Level<'_>> {
        let mut levels = Vec::new();
        let mut offset = 0;
        for text in self.text.split(separators) {
            let separator = self.text[..offset].chars().next_back().unwrap_or('.');
            levels.push(Level { separator, text, offset });
            offset += text.len() + 1;
        }
        levels
    }
}

#[derive(Clone, Copy)]
struct Level<'a> {
    /// The separator before the level.
    separator: char,
    text: &'a str,
    offset: usize,
}

fn is_wildcard(level: &str) -> bool {
    level == "*" || level == "#"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_chosen_wildcards_take_the_place_of_levels() {
        for (key, binding, chosen, expected) in [
            ("a.b.c", "a.#", &[2][..], "a.#"),
            ("a", "a.#", &[2], "a.#"),
            ("z", "#.z", &[0], "#.z"),
            ("a.b.c.d", "a.*.#", &[2], "a.*.c.d"),
            ("a.b.c.d", "a.*.#", &[4], "a.b.#"),
            ("a.b.c.d", "#.*", &[2], "a.b.c.*"),
            ("a.b.c", "#.b.#", &[0], "a.b.c"),
            ("a.b.c", "#.b.#", &[0, 4], "#.b.#"),
        ] {
            let general = TopicKey::of_key(key).generalised(&TopicKey::of_key(binding), chosen);
            assert_eq!(general.text, expected, "{key} by {binding}");
        }
    }

    #[test]
    fn a_level_that_a_binding_key_cuts_in_two_stays_marked() {
        let topic = TopicKey::of_topic("users/ann.smith/x");
        assert_eq!(topic.generalised(&TopicKey::of_key("users.ann.#"), &[10]).text, "users.ann\0#");
        assert_eq!(topic.generalised(&TopicKey::of_topic("users/+/x"), &[6]).text, "users.*.x");
    }
}
