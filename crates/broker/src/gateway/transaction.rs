//! Transactions: publications and settlements that take effect together, with one append.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;

use ferrymq_message::{Draft, Message, Refusal, RefusalKind};
use ferrymq_queue::{ConsumerId, Outcome, Queues};

use crate::batch::Batch;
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

    pub fn messages(&self) -> usize {
        self.messages.len()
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
        self.prefetch_to_commit(transaction).await;
        let mut needs = BTreeMap::new();
        for StagedMessage { message, .. } in &transaction.messages {
            let Requester { core, vhost, .. } = &self.requester;
            let route = self.routes.get(&self.requester, &message.to_draft().address)?;
            let queues = match route.queues.clone() {
                Some(queues) => queues,
                None => Queues::new(
                    core.catalog
                        .find_queues(
                            vhost,
                            &route.exchange,
                            message,
                            Some(self.requester.topic_subject()),
                        )?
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
        // The check may have waited for another node.
        self.prefetch_to_commit(&transaction).await;
        self.route_transaction(&transaction)?;
        self.batch().queues.ignore_length_limits();
        self.apply_transaction(transaction.settlements).await
    }

    /// As in AMQP, a queue that is full refuses its own messages and the rest takes effect. Returns
    /// the mandatory messages that no queue took. Reply behind a [barrier](Self::barrier).
    pub async fn commit(&mut self, transaction: Transaction) -> Result<Vec<Message>, Refusal> {
        self.prefetch_to_commit(&transaction).await;
        let returned = self.route_transaction(&transaction)?;
        self.apply_transaction(transaction.settlements).await?;
        Ok(returned)
    }

    /// The answers and the routes that the messages were staged under may have been forgotten since.
    async fn prefetch_to_commit(&mut self, transaction: &Transaction) {
        self.prefetch(|gateway| {
            for StagedMessage { message, .. } in &transaction.messages {
                _ = gateway.check_publish(&message.to_draft());
            }
        })
        .await;
    }

    /// Puts the messages in a batch of their own. Returns the mandatory ones that no queue takes.
    fn route_transaction(&mut self, transaction: &Transaction) -> Result<Vec<Message>, Refusal> {
        self.flush();
        self.staged_weight -= transaction.weight;
        // Every check comes first, since one machine sets a retained message as soon as it is routed.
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
                // The catalogue has changed since the checks.
                Err(refusal) => return Err(self.abandon_batch(refusal)),
            }
        }
        let runs =
            self.batch.iter().flat_map(|it| &it.queues.runs).filter(|it| it.run.is_refusable);
        let mut queues = runs.flat_map(|it| it.queues.iter());
        if let Some(down) = queues.find(|it| it.operations().is_down()) {
            let refusal = RefusalKind::PreconditionFailed.because(format_args!(
                "{} is down, so the transaction is not committed",
                down.resource()
            ));
            return Err(self.abandon_batch(refusal));
        }
        Ok(returned)
    }

    /// The log must still get what the retained messages have in memory.
    fn abandon_batch(&mut self, refusal: Refusal) -> Refusal {
        let retained = mem::take(&mut self.batch().retained);
        *self.batch() = Batch { retained, ..Batch::default() };
        refusal
    }

    /// Fails if the queue has taken one of these deliveries back, so that no transaction can
    /// settle it.
    pub fn check_settleable(
        &self,
        consumer: ConsumerId,
        serials: Range<u64>,
    ) -> Result<(), Refusal> {
        match self.consumers.get(&consumer) {
            Some(AttachedConsumer { queue, slot, .. })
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
        self.batch().is_atomic = true;
        self.settlements = settlements;
    }

    async fn apply_transaction(&mut self, settlements: Settlements) -> Result<(), Refusal> {
        self.batch().moves_rejected = settlements.iter().any(|it| it.outcome == Outcome::Reject);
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
}
