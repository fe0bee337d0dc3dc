//! The regular expressions of permissions, policies and filters. They are unanchored, and mean what
//! they mean in RabbitMQ.

use std::sync::Arc;

use fancy_regex::{Regex, RegexBuilder};
use ferrymq_message::{Refusal, RefusalKind};

use crate::key::TopicKey;
use crate::levels::{VARIABLES, Variables, with_whole_levels};
use crate::pcre::{bytes_as_characters, translate};

const MAX_PATTERN_BYTES: usize = 16 << 10;
/// A match that needs more steps back than this counts as none.
const MAX_BACKTRACKING: usize = 100_000;

#[derive(Debug, Clone)]
pub struct NamePattern {
    source: Arc<str>,
    /// This is `None` for a pattern that matches everything.
    regex: Option<Arc<Regex>>,
}

impl NamePattern {
    pub fn new(source: &str) -> Result<Self, Refusal> {
        let regex =
            (![".*", "^.*", ""].contains(&source)).then(|| compile(&translate(source), source));
        Ok(Self { source: source.into(), regex: regex.transpose()? })
    }

    pub fn as_str(&self) -> &str {
        &self.source
    }

    pub fn matches(&self, name: &str) -> bool {
        self.regex.as_ref().is_none_or(|regex| is_match(regex, name))
    }
}

impl PartialEq for NamePattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

/// A pattern for routing keys, in which `{username}`, `{client_id}` and `{vhost}` stand for whole
/// levels of plain text. An empty one matches nothing.
///
/// It is compiled once for all its users. Their values go on lines before the key, and the pattern
/// refers back to those, so no value can be taken for syntax.
#[derive(Debug, Clone)]
pub struct KeyPattern {
    /// The pattern for a key's dotted form, where a variable matches wherever its text stands.
    plain: NamePattern,
    /// The pattern in which variables match only whole levels, if it has variables.
    by_levels: Option<Arc<Regex>>,
}

impl KeyPattern {
    pub(super) fn new(source: &str) -> Result<Self, Refusal> {
        let translated = translate(source);
        let substitute = |with: fn(&str) -> String| {
            let replace = |text: String, name| text.replace(&format!("{{{name}}}"), &with(name));
            VARIABLES.into_iter().fold(translated.clone(), replace)
        };
        let referring = substitute(|name| format!(r"\k<{name}>"));
        if referring == translated {
            return Ok(Self { plain: NamePattern::new(source)?, by_levels: None });
        }
        compile(&substitute(|_| "x".to_owned()), source)?;
        let values = VARIABLES.map(|name| format!(r"(?<{name}>(?>[^\n]*))\n")).concat();
        let after_values = |it: &str| compile(&format!(r"\A{values}[^\n]*?(?m:{it})"), source);
        let plain = NamePattern { source: source.into(), regex: Some(after_values(&referring)?) };
        Ok(Self { plain, by_levels: Some(after_values(&with_whole_levels(&translated))?) })
    }

    pub fn as_str(&self) -> &str {
        self.plain.as_str()
    }

    pub(super) fn matches_everything(&self) -> bool {
        self.plain.regex.is_none() && !self.as_str().is_empty()
    }

    pub(super) fn has_exceptions(&self) -> bool {
        self.as_str().contains("(?!") || self.as_str().contains("(?<!")
    }

    pub(super) fn may_have_explicit_wildcards(&self) -> bool {
        self.as_str().contains(['#', '['])
            || [r"\*", r"\Q"].iter().any(|it| self.as_str().contains(it))
    }

    /// A variable that has no value, or one that a binding would take for a wildcard, matches
    /// nothing.
    pub(super) fn matches(&self, key: &TopicKey, variables: Variables) -> bool {
        let Some(by_levels) = &self.by_levels else {
            return !self.as_str().is_empty() && self.plain.matches(&key.dotted());
        };
        if key.text.contains('\n') {
            return false;
        }
        let longer_than_key = "?".repeat(key.text.len() + 1);
        let values = variables.values().map(|value| {
            value.filter(|it| !it.contains(['*', '#', '+', '\n'])).unwrap_or(&longer_than_key)
        });
        let encoded = values.map(|value| key.encode_value(value)).join("\n");
        // Within an exception, a variable that matches less would let the pattern allow more.
        is_match(by_levels, &format!("{encoded}\n{}", key.text))
            && (!self.has_exceptions()
                || self.plain.matches(&format!("{}\n{}", values.join("\n"), key.dotted())))
    }
}

fn is_match(regex: &Regex, subject: &str) -> bool {
    regex.is_match(&*bytes_as_characters(subject)).unwrap_or(false)
}

fn compile(pattern: &str, as_written: &str) -> Result<Arc<Regex>, Refusal> {
    if as_written.len() > MAX_PATTERN_BYTES {
        return Err(RefusalKind::PreconditionFailed
            .because(format_args!("a pattern may have {MAX_PATTERN_BYTES} bytes")));
    }
    let regex = RegexBuilder::new(pattern).backtrack_limit(MAX_BACKTRACKING).build();
    regex.map(Arc::new).map_err(|error| {
        RefusalKind::PreconditionFailed
            .because(format_args!("'{as_written}' is not a regular expression: {error}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_unanchored_and_may_look_ahead() {
        assert!(NamePattern::new("orders").unwrap().matches("all-orders-1"));
        let not_reserved = NamePattern::new(r"^(?!amq\.).*").unwrap();
        assert!(not_reserved.matches("q") && !not_reserved.matches("amq.gen"));
    }

    /// The answers are those of `re:run` in the Erlang that RabbitMQ 4.2 runs on.
    #[test]
    fn a_pattern_means_what_it_means_in_rabbitmq() {
        for (source, name, expected) in [
            (r"^\w+$", "order_1", true),
            (r"^\w+$", "café", false),
            (r"^\d$", "٣", false),
            (r"^[\d]+$", "٣", false),
            (r"^\D+$", "٣", true),
            (r"^\s$", "\u{2003}", false),
            (r"^[^\W_]+$", "a_b", false),
            (r"^.$", "é", false),
            (r"^..$", "é", true),
            (r"^[éa]+\.é$", "éa.é", true),
            (r"(?i)^k$", "\u{212A}", false),
            (r"\bq\b", "a.q.b", true),
            (r"\bq\b", "aq", false),
            (r"a\Bq", "aq", true),
            (r"^\Qa.b*\E$", "a.b*", true),
            (r"^\Qa.b\E$", "axb", false),
            (r"^\Q(a [b", "(a [b", true),
            (r"^[\Q]-^\E]+$", "]-^", true),
            (r"(?<!tmp\.)orders", "tmp.orders", false),
            (r"(?<=eu\.|asia\.)orders", "asia.orders", true),
            (r"^[\w.-]+$", "a-b.c", true),
            (r"^[a-c-e]+$", "b-e", true),
            (r"^[a-c-e]+$", "d", false),
            (r"^[+--]+$", ",", true),
            (r"^[a[]+$", "a[", true),
            (r"^[]a]+$", "a]", true),
            (r"^[a&&b~~]+$", "a&b~", true),
            (r"^[[:digit:]_]+$", "1_", true),
            (r"^a\hb$", "a b", true),
            (r"^\<a\>\_\/\@\ $", "<a>_/@ ", true),
            (r"^a{x}$", "a{x}", true),
        ] {
            let pattern = NamePattern::new(source).unwrap();
            assert_eq!(pattern.matches(name), expected, "{name} under {source}");
        }
        for invalid in ["[a", "a\\", "(a", "[z-a]"] {
            assert!(NamePattern::new(invalid).is_err(), "{invalid}");
        }
    }

    #[test]
    fn a_variable_stands_for_its_text_alone() {
        let pattern = KeyPattern::new(r"^(public|dev\.{username}\.{client_id})\.[a-z]+$").unwrap();
        for (key, user, client, expected) in [
            ("dev.ann.c1.x", "ann", Some("c1"), true),
            ("dev.bob.c1.x", "ann", Some("c1"), false),
            ("x.dev.ann.c1.x", "ann", Some("c1"), false),
            ("dev.a(n.c|d.x", "a(n", Some("c|d"), true),
            ("dev.ann.c1.x", "a.n", Some("c1"), false),
            ("dev.ann.#.x", "ann", Some("#"), false),
            ("dev.ann..x", "ann", None, false),
            ("public.x", "ann", None, true),
            ("secret\npublic.x", "ann", None, false),
            ("secret", "public.x", Some("public.x"), false),
        ] {
            let values = Variables { username: user, client_id: client, vhost: "/" };
            assert_eq!(pattern.matches(&TopicKey::of_key(key), values), expected, "{key}");
        }
        assert!(KeyPattern::new("{username})|(").is_err());
    }

    #[test]
    fn a_variable_stands_for_whole_levels() {
        for (source, user, topic, expected) in [
            (r"^users\.{username}\.", "ann", "users/ann/notes.txt", true),
            (r"^users\.{username}\.", "ann", "users/ann.smith/x", false),
            (r"^users\.{username}\.", "ann", "users/ann.smith/ann", false),
            (r"^users\.{username}\.", "ann", "users.ann/x", false),
            (r"^users\.{username}\.", "ann.smith", "users/ann.smith/x", true),
            (r"^users\.{username}\.", "ann.smith", "users/ann/smith/x", false),
            (r"^users\.{username}", "ann", "users/ann", true),
            (r"^users\.{username}", "ann", "users/anna/x", false),
            (r"^users.{username}.*", "ann", "users/anna/x", false),
            (r"^users.{username}.*", "ann", "users/ann/x", true),
            (r"^({username}|(a|b)c)", "ann", "anna", false),
            (r"^({username}|(a|b)c)-", "ann", "ann-1", true),
            (r"{username}\.", "ann", "joann/x", false),
            (r"{username}\.", "ann", "ann/x", true),
            (r"^\Qusers.{username}.\E\w+$", "zoë", "users/zoë/x", true),
            (r"^\Qusers.{username}.\E", "ann", "users/ann.smith/x", false),
            (r"^{username}-.*", "ann", "ann-phone/x", true),
            (r"^dev-(?:x|{username})$", "ann", "dev-ann", true),
            (r"^v1\.2\.{username}\.[a-z.]+$", "ann", "v1.2/ann/notes.txt", true),
            (r"^{username}\.[^.]+$", "ann", "ann/notes.txt", false),
            (r"^{username}\.[^].]+$", "ann", "ann/notes", true),
            (r"^{username}\.[[:alpha:]-]+$", "ann", "ann/a-b", true),
            (r"^(?!users\.(?!{username}\.))", "ann", "users/ann.smith/ann", false),
            (r"^(?!users\.(?!{username}\.))", "ann", "users/ann/x", true),
            (r"^(?!not\.{username}\.)", "ann", "not/ann.smith/x", false),
        ] {
            let pattern = KeyPattern::new(source).unwrap();
            let key = TopicKey::of_topic(topic);
            let is_match =
                pattern.matches(&key, Variables { username: user, client_id: None, vhost: "/" });
            assert_eq!(is_match, expected, "{topic} for {user} under {source}");
        }
    }

    #[test]
    fn a_nul_in_a_routing_key_is_no_dot() {
        let pattern = KeyPattern::new(r"^public\.").unwrap();
        let variables = Variables { username: "ann", client_id: None, vhost: "/" };
        assert!(!pattern.matches(&TopicKey::of_key("public\0x"), variables));
    }
}
