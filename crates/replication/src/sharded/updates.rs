//! Taking in what a shard tells of the partitions that this node watches.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_broker::{Edit, SessionKey};
use ferrymq_catalog::Partition;
use ferrymq_message::codec::Malformed;
use ferrymq_store::EntryKind;
use ferrymq_task::Resolver;

use crate::change::Change;
use crate::cluster::Cluster;
use crate::placement::Location;
use crate::sharded::entry::DefinitionEntry;
use crate::sharded::materialize::{apply_change, apply_route, replace_session};
use crate::sharded::watches::ShardWatches;
use crate::wire::{Request, Update, WirePartition};

/// Applies an update that has come in a frame, and acknowledges it.
pub(crate) fn receive(cluster: &Cluster, shard: u16, epoch: u64, number: u64, update: Update) {
    apply(cluster, shard, epoch, update);
    // Whoever has subscribed reads the retained messages next, and must find those that missed the route.
    let (calls, retained) = (cluster.calls.clone(), cluster.retained_in_flight.when_ended());
    cluster.calls.timers.spawn(async move {
        retained.await;
        calls.notify(Location::Shard(shard), Request::Acknowledge { epoch, number });
    });
}

pub(crate) fn apply(cluster: &Cluster, shard: u16, epoch: u64, update: Update) {
    let Update { partition: WirePartition { vhost, partition }, is_snapshot, changes } = update;
    let key = (vhost, partition);
    let (vhost, partition) = &key;
    let take = |edit: &mut Edit| {
        let watches = &mut *cluster.watches.lock(shard);
        let is_watched = watches.watched.contains_key(&key);
        let is_whole = match partition {
            _ if watches.epoch != epoch => false,
            Partition::Session(client_id) => {
                let session = SessionKey { vhost: vhost.clone(), client_id: client_id.clone() };
                watches.covers(&session)
                    && apply_to_session(edit, cluster, watches, session, is_snapshot, &changes)?
            }
            _ if !is_watched => false,
            Partition::AllSessions => {
                replace_sessions(edit, cluster, watches, Some(vhost), changes)?;
                true
            }
            Partition::Topics(prefix) => {
                if is_snapshot {
                    edit.load_topics(vhost, prefix);
                }
                changes.iter().try_for_each(|it| apply_route(edit, cluster, vhost, prefix, it))?;
                true
            }
        };
        let load = watches
            .watched
            .get_mut(&key)
            .filter(|_| is_whole && is_snapshot)
            .and_then(Option::take);
        Ok(load.map(|it| it.resolver))
    };
    let core = cluster.core();
    let (outcome, _) = core.edit_locally(|edit| {
        let resolver: Option<Resolver> = take(edit)?;
        if resolver.is_some() {
            note_loaded(edit, cluster, vhost, partition);
        }
        Ok(resolver)
    });
    match outcome {
        Ok(resolver) => resolver.into_iter().for_each(Resolver::succeed),
        Err(Malformed) => {
            let event = "a stored definition of an MQTT session cannot be read";
            core.context.warnings.warn(event, 1, format_args!("shard {shard}"));
        }
    }
}

/// Loads all sessions of a shard that is about to run here. `snapshot` has their definitions.
pub(crate) fn open_shard(
    cluster: &Cluster,
    shard: u16,
    epoch: u64,
    snapshot: Vec<Change>,
) -> Result<(), Malformed> {
    cluster.watches.note_new_owner(shard, epoch);
    let open = |edit: &mut Edit| {
        let watches = &mut *cluster.watches.lock(shard);
        // An owner that is outdated already commits nothing, whatever it finds here.
        if watches.epoch == epoch {
            watches.runs_here = true;
            replace_sessions(edit, cluster, watches, None, snapshot)?;
        }
        Ok(())
    };
    cluster.core().edit_locally(open).0
}

/// `snapshot` has all the shard's sessions in that virtual host, or in all.
fn replace_sessions(
    edit: &mut Edit,
    cluster: &Cluster,
    watches: &mut ShardWatches,
    vhost: Option<&Arc<str>>,
    snapshot: Vec<Change>,
) -> Result<(), Malformed> {
    let present = watches.present.iter().filter(|it| vhost.is_none_or(|vhost| it.vhost == *vhost));
    let mut by_session: BTreeMap<_, _> = present.map(|it| (it.clone(), Vec::new())).collect();
    for change in snapshot {
        let session = DefinitionEntry::read(&change.key, &change.value)?.session();
        by_session.entry(session).or_default().push(change);
    }
    for (session, changes) in by_session {
        let is_snapshot = true;
        apply_to_session(edit, cluster, watches, session, is_snapshot, &changes)?;
    }
    Ok(())
}

/// Returns whether all of it has been applied.
fn apply_to_session(
    edit: &mut Edit,
    cluster: &Cluster,
    watches: &mut ShardWatches,
    session: SessionKey,
    is_snapshot: bool,
    changes: &[Change],
) -> Result<bool, Malformed> {
    let is_deferred = watches.defers(&session);
    if is_deferred {
        // A queue of a shard that runs here must run, or its messages would be lost.
        let is_queue = |it: &&Change| {
            DefinitionEntry::read(&it.key, &it.value).is_ok_and(|it| it.is(EntryKind::Queue))
        };
        let needed =
            changes.iter().filter(|it| watches.runs_here && !it.is_deletion).filter(is_queue);
        needed.into_iter().try_for_each(|it| apply_change(edit, cluster, it))?;
    } else if is_snapshot {
        replace_session(edit, cluster, &session, changes)?;
    } else {
        changes.iter().try_for_each(|it| apply_change(edit, cluster, it))?;
    }
    if edit.has_sharded_queue(&session.vhost, &session.client_id) {
        watches.present.insert(session);
    } else {
        watches.present.remove(&session);
    }
    Ok(!is_deferred)
}

/// All sessions are loaded once the last shard has sent its own.
fn note_loaded(edit: &mut Edit, cluster: &Cluster, vhost: &Arc<str>, partition: &Partition) {
    let key = (vhost.clone(), partition.clone());
    let has_sent = |shard| matches!(cluster.watches.lock(shard).watched.get(&key), Some(None));
    if let Some(sharded) = edit.sharded_sessions(vhost)
        && !sharded.has(partition)
        && cluster.watches.shards_of(vhost, partition).all(has_sent)
    {
        sharded.load(partition);
    }
}
