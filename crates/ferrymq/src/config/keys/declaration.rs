//! How a key is declared.

use crate::config::Config;
use crate::config::value::{Parsed, Value};

/// A [pattern](crate::config::pattern) of keys, and what becomes of them.
pub(in crate::config) struct Key {
    pub pattern: &'static str,
    pub handling: Handling,
}

pub(in crate::config) enum Handling {
    Honoured {
        /// A value that changes nothing, or nothing if there is none.
        default: &'static str,
        meaning: &'static str,
        set: fn(&mut Config, &Value) -> Parsed<()>,
    },
    /// `unless` is a value that asks for what FerryMQ does anyway.
    Ignored {
        why: &'static str,
        unless: Option<&'static str>,
    },
    Refused {
        why: &'static str,
        unless: Option<&'static str>,
    },
}

pub(super) const fn key(
    pattern: &'static str,
    default: &'static str,
    meaning: &'static str,
    set: fn(&mut Config, &Value) -> Parsed<()>,
) -> Key {
    Key { pattern, handling: Handling::Honoured { default, meaning, set } }
}

pub(super) const fn ignored(pattern: &'static str, why: &'static str) -> Key {
    Key { pattern, handling: Handling::Ignored { why, unless: None } }
}

pub(super) const fn ignored_unless(
    pattern: &'static str,
    value: &'static str,
    why: &'static str,
) -> Key {
    Key { pattern, handling: Handling::Ignored { why, unless: Some(value) } }
}

pub(super) const fn refused(pattern: &'static str, why: &'static str) -> Key {
    Key { pattern, handling: Handling::Refused { why, unless: None } }
}

pub(super) const fn refused_unless(
    pattern: &'static str,
    value: &'static str,
    why: &'static str,
) -> Key {
    Key { pattern, handling: Handling::Refused { why, unless: Some(value) } }
}

pub(super) fn store<T>(setting: &mut T, value: Parsed<T>) -> Parsed<()> {
    value.map(|value| *setting = value)
}

/// Stores a setting that is optional.
pub(super) fn some<T>(setting: &mut Option<T>, value: Parsed<T>) -> Parsed<()> {
    store(setting, value.map(Some))
}

/// Stores a key such as `loopback_users.<user>`, which says whether its last word is in a list.
pub(super) fn store_membership(list: &mut Vec<String>, value: &Value) -> Parsed<()> {
    let name = value.label();
    let is_member = value.flag()?;
    list.retain(|known| *known != name);
    list.extend(is_member.then_some(name));
    Ok(())
}
