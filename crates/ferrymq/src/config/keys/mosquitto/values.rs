//! The kinds of value that only Mosquitto's keys take.

use std::path::PathBuf;

use crate::config::mosquitto_syntax::existing_path;
use crate::config::value::{Parsed, Value, expected};

pub(super) fn flag(value: &Value) -> Parsed<bool> {
    value
        .choice(&[("true", true), ("false", false), ("1", true), ("0", false)])
        .map_err(|_| expected("true or false"))
}

/// A path to something that is there already.
pub(super) fn input(value: &Value) -> Parsed<PathBuf> {
    value.path().map(|_| existing_path(value.text, value.folder))
}

/// A path to a file that is to be written.
pub(super) fn output(value: &Value) -> Parsed<PathBuf> {
    value.path().map(|_| value.text.into())
}

/// A count, where zero or less is no limit.
pub(super) fn limit(value: &Value) -> Parsed<Option<u32>> {
    let number: i64 = value.text.parse().map_err(|_| expected("a whole number"))?;
    Ok((number > 0).then(|| number.try_into().unwrap_or(u32::MAX)))
}

/// The first word, and the rest.
pub(super) fn split<'a>(value: &Value<'a>) -> [Value<'a>; 2] {
    let (first, rest) = value.text.split_once(char::is_whitespace).unwrap_or((value.text, ""));
    [first, rest.trim_start()].map(|text| Value { text, ..*value })
}

/// A time such as `14d`, in seconds.
pub(super) fn period(value: &Value) -> Parsed<u32> {
    const DAY: u32 = 86_400;
    let units =
        [('s', 1), ('h', 3600), ('d', DAY), ('w', 7 * DAY), ('m', 30 * DAY), ('y', 365 * DAY)];
    let in_unit = |(unit, seconds): (char, u32)| {
        let count = value.text.strip_suffix([unit, unit.to_ascii_uppercase()])?;
        Some(count.parse::<u32>().ok().filter(|it| *it > 0)?.saturating_mul(seconds))
    };
    units
        .into_iter()
        .find_map(in_unit)
        .ok_or_else(|| expected("a number and h, d, w, m or y, such as 14d"))
}
