//! Making a session's subscriptions whole again, after its node has died amid a change.
//!
//! In a cluster a subscription is an entry of the session's shard, and a binding or a membership in
//! the catalogue, and either log may have committed without the other. A binding has been routing
//! messages since, so it decides, and has the subscription's options for that. A membership without
//! its entry has had no effect, and is undone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferrymq_catalog::{Definitions, Destination};
use ferrymq_message::Timestamp;
use ferrymq_store::{EntryKind, Records};

use crate::batch::Batch;
use crate::session::import::{stored_queues, subscribed_filter};
use crate::session::key::SessionKey;
use crate::session::ownership::SessionGuard;
use crate::session::registry::Sessions;
use crate::session::subscriptions::{SubscriptionOptions, Subscriptions, TopicFilter};

impl Sessions {
    /// For a session that has just been [loaded](Self::load).
    pub async fn reconcile(&self, guard: &SessionGuard) {
        let key = guard.key();
        let Some(session) = self.map.get(key).filter(|it| it.lock().state.is_stored) else {
            return;
        };
        let mut batch = Batch::default();
        let unknown_groups = {
            let subscriptions = &mut session.lock().state.subscriptions;
            let (definitions, records) = (self.core.catalog.read(), &mut batch.queues.records);
            follow_bindings(key, subscriptions, &definitions, self.core.now(), records);
            follow_memberships(key, subscriptions, &definitions, records)
        };
        batch.apply(&self.core, self.core.now()).finish().await;
        for queue in unknown_groups {
            self.core.edit(|edit| edit.leave_group(key, &queue)).await;
        }
    }
}

/// A subscription whose queue is missing stays, as after an operator's deletion, and resuming makes
/// that again.
fn follow_bindings(
    key: &SessionKey,
    subscriptions: &mut Subscriptions,
    definitions: &Definitions,
    now: Timestamp,
    records: &mut Records,
) {
    let Ok(vhost) = definitions.vhost(&key.vhost) else { return };
    // A shard commits a binding of its own with the subscription.
    let mut queues = stored_queues(vhost, key);
    queues.retain(|(_, queue)| !queue.is_sharded);
    let mut bound = BTreeSet::new();
    for (which, queue) in &queues {
        for binding in vhost.iter_bindings_to(Destination::Queue(queue.clone())) {
            let Some(filter) = subscribed_filter(vhost, binding) else { continue };
            let options = SubscriptionOptions::of_binding(binding, *which, now);
            let agrees = |listed: SubscriptionOptions| {
                listed.queue() == *which && listed.no_local == options.no_local
            };
            // A binding from RabbitMQ has no filter, and goes once the session has been imported.
            if binding.filter().is_some() && !subscriptions.get(&filter).is_some_and(agrees) {
                records.put(&entry_key(key, &filter), &options.encode());
                subscriptions.insert(filter.as_str().into(), options);
            }
            bound.insert(filter);
        }
    }
    let is_unbound = |(filter, options): &(&Arc<str>, SubscriptionOptions)| {
        !bound.contains(&***filter)
            && TopicFilter::parse(filter).is_some_and(|it| !it.is_shared())
            && queues.iter().any(|(which, _)| *which == options.queue())
    };
    let unbound: Vec<_> = subscriptions.iter().filter(is_unbound).map(|it| it.0.clone()).collect();
    for filter in unbound {
        records.delete(&entry_key(key, &filter));
        subscriptions.remove(&filter);
    }
}

/// Returns the queues of the groups that the session is a member of, and does not list.
fn follow_memberships(
    key: &SessionKey,
    subscriptions: &mut Subscriptions,
    definitions: &Definitions,
    records: &mut Records,
) -> Vec<String> {
    let by_queue = |it: TopicFilter| Some((it.group_queue()?, it.as_written.to_owned()));
    let mut listed: BTreeMap<_, _> = subscriptions.shared().filter_map(by_queue).collect();
    let mut groups = definitions.groups_of(&key.vhost, &key.client_id);
    groups.retain(|queue| listed.remove(queue).is_none());
    for filter in listed.into_values() {
        records.delete(&entry_key(key, &filter));
        subscriptions.remove(&filter);
    }
    groups
}

fn entry_key(key: &SessionKey, filter: &str) -> Vec<u8> {
    key.entry_key_of(EntryKind::Subscription, filter.as_bytes())
}
