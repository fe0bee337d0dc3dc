//! The core as its queues see it.

use std::sync::Arc;

use ferrymq_queue::{
    DeadLetterMove, DeferredEffects, DeleteConditions, LocalQueue, QueueContext, QueueHandle,
    QueueHost, QueueIdentity, StoredQueue,
};

use crate::core::Core;
use crate::dead_letter::move_dead_letters;

impl Core {
    /// A queue that runs on this node, with its messages in the log of `context`.
    pub fn new_local_queue(
        &self,
        identity: QueueIdentity,
        stored: StoredQueue,
        context: Arc<QueueContext>,
    ) -> LocalQueue {
        LocalQueue::new(identity, stored, context)
    }
}

impl QueueHost for Core {
    fn move_dead_letters(self: Arc<Self>, dead: DeadLetterMove, deferred: &mut DeferredEffects) {
        move_dead_letters(self, dead, deferred);
    }

    fn delete_expired(self: Arc<Self>, queue: LocalQueue) {
        let if_expired = DeleteConditions { if_expired: true, ..DeleteConditions::default() };
        self.spawn_edit(move |edit| _ = edit.delete_queue(&QueueHandle::Local(queue), if_expired));
    }

    fn routes_generation(&self) -> u64 {
        self.catalog.generation()
    }
}
