//! The entries of a session's definitions and of routes. `docs/cluster.md` has the format.
//!
//! Each wraps the key and the value that the definition would have in the catalogue.

use bytes::BufMut;
use ferrymq_broker::{SessionKey, ShardedChange};
use ferrymq_catalog::{Definitions, NodeId};
use ferrymq_message::Timestamp;
use ferrymq_message::codec::{Malformed, Put};
use ferrymq_store::{Entry, EntryKind, Id};

use crate::change::Change;

pub(crate) struct DefinitionEntry<'a> {
    pub vhost: &'a str,
    pub client_id: &'a str,
    pub vhost_created: Timestamp,
    /// The node that the queue ends with, if it is not durable.
    pub node: Option<NodeId>,
    /// The queue that the definition is, or belongs to.
    pub queue: Id,
    /// For a binding, the prefix of its pattern.
    pub prefix: &'a str,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

pub(crate) struct RouteEntry<'a> {
    pub vhost_created: Timestamp,
    pub queue: Entry<'a>,
    pub binding: Entry<'a>,
}

/// Whether that virtual host is there, has sharded sessions, and is no later one of its name.
pub(crate) fn is_current(definitions: &Definitions, vhost: &str, created: Timestamp) -> bool {
    definitions.vhosts.get(vhost).is_some_and(|it| it.created == created && it.sharded.is_some())
}

/// What the keys of a session's definitions start with.
pub(crate) fn session_prefix(session: &SessionKey) -> Vec<u8> {
    session.entry_key(EntryKind::SessionDefinition)
}

/// What the keys of one partition's routes start with.
pub(crate) fn routes_prefix(vhost: &str, prefix: &str) -> Vec<u8> {
    EntryKind::Route.key(&[vhost.as_bytes(), prefix.as_bytes()])
}

/// The virtual host and the prefix of a route's key. `None` for a key of another kind.
pub(crate) fn partition_of_route(key: &[u8]) -> Option<[&str; 2]> {
    let mut entry = Entry::new(key, &[]).ok().filter(|it| it.kind == EntryKind::Route)?;
    Some([entry.name().ok()?, entry.name().ok()?])
}

/// `node` is the one that makes the edit.
pub(crate) fn wrap(change: &ShardedChange, node: NodeId) -> Change {
    let mut value = Vec::new();
    value.put_u64(change.vhost_created.0);
    value.put_u64(if change.queue.survives_restart() { 0 } else { node.0 });
    value.put_slice(&change.queue.id.to_bytes());
    value.put_varbytes(change.prefix.as_bytes());
    value.put_slice(&change.value);
    let key = [&*session_prefix(&change.session), &change.key].concat();
    Change { key, value, is_deletion: change.is_deletion }
}

impl<'a> DefinitionEntry<'a> {
    pub(crate) fn read(key: &'a [u8], value: &'a [u8]) -> Result<Self, Malformed> {
        let mut entry = Entry::new(key, value)?;
        Ok(Self {
            vhost: entry.name()?,
            client_id: entry.name()?,
            vhost_created: Timestamp(entry.value.u64()?),
            node: Some(NodeId(entry.value.u64()?)).filter(|it| it.0 != 0),
            queue: Id::decode(&mut entry.value)?,
            prefix: entry.text()?,
            key: entry.key.rest(),
            value: entry.value.rest(),
        })
    }

    pub(crate) fn is(&self, kind: EntryKind) -> bool {
        self.key.first() == Some(&(kind as u8))
    }

    pub(crate) fn session(&self) -> SessionKey {
        SessionKey { vhost: self.vhost.into(), client_id: self.client_id.into() }
    }

    /// The key of a binding's route.
    pub(crate) fn route_key(&self) -> Vec<u8> {
        [&*routes_prefix(self.vhost, self.prefix), self.key].concat()
    }

    /// A route has its queue with it, since whoever follows it has not loaded the session.
    pub(crate) fn route_value(&self, queue: &DefinitionEntry) -> Vec<u8> {
        let mut value = Vec::new();
        value.put_u64(self.vhost_created.0);
        value.put_varbytes(queue.key);
        value.put_varbytes(queue.value);
        value.put_slice(self.value);
        value
    }
}

impl<'a> RouteEntry<'a> {
    pub(crate) fn read(key: &'a [u8], value: &'a [u8]) -> Result<Self, Malformed> {
        let mut entry = Entry::new(key, value)?;
        let _vhost_and_prefix = [entry.name()?, entry.name()?];
        Ok(Self {
            vhost_created: Timestamp(entry.value.u64()?),
            queue: Entry::new(entry.value.bytes()?, entry.value.bytes()?)?,
            binding: Entry::new(entry.key.rest(), entry.value.rest())?,
        })
    }
}
