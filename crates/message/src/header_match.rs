//! Matching for headers exchanges.

use crate::selector::SELECTOR;
use crate::table::{Table, Value};

const X_MATCH: &str = "x-match";
pub const MODES: [&str; 4] = ["all", "any", "all-with-x", "any-with-x"];

pub fn has_valid_mode(arguments: Table) -> bool {
    arguments.get(X_MATCH).is_none_or(|mode| MODES.map(Value::text).contains(&mode))
}

/// Whether a binding with these `arguments` matches a message with these `headers`.
pub fn matches(arguments: Table, headers: Table) -> bool {
    let mode = arguments.get(X_MATCH).and_then(Value::as_str).unwrap_or("all");
    let counts = |name: &[u8]| {
        !name.starts_with(b"x-")
            || (mode.ends_with("-with-x")
                && name != X_MATCH.as_bytes()
                && name != SELECTOR.as_bytes())
    };
    let mut wanted = arguments.iter().filter(|(name, _)| counts(name));
    // A void value asks only that the header be there.
    let is_met =
        |(name, value)| headers.get(name).is_some_and(|it| [Value::Void, it].contains(&value));
    if mode.starts_with("any") { wanted.any(is_met) } else { wanted.all(is_met) }
}
