//! The two phases of a distributed transaction.
//!
//! Preparing moves what the transaction has acknowledged out of its queues and into its entry, in
//! one append. So either outcome can be carried out later, with no consumer left to hold anything.

use std::sync::Arc;

use ferrymq_access::Role;
use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_message::{Message, Properties, Refusal, RefusalKind, Timestamp, Value};
use ferrymq_queue::{EnqueueOptions, Queues};
use ferrymq_store::Entry;
use ferrymq_task::KeyGuard;

use crate::batch::Condition;
use crate::delayed::message::DelayedMessage;
use crate::gateway::Gateway;
use crate::gateway::settlements::AttachedConsumer;
use crate::gateway::transaction::Transaction;
use crate::prepared::{
    PreparedTransaction, TransactionName, entry_key, key_prefix, prepared_already,
};

/// The header that says how often a rollback has put a message at the end of its queue.
pub const ROLLED_BACK: &str = "x-rolled-back";

/// An entry's value starts with its user, whose name may come from a token.
const MAX_USER_FIELD_LEN: usize = 4096;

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
        if self.find_prepared(guard.key()).await?.is_some() {
            return Err(prepared_already());
        }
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
        if let Some(guard) = self.flush_prepared(guard, false) {
            core.prepared.insert(guard.key().clone(), prepared, core.context.end_of_log());
        }
        Ok(())
    }

    /// The ids of the transactions that this user may decide: their own, or for an administrator,
    /// all.
    pub async fn prepared(&mut self) -> Result<Vec<Vec<u8>>, Refusal> {
        self.finish_earlier_work().await;
        let (core, vhost) = (self.core().clone(), &self.requester.vhost);
        let all: Vec<_> = match core.replication.shared_prepared() {
            Some(shared) => {
                let entries = shared.list(key_prefix(vhost), MAX_USER_FIELD_LEN).await?;
                entries
                    .iter()
                    .map(|(key, value)| id_and_user(key, value))
                    .collect::<Result<_, _>>()
                    .map_err(unreadable)?
            }
            None => core
                .prepared
                .list(vhost)
                .into_iter()
                .map(|(id, it)| (id, it.user.clone()))
                .collect(),
        };
        self.depend_on_prepared();
        Ok(all.into_iter().filter(|(_, user)| self.may_decide(user)).map(|(id, _)| id).collect())
    }

    /// Whether this user may decide a transaction of that id. This waits for one that this node is
    /// preparing.
    pub async fn is_prepared(&mut self, id: &[u8]) -> Result<bool, Refusal> {
        let guard = self.lock_prepared(id).await;
        Ok(self.find_prepared(guard.key()).await?.is_some_and(|it| self.may_decide(&it.user)))
    }

    /// Commits or rolls back a prepared transaction, whose messages nothing can refuse any more.
    /// Returns whether there was one.
    pub async fn decide(&mut self, id: &[u8], decision: Decision) -> Result<bool, Refusal> {
        let guard = self.lock_prepared(id).await;
        let found = self.find_prepared(guard.key()).await?;
        let Some(transaction) = found.filter(|it| self.may_decide(&it.user)) else {
            return Ok(false);
        };
        if decision == Decision::Commit {
            let published = transaction.messages.iter().filter(|(queue, _)| queue.is_empty());
            let (core, vhost) = (&self.requester.core, &self.requester.vhost);
            let load = |(_, it): &(_, Message)| {
                core.start_loading_routes(vhost, &String::from_utf8_lossy(it.exchange()), it)
            };
            core.await_routes(published.map(load).collect()).await;
        }
        self.records().delete(&entry_key(guard.key()));
        for (queue, message) in &transaction.messages {
            match (decision, &**queue) {
                (Decision::Commit, "") => self.publish_prepared(message.clone()),
                (Decision::Commit, _) | (Decision::RollBack, "") => {}
                (Decision::RollBack, queue) => self.requeue_prepared(queue, message),
            }
        }
        if let Some(guard) = self.flush_prepared(guard, true) {
            self.core().prepared.remove(guard.key(), self.core().context.end_of_log());
        }
        Ok(true)
    }

    async fn lock_prepared(&mut self, id: &[u8]) -> KeyGuard<TransactionName> {
        self.finish_earlier_work().await;
        let name = (self.requester.vhost.clone(), id.to_vec());
        self.core().prepared.lock(&name).await
    }

    async fn find_prepared(
        &mut self,
        name: &TransactionName,
    ) -> Result<Option<Arc<PreparedTransaction>>, Refusal> {
        let core = self.core().clone();
        let Some(shared) = core.replication.shared_prepared() else {
            let found = core.prepared.get(name);
            self.depend_on_prepared();
            return Ok(found);
        };
        let value = shared.read(entry_key(name)).await?;
        let decode =
            |value: Vec<u8>| PreparedTransaction::decode(Cursor::new(&value)).map(Arc::new);
        value.map(decode).transpose().map_err(unreadable)
    }

    /// Gives the guard back if the entry is in this node's own log. In a cluster the gateway closes if
    /// another node has changed whether the entry `was_present`.
    fn flush_prepared(
        &mut self,
        guard: KeyGuard<TransactionName>,
        was_present: bool,
    ) -> Option<KeyGuard<TransactionName>> {
        let is_shared = self.core().replication.shared_prepared().is_some();
        let condition =
            || Box::new(Condition { key: entry_key(guard.key()), is_present: was_present });
        self.batch().condition = is_shared.then(condition);
        self.batch().is_atomic = true;
        self.flush();
        if !is_shared {
            return Some(guard);
        }
        // Once the batch is on its way, no read from this node overtakes it.
        if let Some(unfinished) = self.tickets.unfinished() {
            unfinished.then(move |_| drop(guard));
        }
        None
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
        self.enqueue_unrefusable(&Queues::new(queue.into_iter().collect()), rolled_back(message));
    }

    fn may_decide(&self, preparer: &str) -> bool {
        preparer == self.requester.principal.name()
            || self.core().catalog.has_role(&self.requester.principal, Role::Administrator)
    }
}

/// The message as a rollback puts it at the end of its queue.
pub fn rolled_back(message: &Message) -> Message {
    let before = message.properties().header(ROLLED_BACK).and_then(Value::as_integer);
    message.with_header(ROLLED_BACK, Value::Integer(before.unwrap_or(0).saturating_add(1)))
}

fn id_and_user(key: &[u8], value: &[u8]) -> Result<(Vec<u8>, Arc<str>), Malformed> {
    let mut entry = Entry::new(key, value)?;
    let _vhost = entry.name()?;
    Ok((entry.key.bytes()?.to_vec(), entry.text()?.into()))
}

fn unreadable(_: Malformed) -> Refusal {
    RefusalKind::Unavailable.because("a prepared transaction cannot be read")
}
