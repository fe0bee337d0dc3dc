//! Naming an entry for an operator, from its key alone.

use std::iter;

use crate::entry::{Entry, EntryKind};

pub fn describe_entry(key: &[u8]) -> String {
    let Ok(entry) = Entry::new(key, &[]) else { return "an entry of no known kind".to_owned() };
    let mut parts = entry.key;
    let parts: Vec<_> = iter::from_fn(|| parts.bytes().ok()).map(String::from_utf8_lossy).collect();
    // `name` is the index of the part of the key that names the entry.
    let (noun, name) = match entry.kind {
        EntryKind::Seeded => ("the note that the defaults were made", None),
        EntryKind::Delivered | EntryKind::RequeueCounts => {
            ("a note of which messages were delivered", None)
        }
        EntryKind::Lifetimes => ("a note that a queue's messages expire", None),
        EntryKind::Progress
        | EntryKind::Outbox
        | EntryKind::OutboxProgress
        | EntryKind::InDoubt
        | EntryKind::Taken
        | EntryKind::SessionDefinition
        | EntryKind::Route
        | EntryKind::Node
        | EntryKind::Claim => ("a note of a cluster's", None),
        EntryKind::Parameter => ("global parameter", Some(0)),
        EntryKind::User => ("user", Some(0)),
        EntryKind::Vhost => ("vhost", Some(0)),
        EntryKind::Permissions => ("the permissions of user", Some(1)),
        EntryKind::TopicPermissions => ("topic permissions of user", Some(1)),
        EntryKind::Policy => ("policy", Some(2)),
        EntryKind::LinkParameter => ("the parameter of link", Some(2)),
        EntryKind::Exchange => ("exchange", Some(1)),
        EntryKind::Topic => ("JMS topic", Some(1)),
        EntryKind::Queue => ("queue", Some(1)),
        EntryKind::ExpiryHold => ("the hold on the expiry of queue", Some(1)),
        EntryKind::Declarer => ("a note of who declared a queue or an exchange in vhost", Some(0)),
        EntryKind::Binding => ("a binding from exchange", Some(1)),
        EntryKind::Retained => ("the retained message of topic", Some(1)),
        EntryKind::PooledMessage => ("a message in flight to MQTT clients", None),
        EntryKind::Session => ("the session of MQTT client", Some(1)),
        EntryKind::Subscription | EntryKind::PendingRetained => {
            ("a subscription of MQTT client", Some(1))
        }
        EntryKind::Received | EntryKind::InFlight => {
            ("a message in flight of MQTT client", Some(1))
        }
        EntryKind::Will => ("the will of MQTT client", Some(1)),
        EntryKind::Prepared => ("a prepared transaction in vhost", Some(0)),
    };
    match name.and_then(|part| Some((part, parts.get(part)?))) {
        None => noun.to_owned(),
        Some((0, name)) => format!("{noun} '{name}'"),
        Some((_, name)) => format!("{noun} '{name}' in vhost '{}'", parts[0]),
    }
}
