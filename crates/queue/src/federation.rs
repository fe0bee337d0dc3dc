//! The keys by which a policy federates the exchanges and queues that it applies to.

use ferrymq_access::NamePattern;
use ferrymq_message::Table;

const ONE: &str = "federation-upstream";
const SET: &str = "federation-upstream-set";
const PATTERN: &str = "federation-upstream-pattern";
pub(crate) const KEYS: [&str; 3] = [ONE, SET, PATTERN];

/// Which upstreams a policy asks for.
#[derive(Debug, Clone, PartialEq)]
pub enum Upstreams {
    One(Box<str>),
    Set(Box<str>),
    Matching(NamePattern),
}

impl Upstreams {
    /// The error says what is wrong with the definition.
    pub(crate) fn of(definition: Table) -> Result<Option<Self>, String> {
        let mut given = KEYS.into_iter().filter_map(|key| Some((key, definition.get(key)?)));
        let Some((key, value)) = given.next() else { return Ok(None) };
        if let Some((other, _)) = given.next() {
            return Err(format!("it cannot have both {key} and {other}"));
        }
        let text = value.as_str().ok_or_else(|| format!("{key}: it must be text"))?;
        Ok(Some(match key {
            ONE => Self::One(text.into()),
            SET => Self::Set(text.into()),
            _ => Self::Matching(
                NamePattern::new(text).map_err(|it| format!("{key}: {}", it.detail))?,
            ),
        }))
    }
}
