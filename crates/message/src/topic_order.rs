//! Keeping topics sorted, and finding among them those that a pattern may match.

use crate::topic_index::Pattern;

/// The key that a topic sorts by. No topic has a NUL, so with that for `/` the topics below any
/// level lie together.
pub fn sort_key(topic: &str) -> Vec<u8> {
    topic.bytes().map(|byte| if byte == b'/' { 0 } else { byte }).collect()
}

pub fn topic_of(sort_key: &[u8]) -> String {
    String::from_utf8_lossy(sort_key).replace('\0', "/")
}

/// A pattern, prepared for a pass over sort keys. The pass steps over whole branches, so it takes
/// time for the values that the pattern's wildcards have, and not for every topic.
pub struct SortedPattern {
    words: Vec<Word>,
    /// The bytes that end a word, in ascending order.
    separators: &'static [u8],
}

enum Word {
    Literal(Box<[u8]>),
    One,
    Many,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// The key may match.
    Candidate,
    Skip,
    /// Neither the key nor any later one matches.
    End,
}

impl SortedPattern {
    pub fn new(pattern: Pattern) -> Self {
        let (words, one, separators) = match pattern {
            Pattern::Key(key) => (key.split('.'), "*", &b"\0."[..]),
            Pattern::Filter(filter) => (filter.split('/'), "+", &b"\0"[..]),
        };
        let word_of = |word: &str| match word {
            "#" => Word::Many,
            _ if word == one => Word::One,
            _ => Word::Literal(word.replace(['+', '#', '\0'], "_").as_bytes().into()),
        };
        Self { words: words.map(word_of).collect(), separators }
    }

    /// Looks at `key`, and sets `next` to the lowest key above it that may match.
    pub fn step(&self, key: &[u8], next: &mut Vec<u8>) -> Step {
        let mut at = 0;
        for word in &self.words {
            let (prefix, rest) = match (word, key.split_at_checked(at)) {
                (Word::Many, _) => return go_to(next, &[key, b"\0"], Step::Candidate),
                (_, None) => return go_to(next, &[key, b"\0"], Step::Skip),
                (_, Some(halves)) => halves,
            };
            let is_separator = |byte: &u8| self.separators.iter().any(|it| it == byte);
            let len = rest.iter().position(is_separator).unwrap_or(rest.len());
            if let Word::Literal(word) = word
                && **word != rest[..len]
            {
                let mut endings = [&[][..]].into_iter().chain(self.separators.chunks(1));
                return match endings.find(|end| word.iter().chain(*end).gt(rest)) {
                    Some(end) => go_to(next, &[prefix, word, end], Step::Skip),
                    None => go_past(next, prefix),
                };
            }
            at += len + 1;
        }
        match key.get(..at) {
            Some(too_deep) => go_past(next, too_deep),
            None => go_to(next, &[key, b"\0"], Step::Candidate),
        }
    }
}

fn go_to(next: &mut Vec<u8>, parts: &[&[u8]], step: Step) -> Step {
    next.clear();
    for part in parts {
        next.extend_from_slice(part);
    }
    step
}

/// Skips all keys that start with `prefix`, which is empty or ends with a separator.
fn go_past(next: &mut Vec<u8>, prefix: &[u8]) -> Step {
    match prefix.split_last() {
        Some((separator, stem)) => go_to(next, &[stem, &[separator + 1]], Step::Skip),
        None => Step::End,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topic;
    use crate::topic_index::{HasPattern, OwnedPattern, RoutingKey, TopicIndex};

    #[test]
    fn skipping_always_advances_and_never_passes_a_match() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut name = |words: &[&str], separator| {
            let words: Vec<_> =
                (0..rng.usize(1..4)).map(|_| words[rng.usize(..words.len())]).collect();
            words.join(separator)
        };
        let topics: Vec<_> =
            (0..300).map(|_| name(&["a", "a!", "a.b", "ab", "b", ""], "/")).collect();
        for round in 0..200 {
            let wanted = match round % 2 {
                0 => OwnedPattern::Filter(name(&["a", "a.b", "b", "", "+"], "/").into()),
                _ => OwnedPattern::Key(name(&["a", "b", "", "*", "#"], ".").into()),
            };
            let mut matcher = TopicIndex::default();
            matcher.insert(&wanted);
            let mut matching = Vec::new();
            for topic in &topics {
                let routing_key = RoutingKey { dotted: &topic::to_key(topic), topic: Some(topic) };
                matcher.matches(routing_key, |_| matching.push(sort_key(topic)));
            }
            let pattern = SortedPattern::new(wanted.pattern());
            let mut next = Vec::new();
            for key in topics.iter().map(|topic| sort_key(topic)) {
                let step = pattern.step(&key, &mut next);
                let is_before_next = |it: &Vec<u8>| step == Step::End || *it < next;
                assert!(is_before_next(&key));
                assert!(step == Step::Candidate || !matching.contains(&key));
                assert!(!matching.iter().any(|it| *it > key && is_before_next(it)));
            }
        }
    }
}
