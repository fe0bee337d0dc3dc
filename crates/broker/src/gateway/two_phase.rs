//! The two phases of a distributed transaction.
//!
//! Preparing moves what the transaction has acknowledged out of its queues and into its entry, in
//! one append. So either outcome can be carried out later, with no consumer left to hold anything.

use std::sync::Arc;

use ferrymq_access::Role;
use ferrymq_message::{Message, Properties, Refusal, Timestamp, Value};
use ferrymq_queue::{EnqueueOptions, Queues};
use ferrymq_task::KeyGuard;

use crate::delayed::message::DelayedMessage;
use crate::gateway::Gateway;
use crate::gateway::settlements::AttachedConsumer;
use crate::gateway::transaction::Transaction;
use crate::prepared::{PreparedTransaction, TransactionName, delete_entry, entry_key};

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
        let guard = self.lock_prepared(id).await;
        self.check_settlements(&transaction.settlements)?;
        let mut messages: Vec<_> =
            transaction.messages.into_iter().map(|it| (Arc::default(), it.message)).collect();
        for settled in transaction.settlements.iter() {
            if let Some(AttachedConsumer { queue, slot, .. }) =
                self.consumers.get(&settled.consumer)
            {
                let unacked_messages =
                    queue.operations().unacked_messages(*slot, settled.serials.clone());
                messages.extend(
                    unacked_messages.into_iter().map(|message| (queue.name.clone(), message)),
                );
            }
        }
        let prepared =
            PreparedTransaction { user: self.requester.principal.name.clone(), messages };
        let core = self.core().clone();
        core.prepared
            .check_new(guard.key(), &prepared)
            .inspect_err(|_| self.depend_on_prepared())?;
        self.records().put(&entry_key(guard.key()), &prepared.encode());
        self.settle_in_transaction(transaction.settlements);
        let outcome = self.flush_for_outcome();
        // The task keeps the lock until the batch is in the log, even if the gateway is dropped.
        self.core().timers.spawn(async move {
            let name = guard.key();
            if outcome.is_refused().await {
                // Nothing was settled, so the queues still have what the entry would double.
                delete_entry(name, core.log());
            } else {
                core.prepared.insert(name.clone(), prepared, core.context.end_of_log());
            }
        });
        Ok(())
    }

    /// The ids of the transactions that this user may decide: their own, or for an administrator,
    /// all.
    pub async fn prepared(&mut self) -> Vec<Vec<u8>> {
        self.finish_earlier_work().await;
        let all = self.core().prepared.list(&self.requester.vhost);
        self.depend_on_prepared();
        all.into_iter().filter(|(_, it)| self.may_decide(it)).map(|(id, _)| id).collect()
    }

    /// Whether this user may decide a transaction of that id. This waits for one that is being
    /// prepared.
    pub async fn is_prepared(&mut self, id: &[u8]) -> bool {
        let guard = self.lock_prepared(id).await;
        let found = self.core().prepared.get(guard.key());
        self.depend_on_prepared();
        found.is_some_and(|it| self.may_decide(&it))
    }

    /// Commits or rolls back a prepared transaction, whose messages nothing can refuse any more.
    /// Returns whether there was one.
    pub async fn decide(&mut self, id: &[u8], decision: Decision) -> bool {
        let guard = self.lock_prepared(id).await;
        let found = self.core().prepared.get(guard.key());
        self.depend_on_prepared();
        let Some(transaction) = found.filter(|it| self.may_decide(it)) else { return false };
        self.records().delete(&entry_key(guard.key()));
        for (queue, message) in &transaction.messages {
            match (decision, &**queue) {
                (Decision::Commit, "") => self.publish_prepared(message.clone()),
                (Decision::Commit, _) | (Decision::RollBack, "") => {}
                (Decision::RollBack, queue) => self.requeue_prepared(queue, message),
            }
        }
        let outcome = self.flush_for_outcome();
        let core = self.core().clone();
        self.core().timers.spawn(async move {
            // If another log fails, the entry stays and the gateway closes. It can be decided again.
            if !outcome.is_refused().await {
                core.prepared.remove(guard.key(), core.context.end_of_log());
            }
        });
        true
    }

    async fn lock_prepared(&mut self, id: &[u8]) -> KeyGuard<TransactionName> {
        self.finish_earlier_work().await;
        let name = (self.requester.vhost.clone(), id.to_vec());
        self.core().prepared.lock(&name).await
    }

    /// Call this after looking at the prepared transactions.
    fn depend_on_prepared(&mut self) {
        self.tickets.depend_on(self.requester.core.prepared.logged());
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
            self.batch().delayed.push(delayed);
        } else {
            let options = EnqueueOptions { after_sync: true, ..EnqueueOptions::default() };
            delayed.route_due(
                &self.requester.core,
                now,
                options,
                self.batch.get_or_insert_default(),
            );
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
