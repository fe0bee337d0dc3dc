//! Which keys somebody may use on one topic exchange, whether by an account or by a token.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::pattern::KeyPattern;
use super::{Glob, Principal, Right, Scope, TopicKey, TopicPermissions, Warrant};
use crate::routing::{Pattern, Subject};

/// One account's topic permissions in one virtual host, by exchange.
pub(super) type AccountPatterns = BTreeMap<Arc<str>, TopicPermissions>;

/// Whose keys are checked.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub(super) principal: &'a Principal,
    pub(super) client_id: Option<&'a str>,
    /// `None` for a token, and for an account that has no topic permissions.
    pub(super) patterns: Option<&'a AccountPatterns>,
    pub(super) vhost: &'a str,
}

impl<'a> Caller<'a> {
    /// If not, it may use any key on any exchange.
    pub(crate) fn may_be_restricted(&self) -> bool {
        self.patterns.is_some() || self.principal.has_token()
    }

    /// `None` if it may use any key there.
    pub(super) fn rule(self, right: Right, exchange: &'a str) -> Option<KeyRule<'a>> {
        match &self.principal.warrant {
            Warrant::Account => {
                let pattern = self.patterns?.get(exchange)?.pattern(right);
                let values = [Some(&*self.principal.name), self.client_id, Some(self.vhost)];
                (!pattern.matches_everything()).then_some(KeyRule::Pattern(pattern, values))
            }
            Warrant::Token(token) => {
                let keys =
                    ScopedKeys { scopes: token.scopes(), right, vhost: self.vhost, exchange };
                let is_limited = !keys.globs().any(Glob::matches_everything);
                is_limited.then_some(KeyRule::Scopes(keys))
            }
            Warrant::Unlimited => None,
        }
    }
}

pub(super) enum KeyRule<'a> {
    /// With the values of its variables.
    Pattern(&'a KeyPattern, [Option<&'a str>; 3]),
    Scopes(ScopedKeys<'a>),
}

pub(super) struct ScopedKeys<'a> {
    scopes: &'a [Scope],
    right: Right,
    vhost: &'a str,
    exchange: &'a str,
}

impl ScopedKeys<'_> {
    fn scopes(&self) -> impl Iterator<Item = &Scope> {
        self.scopes.iter().filter(|it| it.allows(self.right, self.vhost, self.exchange))
    }

    fn globs(&self) -> impl Iterator<Item = &Glob> {
        self.scopes().filter_map(|scope| scope.key.as_ref())
    }
}

impl KeyRule<'_> {
    pub(super) fn allows(&self, key: &TopicKey) -> bool {
        match self {
            Self::Pattern(pattern, values) => pattern.matches(key, *values),
            Self::Scopes(keys) => keys.globs().any(|glob| glob.matches_key(key, keys.vhost)),
        }
    }

    /// False for a token that has no scope for the exchange at all.
    pub(super) fn names_exchange(&self) -> bool {
        match self {
            Self::Pattern(..) => true,
            Self::Scopes(keys) => keys.scopes().next().is_some(),
        }
    }

    /// Whether a message may be read that has come by a binding with this `pattern`.
    pub(super) fn allows_through(&self, subject: Subject, pattern: Pattern) -> bool {
        let is_mqtt = matches!(pattern, Pattern::Filter(_));
        let as_seen = is_mqtt.then(|| self.key_as_topic(subject)).flatten();
        let key = TopicKey::of_subject(as_seen.as_deref().map_or(subject, Subject::from));
        if self.allows(&key) {
            return true;
        }
        let spelled_out = self.spelled_out_wildcards(pattern);
        !spelled_out.is_empty()
            && self.allows(&key.generalised(&TopicKey::of_pattern(pattern), &spelled_out))
    }

    /// The key that the rule has to allow for `subject` as an MQTT topic, if that is another. A
    /// rule that allows slashes by name, as `^files/` does, is written for the key as it is.
    pub(super) fn key_as_topic(&self, subject: Subject) -> Option<String> {
        subject.key_without_slashes().filter(|_| match self {
            Self::Pattern(pattern, _) => {
                !pattern.as_str().contains('/') || pattern.has_exceptions()
            }
            Self::Scopes(keys) => !keys.globs().any(Glob::spells_out_slashes),
        })
    }

    pub(super) fn may_spell_out_wildcards(&self) -> bool {
        match self {
            Self::Pattern(pattern, _) => pattern.may_spell_out_wildcards(),
            Self::Scopes(keys) => keys.globs().any(Glob::may_spell_out_wildcards),
        }
    }

    /// The offsets of the wildcards that the rule allows as such, as `^news\.#$` does, and not
    /// merely as it would allow any other word.
    pub(super) fn spelled_out_wildcards(&self, pattern: Pattern) -> Vec<usize> {
        if !self.may_spell_out_wildcards() {
            return Vec::new();
        }
        let binding = TopicKey::of_pattern(pattern);
        if !self.allows(&binding) {
            return Vec::new();
        }
        // `^(?!secret\.)[a-z.#]+$` lists `#` among other characters, and still means its exception.
        let has_exceptions = matches!(self, Self::Pattern(it, _) if it.has_exceptions());
        let other_words: &[&str] = if has_exceptions { &["~", "x"] } else { &["~"] };
        let takes_other_words =
            |at: usize| other_words.iter().any(|word| self.allows(&binding.replacing(at, word)));
        binding.wildcards().filter(|at| !takes_other_words(*at)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_brings_more_than_the_pattern_matches_only_where_it_is_spelled_out() {
        for (source, binding, key, expected) in [
            (r"^(?!secret\.)", "#", "secret.door", false),
            (r"^(?!secret\.)", "*.door", "public.door", true),
            (r"^(?!secret\.)[a-z.#*]+$", "#", "secret.door", false),
            (r"^news\.[^.]+$", "news.#", "news.a.b", false),
            (r"^news\.#$", "news.#", "news.a.b", true),
            (r"^news\.#$", "#", "news.a", false),
            (r"^(news\.#|(?!news|secret).*)$", "#", "secret.door", false),
            (r"^(news\.#|(?!news|secret).*)$", "news.#", "news.a", true),
            (r"^room\.\*\.(?!secret)", "room.*.#", "room.1.light", true),
            (r"^room\.\*\.(?!secret)", "room.*.#", "room.1.secret", false),
            (r"^users\.{username}\.#$", "users.ann.#", "users.ann.x", true),
        ] {
            let pattern = KeyPattern::new(source).unwrap();
            let rule = KeyRule::Pattern(&pattern, [Some("ann"), None, Some("/")]);
            let is_allowed =
                rule.allows_through(Subject { key, topic: None }, Pattern::Key(binding));
            assert_eq!(is_allowed, expected, "{key} by {binding} under {source}");
        }
    }
}
