//! Changing the catalogue, with everything that a deletion takes along.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ferrymq_store::{Position, Records};
use parking_lot::RwLockWriteGuard;

use super::{Binding, Definition, Definitions, Target};
use crate::cluster::{Cluster, Pen};
use crate::events::{Event, describe_queue};
use crate::queue::{Conditions, QueueCounts, QueueHandle};
use crate::tap::Tap;
use crate::{Broker, Churn, DIRECT_REPLY_TO, Discard, Refusal};

pub(crate) struct Edit<'a> {
    pub definitions: RwLockWriteGuard<'a, Definitions>,
    /// Whatever else is put here takes effect together with the edit.
    pub records: Records,
    broker: &'a Broker,
    changed: bool,
    /// What is left for when the catalogue is unlocked: news, and users whose rights have changed.
    events: Vec<Event>,
    to_review: BTreeSet<Arc<str>>,
}

impl Broker {
    /// Runs `change` alone on the catalogue. All that it did or saw holds once the returned
    /// position commits, and in a cluster, once that has [settled](Cluster::settled).
    pub(crate) fn edit<T>(&self, change: impl FnOnce(&mut Edit) -> T) -> (T, Position) {
        self.edit_with(self.cluster().map(Cluster::pen), change)
    }

    /// For a change that no other node is to hear of. It never waits.
    pub(crate) fn edit_here<T>(&self, change: impl FnOnce(&mut Edit) -> T) -> (T, Position) {
        self.edit_with(None, change)
    }

    fn edit_with<T>(&self, pen: Option<Pen>, change: impl FnOnce(&mut Edit) -> T) -> (T, Position) {
        let definitions = self.catalog.definitions.write();
        let (records, events, to_review) = Default::default();
        let mut edit =
            Edit { definitions, records, broker: self, changed: false, events, to_review };
        let result = change(&mut edit);
        if let Some(cluster) = self.cluster().filter(|_| pen.is_some()) {
            cluster.share(&mut edit.records, &edit.definitions.nodes);
        }
        if edit.records.is_durable() {
            edit.definitions.logged = self.log().append(&edit.records).position;
        } else if !edit.records.is_empty() {
            self.log().append(&edit.records);
        }
        if edit.changed {
            self.catalog.generation.fetch_add(1, Ordering::Release);
        }
        let position = edit.definitions.logged;
        drop((edit.definitions, pen));
        if !edit.to_review.is_empty() {
            self.catalog.permissions_generation.fetch_add(1, Ordering::SeqCst);
            self.review_users(edit.to_review);
        }
        self.announce(edit.events);
        (result, position)
    }
}

impl Edit<'_> {
    /// The caller has seen that all it refers to is there.
    pub(crate) fn define(&mut self, definition: Definition) {
        let entry = definition
            .key(self.definitions.is_shared)
            .map(|key| (key, definition.value(self.broker)));
        self.note(&definition, true);
        let bears_on_routes = definition.bears_on_routes();
        if self.definitions.insert(definition).is_some() {
            self.changed |= bears_on_routes;
            if let Some((key, value)) = entry {
                self.records.put(&key, &value);
            }
        }
    }

    /// Repeats another node's change, which that node has logged and announced.
    pub(super) fn imitate(&mut self, definition: Definition, is_deletion: bool) -> Option<()> {
        self.changed |= definition.bears_on_routes();
        if let Definition::Permissions { user, .. } | Definition::TopicPermissions { user, .. } =
            &definition
        {
            self.to_review.insert(user.clone());
        }
        if is_deletion {
            self.definitions.remove(&definition)
        } else {
            self.definitions.insert(definition)
        }
    }

    /// Taps are not stored, but routes depend on them.
    pub(crate) fn change_taps(&mut self, vhost: &str, change: impl FnOnce(&mut Vec<Arc<Tap>>)) {
        if let Some(vhost) = self.definitions.vhosts.get_mut(vhost) {
            change(&mut vhost.taps);
            self.changed = true;
        }
    }

    pub(crate) fn delete_user(&mut self, name: &Arc<str>) -> bool {
        let vhosts: Vec<_> = self.definitions.vhosts.keys().cloned().collect();
        for vhost in &vhosts {
            self.freeze_rights(vhost, name);
            self.revoke(vhost, name);
        }
        self.undefine(&Definition::User { name: name.clone(), user: Default::default() })
    }

    pub(crate) fn delete_vhost(&mut self, name: &Arc<str>) -> bool {
        let Some(vhost) = self.definitions.vhosts.get(name) else { return false };
        let queues: Vec<_> = vhost.queues.values().cloned().collect();
        let exchanges: Vec<_> = vhost.exchanges.keys().cloned().collect();
        let policies: Vec<_> = vhost.policies.iter().cloned().collect();
        let topics = vhost.topics.clone();
        let users: Vec<_> =
            vhost.permissions.keys().chain(vhost.topic_permissions.keys()).cloned().collect();
        let definition = Definition::Vhost {
            name: name.clone(),
            spec: Default::default(),
            created: vhost.created,
        };
        queues.iter().for_each(|queue| _ = self.delete_queue(queue, Conditions::default()));
        exchanges.iter().for_each(|exchange| self.delete_exchange(name, exchange));
        users.iter().for_each(|user| self.revoke(name, user));
        for (topic, tenure) in topics {
            self.undefine(&Definition::Topic { vhost: name.clone(), name: topic, tenure });
        }
        for policy in policies {
            self.undefine(&Definition::Policy { vhost: name.clone(), policy });
        }
        self.undefine(&definition)
    }

    /// Removes a user's permissions of both kinds.
    fn revoke(&mut self, vhost: &Arc<str>, user: &Arc<str>) {
        let Some(within) = self.definitions.vhosts.get(vhost) else { return };
        let general = within.permissions.get(user).cloned().map(|permissions| {
            Definition::Permissions { vhost: vhost.clone(), user: user.clone(), permissions }
        });
        let by_topic = within.topic_permissions.get(user).cloned().into_iter().flatten();
        let by_topic = by_topic.map(|(exchange, permissions)| Definition::TopicPermissions {
            vhost: vhost.clone(),
            user: user.clone(),
            exchange,
            permissions,
        });
        by_topic.chain(general).for_each(|definition| _ = self.undefine(&definition));
    }

    fn note(&mut self, definition: &Definition, is_defined: bool) {
        match definition {
            Definition::Permissions { user, .. } | Definition::TopicPermissions { user, .. } => {
                self.to_review.insert(user.clone());
            }
            Definition::Queue(queue) => {
                let (churn, key) = if is_defined {
                    (Churn::QueueCreated, "queue.created")
                } else {
                    (Churn::QueueDeleted, "queue.deleted")
                };
                self.broker.note_churn(churn, 1);
                // The name of a queue for direct replies is its secret.
                if !queue.name.starts_with(DIRECT_REPLY_TO) {
                    let describe = || describe_queue(queue);
                    self.events.extend(self.broker.event(
                        &self.definitions,
                        &queue.vhost,
                        key,
                        describe,
                    ));
                }
            }
            _ => {}
        }
    }

    pub(crate) fn delete_queue(
        &mut self,
        queue: &QueueHandle,
        conditions: Conditions,
    ) -> Result<QueueCounts, Refusal> {
        // A queue of a replicated shard is in the catalogue by another handle.
        let queue = &self.definitions.queues.get(&queue.id).unwrap_or(queue).clone();
        let counts = queue.delete(conditions, &mut self.records)?;
        let bindings =
            self.definitions.vhost(&queue.vhost)?.bindings_to(Target::Queue(queue.clone()));
        self.unbind(&queue.vhost, bindings);
        self.undefine(&Definition::ExpiryHold(queue.clone()));
        self.forget_declarer(&queue.vhost, Target::Queue(queue.clone()));
        self.undefine(&Definition::Queue(queue.clone()));
        Ok(counts)
    }

    /// Deletes a queue whose last consumer or owner has gone, and accounts for what it held.
    pub(crate) fn delete_abandoned_queue(&mut self, queue: &QueueHandle, conditions: Conditions) {
        let Ok(QueueCounts { messages, .. }) = self.delete_queue(queue, conditions) else { return };
        let discards = &self.broker.shard.discards;
        if queue.is_stored() {
            discards.note(Discard::QueueAbandoned, messages, queue.resource());
        } else {
            // Each subscriber has one of its own, so a line for each would flood the log.
            let place = format_args!("temporary queues in vhost '{}'", queue.vhost);
            discards.note(Discard::QueueAbandoned, messages, place);
        }
    }

    pub(crate) fn delete_exchange(&mut self, vhost: &Arc<str>, name: &str) {
        let inbound = self.remove_exchange(vhost, name);
        self.unbind(vhost, inbound);
    }

    /// An auto-delete exchange goes with its last binding, and that can cascade.
    pub(crate) fn unbind(&mut self, vhost: &Arc<str>, mut bindings: Vec<Arc<Binding>>) {
        while let Some(binding) = bindings.pop() {
            let source = binding.source.clone();
            let was_bound = self.undefine(&Definition::Binding { vhost: vhost.clone(), binding });
            let exchange =
                self.definitions.vhosts.get(vhost).and_then(|it| it.exchanges.get(&source));
            if was_bound && exchange.is_some_and(|it| it.spec.auto_delete && it.bindings == 0) {
                bindings.extend(self.remove_exchange(vhost, &source));
            }
        }
    }

    /// Removes an exchange and the bindings that start there. Returns those that lead there.
    fn remove_exchange(&mut self, vhost: &Arc<str>, name: &str) -> Vec<Arc<Binding>> {
        let found =
            self.definitions.vhosts.get(vhost).and_then(|it| Some((it, it.exchanges.get(name)?)));
        let Some((within, exchange)) = found else {
            return Vec::new();
        };
        let inbound = within.bindings_to(Target::Exchange(exchange.name.clone()));
        let (name, spec) = (exchange.name.clone(), exchange.spec.clone());
        for binding in exchange.router.bindings() {
            self.undefine(&Definition::Binding { vhost: vhost.clone(), binding });
        }
        self.forget_declarer(vhost, Target::Exchange(name.clone()));
        self.undefine(&Definition::Exchange { vhost: vhost.clone(), name, spec });
        inbound
    }

    pub(crate) fn undefine(&mut self, definition: &Definition) -> bool {
        let was_defined = self.definitions.remove(definition).is_some();
        self.changed |= was_defined && definition.bears_on_routes();
        if was_defined {
            self.note(definition, false);
        }
        if was_defined && let Some(key) = definition.key(self.definitions.is_shared) {
            self.records.delete(&key);
        }
        was_defined
    }
}
