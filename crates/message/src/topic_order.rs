//! Keeping topics sorted, and finding among them those that a pattern may match.

use std::iter;

use crate::topic_index::OwnedPattern;

/// The key that a topic sorts by. No topic has a NUL, so with that for `/` the topics below any
/// level lie together.
pub fn sort_key(topic: &str) -> Box<[u8]> {
    topic.bytes().map(|byte| if byte == b'/' { 0 } else { byte }).collect()
}

/// If the sort key `key` surely does not match, the error has the next one that might. So a scan
/// steps over whole branches, and takes time for the values that its wildcards have, not for every
/// topic.
pub fn could_match(wanted: &OwnedPattern, key: &[u8]) -> Result<(), Option<Vec<u8>>> {
    let (words, one, separators) = match wanted {
        OwnedPattern::Key(key) => (key.split('.'), "*", &b"\0."[..]),
        OwnedPattern::Filter(filter) => (filter.split('/'), "+", &b"\0"[..]),
    };
    let past = |prefix: &[u8]| prefix.split_last().map(|(last, stem)| [stem, &[last + 1]].concat());
    let mut at = 0;
    for word in words {
        let Some((prefix, rest)) = key.split_at_checked(at).filter(|_| word != "#") else {
            return Ok(());
        };
        let len = rest.iter().position(|byte| separators.contains(byte)).unwrap_or(rest.len());
        let is_wild = word == one;
        let word = word.replace(['+', '#', '\0'], "_");
        if !is_wild && word.as_bytes() != &rest[..len] {
            let endings = iter::once(&[][..]).chain(separators.chunks(1));
            let later = endings.map(|end| [word.as_bytes(), end].concat()).find(|it| **it > *rest);
            return Err(later.map(|it| [prefix, &it].concat()).or_else(|| past(prefix)));
        }
        at += len + 1;
    }
    key.get(..at).map_or(Ok(()), |too_deep| Err(past(too_deep)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topic;
    use crate::topic_index::{RoutingKey, TopicIndex};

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
            for key in topics.iter().map(|topic| sort_key(topic)) {
                let Err(later) = could_match(&wanted, &key) else { continue };
                let is_before_later = |it: &[u8]| later.as_deref().is_none_or(|later| it < later);
                assert!(is_before_later(&key));
                assert!(!matching.iter().any(|it| *it >= key && is_before_later(it)));
            }
        }
    }
}
