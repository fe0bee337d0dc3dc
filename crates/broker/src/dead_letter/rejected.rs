//! Dead letters that move with the transaction that rejects them.

use ferrymq_message::{Message, Timestamp};
use ferrymq_queue::{DeadLetterReason, Outcome, QueueHandle, Settlement};

use crate::batch::Batch;
use crate::core::Core;
use crate::dead_letter::router::{DeadLetterRouter, route_dead_letters};

impl Batch {
    /// Rejects now what the batch rejects, and adds the moves of those dead letters to it.
    #[cold]
    pub fn add_rejected(&mut self, core: &Core, now: Timestamp) {
        self.make_settlements_disjoint();
        let reject = |Settlement { queue, slot, serials, outcome }: &Settlement| {
            let queue = queue.as_local().filter(|_| *outcome == Outcome::Reject)?;
            queue.reject_for_batch(*slot, serials.clone())
        };
        for mut moving in self.queues.settlements.iter().filter_map(reject).collect::<Vec<_>>() {
            route_dead_letters(core, &mut moving, now, self);
            self.queues.moves.push(moving);
        }
    }

    /// Adds the dead letters that `messages` would become if `queue` rejected them, for a queue in
    /// another log than the batch's. Returns how to settle them there, or `None` if only the queue
    /// itself can deal with them.
    pub fn add_dead_letters(
        &mut self,
        core: &Core,
        queue: &QueueHandle,
        messages: &[Message],
        now: Timestamp,
    ) -> Option<Outcome> {
        let rules = queue.operations().info_without_reading().rules;
        let Some(route) = &rules.dead_letter_route else { return Some(Outcome::Reject) };
        let router = DeadLetterRouter { core, queue, rules: &rules, is_retry: false, now };
        let mut letters = Self::default();
        for message in messages {
            router.send(message, DeadLetterReason::Rejected, route, &mut letters).ok()?;
        }
        self.queues.runs.append(&mut letters.queues.runs);
        self.delayed.append(&mut letters.delayed);
        Some(Outcome::Acknowledge)
    }
}
