//! Taking in the definitions that a shard keeps. Nothing here is logged.

use std::sync::Arc;

use ferrymq_catalog::{Binding, Definition, Destination, Partition, ShardedSessions};
use ferrymq_queue::{DeleteConditions, QueueHandle};
use ferrymq_store::Records;

use crate::edit::Edit;
use crate::edit::encode::entry_key;

impl Edit<'_> {
    /// The definitions that this node has of a session, each with the key of its entry. A queue comes after
    /// all that refers to it.
    pub fn sharded_definitions(&self, vhost: &str, client_id: &str) -> Vec<(Vec<u8>, Definition)> {
        let with_key = |it: Definition| Some((entry_key(&it, &*self.core.replication)?, it));
        self.sharded_queues(vhost, client_id)
            .flat_map(|it| self.definitions_of(it))
            .filter_map(with_key)
            .collect()
    }

    pub fn has_sharded_queue(&self, vhost: &str, client_id: &str) -> bool {
        self.sharded_queues(vhost, client_id).next().is_some()
    }

    /// Applies the deletion of a definition, if it is here.
    pub fn replay_sharded_deletion(&mut self, definition: &Definition) {
        let Definition::Queue(queue) = definition else {
            _ = self.replay_deletion(definition);
            return;
        };
        _ = queue.operations().delete(DeleteConditions::default(), &mut Records::default());
        self.definitions_of(queue).iter().for_each(|it| _ = self.replay_deletion(it));
    }

    /// `None` unless the virtual host's sessions are sharded.
    pub fn sharded_sessions(&mut self, vhost: &str) -> Option<&mut ShardedSessions> {
        self.definitions.vhosts.get_mut(vhost)?.sharded.as_deref_mut()
    }

    /// Notes that the routes with that prefix are here from now on. There are none until they are set.
    pub fn load_topics(&mut self, vhost: &str, prefix: &Arc<str>) {
        self.sharded_sessions(vhost)
            .into_iter()
            .for_each(|it| it.load(&Partition::Topics(prefix.clone())));
        self.core.catalog.generations.mark_prefix(vhost, &self.core.settings.mqtt_exchange, prefix);
        self.has_changed_routes = true;
    }

    /// As [`ShardedSessions::set_route`].
    pub fn set_route(
        &mut self,
        vhost: &Arc<str>,
        prefix: &str,
        key: &[u8],
        route: Option<Arc<Binding>>,
    ) {
        route.iter().for_each(|it| self.definitions.set_rules_of_route(vhost, it));
        let before =
            self.sharded_sessions(vhost).and_then(|it| it.set_route(prefix, key, route.clone()));
        if let Some(binding) = route.or(before) {
            let definition = Definition::Binding { vhost: vhost.clone(), binding };
            self.core.catalog.generations.mark(&definition, &self.definitions);
            self.has_changed_routes = true;
        }
    }

    /// Has publishers find their routes anew, which shows the partitions that are still in use.
    pub fn invalidate_routes_in(&mut self, vhost: &str) {
        self.core.catalog.generations.mark_vhost(vhost);
        self.has_changed_routes = true;
    }

    fn sharded_queues(&self, vhost: &str, client_id: &str) -> impl Iterator<Item = &QueueHandle> {
        self.definitions.vhosts.get(vhost).into_iter().flat_map(|it| it.sharded_queues(client_id))
    }

    fn definitions_of(&self, queue: &QueueHandle) -> Vec<Definition> {
        let Some(in_vhost) = self.definitions.vhosts.get(&queue.vhost) else { return Vec::new() };
        let (vhost, destination) = (&in_vhost.name, Destination::Queue(queue.clone()));
        let bindings = in_vhost.iter_bindings_to(destination.clone()).cloned();
        let mut all: Vec<_> =
            bindings.map(|binding| Definition::Binding { vhost: vhost.clone(), binding }).collect();
        if let Some(declarer) = in_vhost.declarers.get(&destination).cloned() {
            all.push(Definition::Declarer { vhost: vhost.clone(), destination, declarer });
        }
        all.extend(
            in_vhost
                .expiry_holds
                .contains(&queue.id)
                .then(|| Definition::ExpiryHold(queue.clone())),
        );
        all.push(Definition::Queue(queue.clone()));
        all
    }
}
