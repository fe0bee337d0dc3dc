//! Turning a shard's entries into definitions and routes of this node's catalogue.

use std::collections::HashMap;
use std::sync::Arc;

use ferrymq_broker::{Edit, SessionKey, decode_binding, decode_definition, decode_queue_identity};
use ferrymq_catalog::{Binding, Definition, Destination};
use ferrymq_message::codec::Malformed;
use ferrymq_queue::{QueueHandle, QueueIdentity, StoredQueues};
use ferrymq_store::{Entry, EntryKind};

use crate::change::Change;
use crate::cluster::Cluster;
use crate::placement::Placement;
use crate::remote_queue::RemoteQueue;
use crate::sharded::entry::{DefinitionEntry, RouteEntry, is_current};

/// Makes the session's definitions here just those of `snapshot`.
pub(crate) fn replace_session(
    edit: &mut Edit,
    cluster: &Cluster,
    session: &SessionKey,
    snapshot: &[Change],
) -> Result<(), Malformed> {
    let entries = snapshot.iter().map(|it| DefinitionEntry::read(&it.key, &it.value));
    let queue_by_key: HashMap<_, _> =
        entries.map(|it| it.map(|it| (it.key, it.queue))).collect::<Result<_, _>>()?;
    for (key, definition) in edit.sharded_definitions(&session.vhost, &session.client_id) {
        if queue_by_key.get(&*key).copied() != definition.sharded_queue().map(|it| it.id) {
            edit.replay_sharded_deletion(&definition);
        }
    }
    snapshot.iter().try_for_each(|it| apply_change(edit, cluster, it))
}

/// A change is passed over if its virtual host or its queue has gone.
pub(crate) fn apply_change(
    edit: &mut Edit,
    cluster: &Cluster,
    change: &Change,
) -> Result<(), Malformed> {
    let entry = DefinitionEntry::read(&change.key, &change.value)?;
    if !is_current(&edit.definitions, entry.vhost, entry.vhost_created) {
        return Ok(());
    }
    let is_new_queue = entry.is(EntryKind::Queue) && !change.is_deletion;
    match (edit.definitions.queues.get(&entry.queue).is_some(), is_new_queue) {
        (true, true) | (false, false) => return Ok(()),
        (true, false) => {}
        (false, true) => {
            let (queue, placement) = read_queue(Entry::new(entry.key, entry.value)?)?;
            // Only an edit here makes a queue in this node's own store, so this one has ended.
            if placement == cluster.members.own_placement() {
                return Ok(());
            }
            let namesake =
                edit.definitions.vhost(entry.vhost).ok().and_then(|it| it.queues.get(&queue.name));
            if let Some(namesake) = namesake.cloned() {
                edit.replay_sharded_deletion(&Definition::Queue(namesake));
            }
        }
    }
    let (inner, stored) = (Entry::new(entry.key, entry.value)?, &mut StoredQueues::default());
    let definition = decode_definition(inner, &cluster.core(), &edit.definitions, stored)?;
    if change.is_deletion {
        edit.replay_sharded_deletion(&definition);
        return Ok(());
    }
    edit.replay_definition(definition)
}

/// Removes a session's definitions from this node, and deletes nothing.
pub(crate) fn forget_session(edit: &mut Edit, session: &SessionKey) {
    for (_, definition) in edit.sharded_definitions(&session.vhost, &session.client_id) {
        _ = edit.replay_deletion(&definition);
    }
}

pub(crate) fn apply_route(
    edit: &mut Edit,
    cluster: &Cluster,
    vhost: &Arc<str>,
    prefix: &str,
    change: &Change,
) -> Result<(), Malformed> {
    let route = if change.is_deletion { None } else { read_route(edit, cluster, vhost, change)? };
    edit.set_route(vhost, prefix, &change.key, route);
    Ok(())
}

/// `None` for one whose virtual host or queue has ended.
fn read_route(
    edit: &Edit,
    cluster: &Cluster,
    vhost: &str,
    change: &Change,
) -> Result<Option<Arc<Binding>>, Malformed> {
    let RouteEntry { vhost_created, queue, binding } =
        RouteEntry::read(&change.key, &change.value)?;
    let (identity, placement) = read_queue(queue)?;
    let queue = match edit.definitions.queues.get(&identity.id) {
        _ if !is_current(&edit.definitions, vhost, vhost_created) => return Ok(None),
        Some(known) => known.clone(),
        None if placement == cluster.members.own_placement() => return Ok(None),
        None => {
            let (calls, consumers) = (cluster.calls.clone(), cluster.consumers.clone());
            QueueHandle::Remote(Arc::new(RemoteQueue::new(identity, placement, calls, consumers)))
        }
    };
    decode_binding(binding, &edit.definitions, Destination::Queue(queue))
        .map(|it| Some(Arc::new(it)))
}

fn read_queue(mut entry: Entry) -> Result<(QueueIdentity, Placement), Malformed> {
    let mut queue = decode_queue_identity(entry.name()?.into(), &mut entry)?;
    let placement = Placement::decode_of_queue(&mut entry.value, &mut queue)?;
    Ok((queue, placement))
}
