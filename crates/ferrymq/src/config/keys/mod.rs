//! Every key, declared once. Reading, checking and `docs/settings.md` all come from here.
//!
//! After a change, run `ferrymq config reference > docs/settings.md`, or the same with `--mosquitto`
//! for `docs/mosquitto-settings.md`.

mod access;
mod backends;
mod client_tls;
mod cluster;
mod declaration;
mod http_login;
mod ldap;
mod limits;
mod listeners;
pub(super) mod mosquitto;
mod oauth2;
pub(super) mod open_mq;
mod operation;
mod protocols;
mod tls;
mod ums;
mod unsupported;

use std::path::Path;

pub(super) use self::declaration::{Handling, Key};
use self::declaration::{
    ignored, ignored_unless, key, refused, refused_unless, some, store, store_membership,
};
use super::syntax::Line;
use super::value::{Parsed, Value, ValueError};
use super::{Config, pattern};
use crate::service::Service;
use crate::text;

/// The keys, under their headings in the reference. The first key that fits a line is taken.
pub(super) const SECTIONS: &[(&str, &[Key])] = &[
    ("Listeners", listeners::KEYS),
    ("WebSocket", listeners::WEBSOCKET),
    ("TLS", tls::KEYS),
    ("Logins", access::KEYS),
    ("Login back ends", backends::KEYS),
    ("LDAP", ldap::KEYS),
    ("Login by an HTTP service", http_login::KEYS),
    ("TLS to a login back end or another broker", client_tls::KEYS),
    ("Tokens", oauth2::KEYS),
    ("Messages and AMQP", protocols::AMQP),
    ("MQTT", protocols::MQTT),
    ("STOMP", protocols::STOMP),
    ("Open MQ", open_mq::KEYS),
    ("UMS", ums::KEYS),
    ("Limits", limits::KEYS),
    ("Definitions, management and metrics", operation::KEYS),
    ("Cluster", cluster::KEYS),
    ("Logs", operation::LOGS),
    ("Keys that stop the start", unsupported::REFUSED),
    ("Keys that have no effect", unsupported::IGNORED),
    ("Open MQ's keys that stop the start", open_mq::REFUSED),
    ("Open MQ's keys that have no effect", open_mq::IGNORED),
];

/// Works out what keys mean together, once all are set.
pub(super) fn finish(config: &mut Config, warnings: &mut Vec<String>) -> Result<(), String> {
    if config.mosquitto.is_on {
        mosquitto::finish(config, warnings)?;
    }
    listeners::finish(config);
    access::finish(config);
    operation::finish(config, warnings);
    cluster::check(config)?;
    open_mq::finish(config, warnings)?;
    let has_tokens = backends::finish(config)?;
    oauth2::finish(config, has_tokens)
}

/// All keys, with their alternatives written out.
pub(super) struct Table {
    pub keys: Vec<(String, &'static Key)>,
    /// The command that lists them.
    reference: &'static str,
}

/// A key as a line spells it.
pub(super) struct Found<'a> {
    pub pattern: &'a str,
    handling: &'static Handling,
    names: Vec<String>,
}

impl Table {
    pub(super) fn new() -> Self {
        Self::of(SECTIONS, "ferrymq config reference")
    }

    /// Mosquitto's keys stand apart, since some are spelt as others are and mean something else.
    pub(super) fn of_mosquitto() -> Self {
        Self::of(mosquitto::SECTIONS, "ferrymq config reference --mosquitto")
    }

    fn of(sections: &[(&str, &'static [Key])], reference: &'static str) -> Self {
        let keys = sections.iter().flat_map(|(_, keys)| *keys);
        let expand =
            |key: &'static Key| pattern::expand(key.pattern).into_iter().map(move |it| (it, key));
        Self { keys: keys.flat_map(expand).collect(), reference }
    }

    pub(super) fn find(&self, key: &str) -> Option<Found<'_>> {
        let words = pattern::words(key);
        self.keys.iter().find_map(|(pattern, key)| {
            Some(Found {
                pattern,
                handling: &key.handling,
                names: pattern::capture(pattern, &words)?,
            })
        })
    }

    /// What to say of a key that is not here.
    pub(super) fn suggest(&self, key: &str) -> String {
        let words = pattern::words(key);
        // Whatever were filled in for a star would be no real key.
        let known = self.keys.iter().filter(|(pattern, _)| !pattern.ends_with('*'));
        let spelt_out = known.map(|(pattern, _)| pattern::fill(pattern, &words));
        let (nearest, distance) = text::nearest(key, spelt_out).unwrap_or_default();
        let is_like_a_key = key.contains(['_', '.'])
            && key.bytes().all(|it| it.is_ascii_lowercase() || b"_.".contains(&it));
        if distance <= (key.len() / 4).max(1) {
            format!("{key} is not a setting; the nearest key is {nearest}")
        } else if is_like_a_key || distance <= key.len() / 2 {
            format!("{key} is not a setting; `{}` lists them", self.reference)
        } else {
            // This may be part of a secret that has lost its line.
            format!("this is not a setting; `{}` lists them", self.reference)
        }
    }
}

impl<'a> Found<'a> {
    /// This is the same for two lines that set the same thing.
    pub(super) fn identity(&self) -> (&'a str, Vec<String>) {
        (self.pattern, self.names.clone())
    }

    pub(super) fn set(&self, config: &mut Config, line: &Line, folder: &Path) -> Parsed<()> {
        let folder = line.java_folder.as_deref().unwrap_or(folder);
        let owns = |service: &Service| self.pattern.starts_with(service.info().prefix);
        let service = Service::ALL.iter().copied().rfind(owns).unwrap_or(Service::Amqp);
        let value =
            Value { text: &line.value, key: &line.key, names: &self.names, service, folder };
        match *self.handling {
            Handling::Honoured { set, .. } => set(config, &value),
            Handling::Ignored { unless: Some(word), .. }
            | Handling::Refused { unless: Some(word), .. }
                if value.is(word) =>
            {
                Ok(())
            }
            Handling::Ignored { why, .. } => Err(ValueError::Ignored(why)),
            Handling::Refused { why, .. } => Err(ValueError::Refused(why)),
        }
    }
}
