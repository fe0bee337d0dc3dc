//! Making queues. The checks that a client's declaration takes are the gateway's.

use std::sync::Arc;

use ferrymq_catalog::{Definition, client_of_queue};
use ferrymq_queue::{DEAD_MESSAGE_QUEUE, QueueHandle, QueueIdentity, QueueSpec, StoredQueue};
use ferrymq_store::Id;

use crate::edit::Edit;

impl Edit<'_> {
    /// Makes and defines a queue. `owner` is the gateway that an exclusive queue belongs to.
    pub(crate) fn create_queue(
        &mut self,
        vhost: &Arc<str>,
        name: &str,
        spec: QueueSpec,
        owner: Option<Id>,
    ) -> QueueHandle {
        let core = self.core;
        let mut identity =
            QueueIdentity::new(core.ids.new_id(), vhost.clone(), name.into(), spec, owner);
        identity.is_sharded =
            self.definitions.vhosts.get(vhost).is_some_and(|it| it.sharded.is_some())
                && client_of_queue(name).is_some();
        let queue = match core.replication.place_queue(&identity) {
            Some(remote) => QueueHandle::Remote(remote),
            None => QueueHandle::Local(core.new_local_queue(
                identity,
                StoredQueue::default(),
                core.context.clone(),
            )),
        };
        self.define(Definition::Queue(queue.clone()));
        queue
    }

    /// Makes the virtual host's dead message queue, unless it is there.
    pub(crate) fn ensure_dead_message_queue(&mut self, vhost: &Arc<str>) {
        if self
            .definitions
            .vhosts
            .get(vhost)
            .is_some_and(|it| !it.queues.contains_key(DEAD_MESSAGE_QUEUE))
        {
            let mut spec = QueueSpec { durable: true, ..QueueSpec::default() };
            if let Some(kind) = self.core.layout.dead_message_queue_type {
                spec.default_to(kind, DEAD_MESSAGE_QUEUE);
            }
            self.create_queue(vhost, DEAD_MESSAGE_QUEUE, spec, None);
        }
    }
}
