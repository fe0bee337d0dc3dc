//! What an edit of a session's queues and bindings has to wait for.
//!
//! In the catalogue it needs the write lease. Once a virtual host is large, a cluster keeps those of new
//! sessions in their shards, and a node that has loaded them may edit them at any time.

use std::sync::Arc;

use ferrymq_catalog::{Definition, Definitions, SessionQueue, VhostSpec};
use ferrymq_message::Refusal;

use crate::core::Core;
use crate::edit::Edit;
use crate::replication::{RETRY_AFTER, WriteLease};
use crate::session::key::SessionKey;

/// Where a session's queues are defined.
#[derive(PartialEq)]
enum Place {
    Catalog,
    Shard,
    /// The virtual host has just become sharded.
    NotLoaded,
}

/// From now on the definitions of new sessions go to their shards, if the virtual host is large enough.
pub(super) async fn shard_if_large(core: &Core, vhost: &Arc<str>) {
    let with_sharding = |all: &Definitions| {
        let it = all.vhosts.get(vhost).filter(|it| it.sharded.is_none())?;
        let is_large = it.queues.len() >= core.settings.shard_sessions_at
            && it.routes_by_topic(&it.mqtt_exchange);
        is_large.then(|| {
            let spec = VhostSpec { has_sharded_sessions: true, ..it.spec.clone() };
            Definition::Vhost { name: vhost.clone(), spec, created: it.created }
        })
    };
    if core.is_in_cluster() && with_sharding(&core.catalog.read()).is_some() {
        let define = |edit: &mut Edit| {
            if let Some(definition) = with_sharding(&edit.definitions) {
                tracing::info!(
                    ?vhost,
                    "the subscriptions of new MQTT sessions are kept in shards from now on"
                );
                edit.define(definition);
            }
        };
        core.edit(define).await;
    }
}

/// Shared subscriptions are always in the catalogue.
pub(super) async fn lease_for(
    core: &Core,
    key: &SessionKey,
    changes_groups: bool,
) -> Result<WriteLease, Refusal> {
    loop {
        core.load_session(&key.vhost, &key.client_id).await?;
        if !changes_groups && place_of(core, key) == Place::Shard {
            return Ok(WriteLease::for_shards_only());
        }
        let lease = core.lease_for_client().await?;
        if place_of(core, key) != Place::NotLoaded {
            return Ok(lease);
        }
    }
}

/// As [`lease_for`], for an edit that must happen. It waits for as long as that takes.
pub(super) async fn await_lease_for(
    core: &Core,
    key: &SessionKey,
    changes_groups: bool,
) -> WriteLease {
    loop {
        match lease_for(core, key, changes_groups).await {
            Ok(lease) => return lease,
            // Nothing that a node edits after it has halted is committed.
            Err(_) if core.replication.is_halted() => return core.replication.write_lease().await,
            Err(_) => core.timers.sleep(RETRY_AFTER).await,
        }
    }
}

/// Waits for as long as it takes to load the session's definitions.
pub(super) async fn await_loaded(core: &Core, key: &SessionKey) {
    while core.load_session(&key.vhost, &key.client_id).await.is_err()
        && !core.replication.is_halted()
    {
        core.timers.sleep(RETRY_AFTER).await;
    }
}

/// Whether one append to the session's shard can delete all its definitions.
pub(super) fn is_sharded(core: &Core, key: &SessionKey) -> bool {
    place_of(core, key) == Place::Shard
}

fn place_of(core: &Core, key: &SessionKey) -> Place {
    if !core.catalog.has_sharded_sessions() {
        return Place::Catalog;
    }
    let definitions = core.catalog.read();
    let vhost = definitions.vhosts.get(&key.vhost);
    let Some((vhost, sharded)) = vhost.and_then(|it| Some((it, it.sharded.as_ref()?))) else {
        return Place::Catalog;
    };
    let queues = SessionQueue::BOTH.map(|it| vhost.queues.get(&it.name(&key.client_id)));
    if !sharded.has_session(&key.client_id) {
        Place::NotLoaded
    } else if queues.into_iter().flatten().all(|it| it.is_sharded) {
        Place::Shard
    } else {
        Place::Catalog
    }
}
