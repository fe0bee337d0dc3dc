//! Figures and names, as a sentence has them.

use std::time::Duration;

use ferrymq_message::Resource;
use ferrymq_message::near_miss::{KeyMiss, Wanted};

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn time_span(span: Duration) -> String {
    match span.as_secs() {
        seconds @ ..120 => counted(seconds, "second"),
        seconds @ ..7200 => counted(seconds / 60, "minute"),
        seconds @ ..172_800 => counted(seconds / 3600, "hour"),
        seconds => counted(seconds / 86_400, "day"),
    }
}

pub(super) fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

/// The virtual host is named unless it is the usual one.
pub(super) fn named(Resource { kind, name, vhost }: Resource) -> String {
    format!("{kind} “{name}”{}", in_vhost(vhost))
}

pub(super) fn in_vhost(vhost: &str) -> String {
    if vhost == "/" { String::new() } else { format!(" in virtual host “{vhost}”") }
}

/// A sentence that offers the one of `names` that `typed` is a slip for, or else nothing.
pub(super) fn suggestion(typed: &str, names: impl Iterator<Item = impl AsRef<str>>) -> String {
    let distance =
        |name: &str| KeyMiss { wanted: Wanted::Name(name), given: typed.into() }.distance();
    let nearest = names.map(|it| (distance(it.as_ref()), it)).min_by_key(|(distance, _)| *distance);
    let slip = nearest.filter(|(distance, _)| distance.is_slip());
    slip.map(|(_, name)| format!(" Was “{}” meant?", name.as_ref())).unwrap_or_default()
}
