//! Taking back messages from consumers: at once, or after a delay.

use crate::backlog::Backlog;
use crate::consumer::ReadCursor;
use crate::consumers::Consumers;
use crate::dead_letter::DeadLetterReason;
use crate::delivery::{Delivery, Outcome};
use crate::effects::Effects;
use crate::rules::QueueRules;

impl Backlog {
    /// Takes back a message that its consumer never saw.
    pub(crate) fn put_back(&mut self, delivery: Delivery, consumers: &mut Consumers) {
        let lane = self.lanes.of(delivery.priority);
        consumers.for_each_cursor(|cursor| {
            if let ReadCursor::Selection(selection) = cursor {
                selection.note_return(lane, &delivery);
            }
        });
        lane.requeue(delivery);
    }

    /// Takes back a message that has been delivered, with the outcome `Requeue` or `Return`.
    pub(crate) fn requeue(
        &mut self,
        mut delivery: Delivery,
        outcome: Outcome,
        rules: &QueueRules,
        consumers: &mut Consumers,
        effects: &mut Effects,
    ) {
        delivery.redelivered = true;
        if outcome == Outcome::Return && rules.retry_delay.is_some() {
            self.lanes.of(delivery.priority).mark_redelivered(delivery.seq);
        } else {
            delivery.requeues = delivery.requeues.saturating_add(1);
            if rules.delivery_limit.is_some_and(|limit| u64::from(delivery.requeues) > limit) {
                let reason = DeadLetterReason::DeliveryLimit;
                return self.dead_letter_or_drop(delivery, reason, rules, effects);
            }
            if self.is_quorum {
                let counts = self.lanes.of(delivery.priority).requeue_counts();
                counts.record(effects.lane_id(delivery.priority), &delivery, effects.records());
            }
        }
        // Only a quorum queue has a delay, and all its messages are in the log.
        match rules.retry_delay.and_then(|it| it.after(outcome, delivery.requeues)) {
            Some(delay) => {
                self.set_aside.get_or_insert_default().delayed.add(effects.uptime + delay, delivery)
            }
            None => self.put_back(delivery, consumers),
        }
    }

    /// Makes ready the delayed messages that are due.
    #[inline]
    pub(crate) fn release_delayed(&mut self, consumers: &mut Consumers, effects: &mut Effects) {
        let Some(set_aside) = &mut self.set_aside else { return };
        while let Some(message) = set_aside.delayed.pop_due(effects.uptime) {
            consumers.for_each_cursor(|cursor| {
                if let ReadCursor::Selection(selection) = cursor {
                    selection.note_paged_return(message.priority, message.seq);
                }
            });
            self.lanes.of(message.priority).requeue_paged(&message);
        }
        if let Some(due) = set_aside.delayed.next_due() {
            effects.wake_at(due);
        }
    }
}
