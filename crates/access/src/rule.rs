//! Which keys somebody may use on one topic exchange, whether by an account or by a token.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_message::{Pattern, RoutingKey};

use crate::acl::UserAcl;
use crate::key::TopicKey;
use crate::levels::Variables;
use crate::pattern::KeyPattern;
use crate::permissions::TopicPermissions;
use crate::principal::{PermissionSource, TopicSubject};
use crate::right::Right;
use crate::scope::{Glob, Scope};

/// One account's topic permissions in one virtual host, by exchange.
pub(super) type AccountPatterns = BTreeMap<Arc<str>, TopicPermissions>;

/// An identity, with all that is needed to check its keys in one virtual host.
#[derive(Clone, Copy)]
pub struct TopicAccess<'a> {
    pub subject: TopicSubject<'a>,
    /// The account's topic permissions. `None` for a token, and for an account that has none.
    pub patterns: Option<&'a AccountPatterns>,
    /// What holds on the MQTT exchange besides any [rule](Self::rule).
    pub acl: Option<UserAcl<'a>>,
    pub vhost: &'a str,
}

impl<'a> TopicAccess<'a> {
    /// Whether a rule may apply. If not, any key may be used on any exchange.
    pub fn may_be_restricted(&self) -> bool {
        self.patterns.is_some() || self.acl.is_some() || self.subject.principal.has_token()
    }

    /// The rule for that right on `exchange`. `None` if any key may be used there.
    pub fn rule(self, right: Right, exchange: &'a str) -> Option<KeyRule<'a>> {
        let TopicSubject { principal, client_id } = self.subject;
        match &principal.permission_source {
            PermissionSource::Account { .. } => {
                let pattern = self.patterns?.get(exchange)?.pattern(right);
                let variables =
                    Variables { username: &principal.name, client_id, vhost: self.vhost };
                (!pattern.matches_everything()).then_some(KeyRule::Pattern(pattern, variables))
            }
            PermissionSource::Token(token) => {
                let keys =
                    ScopedKeys { scopes: token.scopes(), right, vhost: self.vhost, exchange };
                let is_limited = !keys.globs().any(Glob::matches_everything);
                is_limited.then_some(KeyRule::Scopes(keys))
            }
            // A back end is asked about each key that is published or bound, and has no rule.
            PermissionSource::External(_) => None,
            PermissionSource::Realm(_) | PermissionSource::Unlimited => None,
        }
    }
}

/// Which keys may be used with one right on one exchange.
pub enum KeyRule<'a> {
    Pattern(&'a KeyPattern, Variables<'a>),
    Scopes(ScopedKeys<'a>),
}

pub struct ScopedKeys<'a> {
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
    pub fn allows(&self, key: &TopicKey) -> bool {
        match self {
            Self::Pattern(pattern, variables) => pattern.matches(key, *variables),
            Self::Scopes(keys) => keys.globs().any(|glob| glob.matches_key(key, keys.vhost)),
        }
    }

    /// Whether the rule is about this exchange. That of a token may have no scope for it at all.
    pub fn names_exchange(&self) -> bool {
        match self {
            Self::Pattern(..) => true,
            Self::Scopes(keys) => keys.scopes().next().is_some(),
        }
    }

    /// Whether a message may be read that has come by a binding with this `pattern`.
    pub fn allows_through(&self, routing_key: RoutingKey, pattern: Pattern) -> bool {
        let is_mqtt = matches!(pattern, Pattern::Filter(_));
        let as_seen = is_mqtt.then(|| self.key_as_topic(routing_key)).flatten();
        let key =
            TopicKey::of_routing_key(as_seen.as_deref().map_or(routing_key, RoutingKey::from));
        if self.allows(&key) {
            return true;
        }
        let explicit_wildcards = self.explicit_wildcards(pattern);
        !explicit_wildcards.is_empty()
            && self.allows(&key.generalised(&TopicKey::of_pattern(pattern), &explicit_wildcards))
    }

    /// The key that the rule has to allow for `routing_key` as an MQTT topic, if that is another. A
    /// rule that allows slashes by name, as `^files/` does, is written for the key as it is.
    pub fn key_as_topic(&self, routing_key: RoutingKey) -> Option<String> {
        routing_key.key_without_slashes().filter(|_| match self {
            Self::Pattern(pattern, _) => {
                !pattern.as_str().contains('/') || pattern.has_exceptions()
            }
            Self::Scopes(keys) => !keys.globs().any(Glob::has_explicit_slashes),
        })
    }

    pub fn may_have_explicit_wildcards(&self) -> bool {
        match self {
            Self::Pattern(pattern, _) => pattern.may_have_explicit_wildcards(),
            Self::Scopes(keys) => keys.globs().any(Glob::may_have_explicit_wildcards),
        }
    }

    /// The offsets of the wildcards that the rule allows explicitly, as `^news\.#$` does, and not
    /// merely as it would allow any other word.
    pub fn explicit_wildcards(&self, pattern: Pattern) -> Vec<usize> {
        if !self.may_have_explicit_wildcards() {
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
    fn a_wildcard_brings_more_than_the_pattern_matches_only_where_it_is_explicit() {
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
            let rule = KeyRule::Pattern(
                &pattern,
                Variables { username: "ann", client_id: None, vhost: "/" },
            );
            let is_allowed =
                rule.allows_through(RoutingKey { dotted: key, topic: None }, Pattern::Key(binding));
            assert_eq!(is_allowed, expected, "{key} by {binding} under {source}");
        }
    }
}
