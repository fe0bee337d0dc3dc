//! Figures and names, as a sentence has them.

use std::time::Duration;

use ferrymq_message::Resource;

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
