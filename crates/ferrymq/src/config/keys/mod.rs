//! Every key, declared once. Reading, checking and `docs/settings.md` all come from here.
//!
//! After a change, run `ferrymq config reference > docs/settings.md`.

pub(super) mod access;
mod cluster;
mod foreign;
mod limits;
pub(super) mod listeners;
pub(super) mod oauth2;
pub(super) mod open_mq;
pub(super) mod operation;
mod protocols;
mod tls;
mod ums;

use std::path::Path;

use super::syntax::Line;
use super::value::{Parsed, Value};
use super::{Config, pattern};
use crate::service::Service;
use crate::text;

/// With their headings in the reference. The first key that fits a line is taken.
pub(super) const SECTIONS: &[(&str, &[Key])] = &[
    ("Listeners", listeners::KEYS),
    ("WebSocket", listeners::WEBSOCKET),
    ("TLS", tls::KEYS),
    ("Logins", access::KEYS),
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
    ("Keys that stop the start", foreign::REFUSED),
    ("Keys that have no effect", foreign::IGNORED),
    ("Open MQ's keys that stop the start", open_mq::REFUSED),
    ("Open MQ's keys that have no effect", open_mq::IGNORED),
];

/// Works out what keys mean together, once all are set.
pub(super) fn settle(config: &mut Config, warnings: &mut Vec<String>) -> Result<(), String> {
    listeners::settle(config);
    access::settle(config);
    operation::settle(config, warnings);
    cluster::settle(config)?;
    open_mq::settle(config, warnings)?;
    oauth2::settle(config)
}

/// A [pattern] of keys, and what becomes of them.
pub(super) struct Key {
    pub pattern: &'static str,
    pub fate: Fate,
}

pub(super) enum Fate {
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

/// Why a line was not honoured.
#[derive(Debug)]
pub(super) enum Fault {
    /// What the value should have been.
    Expected(String),
    /// It means nothing here, and gets a warning.
    Ignored(&'static str),
    /// The rest of it counts, and it gets a warning.
    Partly(&'static str),
    /// Starting without it would be less safe than its author believes.
    Refused(&'static str),
}

const fn key(
    pattern: &'static str,
    default: &'static str,
    meaning: &'static str,
    set: fn(&mut Config, &Value) -> Parsed<()>,
) -> Key {
    Key { pattern, fate: Fate::Honoured { default, meaning, set } }
}

const fn ignored(pattern: &'static str, why: &'static str) -> Key {
    Key { pattern, fate: Fate::Ignored { why, unless: None } }
}

const fn ignored_unless(pattern: &'static str, value: &'static str, why: &'static str) -> Key {
    Key { pattern, fate: Fate::Ignored { why, unless: Some(value) } }
}

const fn refused(pattern: &'static str, why: &'static str) -> Key {
    Key { pattern, fate: Fate::Refused { why, unless: None } }
}

const fn refused_unless(pattern: &'static str, value: &'static str, why: &'static str) -> Key {
    Key { pattern, fate: Fate::Refused { why, unless: Some(value) } }
}

fn store<T>(setting: &mut T, value: Parsed<T>) -> Parsed<()> {
    value.map(|value| *setting = value)
}

/// For a setting that is optional.
fn some<T>(setting: &mut Option<T>, value: Parsed<T>) -> Parsed<()> {
    store(setting, value.map(Some))
}

/// For keys such as `loopback_users.<user>`, which say whether their last word is in a list.
fn enlist(list: &mut Vec<String>, value: &Value) -> Parsed<()> {
    let (name, is_member) = (value.label(), value.flag()?);
    list.retain(|known| *known != name);
    list.extend(is_member.then_some(name));
    Ok(())
}

/// All keys, with their alternatives written out.
pub(super) struct Table(pub Vec<(String, &'static Key)>);

/// A key as a line spells it.
pub(super) struct Found<'a> {
    pub pattern: &'a str,
    fate: &'static Fate,
    names: Vec<String>,
}

impl Table {
    pub(super) fn new() -> Self {
        let keys = SECTIONS.iter().flat_map(|(_, keys)| *keys);
        let expand =
            |key: &'static Key| pattern::expand(key.pattern).into_iter().map(move |it| (it, key));
        Self(keys.flat_map(expand).collect())
    }

    pub(super) fn find(&self, key: &str) -> Option<Found<'_>> {
        let words = pattern::words(key);
        self.0.iter().find_map(|(pattern, key)| {
            Some(Found { pattern, fate: &key.fate, names: pattern::capture(pattern, &words)? })
        })
    }

    /// What to say of a key that is not here.
    pub(super) fn advise(&self, key: &str) -> String {
        let words = pattern::words(key);
        let known = self.0.iter().map(|(pattern, _)| pattern::fill(pattern, &words));
        let (nearest, distance) = text::nearest(key, known).unwrap_or_default();
        // What is nothing like a key may be part of a secret that has lost its line.
        let subject = if distance <= key.len() / 2 { key } else { "this" };
        format!("{subject} is not a setting; the nearest key is {nearest}")
    }
}

impl<'a> Found<'a> {
    /// The same for two lines that set the same thing.
    pub(super) fn identity(&self) -> (&'a str, Vec<String>) {
        (self.pattern, self.names.clone())
    }

    pub(super) fn set(&self, config: &mut Config, line: &Line, folder: &Path) -> Parsed<()> {
        let folder = line.java_folder.as_deref().unwrap_or(folder);
        let owns = |service: &Service| self.pattern.starts_with(service.facts().prefix);
        let service = Service::ALL.into_iter().rfind(owns).unwrap_or(Service::Amqp);
        let value =
            Value { text: &line.value, key: &line.key, names: &self.names, service, folder };
        match *self.fate {
            Fate::Honoured { set, .. } => set(config, &value),
            Fate::Ignored { unless: Some(word), .. } | Fate::Refused { unless: Some(word), .. }
                if value.is(word) =>
            {
                Ok(())
            }
            Fate::Ignored { why, .. } => Err(Fault::Ignored(why)),
            Fate::Refused { why, .. } => Err(Fault::Refused(why)),
        }
    }
}
