//! What a token's scopes let its bearer do.

use ferrymq_access::{Right, Scope, Token};
use ferrymq_message::Timestamp;

use crate::pattern;

/// Reads `right:vhost/name` or `right:vhost/name/key`. `None` for any other scope: a token carries
/// those of other services too.
pub(crate) fn parse_scope<'a>(
    scope: &str,
    claim: impl Fn(&str) -> Option<&'a str>,
) -> Option<Scope> {
    let (right, patterns) = scope.split_once(':')?;
    let right = match right {
        "configure" => Right::Configure,
        "write" => Right::Write,
        "read" => Right::Read,
        _ => return None,
    };
    let glob = |text| pattern::parse(text, &claim);
    // In a binding key these are wildcards again: `to.{sub}` must not let `#` bind `to.#`.
    let key_claim = |name: &str| claim(name).filter(|value| !has_wildcard(value));
    let (vhost, name, key) = match patterns.split('/').collect::<Vec<_>>()[..] {
        [vhost, name] => (vhost, name, None),
        [vhost, name, key] => (vhost, name, Some(pattern::parse(key, key_claim)?)),
        _ => return None,
    };
    Some(Scope { right, vhost: glob(vhost)?, name: glob(name)?, key })
}

fn has_wildcard(key: &str) -> bool {
    key.split('.').any(|word| word == "*" || word == "#")
}

/// All that is kept of a verified token.
#[derive(Debug)]
pub(crate) struct Bearer {
    pub(crate) user: String,
    pub(crate) tags: Vec<String>,
    pub(crate) expires: Option<Timestamp>,
    pub(crate) scopes: Vec<Scope>,
}

impl Token for Bearer {
    fn user(&self) -> &str {
        &self.user
    }

    fn tags(&self) -> &[String] {
        &self.tags
    }

    fn expires(&self) -> Option<Timestamp> {
        self.expires
    }

    fn scopes(&self) -> &[Scope] {
        &self.scopes
    }
}
