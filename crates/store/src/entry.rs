//! The kinds of key-value entry that the broker keeps in its log. `docs/storage.md` has the fields.

use ferrymq_message::codec::{Cursor, Malformed, Put, utf8};

/// The first byte of a key. Recovery goes in key order, so each kind follows those it refers to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EntryKind {
    /// The default user and virtual host have been made, and must not come back once deleted.
    Seeded = 0x01,
    /// How far each queue had been delivered at a clean stop, or in a shard how far one may have been.
    Delivered = 0x02,
    /// That a queue has held messages with a time to live of their own.
    Lifetimes = 0x03,
    RequeueCounts = 0x04,
    /// In a replicated shard: the last work of a node that it has logged.
    Progress = 0x05,
    /// A node of the cluster.
    Node = 0x06,
    Claim = 0x07,
    /// A global parameter.
    Parameter = 0x08,
    /// In a cluster: what a log has committed for other logs, and they may not have yet.
    Outbox = 0x09,
    /// In a cluster: the last that a log has taken from another's outbox.
    OutboxProgress = 0x0a,
    /// In a cluster: what a transaction has taken from a log's queues, until its outcome is known.
    InDoubt = 0x0b,
    /// In a shard: a message that a queue still has, although its session has taken it.
    Taken = 0x0c,
    User = 0x10,
    Vhost = 0x20,
    Permissions = 0x28,
    TopicPermissions = 0x29,
    Policy = 0x2c,
    /// A shovel, an upstream or a bridge.
    LinkParameter = 0x2d,
    Exchange = 0x30,
    Topic = 0x38,
    Queue = 0x40,
    /// That a queue does not expire before its next consumer has come.
    ExpiryHold = 0x48,
    /// Who named a queue's dead-letter exchange, or an exchange's alternate.
    Declarer = 0x4c,
    Binding = 0x50,
    Retained = 0x60,
    /// A large message that is in flight to MQTT clients, under its digest.
    PooledMessage = 0x68,
    Session = 0x70,
    Subscription = 0x71,
    Received = 0x72,
    InFlight = 0x73,
    Will = 0x74,
    /// A subscription that has not been sent all its retained messages.
    PendingRetained = 0x75,
    /// In a shard: a session's queue, or a definition that belongs to one.
    SessionDefinition = 0x76,
    /// In a shard: a binding of such a queue, under the prefix of its pattern.
    Route = 0x77,
    /// A transaction between its two phases.
    Prepared = 0x80,
}

impl EntryKind {
    /// Their keys start with a virtual host and a client id.
    pub const OF_SESSIONS: [Self; 6] = [
        Self::Session,
        Self::Subscription,
        Self::Received,
        Self::InFlight,
        Self::Will,
        Self::PendingRetained,
    ];

    const ALL: [Self; 35] = [
        Self::Seeded,
        Self::Delivered,
        Self::Lifetimes,
        Self::RequeueCounts,
        Self::Progress,
        Self::Node,
        Self::Claim,
        Self::Parameter,
        Self::Outbox,
        Self::OutboxProgress,
        Self::InDoubt,
        Self::Taken,
        Self::User,
        Self::Vhost,
        Self::Permissions,
        Self::TopicPermissions,
        Self::Policy,
        Self::LinkParameter,
        Self::Exchange,
        Self::Topic,
        Self::Queue,
        Self::ExpiryHold,
        Self::Declarer,
        Self::Binding,
        Self::Retained,
        Self::PooledMessage,
        Self::Session,
        Self::Subscription,
        Self::Received,
        Self::InFlight,
        Self::Will,
        Self::PendingRetained,
        Self::SessionDefinition,
        Self::Route,
        Self::Prepared,
    ];

    /// The key of the entry that `parts` identify.
    pub fn key(self, parts: &[&[u8]]) -> Vec<u8> {
        // Two bytes hold the length of nearly every part.
        let mut key = Vec::with_capacity(parts.iter().fold(1, |len, part| len + 2 + part.len()));
        key.push(self as u8);
        parts.iter().for_each(|part| key.put_varbytes(part));
        key
    }
}

/// An entry being recovered, with the parts of its key and the fields of its value still to read.
pub struct Entry<'a> {
    pub kind: EntryKind,
    pub key: Cursor<'a>,
    pub value: Cursor<'a>,
}

impl<'a> Entry<'a> {
    pub fn new(key: &'a [u8], value: &'a [u8]) -> Result<Self, Malformed> {
        let mut key = Cursor::new(key);
        let tag = key.u8()?;
        let kind = EntryKind::ALL.into_iter().find(|kind| *kind as u8 == tag).ok_or(Malformed)?;
        Ok(Self { kind, key, value: Cursor::new(value) })
    }

    /// The next part of the key.
    pub fn name(&mut self) -> Result<&'a str, Malformed> {
        utf8(self.key.bytes()?)
    }

    /// The next field of the value.
    pub fn text(&mut self) -> Result<&'a str, Malformed> {
        utf8(self.value.bytes()?)
    }

    pub fn flag(&mut self) -> Result<bool, Malformed> {
        Ok(self.value.u8()? != 0)
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the stored entry \"{}\" cannot be read; a newer FerryMQ may have written it",
    key.escape_ascii()
)]
pub struct UnreadableEntry {
    pub key: Vec<u8>,
}
