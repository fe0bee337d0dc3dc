//! What a shard's owner does with [sharded](crate::sharded) definitions and routes.

use std::sync::Arc;

use ferrymq_catalog::{NodeId, Partition};
use ferrymq_store::{EntryKind, Record, Records};
use ferrymq_task::Promise;

use super::{LocationOwner, Outgoing};
use crate::caller::Caller;
use crate::change::Change;
use crate::outbox::NewItem;
use crate::placement::Location;
use crate::sharded::entry::{DefinitionEntry, partition_of_route, routes_prefix};
use crate::sharded::stored::Accepted;
use crate::sharded::updates;
use crate::wire::{Frame, Response, Update, WirePartition};

/// Who is to hear of what, once it is committed.
pub(super) type Notices = Vec<(NodeId, Update)>;

impl LocationOwner {
    /// Takes the edit of node `editor`, and adds to `records` what is to be logged. Keep the item until
    /// that is appended.
    pub(super) fn edit_definitions(
        &mut self,
        editor: NodeId,
        changes: &[Change],
        records: &mut Records,
        notices: &mut Notices,
    ) -> Option<NewItem> {
        let mut accepted = Accepted::default();
        let mut too_late = Vec::new();
        for change in changes {
            if !self.definitions.apply(
                change,
                &self.core.catalog.read(),
                &self.cluster.members,
                &mut accepted,
            ) {
                too_late.extend(session_of(change));
            }
        }
        // An update that says nothing has the editor load that session anew.
        too_late.dedup();
        for partition in too_late {
            self.tell(
                editor,
                Update { partition, is_snapshot: false, changes: Vec::new() },
                notices,
            );
        }
        self.spread(accepted, Some(editor), records, notices)
    }

    /// Removes the definitions that have ended with their node or their virtual host.
    pub(crate) fn remove_orphans(&mut self) {
        let (mut records, mut notices) = (Records::default(), Notices::new());
        let accepted = self.definitions.remove_orphans(
            &self.core.catalog.read(),
            &self.members,
            &self.cluster.members,
        );
        if !accepted.changes.is_empty() {
            let _item = self.spread(accepted, None, &mut records, &mut notices);
            self.context.log.append(&records);
            self.send_notices(notices);
        }
    }

    /// Notes who watches the routes that `records` change.
    pub(super) fn note_routes(&self, records: &Records, notices: &mut Notices) {
        for record in records.iter() {
            let (key, value) = match record {
                Record::Put { key, value } => (key, Some(value)),
                Record::Delete { key } => (key, None),
                Record::Enqueue { .. } | Record::Settle { .. } => continue,
            };
            let Some([vhost, prefix]) = partition_of_route(key) else { continue };
            let partition =
                WirePartition { vhost: vhost.into(), partition: Partition::Topics(prefix.into()) };
            let change =
                value.map_or_else(|| Change::deletion(key, &[]), |it| Change::put(key, it));
            for node in self.watchers.of(&partition.vhost, &partition.partition) {
                let (partition, changes) = (partition.clone(), vec![change.clone()]);
                notices.push((node, Update { partition, is_snapshot: false, changes }));
            }
        }
    }

    /// Call this after the append.
    pub(super) fn send_notices(&mut self, notices: Notices) {
        for (node, update) in notices {
            self.send_after(self.context.end_of_log(), Outgoing::Update(node, update));
        }
    }

    pub(super) fn watch(&mut self, node: NodeId, partitions: Vec<WirePartition>, is_renewal: bool) {
        let (mut notices, end) = (Notices::new(), self.context.end_of_log());
        for wire in partitions {
            let WirePartition { vhost, partition } = &wire;
            self.watchers.add(vhost.clone(), partition.clone(), node);
            let names = match partition {
                Partition::Session(client_id) => vec![vhost.as_bytes(), client_id.as_bytes()],
                Partition::AllSessions => vec![vhost.as_bytes()],
                Partition::Topics(prefix) => {
                    self.send_after(end, Outgoing::Routes(node, vhost.clone(), prefix.clone()));
                    continue;
                }
            };
            let changes = self.definitions.snapshot(&EntryKind::SessionDefinition.key(&names));
            self.tell(node, Update { partition: wire, is_snapshot: true, changes }, &mut notices);
        }
        self.send_notices(notices);
        if is_renewal {
            self.send_after(end, Outgoing::Renewed(node));
        }
    }

    pub(super) fn send_routes(&mut self, node: NodeId, vhost: Arc<str>, prefix: Arc<str>) {
        let entries = self.entries_under(&[routes_prefix(&vhost, &prefix)]).into_iter();
        let changes =
            entries.map(|(key, value)| Change { key, value, is_deletion: false }).collect();
        let partition = WirePartition { vhost, partition: Partition::Topics(prefix) };
        self.send_update(node, Update { partition, is_snapshot: true, changes });
    }

    pub(super) fn send_update(&mut self, node: NodeId, update: Update) {
        if let Location::Shard(shard) = self.location
            && self.members.contains(&node)
        {
            let (epoch, number) = (self.epoch, self.watchers.note_sent(node));
            self.cluster.sender.send(node, Frame::Update { shard, epoch, number, update });
        }
    }

    /// If the shard closes first, its next owner is asked again.
    pub(super) fn answer_once_watchers_know(&mut self, caller: Caller) {
        let waits = vec![self.watchers.when_acknowledged(), self.log.outbox.when_shards_have_all()];
        Promise::all(waits).then(|has_succeeded| {
            if has_succeeded {
                caller.respond(Response::Yes);
            }
        });
    }

    /// Logs the changes, and sends them on to all but their editor.
    fn spread(
        &mut self,
        accepted: Accepted,
        editor: Option<NodeId>,
        records: &mut Records,
        notices: &mut Notices,
    ) -> Option<NewItem> {
        accepted.write(records);
        for of_session in accepted.changes.chunk_by(|one, next| session_of(one) == session_of(next))
        {
            let Some(partition) = session_of(&of_session[0]) else { continue };
            let mut nodes = self.watchers.of(&partition.vhost, &partition.partition);
            nodes.insert(self.cluster.id());
            for node in nodes.into_iter().filter(|it| Some(*it) != editor) {
                let (partition, changes) = (partition.clone(), of_session.to_vec());
                self.tell(node, Update { partition, is_snapshot: false, changes }, notices);
            }
        }
        (!accepted.routes.is_empty()).then(|| self.log.outbox.add(None, accepted.routes, records))
    }

    /// This node takes an update of sessions at once, since it runs their queues.
    fn tell(&self, node: NodeId, update: Update, notices: &mut Notices) {
        match self.location {
            Location::Shard(shard) if node == self.cluster.id() => {
                updates::apply(&self.cluster, shard, self.epoch, update)
            }
            _ => notices.push((node, update)),
        }
    }
}

fn session_of(change: &Change) -> Option<WirePartition> {
    let entry = DefinitionEntry::read(&change.key, &change.value).ok()?;
    Some(WirePartition {
        vhost: entry.vhost.into(),
        partition: Partition::Session(entry.client_id.into()),
    })
}
