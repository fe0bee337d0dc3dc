//! Deleting definitions, with everything that a deletion takes along.

use std::sync::Arc;

use ferrymq_catalog::{Binding, Definition, Destination};
use ferrymq_message::Refusal;
use ferrymq_queue::{DeleteConditions, Discard, QueueCounts, QueueHandle};

use crate::edit::Edit;

impl Edit<'_> {
    pub(crate) fn delete_user(&mut self, name: &Arc<str>) -> bool {
        let vhosts: Vec<_> = self.definitions.vhosts.keys().cloned().collect();
        for vhost in &vhosts {
            self.snapshot_permissions(vhost, name);
            self.disown_links(vhost, name);
            self.revoke(vhost, name);
        }
        self.undefine(&Definition::User { name: name.clone(), user: Default::default() })
    }

    pub(crate) fn delete_vhost(&mut self, name: &Arc<str>) -> bool {
        let Some(vhost) = self.definitions.vhosts.get(name) else { return false };
        let queues: Vec<_> = vhost.queues.values().cloned().collect();
        let exchanges: Vec<_> = vhost.exchanges.keys().cloned().collect();
        let policies: Vec<_> = vhost.policies.iter().cloned().collect();
        let parameters: Vec<_> = vhost.link_parameters.iter().cloned().collect();
        let topics = vhost.topics.clone();
        let users: Vec<_> =
            vhost.permissions.keys().chain(vhost.topic_permissions.keys()).cloned().collect();
        let definition = Definition::Vhost {
            name: name.clone(),
            spec: Default::default(),
            created: vhost.created,
        };
        for queue in &queues {
            _ = self.delete_queue(queue, DeleteConditions::default());
        }
        for exchange in &exchanges {
            self.delete_exchange(name, exchange);
        }
        for user in &users {
            self.revoke(name, user);
        }
        for (topic, lifetime) in topics {
            self.undefine(&Definition::Topic { vhost: name.clone(), name: topic, lifetime });
        }
        for parameter in parameters {
            self.undefine(&Definition::LinkParameter { vhost: name.clone(), parameter });
        }
        for policy in policies {
            self.undefine(&Definition::Policy { vhost: name.clone(), policy });
        }
        self.undefine(&definition)
    }

    /// Removes a user's permissions of both kinds.
    fn revoke(&mut self, vhost: &Arc<str>, user: &Arc<str>) {
        let Some(in_vhost) = self.definitions.vhosts.get(vhost) else { return };
        let by_topic = in_vhost.topic_permissions.get(user).cloned().into_iter().flatten();
        let by_topic = by_topic.map(|(exchange, permissions)| Definition::TopicPermissions {
            vhost: vhost.clone(),
            user: user.clone(),
            exchange,
            permissions,
        });
        for definition in by_topic {
            self.undefine(&definition);
        }
        self.revoke_access(vhost, user);
    }

    /// Leaves the user's topic permissions.
    pub(crate) fn revoke_access(&mut self, vhost: &Arc<str>, user: &Arc<str>) {
        let permissions =
            self.definitions.vhosts.get(vhost).and_then(|it| it.permissions.get(user));
        if let Some(permissions) = permissions.cloned() {
            self.undefine(&Definition::Permissions {
                vhost: vhost.clone(),
                user: user.clone(),
                permissions,
            });
        }
    }

    pub fn delete_queue(
        &mut self,
        queue: &QueueHandle,
        conditions: DeleteConditions,
    ) -> Result<QueueCounts, Refusal> {
        // The catalogue may know the queue by another handle, or have a newer one of its name.
        let current = self.definitions.queues.get(&queue.id).cloned();
        let queue = &current.ok_or_else(|| queue.resource().not_found())?;
        let counts = queue.operations().delete(conditions, &mut self.records)?;
        let bindings =
            self.definitions.vhost(&queue.vhost)?.bindings_to(Destination::Queue(queue.clone()));
        self.unbind(&queue.vhost, bindings);
        self.undefine(&Definition::ExpiryHold(queue.clone()));
        self.forget_declarer(&queue.vhost, Destination::Queue(queue.clone()));
        self.undefine(&Definition::Queue(queue.clone()));
        Ok(counts)
    }

    /// Deletes a queue whose last consumer or owner has gone, and accounts for what it held.
    pub(crate) fn delete_abandoned_queue(
        &mut self,
        queue: &QueueHandle,
        conditions: DeleteConditions,
    ) {
        let Ok(QueueCounts { messages, .. }) = self.delete_queue(queue, conditions) else { return };
        let discards = &self.core.context.discards;
        if queue.survives_restart() {
            discards.note(Discard::QueueAbandoned, messages, &queue.resource());
        } else {
            // Each subscriber has one of its own, so a line for each would flood the log.
            let place = format_args!("temporary queues in vhost '{}'", queue.vhost);
            discards.note(Discard::QueueAbandoned, messages, &place);
        }
    }

    /// Deletes an auto-delete queue whose last consumer has left, unless a new one has come since.
    pub fn delete_unused_queue(&mut self, queue: &QueueHandle) {
        self.delete_abandoned_queue(
            queue,
            DeleteConditions { if_unused: true, ..DeleteConditions::default() },
        );
    }

    pub(crate) fn delete_exchange(&mut self, vhost: &Arc<str>, name: &str) {
        let inbound = self.remove_exchange(vhost, name);
        self.unbind(vhost, inbound);
    }

    /// Removes `bindings`. An auto-delete exchange goes with its last binding, and that can
    /// cascade.
    pub(crate) fn unbind(&mut self, vhost: &Arc<str>, mut bindings: Vec<Arc<Binding>>) {
        while let Some(binding) = bindings.pop() {
            let source = binding.source.clone();
            let was_bound = self.undefine(&Definition::Binding { vhost: vhost.clone(), binding });
            let in_vhost =
                self.definitions.vhosts.get(vhost).filter(|it| !it.has_sharded_bindings(&source));
            let exchange = in_vhost.and_then(|it| it.exchanges.get(&source));
            if was_bound && exchange.is_some_and(|it| it.spec.auto_delete && it.bindings == 0) {
                bindings.extend(self.remove_exchange(vhost, &source));
            }
        }
    }

    /// Removes an exchange and the bindings that start there. Returns those that lead there.
    fn remove_exchange(&mut self, vhost: &Arc<str>, name: &str) -> Vec<Arc<Binding>> {
        let found =
            self.definitions.vhosts.get(vhost).and_then(|it| Some((it, it.exchanges.get(name)?)));
        let Some((in_vhost, exchange)) = found else {
            return Vec::new();
        };
        let inbound = in_vhost.bindings_to(Destination::Exchange(exchange.name.clone()));
        let name = exchange.name.clone();
        let spec = exchange.spec.clone();
        for binding in exchange.all_bindings() {
            self.undefine(&Definition::Binding { vhost: vhost.clone(), binding });
        }
        self.forget_declarer(vhost, Destination::Exchange(name.clone()));
        self.undefine(&Definition::Exchange { vhost: vhost.clone(), name, spec });
        inbound
    }
}
