//! The catalogue of a cluster: taking over the other nodes' edits, and nodes that come and go.

use std::sync::Arc;

use super::{Claimed, Definition, Definitions, Edit, Recovery, Tenure};
use crate::cluster::{Home, NodeId};
use crate::codec::Malformed;
use crate::entry::{Entry, Kind};
use crate::queue::{Conditions, QueueHandle};
use crate::session::sweep_groups;
use crate::{Broker, UnreadableEntry};

/// An entry that another node has put or deleted.
pub struct Change {
    pub key: Vec<u8>,
    /// For a deletion, the value that it had.
    pub value: Vec<u8>,
    pub is_deletion: bool,
}

impl Definitions {
    /// Those that are away from this node's own store.
    pub(crate) fn queues_at(&self, home: &Home) -> impl Iterator<Item = &QueueHandle> {
        self.queues.values().filter(move |queue| queue.away().is_some_and(|it| it.home == *home))
    }
}

impl Broker {
    /// Does as one edit what other nodes have done to reach `edition`.
    pub fn mirror(
        self: &Arc<Self>,
        changes: Vec<Change>,
        edition: u64,
    ) -> Result<(), UnreadableEntry> {
        let Some(cluster) = self.cluster() else { return Ok(()) };
        let mirror = |edit: &mut Edit| {
            for change in changes {
                self.mirror_one(edit, &change)
                    .map_err(|Malformed| UnreadableEntry { key: change.key })?;
            }
            cluster.advance(edition, &edit.definitions.nodes);
            Ok(())
        };
        self.edit_here(mirror).0
    }

    fn mirror_one(self: &Arc<Self>, edit: &mut Edit, change: &Change) -> Result<(), Malformed> {
        let entry = Entry::new(&change.key, &change.value)?;
        let definition = match entry.kind {
            Kind::Seeded => return Ok(()),
            Kind::Retained => return self.mirror_retained(change),
            _ => Recovery::new(self, Default::default()).decode(entry, &edit.definitions)?,
        };
        match &definition {
            _ if !change.is_deletion => {}
            Definition::Queue(queue) => _ = queue.delete(Conditions::default(), &mut edit.records),
            Definition::Vhost { name, .. } => {
                self.close_members_of(name);
                let name = name.clone();
                if let Some(cluster) = self.cluster() {
                    cluster.spawn(move |broker| broker.clear_up(&name));
                }
            }
            _ => {}
        }
        edit.imitate(definition, change.is_deletion).ok_or(Malformed)
    }

    /// Makes this node a member, in the place of any earlier run of it.
    pub(crate) fn join(&self) {
        let Some(cluster) = self.cluster() else { return };
        self.edit(|edit| self.replace_node(edit, cluster.name().clone(), Some(cluster.id())));
    }

    /// Takes a node that has stopped or gone silent out of the cluster. That may be this one.
    pub fn expel(&self, node: NodeId) {
        self.edit(|edit| {
            let found = edit.definitions.nodes.iter().find(|(_, id)| **id == Some(node));
            if let Some(name) = found.map(|(name, _)| name.clone()) {
                tracing::info!(node = %name, "a node leaves the cluster");
                self.replace_node(edit, name, None);
            }
        });
    }

    /// Removes what cannot outlast a run of that node.
    fn replace_node(&self, edit: &mut Edit, name: Arc<str>, id: Option<NodeId>) {
        let home = Some(Home::Node(name.clone()));
        let queues = edit.definitions.queues.values();
        let transient: Vec<_> =
            queues.filter(|it| !it.is_stored() && self.home(it) == home).cloned().collect();
        transient.iter().for_each(|queue| _ = edit.delete_queue(queue, Conditions::default()));
        if let Some(last) = edit.definitions.nodes.get(&name).copied().flatten() {
            let held = edit.definitions.claims.iter().filter(|(_, node)| **node == Some(last));
            let ended = held
                .map(|(key, _)| key.clone())
                .filter(|key| Claimed::Session.names(key).is_none());
            for key in ended.collect::<Vec<_>>() {
                if let Some([vhost, name]) = Claimed::Topic.names(&key) {
                    let (vhost, name, tenure) = (vhost.into(), name.into(), Tenure::Temporary);
                    edit.undefine(&Definition::Topic { vhost, name, tenure });
                }
                edit.disclaim(key);
            }
            sweep_groups(edit);
        }
        edit.define(Definition::Node { name, id });
    }

    /// `None` on a single machine.
    pub(crate) fn home(&self, queue: &QueueHandle) -> Option<Home> {
        let here = Home::Node(self.cluster()?.name().clone());
        Some(queue.away().map_or(here, |away| away.home.clone()))
    }
}
