//! `/temp-queue`: queues that belong to one connection, under names that only it knows.

use std::collections::HashMap;
use std::sync::Arc;

use ferrymq_broker::Gateway;
use ferrymq_message::Refusal;
use ferrymq_queue::QueueSpec;

#[derive(Default)]
pub(super) struct TempQueues(HashMap<Box<str>, TempQueue>);

pub(super) struct TempQueue {
    /// The queue's real name.
    pub queue: Arc<str>,
    pub subscribers: usize,
}

impl TempQueues {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn get(&self, name: &str) -> Option<&TempQueue> {
        self.0.get(name)
    }

    /// Declares the queue on its first use.
    pub(super) async fn ensure(
        &mut self,
        name: &str,
        gateway: &mut Gateway,
    ) -> Result<&TempQueue, Refusal> {
        if !self.0.contains_key(name) {
            let spec = QueueSpec { exclusive: true, auto_delete: true, ..QueueSpec::default() };
            let queue = gateway.declare_generated_queue(spec).await?;
            self.0.insert(name.into(), TempQueue { queue, subscribers: 0 });
        }
        Ok(&self.0[name])
    }

    pub(super) fn add_subscriber(&mut self, name: &str) {
        if let Some(temp_queue) = self.0.get_mut(name) {
            temp_queue.subscribers += 1;
        }
    }

    /// The queue is deleted with its last subscriber.
    pub(super) fn remove_subscriber(&mut self, name: &str) {
        let Some(temp_queue) = self.0.get_mut(name) else { return };
        temp_queue.subscribers -= 1;
        if temp_queue.subscribers == 0 {
            self.0.remove(name);
        }
    }
}
