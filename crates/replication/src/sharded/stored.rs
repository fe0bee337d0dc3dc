//! The definitions that a shard has of its sessions, and which edits of them it takes.
//!
//! Two nodes may edit a session at once. The first queue of a name stays, and nothing outlasts its queue.

use std::collections::BTreeMap;

use ferrymq_catalog::{Definitions, NodeId};
use ferrymq_message::codec::Malformed;
use ferrymq_store::{EntryKind, Records};

use crate::change::Change;
use crate::members::Members;
use crate::placement::Placement;
use crate::sharded::entry::{DefinitionEntry, is_current, session_prefix};
use crate::split::Parts;

/// The entries as they are once the log has committed all that it has been given.
#[derive(Default)]
pub(crate) struct StoredDefinitions(BTreeMap<Vec<u8>, Vec<u8>>);

/// What has come of some edits.
#[derive(Default)]
pub(crate) struct Accepted {
    pub changes: Vec<Change>,
    /// What the shards of the bindings' topics are to be sent.
    pub routes: Parts,
}

impl Accepted {
    pub(crate) fn write(&self, records: &mut Records) {
        for Change { key, value, is_deletion } in &self.changes {
            if *is_deletion { records.delete(key) } else { records.put(key, value) }
        }
    }

    fn routes_for(&mut self, binding: &DefinitionEntry, members: &Members) -> &mut Records {
        let shard = Placement::Shard(members.shard_of(binding.vhost, binding.prefix));
        &mut self.routes.entry(shard).or_default().records
    }
}

impl StoredDefinitions {
    pub(crate) fn recover(&mut self, key: &[u8], value: &[u8]) -> Result<(), Malformed> {
        DefinitionEntry::read(key, value)?;
        self.0.insert(key.to_vec(), value.to_vec());
        Ok(())
    }

    /// All whose keys start so. A session's queues come before what refers to them.
    pub(crate) fn snapshot(&self, prefix: &[u8]) -> Vec<Change> {
        self.under(prefix).map(|(key, value)| Change::put(key, value)).collect()
    }

    /// Returns false if the change has come too late, and so is left out.
    pub(crate) fn apply(
        &mut self,
        change: &Change,
        definitions: &Definitions,
        members: &Members,
        accepted: &mut Accepted,
    ) -> bool {
        let entry = DefinitionEntry::read(&change.key, &change.value);
        let Some(entry) =
            entry.ok().filter(|it| is_current(definitions, it.vhost, it.vhost_created))
        else {
            return false;
        };
        let session = session_prefix(&entry.session());
        let queues = [&*session, &[EntryKind::Queue as u8]].concat();
        let queue = self.entries(&queues).map(|(_, it)| it).find(|it| it.queue == entry.queue);
        let is_new_queue =
            entry.is(EntryKind::Queue) && !change.is_deletion && !self.0.contains_key(&change.key);
        if queue.is_none() && !is_new_queue {
            return false;
        }
        if change.is_deletion && entry.is(EntryKind::Queue) {
            self.remove(&session, |it| it.queue == entry.queue, members, accepted);
        } else if change.is_deletion {
            self.remove(&change.key, |it| it.key == entry.key, members, accepted);
        } else {
            if let Some(queue) = queue.filter(|_| entry.is(EntryKind::Binding)) {
                accepted
                    .routes_for(&entry, members)
                    .put(&entry.route_key(), &entry.route_value(&queue));
            }
            self.0.insert(change.key.clone(), change.value.clone());
            accepted.changes.push(change.clone());
        }
        true
    }

    /// Removes what has ended with its virtual host, or with a node that is not among `running`.
    pub(crate) fn remove_orphans(
        &mut self,
        definitions: &Definitions,
        running: &[NodeId],
        members: &Members,
    ) -> Accepted {
        let is_orphan = |it: &DefinitionEntry| {
            !is_current(definitions, it.vhost, it.vhost_created)
                || it.node.is_some_and(|node| !running.contains(&node))
        };
        let orphans = self
            .entries(&[])
            .map(|(_, it)| it)
            .filter(|it| it.is(EntryKind::Queue) && is_orphan(it));
        let orphans: Vec<_> = orphans.map(|it| (session_prefix(&it.session()), it.queue)).collect();
        let mut accepted = Accepted::default();
        for (session, queue) in orphans {
            self.remove(&session, |it| it.queue == queue, members, &mut accepted);
        }
        accepted
    }

    fn remove(
        &mut self,
        prefix: &[u8],
        is_gone: impl Fn(&DefinitionEntry) -> bool,
        members: &Members,
        accepted: &mut Accepted,
    ) {
        let mut keys = Vec::new();
        for (key, entry) in self.entries(prefix).filter(|(_, it)| is_gone(it)) {
            if entry.is(EntryKind::Binding) {
                accepted.routes_for(&entry, members).delete(&entry.route_key());
            }
            keys.push(key.to_vec());
        }
        // A queue goes after all that refers to it.
        for (key, value) in keys.iter().rev().filter_map(|key| self.0.remove_entry(key)) {
            accepted.changes.push(Change { key, value, is_deletion: true });
        }
    }

    fn under<'a>(&'a self, prefix: &'a [u8]) -> impl Iterator<Item = (&'a Vec<u8>, &'a Vec<u8>)> {
        self.0.range(prefix.to_vec()..).take_while(move |(key, _)| key.starts_with(prefix))
    }

    /// Each entry has been read before it was put here.
    fn entries<'a>(
        &'a self,
        prefix: &'a [u8],
    ) -> impl Iterator<Item = (&'a [u8], DefinitionEntry<'a>)> {
        self.under(prefix)
            .filter_map(|(key, value)| Some((&**key, DefinitionEntry::read(key, value).ok()?)))
    }
}
