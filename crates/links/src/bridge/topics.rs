//! A bridge's `topic` lines: which messages go which way, and under which topic.

use std::borrow::Cow;
use std::collections::BTreeMap;

use ferrymq_broker::TopicFilter;
use ferrymq_message::{Qos, topic};

pub(super) const SYNTAX: &str = "a pattern, and then if need be: in, out or both, a QoS, a local \
    prefix and a remote prefix";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Direction {
    In,
    Out,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct TopicLine {
    /// This is `None` for both.
    direction: Option<Direction>,
    qos: Qos,
    local: Side,
    remote: Side,
}

#[derive(Debug, Clone, PartialEq)]
struct Side {
    prefix: String,
    /// The prefix, and then the pattern.
    filter: String,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct TopicLines(pub Vec<TopicLine>);

impl TopicLine {
    /// The error says what was expected. A line with no QoS has 1, where Mosquitto's 0 would lose what
    /// is on its way when a connection breaks.
    pub(super) fn parse(line: &str) -> Result<Self, &'static str> {
        let mut words = words(line).ok_or("in quotes that close")?.into_iter();
        let pattern = words.next().ok_or(SYNTAX)?;
        let direction = match &*words.next().unwrap_or("out").to_ascii_lowercase() {
            "in" => Some(Direction::In),
            "out" => Some(Direction::Out),
            "both" => None,
            _ => return Err(SYNTAX),
        };
        let qos = words.next().unwrap_or("1").parse().ok().and_then(Qos::from_level);
        let line = Self {
            direction,
            qos: qos.ok_or("a line whose QoS is 0, 1 or 2")?,
            local: Side::new(words.next().unwrap_or_default(), pattern)?,
            remote: Side::new(words.next().unwrap_or_default(), pattern)?,
        };
        words.next().map_or(Ok(line), |_| Err(SYNTAX))
    }

    fn goes(&self, direction: Direction) -> bool {
        self.direction.is_none_or(|it| it == direction)
    }

    /// The side that messages come from, and the one that they go to.
    fn sides(&self, direction: Direction) -> (&Side, &Side) {
        match direction {
            Direction::In => (&self.remote, &self.local),
            Direction::Out => (&self.local, &self.remote),
        }
    }

    fn has_prefix(&self) -> bool {
        !(self.local.prefix.is_empty() && self.remote.prefix.is_empty())
    }
}

impl Side {
    fn new(prefix: &str, pattern: &str) -> Result<Self, &'static str> {
        let filter = format!("{prefix}{pattern}");
        if !prefix.is_empty() && !topic::is_valid(prefix) {
            Err("a line whose prefixes have no + and no #")
        } else if TopicFilter::parse(&filter).is_none() || filter.len() > u16::MAX.into() {
            Err("a line whose pattern is a valid topic filter, also behind each prefix")
        } else {
            Ok(Self { prefix: prefix.to_owned(), filter })
        }
    }

    fn matches(&self, topic: &str) -> bool {
        TopicFilter::parse(&self.filter).is_some_and(|it| topic::matches(it.topics(), topic))
    }
}

impl TopicLines {
    /// What to subscribe to where messages that go in `direction` come from.
    pub(super) fn filters(&self, direction: Direction) -> BTreeMap<&str, Qos> {
        let mut filters = BTreeMap::new();
        for line in self.0.iter().filter(|it| it.goes(direction)) {
            let qos = filters.entry(&*line.sides(direction).0.filter).or_insert(line.qos);
            *qos = line.qos.max(*qos);
        }
        filters
    }

    /// The far side's filters of the lines that only go out.
    pub(super) fn only_outgoing(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|it| !it.goes(Direction::In)).map(|it| &*it.remote.filter)
    }

    /// A message's topic on the other side, and its highest QoS. `None` if no line matches. As in
    /// Mosquitto, the first matching line that has a prefix gives the topic.
    #[inline]
    pub(super) fn route<'a>(
        &self,
        direction: Direction,
        topic: &'a str,
    ) -> Option<(Cow<'a, str>, Qos)> {
        let (mut qos, mut mapping) = (None, None);
        for line in self.0.iter().filter(|it| it.goes(direction)) {
            if line.sides(direction).0.matches(topic) {
                qos = qos.max(Some(line.qos));
                mapping = mapping.or(line.has_prefix().then(|| line.sides(direction)));
            }
        }
        let Some((from, to)) = mapping else { return Some((topic.into(), qos?)) };
        let mapped = match topic.strip_prefix(&from.prefix) {
            Some(rest) => format!("{}{rest}", to.prefix),
            // The filter `a/#` also matches `a`, which has all of the prefix but its slash.
            None => to.prefix.trim_end_matches('/').to_owned(),
        };
        Some((if mapped.is_empty() { topic.into() } else { mapped.into() }, qos?))
    }
}

/// A word in double quotes may be empty, or have spaces. A `#` after the pattern starts a comment.
fn words(mut line: &str) -> Option<Vec<&str>> {
    let mut words = Vec::new();
    loop {
        line = line.trim_start();
        if line.is_empty() || (line.starts_with('#') && !words.is_empty()) {
            return Some(words);
        }
        let (word, rest) = match line.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => line.split_once(char::is_whitespace).unwrap_or((line, "")),
        };
        words.push(word);
        line = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::Direction::{In, Out};
    use super::*;

    fn route(lines: &[&str], direction: Direction, topic: &str) -> Option<(String, u8)> {
        let lines = TopicLines(lines.iter().map(|it| TopicLine::parse(it).unwrap()).collect());
        lines.route(direction, topic).map(|(topic, qos)| (topic.into_owned(), qos as u8))
    }

    #[test]
    fn prefixes_are_exchanged_in_each_direction() {
        let line = &["# both 2 here/ there/"];
        assert_eq!(route(line, Out, "here/a/b"), Some(("there/a/b".into(), 2)));
        assert_eq!(route(line, In, "there/a"), Some(("here/a".into(), 2)));
        assert_eq!(route(line, Out, "here"), Some(("there".into(), 2)));
        assert_eq!(route(line, Out, "there/a"), None);
    }

    #[test]
    fn quotes_make_a_word_that_is_empty_or_has_spaces() {
        assert_eq!(route(&[r#""" out 0 a b"#], Out, "a"), Some(("b".into(), 0)));
        assert_eq!(
            route(&[r#""a b/#" in 1 "" x/ # why"#], In, "x/a b/c"),
            Some(("a b/c".into(), 1))
        );
    }

    #[test]
    fn the_highest_qos_and_the_first_prefix_count() {
        let lines = &["a/#", "# out 0 a/ b/", "a/x out 2 \"\" c/"];
        assert_eq!(route(lines, Out, "a/x"), Some(("b/x".into(), 2)));
        assert_eq!(route(lines, In, "a/x"), None);
    }

    #[test]
    fn a_line_that_cannot_work_is_refused() {
        for line in [
            "",
            "a/#/b",
            "a up",
            "a out 3",
            "# out 1 a",
            "a in 1 +/",
            "\"a",
            "\"\"",
            "a in 1 b c d",
        ] {
            assert!(TopicLine::parse(line).is_err(), "{line}");
        }
    }
}
