//! Letting go of the partitions that this node no longer needs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Core, Edit, SessionKey};
use ferrymq_catalog::{Definition, Partition};

use crate::cluster::Cluster;
use crate::placement::Location;
use crate::sharded::materialize::forget_session;
use crate::sharded::watches::{PartitionKey, ShardWatches, Sweeps};
use crate::wire::{Request, WirePartition};

/// A partition is unloaded once it has not been used for a whole period.
const PERIOD: Duration = Duration::from_secs(60);

/// After so many loads of topics, those that have not been used since the last sweep go at once.
const MAX_TOPIC_LOADS: usize = 250_000;

/// Call this whenever a partition is loaded. The sweeps go on for as long as any is.
pub(crate) fn note_load(cluster: &Cluster, partition: &Partition) {
    sweep_later(cluster);
    let sweeps = &mut *cluster.sweeps.lock();
    sweeps.topic_loads += usize::from(matches!(partition, Partition::Topics(_)));
    if sweeps.topic_loads >= MAX_TOPIC_LOADS {
        sweeps.topic_loads = 0;
        let cluster = cluster.shared();
        let is_of_topics = |it: &Partition| matches!(it, Partition::Topics(_));
        cluster
            .calls
            .timers
            .clone()
            .spawn_later(async move { _ = sweep_shards(&cluster, &BTreeSet::new(), is_of_topics) });
    }
}

fn sweep_later(cluster: &Cluster) {
    let this = cluster.this.clone();
    let sweep = move || this.upgrade().into_iter().for_each(|it| sweep(&it));
    cluster.sweeps.lock().next.get_or_insert_with(|| cluster.calls.timers.after(PERIOD, sweep));
}

/// The shard no longer runs here.
pub(crate) fn close_shard(cluster: &Cluster, edit: &mut Edit, shard: u16) {
    let watches = &mut *cluster.watches.lock(shard);
    watches.runs_here = false;
    forget_uncovered(edit, watches);
}

fn sweep(cluster: &Cluster) {
    *cluster.sweeps.lock() = Sweeps::default();
    let Some(core) = running_core(cluster) else { return };
    let (kept, _) = core.edit_locally(|edit| vhosts_that_keep_all_sessions(edit, cluster));
    if sweep_shards(cluster, &kept, |_| true) {
        sweep_later(cluster);
    }
}

fn running_core(cluster: &Cluster) -> Option<Arc<Core>> {
    cluster.broker.get()?.0.upgrade()
}

/// Returns whether any partition is left. The catalogue is locked for one shard at a time.
fn sweep_shards(
    cluster: &Cluster,
    kept: &BTreeSet<Arc<str>>,
    may_go: fn(&Partition) -> bool,
) -> bool {
    let Some(core) = running_core(cluster) else { return false };
    let mut has_any = false;
    for shard in 0..cluster.members.shards {
        core.edit_locally(|edit| has_any |= sweep_shard(edit, cluster, shard, kept, may_go));
    }
    has_any
}

/// Unloads all sessions in the others, where each shard is then told.
fn vhosts_that_keep_all_sessions(edit: &mut Edit, cluster: &Cluster) -> BTreeSet<Arc<str>> {
    let mut kept = BTreeSet::new();
    let sharded = edit
        .definitions
        .vhosts
        .values_mut()
        .filter_map(|it| Some((&it.name, it.sharded.as_mut()?)));
    for (vhost, sharded) in sharded {
        let key = (vhost.clone(), Partition::AllSessions);
        let is_loading =
            |shard| matches!(cluster.watches.lock(shard).watched.get(&key), Some(Some(_)));
        if sharded.take_use(&key.1) || (0..cluster.members.shards).any(is_loading) {
            kept.insert(vhost.clone());
        } else {
            sharded.unload(&key.1);
        }
    }
    kept
}

fn sweep_shard(
    edit: &mut Edit,
    cluster: &Cluster,
    shard: u16,
    kept: &BTreeSet<Arc<str>>,
    may_go: fn(&Partition) -> bool,
) -> bool {
    let kept = &(kept | &cluster.watches.loading_all());
    let watches = &mut *cluster.watches.lock(shard);
    let vhosts: BTreeSet<_> = watches.watched.keys().map(|(vhost, _)| vhost.clone()).collect();
    let unused = watches.watched.extract_if(.., |key, load| {
        may_go(&key.1) && !is_needed(edit, cluster, key, kept) && load.is_none()
    });
    let unused: Vec<_> = unused.map(|(key, _)| key).collect();
    vhosts.iter().for_each(|it| edit.invalidate_routes_in(it));
    for (vhost, partition) in &unused {
        edit.sharded_sessions(vhost).into_iter().for_each(|it| it.unload(partition));
    }
    if !unused.is_empty() {
        forget_uncovered(edit, watches);
        let partitions = unused.into_iter().map(WirePartition::from).collect();
        cluster.calls.notify(Location::Shard(shard), Request::Unwatch(partitions));
    }
    !watches.watched.is_empty()
}

fn is_needed(
    edit: &mut Edit,
    cluster: &Cluster,
    (vhost, partition): &PartitionKey,
    kept: &BTreeSet<Arc<str>>,
) -> bool {
    let Some(sharded) = edit.sharded_sessions(vhost) else { return false };
    match partition {
        Partition::AllSessions => kept.contains(vhost) || sharded.has(partition),
        Partition::Topics(_) => sharded.take_use(partition),
        Partition::Session(client_id) => {
            let is_in_use_here = |(_, definition): &(_, Definition)| matches!(definition, Definition::Queue(it) if it.as_local().is_some() || !it.operations().consumers().is_empty());
            sharded.take_use(partition)
                || cluster
                    .sessions()
                    .contains(&SessionKey { vhost: vhost.clone(), client_id: client_id.clone() })
                || edit.sharded_definitions(vhost, client_id).iter().any(is_in_use_here)
        }
    }
}

fn forget_uncovered(edit: &mut Edit, watches: &mut ShardWatches) {
    let uncovered: Vec<_> =
        watches.present.iter().filter(|it| !watches.covers(it)).cloned().collect();
    for session in uncovered {
        forget_session(edit, &session);
        watches.present.remove(&session);
    }
}
