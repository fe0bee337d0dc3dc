//! The keys of `mosquitto.conf`. They set what the other keys do, wherever the two mean the same.

mod bridges;
mod general;
mod listeners;
mod unsupported;
mod values;

use super::Key;
use crate::config::Config;

pub(in crate::config) const SECTIONS: &[(&str, &[Key])] = &[
    ("Listeners", listeners::KEYS),
    ("TLS", listeners::TLS),
    ("Access", listeners::ACCESS),
    ("Messages and sessions", general::MESSAGES),
    ("Bridges", bridges::KEYS),
    ("The process and its log", general::PROCESS),
    ("Keys that stop the start", unsupported::REFUSED),
    ("Keys that have no effect", unsupported::IGNORED),
];

/// Sets what is different by default when the settings are Mosquitto's.
pub(in crate::config) fn start(config: &mut Config) {
    config.mosquitto.is_on = true;
    config.broker.seeds_defaults = false;
    config.broker.max_message_size = general::MAX_BODY_BYTES;
    config.mqtt.prefetch = 20;
    config.mqtt.max_aliases = 10;
}

pub(in crate::config) fn finish(
    config: &mut Config,
    warnings: &mut Vec<String>,
) -> Result<(), String> {
    general::finish(config);
    bridges::finish(config)?;
    listeners::finish(&mut config.mosquitto, warnings)
}
