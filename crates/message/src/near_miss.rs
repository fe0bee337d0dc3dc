//! How near a binding comes to a key that it does not match, and why it does not.
//!
//! Both are compared word by word, with every usual slip forgiven. What is left is the distance. If
//! nothing is left, the reason is each slip that had to be forgiven.

use std::borrow::Cow;
use std::cmp::Reverse;

use crate::topic_index::{Pattern, RoutingKey};

/// Further words are compared as one, which bounds the work for each binding.
const MAX_WORDS: usize = 32;
/// Longer words are not searched for a typing error.
const MAX_TYPED_WORD: usize = 48;
/// The cost of a word that has nothing in common with the other, or that has no other.
const WHOLE_WORD: u32 = 1000;
/// The most that a typing error costs.
const TYPO: u32 = WHOLE_WORD / 3;
/// The cost of a word with no letters that has no other, as after a stray separator.
const EMPTY_WORD: u32 = WHOLE_WORD / 10;

/// What a binding compares with a message's key.
#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    /// The key of a binding to a direct exchange, or the name of a queue or an exchange.
    Name(&'a str),
    Pattern(Pattern<'a>),
}

/// The nearer of two misses is the smaller.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Distance {
    /// Whether the two may well differ on purpose, as “online” and “offline” do.
    may_be_meant: bool,
    /// The cost for each thing that is asked for. So of two bindings that are wrong in one word,
    /// the one that is right in more is nearer.
    relative: u32,
    cost: u32,
}

impl Distance {
    /// The distance of a binding that says nothing about the message.
    pub const FAR: Self = Self { may_be_meant: true, relative: u32::MAX, cost: u32::MAX };

    fn new(cost: u32, asked_for: usize) -> Self {
        Self { may_be_meant: true, relative: cost / asked_for.max(1) as u32, cost }
    }

    /// Of the things that are `asked_for`, some are `wrong`, and some only nearly right.
    pub(crate) fn of_parts(wrong: usize, nearly_right: usize, asked_for: usize) -> Self {
        Self::new(wrong as u32 * WHOLE_WORD + nearly_right as u32 * TYPO, asked_for)
    }

    /// Whether somebody has probably meant the two to match.
    pub fn is_slip(self) -> bool {
        self.cost <= TYPO
    }

    /// Whether it is a slip with at most one letter wrong, missing, surplus or swapped. Only that
    /// is worth telling somebody who has not asked.
    pub fn is_evident_slip(self) -> bool {
        !self.may_be_meant
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Slip {
    Separators,
    Spaces,
    Case,
    /// The wildcard is that of the other protocol, or the exchange has none.
    Wildcards,
}

const SLIPS: [Slip; 4] = [Slip::Separators, Slip::Wildcards, Slip::Spaces, Slip::Case];

#[derive(Clone, Copy, PartialEq)]
enum Wildcard {
    One,
    Many,
}

struct Word<'a> {
    written: &'a str,
    compared: Cow<'a, str>,
    wildcard: Option<Wildcard>,
}

/// The first place where the words differ, by their indexes.
#[derive(Clone, Copy)]
enum Difference {
    Unlike { wanted: usize, given: usize },
    Missing { wanted: usize },
    Surplus { given: usize },
}

#[derive(Clone, Copy, Default)]
struct Alignment {
    cost: u32,
    /// The edits of letters that make the paired words alike.
    edits: u32,
    first: Option<Difference>,
}

/// A binding and a key that it does not match.
#[derive(Clone, Copy)]
pub struct KeyMiss<'a> {
    pub wanted: Wanted<'a>,
    pub given: RoutingKey<'a>,
}

impl<'a> KeyMiss<'a> {
    pub fn distance(self) -> Distance {
        let (wanted, given) = self.words(self.forgiven());
        let literals = wanted.iter().filter(|it| it.wildcard.is_none()).count();
        let Alignment { cost, edits, .. } = align(&wanted, &given);
        Distance { may_be_meant: cost > TYPO || edits > 1, ..Distance::new(cost, literals) }
    }

    /// Words that go on from "the binding".
    pub fn reason(self) -> String {
        let (wanted, given) = self.words(self.forgiven());
        let Some(difference) = align(&wanted, &given).first else { return self.slips() };
        let (whole, part) = if self.is_filter() { ("topic", "level") } else { ("key", "word") };
        match difference {
            Difference::Unlike { wanted: one, given: other } => {
                format!("wants “{}”, not “{}”", wanted[one].written, given[other].written)
            }
            Difference::Missing { wanted: index } => match &wanted[index] {
                Word { wildcard: Some(_), .. } => format!("wants one more {part}"),
                Word { written: "", .. } => format!("has an empty {part} that the {whole} lacks"),
                Word { written, .. } => format!("wants the {part} “{written}” too"),
            },
            Difference::Surplus { given: index } => match given[index].written {
                "" => format!("has no place for the {whole}'s empty {part}"),
                written => format!("has no place for the {part} “{written}”"),
            },
        }
    }

    /// All slips, unless a dot or a slash is better taken as part of a word, as in `a/1.5`.
    fn forgiven(self) -> &'static [Slip] {
        let cost = |slips| {
            let (wanted, given) = self.words(slips);
            align(&wanted, &given).cost
        };
        let (all, others) = (&SLIPS[..], &SLIPS[1..]);
        let inside_words = if self.is_filter() && self.given.topic.is_some() { '.' } else { '/' };
        if self.given_text().contains(inside_words) && cost(others) < cost(all) {
            others
        } else {
            all
        }
    }

    fn slips(self) -> String {
        let forgiven = self.forgiven();
        let describe_if_needed = |slip: Slip| {
            let others: Vec<_> = forgiven.iter().copied().filter(|it| *it != slip).collect();
            let (wanted, given) = self.words(&others);
            Some(match align(&wanted, &given).first? {
                Difference::Unlike { wanted: one, given: other } if slip == Slip::Case => {
                    let (one, other) = (wanted[one].written, given[other].written);
                    format!("{}: it wants “{one}”, not “{other}”", self.describe(slip))
                }
                _ => self.describe(slip).to_owned(),
            })
        };
        let mut reasons: Vec<_> = forgiven.iter().copied().filter_map(describe_if_needed).collect();
        if self.is_filter()
            && self.wanted_text().starts_with(['+', '#'])
            && self.given_text().starts_with('$')
        {
            let reserved = "starts with a wildcard, which never matches a topic that starts with $";
            reasons.push(reserved.to_owned());
        }
        if reasons.is_empty() { "does not match".to_owned() } else { reasons.join(", and ") }
    }

    fn describe(self, slip: Slip) -> &'static str {
        let wanted = self.wanted_text();
        match (slip, self.wanted) {
            (Slip::Case, _) => "differs in letter case",
            (Slip::Spaces, _) if wanted.ends_with(char::is_whitespace) => "ends in a space",
            (Slip::Spaces, _) if self.given_text().ends_with(char::is_whitespace) => {
                "lacks the space that the message has at its end"
            }
            (Slip::Spaces, _) => "differs by a space",
            (Slip::Wildcards, Wanted::Name(_)) => "has a wildcard, which needs a topic exchange",
            (Slip::Wildcards, _) if self.is_filter() => "has * where MQTT needs +",
            (Slip::Wildcards, _) => "has + where a binding key needs *",
            (Slip::Separators, _) => match (self.is_filter(), self.given.topic) {
                (true, Some(_)) if wanted.contains('.') => "has dots where MQTT needs slashes",
                (true, Some(_)) => "has slashes where the topic has dots",
                (false, _) if wanted.contains('/') => "has slashes where a binding key needs dots",
                _ => "parts its words where the key has slashes, and a routing key needs dots",
            },
        }
    }

    fn is_filter(self) -> bool {
        matches!(self.wanted, Wanted::Pattern(Pattern::Filter(_)))
    }

    fn wanted_text(self) -> &'a str {
        match self.wanted {
            Wanted::Name(name) => name,
            Wanted::Pattern(pattern) => pattern.as_str(),
        }
    }

    /// Only a filter sees a topic as it is written.
    fn given_text(self) -> &'a str {
        self.given.topic.filter(|_| self.is_filter()).unwrap_or(self.given.dotted)
    }

    /// The wanted and the given words, as routing has them, but for the slips that are `forgiven`.
    fn words(self, forgiven: &[Slip]) -> (Vec<Word<'a>>, Vec<Word<'a>>) {
        let forgives = |slip| forgiven.contains(&slip);
        let (of_wanted, of_given): (&[char], &[char]) = match self.given.topic {
            _ if forgives(Slip::Separators) => (&['.', '/'], &['.', '/']),
            Some(_) if self.is_filter() => (&['/'], &['/']),
            None if self.is_filter() => (&['.', '/'], &['.']),
            _ => (&['.'], &['.']),
        };
        let wildcard = |word: &str| match (word, self.wanted) {
            ("*" | "+", _) if forgives(Slip::Wildcards) => Some(Wildcard::One),
            (_, Wanted::Name(_)) if !forgives(Slip::Wildcards) => None,
            ("+", _) if self.is_filter() => Some(Wildcard::One),
            ("*", _) if !self.is_filter() => Some(Wildcard::One),
            ("#", _) => Some(Wildcard::Many),
            _ => None,
        };
        let word = |written: &'a str, is_wanted: bool| {
            let text = if forgives(Slip::Spaces) { written.trim() } else { written };
            let lowers = forgives(Slip::Case) && text.contains(char::is_uppercase);
            let compared = if lowers { text.to_lowercase().into() } else { text.into() };
            Word { written, compared, wildcard: wildcard(text).filter(|_| is_wanted) }
        };
        (
            self.wanted_text().splitn(MAX_WORDS, of_wanted).map(|it| word(it, true)).collect(),
            self.given_text().splitn(MAX_WORDS, of_given).map(|it| word(it, false)).collect(),
        )
    }
}

/// The one of `names` that `typed` is most probably a slip for.
pub fn nearest_slip<T: AsRef<str>>(typed: &str, names: impl Iterator<Item = T>) -> Option<T> {
    let distance =
        |name: &str| KeyMiss { wanted: Wanted::Name(name), given: typed.into() }.distance();
    let slips = names.map(|it| (distance(it.as_ref()), it)).filter(|(it, _)| it.is_slip());
    slips.min_by_key(|(distance, _)| *distance).map(|(_, name)| name)
}

impl Alignment {
    /// Of two that cost the same, a person sees the one that is right for longer.
    fn rank(&self) -> (u32, Reverse<(usize, bool)>) {
        let place = match self.first {
            None => (usize::MAX, true),
            Some(Difference::Unlike { given, .. }) => (given, true),
            Some(Difference::Missing { wanted: index } | Difference::Surplus { given: index }) => {
                (index, false)
            }
        };
        (self.cost, Reverse(place))
    }

    fn then(self, cost: u32, difference: Difference) -> Self {
        let first = self.first.or((cost > 0).then_some(difference));
        Self { cost: self.cost + cost, first, ..self }
    }
}

/// The cheapest way to pair the words, found as an edit distance is.
fn align(wanted: &[Word], given: &[Word]) -> Alignment {
    let alone = |word: &Word| if word.compared.is_empty() { EMPTY_WORD } else { WHOLE_WORD };
    let mut row = vec![Alignment::default()];
    for (index, word) in given.iter().enumerate() {
        row.push(row[index].then(alone(word), Difference::Surplus { given: index }));
    }
    for (at, want) in wanted.iter().enumerate() {
        let unless_many = |cost| if want.wildcard == Some(Wildcard::Many) { 0 } else { cost };
        let missing =
            |it: Alignment| it.then(unless_many(alone(want)), Difference::Missing { wanted: at });
        let mut diagonal = row[0];
        row[0] = missing(diagonal);
        for (index, word) in given.iter().enumerate() {
            let (cost, edits) = match want.wildcard {
                Some(_) => (0, 0),
                None => cost_and_edits(&want.compared, &word.compared),
            };
            let paired = Alignment { edits: diagonal.edits + edits, ..diagonal };
            let ways = [
                paired.then(cost, Difference::Unlike { wanted: at, given: index }),
                missing(row[index + 1]),
                row[index].then(unless_many(alone(word)), Difference::Surplus { given: index }),
            ];
            diagonal = row[index + 1];
            row[index + 1] = ways.into_iter().min_by_key(Alignment::rank).unwrap_or_default();
        }
    }
    row[given.len()]
}

/// Words that differ in a digit are the names of two things, such as two devices, however alike
/// they look.
fn cost_and_edits(one: &str, other: &str) -> (u32, u32) {
    let longest = one.len().max(other.len());
    let share_an_end = one.bytes().next() == other.bytes().next()
        || one.bytes().next_back() == other.bytes().next_back();
    if one == other {
        (0, 0)
    } else if !share_an_end
        || longest > MAX_TYPED_WORD
        || one.bytes().chain(other.bytes()).any(|it| it.is_ascii_digit())
    {
        (WHOLE_WORD, longest as u32)
    } else {
        let edits = strsim::osa_distance(one, other) as u32;
        ((WHOLE_WORD * edits).div_ceil(longest as u32), edits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topic;
    use crate::topic_index::{OwnedPattern, TopicIndex};

    fn against_topic<T>(wanted: Wanted, topic: &str, ask: impl Fn(KeyMiss) -> T) -> T {
        let dotted = topic::to_key(topic);
        ask(KeyMiss { wanted, given: RoutingKey { dotted: &dotted, topic: Some(topic) } })
    }

    fn key(text: &str) -> Wanted<'_> {
        Wanted::Pattern(Pattern::Key(text))
    }

    fn filter(text: &str) -> Wanted<'_> {
        Wanted::Pattern(Pattern::Filter(text))
    }

    #[test]
    fn each_slip_is_named() {
        for (wanted, topic, reason) in [
            (key("a.*.temprature"), "a/b/temperature", "wants “temprature”, not “temperature”"),
            (key("a.#.x"), "a/b/c/y", "wants “x”, not “y”"),
            (key("a/b"), "a/b", "has slashes where a binding key needs dots"),
            (key("a.+"), "a/b", "has + where a binding key needs *"),
            (key("a.*"), "a/b/c", "has no place for the word “c”"),
            (key("a.*.*"), "a/b", "wants one more word"),
            (key("a.b.c"), "a/b", "wants the word “c” too"),
            (filter("a.b"), "a/b", "has dots where MQTT needs slashes"),
            (filter("a/b"), "a.b", "has slashes where the topic has dots"),
            (filter("a/*"), "a/b", "has * where MQTT needs +"),
            (
                filter("a.*"),
                "a/b",
                "has dots where MQTT needs slashes, and has * where MQTT needs +",
            ),
            (filter("a/b "), "a/b", "ends in a space"),
            (filter("a/b"), "a/b ", "lacks the space that the message has at its end"),
            (filter("a/+/bb"), "a/1.5/b", "wants “bb”, not “b”"),
            (filter("a/ b"), "a/b", "differs by a space"),
            (filter("A/+"), "a/b", "differs in letter case: it wants “A”, not “a”"),
            (filter("/a/b"), "a/b", "has an empty level that the topic lacks"),
            (filter("a/b"), "a/b/", "has no place for the topic's empty level"),
            (
                filter("#"),
                "$SYS/a",
                "starts with a wildcard, which never matches a topic that starts with $",
            ),
            (Wanted::Name("a.#"), "a/b", "has a wildcard, which needs a topic exchange"),
        ] {
            assert_eq!(against_topic(wanted, topic, |it| it.reason()), reason);
        }
    }

    #[test]
    fn a_typo_is_nearer_than_a_sound_binding_for_something_else() {
        let distance = |it| against_topic(key(it), "sensor/hall/temperature", |it| it.distance());
        let keys = ["sensor/hall/#", "sensor.*.temprature", "sensor.attic.temperature", "alerts.#"];
        assert!(keys.map(distance).is_sorted_by(|one, other| one < other));
        assert_eq!(keys.map(|it| distance(it).is_slip()), [true, true, false, false]);
        assert!(!against_topic(filter("device17/+"), "device18/up", |it| it.distance().is_slip()));
    }

    #[test]
    fn a_slip_is_evident_with_one_edit_at_most() {
        for (wanted, topic, is_evident) in [
            ("a/+/temprature", "a/b/temperature", true),
            ("a/craeted", "a/created", true),
            ("/A.*.b ", "a/x/b", true),
            ("a/+/offline", "a/b/online", false),
            ("a/unlocked", "a/locked", false),
            ("sensors/temprature", "sensor/temperature", false),
            ("a/b", "a/c", false),
        ] {
            let distance = against_topic(filter(wanted), topic, |it| it.distance());
            assert_eq!(distance.is_evident_slip(), is_evident, "{wanted}");
        }
    }

    #[test]
    fn whatever_routing_passes_over_has_a_reason() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut text = |words: &[&str]| {
            let mut pick = |all: &[&str]| (*rng.choice(all).unwrap()).to_owned();
            [pick(words), pick(&[".", "/"]), pick(words), pick(&["", "", ".a", "/a"])].concat()
        };
        for _ in 0..5000 {
            let wanted = text(&["a", "A", "a ", "*", "+", "#"]);
            let given = text(&["a", "A", "a ", "$a"]);
            let dotted = topic::to_key(&given);
            let as_topic = RoutingKey { dotted: &dotted, topic: Some(&given) };
            let as_filter = topic::is_valid_filter(&wanted).then_some(Pattern::Filter(&wanted));
            for pattern in as_filter.into_iter().chain([Pattern::Key(&wanted)]) {
                let mut index = TopicIndex::default();
                index.insert(&OwnedPattern::from(pattern));
                for given in [as_topic, given.as_str().into()] {
                    let mut is_match = false;
                    index.matches(given, |_| is_match = true);
                    let reason = KeyMiss { wanted: Wanted::Pattern(pattern), given }.reason();
                    assert!(is_match || reason != "does not match", "{pattern:?} {given:?}");
                }
            }
        }
    }
}
