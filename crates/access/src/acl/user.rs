//! What an ACL says of one client and one topic.

use std::fmt;
use std::sync::Arc;

use bytes::BufMut;
use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_message::{RoutingKey, topic};

use super::rule::{AclAccess, AclRule, AclRules, CLIENT_ID, USER};
use crate::right::Right;

/// The rules that hold for one client.
#[derive(Clone, Copy)]
pub struct UserAcl<'a> {
    pub(super) own: Option<&'a Arc<AclRules>>,
    pub(super) patterns: &'a Arc<AclRules>,
    pub(super) user: Option<&'a str>,
    pub(super) client_id: Option<&'a str>,
}

pub enum AclVerdict {
    Rule(Arc<AclRule>),
    NoRule,
    /// The user name or the client id has a wildcard, so no pattern counts.
    WildcardInName,
}

impl AclVerdict {
    pub fn is_allowed(&self) -> bool {
        matches!(self, Self::Rule(rule) if rule.access != AclAccess::Deny)
    }
}

impl fmt::Display for AclVerdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Rule(rule) => write!(f, "line {} of the acl_file says '{rule}'", rule.line),
            Self::NoRule => f.write_str("no line of the acl_file allows it"),
            Self::WildcardInName => f.write_str(
                "no pattern of the acl_file counts for a user name or client id with + or #",
            ),
        }
    }
}

impl UserAcl<'_> {
    pub fn allows(&self, right: Right, key: RoutingKey) -> bool {
        self.check(right, key).is_allowed()
    }

    /// A client's own rules come first, so one of them outweighs a pattern that denies.
    ///
    /// A key from another protocol counts as the topic that MQTT clients see. It does not tell a
    /// dot from a slash, so there a dot in a rule parts levels too.
    pub fn check(&self, right: Right, key: RoutingKey) -> AclVerdict {
        let seen_as = key.topic.is_none().then(|| topic::from_key(key.dotted));
        let dotted = seen_as.as_deref().map(topic::to_key);
        let key = dotted.as_deref().map_or(key, RoutingKey::from);
        let own = self.own.and_then(|rules| rules.decide(key, |it| it.access.is_about(right)));
        if let Some(rule) = own {
            return AclVerdict::Rule(rule);
        }
        let names = [self.user, self.client_id];
        if !self.patterns.is_empty() && names.iter().flatten().any(|it| it.contains(['+', '#'])) {
            return AclVerdict::WildcardInName;
        }
        let topic = seen_as.as_deref().or(key.topic).unwrap_or_default();
        let matches = |filter: String| match seen_as {
            Some(_) => topic::matches(&filter.replace('.', "/"), topic),
            None => topic::matches(&filter, topic),
        };
        let applies = |rule: &AclRule| {
            // A name must not make a pattern one for the topics that start with `$`.
            rule.access.is_about(right)
                && (rule.filter.starts_with('$') || !topic.starts_with('$'))
                && self.fill_in(&rule.filter).is_some_and(matches)
        };
        // The index takes a level with a variable for one level, which a slash in a name is not.
        // In a routing key neither is a dot, be it the name's or the pattern's.
        let rule = if seen_as.is_some() || names.iter().flatten().any(|it| it.contains('/')) {
            self.patterns.decide_among_all(applies)
        } else {
            self.patterns.decide(key, applies)
        };
        rule.map_or(AclVerdict::NoRule, AclVerdict::Rule)
    }

    /// The pattern with the client's names, unless it needs one that the client lacks.
    fn fill_in(&self, mut pattern: &str) -> Option<String> {
        let mut filter = String::new();
        while let Some(at) = pattern.find('%') {
            let (before, rest) = pattern.split_at(at);
            let (value, len) = match rest.get(..2) {
                Some(USER) => (self.user?, 2),
                Some(CLIENT_ID) => (self.client_id?, 2),
                _ => ("%", 1),
            };
            filter.extend([before, value]);
            pattern = &rest[len..];
        }
        Some(filter + pattern)
    }

    pub fn snapshot(&self) -> AclSnapshot {
        AclSnapshot {
            own: self.own.cloned().unwrap_or_default(),
            patterns: self.patterns.clone(),
            is_anonymous: self.user.is_none(),
        }
    }
}

/// A client's rules as they were, for where there is no catalogue.
#[derive(PartialEq)]
pub struct AclSnapshot {
    own: Arc<AclRules>,
    patterns: Arc<AclRules>,
    is_anonymous: bool,
}

impl AclSnapshot {
    pub(crate) fn of<'a>(&'a self, user: &'a str, client_id: Option<&'a str>) -> UserAcl<'a> {
        let user = (!self.is_anonymous).then_some(user);
        UserAcl { own: Some(&self.own), patterns: &self.patterns, user, client_id }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        self.own.encode(out);
        self.patterns.encode(out);
        out.put_u8(self.is_anonymous.into());
    }

    pub(crate) fn decode(input: &mut Cursor) -> Result<Self, Malformed> {
        let own = AclRules::decode(input)?.into();
        let patterns = AclRules::decode(input)?.into();
        Ok(Self { own, patterns, is_anonymous: input.u8()? != 0 })
    }
}
