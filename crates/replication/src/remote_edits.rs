//! Repeating here the edits that other nodes have made to the catalogue.

use ferrymq_broker::{Edit, decode_definition};
use ferrymq_catalog::{Definition, session_of_queue};
use ferrymq_message::codec::Malformed;
use ferrymq_queue::{DeleteConditions, StoredQueues};
use ferrymq_store::{Entry, EntryKind, UnreadableEntry};

use crate::change::Change;
use crate::node::ClusterNode;

impl ClusterNode {
    /// Does as one edit what other nodes have done to reach `revision`.
    pub fn apply_remote_edits(
        &self,
        changes: Vec<Change>,
        revision: u64,
    ) -> Result<(), UnreadableEntry> {
        let apply = |edit: &mut Edit| {
            for change in changes {
                self.apply_change(edit, &change)
                    .map_err(|Malformed| UnreadableEntry { key: change.key })?;
            }
            self.cluster.catalog_log.advance(revision);
            Ok(())
        };
        let (outcome, _) = self.broker.edit_locally(apply);
        outcome
    }

    fn apply_change(&self, edit: &mut Edit, change: &Change) -> Result<(), Malformed> {
        let entry = Entry::new(&change.key, &change.value)?;
        match entry.kind {
            EntryKind::Seeded => Ok(()),
            EntryKind::Node => {
                edit.invalidate_routes();
                let members = &self.cluster.members;
                if change.is_deletion {
                    members.read_deletion(entry)
                } else {
                    members.read_entry(entry)
                }
            }
            EntryKind::Retained if change.is_deletion => {
                self.cluster.unmoved_retained.forget(&change.key, &self.cluster.members);
                Ok(())
            }
            _ => {
                let definition = decode_definition(
                    entry,
                    &self.broker,
                    &edit.definitions,
                    &mut StoredQueues::default(),
                )?;
                if change.is_deletion {
                    self.apply_deletion(edit, &definition)
                } else {
                    self.apply_definition(edit, definition)
                }
            }
        }
    }

    fn apply_definition(&self, edit: &mut Edit, definition: Definition) -> Result<(), Malformed> {
        // This node may come to run the queue of a session that is elsewhere.
        if matches!(&definition, Definition::Queue(it) if it.survives_restart() && session_of_queue(&it.name).is_some())
        {
            self.broker.sessions.watch_offline_sessions();
        }
        edit.replay_definition(definition)
    }

    fn apply_deletion(&self, edit: &mut Edit, definition: &Definition) -> Result<(), Malformed> {
        match definition {
            Definition::Queue(queue) => {
                _ = queue.operations().delete(DeleteConditions::default(), &mut edit.records)
            }
            Definition::Vhost { name, .. } => {
                self.broker.connections.close_all_in(name);
                let vhost = edit.definitions.vhosts.get(name).into_iter();
                for sharded in vhost.flat_map(|it| it.queues.values()).cloned().collect::<Vec<_>>()
                {
                    edit.replay_sharded_deletion(&Definition::Queue(sharded));
                }
                let broker = self.broker.clone();
                let name = name.clone();
                self.broker.timers.spawn_later(async move { broker.clean_up_vhost(&name).await });
            }
            _ => {}
        }
        edit.replay_deletion(definition)
    }
}
