//! Giving queues the rules of policies that have changed.

use std::sync::Arc;

use ferrymq_queue::{Policy, QueueHandle};

use crate::core::Core;

impl Core {
    /// Gives new rules to the queues that the `changed` policies match. Trying every policy on
    /// every queue would make an import take the square of their number for each queue.
    ///
    /// The catalogue must not be locked. Each chunk goes by the policies as they are then, so this
    /// cannot undo a later change.
    pub(super) fn apply_policies(&self, vhost: &str, changed: &[Arc<Policy>]) {
        let is_touched = |queue: &&QueueHandle| {
            changed.iter().any(|it| it.matches(&queue.name, Some(queue.spec.queue_type())))
        };
        let chunks = self.catalog.read_queue_chunks(vhost, |vhost, mut queues| {
            queues.retain(is_touched);
            for queue in &queues {
                vhost.set_rules(queue, self.settings.consumer_timeout);
            }
            !queues.is_empty()
        });
        for has_new_rules in chunks {
            // A route knows whether its queues may refuse a message.
            if has_new_rules {
                self.catalog.invalidate_routes_in(vhost);
            }
        }
    }
}
