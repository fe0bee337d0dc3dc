//! Transactions: publications and settlements that take effect together, with one append.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;

use ferrymq_message::{Draft, Message, Refusal, RefusalKind};
use ferrymq_queue::{ConsumerId, Outcome, Queues};

use crate::batch::Batch;
use crate::dead_letter::router::route_dead_letters;
use crate::gateway::Gateway;
use crate::gateway::publish::{Batched, PublishMode};
use crate::gateway::requester::Requester;
use crate::gateway::settlements::{AttachedConsumer, Settlements};

/// An open transaction. End it by [`Gateway::commit`] or one of its kind, [`Gateway::prepare`] or
/// [`Gateway::roll_back`].
#[derive(Default)]
pub struct Transaction {
    pub(super) messages: Vec<StagedMessage>,
    pub(super) settlements: Settlements,
    pub(super) weight: usize,
}

pub(super) struct StagedMessage {
    pub message: Message,
    /// Whether the publisher wants the message back if no queue takes it.
    mandatory: bool,
}

impl Transaction {
    /// As [`Gateway::settle`], at the commit.
    pub fn settle(&mut self, consumer: ConsumerId, serials: Range<u64>, outcome: Outcome) {
        self.settlements.push(consumer, serials, outcome);
    }

    /// How many settlements the transaction holds, with those in a row counted as one.
    pub fn settlements(&self) -> usize {
        self.settlements.len()
    }
}

impl Gateway {
    /// Checks a message now. It is routed at the commit.
    pub fn stage(
        &mut self,
        transaction: &mut Transaction,
        draft: &Draft,
        mandatory: bool,
    ) -> Result<(), Refusal> {
        let message = self.checked_message(draft)?;
        let max = self.core().limits().transaction_bytes;
        if self.staged_weight + message.weight() > max {
            return Err(RefusalKind::PreconditionFailed.because(format_args!(
                "this connection's open transactions would hold more than {max} bytes; commit sooner"
            )));
        }
        self.staged_weight += message.weight();
        transaction.weight += message.weight();
        transaction.messages.push(StagedMessage { message, mandatory });
        Ok(())
    }

    /// Checks that all the transaction's messages may still be published, and that every queue has
    /// room for those that go there.
    pub async fn check_transaction(&mut self, transaction: &Transaction) -> Result<(), Refusal> {
        self.finish_earlier_work().await;
        let mut needs = BTreeMap::new();
        for StagedMessage { message, .. } in &transaction.messages {
            let Requester { core, vhost, client_id, .. } = &self.requester;
            let route = self.routes.get(&self.requester, &message.to_draft().address)?;
            let queues = match route.queues.clone() {
                Some(queues) => queues,
                None => Queues::new(
                    core.catalog
                        .find_queues(vhost, &route.exchange, message, client_id.as_deref())?
                        .queues,
                ),
            };
            for queue in queues.that_may_refuse() {
                let (_, count, bytes) = needs.entry(queue.id).or_insert((queue.clone(), 0, 0));
                *count += 1;
                *bytes += message.body().len() as u64;
            }
        }
        for (queue, count, bytes) in needs.into_values() {
            if !queue.operations().has_room(count, bytes).await {
                return Err(RefusalKind::PreconditionFailed.because(format_args!(
                    "{} is too full for the transaction",
                    queue.resource()
                )));
            }
        }
        Ok(())
    }

    /// Commits all or nothing: if a queue has no room, the transaction is rolled back. A queue that
    /// fills up between the check and the commit takes its messages all the same.
    pub async fn commit_all_or_none(&mut self, transaction: Transaction) -> Result<(), Refusal> {
        if let Err(refusal) = self.check_transaction(&transaction).await {
            self.roll_back(transaction);
            return Err(refusal);
        }
        self.route_transaction(&transaction)?;
        self.batch().queues.ignore_length_limits();
        self.apply_transaction(transaction.settlements).await
    }

    /// As in AMQP, a queue that is full refuses its own messages and the rest takes effect. Returns
    /// the mandatory messages that no queue took. Reply behind a [barrier](Self::barrier).
    pub async fn commit(&mut self, transaction: Transaction) -> Result<Vec<Message>, Refusal> {
        let returned = self.route_transaction(&transaction)?;
        self.apply_transaction(transaction.settlements).await?;
        Ok(returned)
    }

    /// Puts the messages in a batch of their own. Returns the mandatory ones that no queue takes.
    fn route_transaction(&mut self, transaction: &Transaction) -> Result<Vec<Message>, Refusal> {
        self.flush();
        self.staged_weight -= transaction.weight;
        // Every check comes first, since a retained message is set as soon as it is routed.
        self.check_settlements(&transaction.settlements)?;
        for StagedMessage { message, .. } in &transaction.messages {
            self.check_publish(&message.to_draft())?;
        }
        let mut returned = Vec::new();
        for StagedMessage { message, mandatory } in &transaction.messages {
            match self.route_into_batch(&message.to_draft(), PublishMode::Transactional) {
                Ok(Batched::Unroutable) if *mandatory => {
                    self.note_return();
                    returned.push(message.clone());
                }
                Ok(_) => {}
                // The catalogue has changed since the checks. The log must still get what the
                // retained messages have in memory.
                Err(refusal) => {
                    let retained = mem::take(&mut self.batch().retained);
                    *self.batch() = Batch { retained, ..Batch::default() };
                    return Err(refusal);
                }
            }
        }
        Ok(returned)
    }

    /// Fails if the queue has taken one of these deliveries back, so that no transaction can
    /// settle it.
    pub fn check_settleable(
        &self,
        consumer: ConsumerId,
        serials: Range<u64>,
    ) -> Result<(), Refusal> {
        match self.consumers.get(&consumer) {
            Some(AttachedConsumer { queue, slot })
                if queue.operations().has_taken_back(*slot, serials) =>
            {
                Err(RefusalKind::PreconditionFailed.because(format_args!(
                    "{} has moved or gone down, and delivers again what the transaction settles",
                    queue.resource()
                )))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_settlements(&self, settlements: &Settlements) -> Result<(), Refusal> {
        let mut removing = settlements.iter().filter(|it| it.outcome.removes_message());
        removing.try_for_each(|it| self.check_settleable(it.consumer, it.serials.clone()))
    }

    /// Adds a transaction's settlements to the batch, which has no others.
    pub(super) fn settle_in_transaction(&mut self, settlements: Settlements) {
        self.batch().has_strict_settlements = !settlements.is_empty();
        self.settlements = settlements;
    }

    async fn apply_transaction(&mut self, settlements: Settlements) -> Result<(), Refusal> {
        self.move_rejected_in_batch(&settlements);
        self.settle_in_transaction(settlements);
        if self.flush_for_outcome().is_refused().await {
            return Err(RefusalKind::PreconditionFailed
                .because("partial tx completion: a queue that is full or down refused a message"));
        }
        Ok(())
    }

    pub fn roll_back(&mut self, transaction: Transaction) {
        self.staged_weight -= transaction.weight;
    }

    /// A dead letter otherwise moves in an append of its own, which a crash could part from the
    /// rest of the transaction. Where there are several logs it does.
    fn move_rejected_in_batch(&mut self, settlements: &Settlements) {
        if settlements.iter().all(|it| it.outcome != Outcome::Reject)
            || !self.core().layout.has_one_log
        {
            return;
        }
        let now = self.now();
        let mut covered = BTreeMap::new();
        for settled in settlements.iter() {
            let parts = cover(covered.entry(settled.consumer).or_default(), &settled.serials);
            if settled.outcome == Outcome::Reject
                && let Some(AttachedConsumer { queue, slot }) =
                    self.consumers.get(&settled.consumer)
                && let Some(queue) = queue.as_local()
            {
                for mut moving in
                    parts.into_iter().filter_map(|it| queue.reject_for_batch(*slot, it))
                {
                    let batch = self.batch.get_or_insert_default();
                    route_dead_letters(&self.requester.core, &mut moving, now, batch);
                    batch.queues.moves.push(moving);
                }
            }
        }
    }
}

/// Cumulative settlements overlap, and the first counts. Returns the parts of `serials` that are
/// new to `covered`, which has the start and end of each range so far.
fn cover(covered: &mut BTreeMap<u64, u64>, serials: &Range<u64>) -> Vec<Range<u64>> {
    let touching =
        covered.range(..serials.start).next_back().filter(|(_, end)| **end >= serials.start);
    let first = touching.map_or(serials.start, |(start, _)| *start);
    let mut parts = Vec::new();
    let mut next = serials.start;
    for (start, end) in covered.extract_if(first..=serials.end, |_, _| true) {
        parts.push(next..start);
        next = end;
    }
    parts.push(next..serials.end);
    covered.insert(first, next.max(serials.end));
    parts.retain(|part| !part.is_empty());
    parts
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_serial_is_covered_once_by_the_first_range_that_has_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut covered = BTreeMap::new();
            let mut plain = BTreeSet::new();
            for _ in 0..10 {
                let start = rng.u64(..30);
                let serials = start..start + rng.u64(..8);
                let new: Vec<_> = cover(&mut covered, &serials).into_iter().flatten().collect();
                assert_eq!(new, serials.filter(|it| plain.insert(*it)).collect::<Vec<_>>());
            }
        }
    }
}
