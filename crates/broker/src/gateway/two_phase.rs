//! The two phases of a distributed transaction.
//!
//! Preparing moves what the transaction has acknowledged out of its queues and into its entry, in
//! one append. So either outcome can be carried out later, with no consumer left to hold anything.

use std::sync::Arc;

use ferrymq_access::Role;
use ferrymq_message::{Message, Properties, Refusal, Timestamp, Value};
use ferrymq_queue::{EnqueueOptions, Queues};
use futures_util::lock::OwnedMutexGuard;

use crate::delayed::message::DelayedMessage;
use crate::gateway::Gateway;
use crate::gateway::settlements::AttachedConsumer;
use crate::gateway::transaction::Transaction;
use crate::prepared::{PreparedState, PreparedTransaction};

/// The header that says how often a rollback has put a message at the end of its queue.
pub const ROLLED_BACK: &str = "x-rolled-back";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    Commit,
    RollBack,
}

/// A [barrier](Gateway::barrier) covers each of these, and what other gateways did to make its
/// answer true.
impl Gateway {
    /// Prepares a transaction. If that is refused it is gone, and its consumers still hold what it
    /// settled.
    pub async fn prepare(&mut self, id: &[u8], transaction: Transaction) -> Result<(), Refusal> {
        self.staged_weight -= transaction.weight;
        let mut state = self.lock_prepared().await;
        self.check_settlements(&transaction.settlements)?;
        let mut messages: Vec<_> =
            transaction.messages.into_iter().map(|it| (Arc::default(), it.message)).collect();
        for settled in transaction.settlements.iter() {
            if let Some(AttachedConsumer { queue, slot }) = self.consumers.get(&settled.consumer) {
                let unacked_messages =
                    queue.operations().unacked_messages(*slot, settled.serials.clone());
                messages.extend(
                    unacked_messages.into_iter().map(|message| (queue.name.clone(), message)),
                );
            }
        }
        let name = (self.requester.vhost.clone(), id.to_vec());
        let prepared =
            PreparedTransaction { user: self.requester.principal.name.clone(), messages };
        state.add(name, prepared, self.records())?;
        self.settle_in_transaction(transaction.settlements);
        self.flush_and_unlock(state, |_| {});
        Ok(())
    }

    /// The ids of the transactions that this user may decide: their own, or for an administrator,
    /// all.
    pub async fn prepared(&mut self) -> Vec<Vec<u8>> {
        let state = self.lock_prepared().await;
        let all = state
            .by_name
            .iter()
            .filter(|((vhost, _), it)| *vhost == self.requester.vhost && self.may_decide(it));
        all.map(|((_, id), _)| id.clone()).collect()
    }

    /// Commits or rolls back a prepared transaction, whose messages nothing can refuse any more.
    /// Returns whether there was one.
    pub async fn decide(&mut self, id: &[u8], decision: Decision) -> bool {
        let mut state = self.lock_prepared().await;
        let name = (self.requester.vhost.clone(), id.to_vec());
        if !state.by_name.get(&name).is_some_and(|it| self.may_decide(it)) {
            return false;
        }
        let Some(transaction) = state.remove(&name, self.records()) else { return false };
        for (queue, message) in &transaction.messages {
            match (decision, &**queue) {
                (Decision::Commit, "") => self.publish_prepared(message.clone()),
                (Decision::Commit, _) | (Decision::RollBack, "") => {}
                (Decision::RollBack, queue) => self.requeue_prepared(queue, message),
            }
        }
        // If another log fails, the entry stays and the gateway closes. It can be decided again.
        self.flush_and_unlock(state, |state| state.restore(name, transaction));
        true
    }

    async fn lock_prepared(&mut self) -> OwnedMutexGuard<PreparedState> {
        self.finish_earlier_work().await;
        let state = self.core().prepared.lock().await;
        self.tickets.depend_on(state.logged);
        state
    }

    /// Keeps the lock until the batch is in the log, even if the gateway is dropped before.
    fn flush_and_unlock(
        &mut self,
        mut state: OwnedMutexGuard<PreparedState>,
        on_failure: impl FnOnce(&mut PreparedState) + Send + 'static,
    ) {
        let outcome = self.flush_for_outcome();
        let context = self.core().context.clone();
        self.core().timers.spawn(async move {
            if outcome.is_refused().await {
                on_failure(&mut state);
            }
            state.logged = context.end_of_log();
        });
    }

    fn publish_prepared(&mut self, message: Message) {
        let time =
            message.properties().header(Properties::DELIVERY_TIME).and_then(Value::to_integer);
        let delayed = DelayedMessage {
            due: Timestamp(time.unwrap_or(0).cast_unsigned()),
            vhost: self.requester.vhost.clone(),
            exchange: String::from_utf8_lossy(message.exchange()).into(),
            message,
            is_delay: false,
        };
        let now = self.now();
        if delayed.due > now {
            self.batch.delayed.push(delayed);
        } else {
            let options = EnqueueOptions { after_sync: true, ..EnqueueOptions::default() };
            delayed.route_due(&self.requester.core, now, options, &mut self.batch);
        }
    }

    fn requeue_prepared(&mut self, queue: &str, message: &Message) {
        let queue = self
            .core()
            .catalog
            .read()
            .vhost(&self.requester.vhost)
            .and_then(|it| it.queue(queue).cloned());
        let before = message.properties().header(ROLLED_BACK).and_then(Value::as_integer);
        let message =
            message.with_header(ROLLED_BACK, Value::Integer(before.unwrap_or(0).saturating_add(1)));
        self.enqueue_unrefusable(&Queues::new(queue.into_iter().collect()), message);
    }

    fn may_decide(&self, transaction: &PreparedTransaction) -> bool {
        transaction.user == self.requester.principal.name
            || self.core().catalog.has_role(&self.requester.principal, Role::Administrator)
    }
}
