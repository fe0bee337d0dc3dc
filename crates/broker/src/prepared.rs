//! Transactions between the two phases of a commit. They belong to the broker, and outlive both
//! their connection and a restart.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_message::codec::{Cursor, Malformed, Put, utf8};
use ferrymq_message::{Message, Refusal, RefusalKind};
use ferrymq_store::{Entry, EntryKind, Log, Position, Records};
use ferrymq_task::{KeyGuard, KeyedLock};
use parking_lot::Mutex;

/// The most that the prepared transactions of one log may hold. Each counts as 1 KiB more than its messages.
pub const MAX_PREPARED_BYTES: usize = 1 << 30;

/// A virtual host, and the id that the transaction's manager gave it.
pub(crate) type TransactionName = (Arc<str>, Vec<u8>);

/// A change goes to the log first and to memory afterwards, under its transaction's own
/// [lock](Self::lock). So one that waits for another node holds up no other transaction.
#[derive(Default)]
pub(crate) struct PreparedTransactions {
    state: Mutex<PreparedState>,
    locks: KeyedLock<TransactionName>,
}

#[derive(Default)]
struct PreparedState {
    by_name: BTreeMap<TransactionName, Arc<PreparedTransaction>>,
    weight: usize,
    logged: Position,
}

pub(crate) struct PreparedTransaction {
    pub user: Arc<str>,
    /// What the transaction publishes, each with no queue, and what it has taken, each with its
    /// queue.
    pub messages: Vec<(Arc<str>, Message)>,
}

impl PreparedTransaction {
    fn weight(&self) -> usize {
        1024 + self.messages.iter().map(|(_, message)| message.weight()).sum::<usize>()
    }

    pub(crate) fn decode(mut value: Cursor) -> Result<Self, Malformed> {
        let user = utf8(value.bytes()?)?.into();
        let messages = (0..value.varint()?)
            .map(|_| Ok((utf8(value.bytes()?)?.into(), Message::decode(value.bytes()?)?)))
            .collect::<Result<_, _>>()?;
        Ok(Self { user, messages })
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_varbytes(self.user.as_bytes());
        out.put_varint(self.messages.len() as u64);
        for (queue, message) in &self.messages {
            out.put_varbytes(queue.as_bytes());
            out.put_varbytes(message.as_bytes());
        }
        out
    }
}

pub(crate) fn prepared_already() -> Refusal {
    RefusalKind::PreconditionFailed.because("a transaction of that id is prepared already")
}

/// What the keys of a virtual host's transactions start with.
pub(crate) fn key_prefix(vhost: &str) -> Vec<u8> {
    EntryKind::Prepared.key(&[vhost.as_bytes()])
}

pub(crate) fn entry_key((vhost, id): &TransactionName) -> Vec<u8> {
    EntryKind::Prepared.key(&[vhost.as_bytes(), id])
}

impl PreparedTransactions {
    pub(crate) async fn lock(&self, name: &TransactionName) -> KeyGuard<TransactionName> {
        self.locks.lock(name).await
    }

    pub(crate) fn get(&self, name: &TransactionName) -> Option<Arc<PreparedTransaction>> {
        self.state.lock().by_name.get(name).cloned()
    }

    /// The transactions of a virtual host, each with its id.
    pub(crate) fn list(&self, vhost: &str) -> Vec<(Vec<u8>, Arc<PreparedTransaction>)> {
        let state = self.state.lock();
        let own = state.by_name.iter().filter(|((it, _), _)| **it == *vhost);
        own.map(|((_, id), transaction)| (id.clone(), transaction.clone())).collect()
    }

    /// The last change. No client may be told that a transaction is here, or is not, before this
    /// commits.
    pub(crate) fn logged(&self) -> Position {
        self.state.lock().logged
    }

    pub(crate) fn check_new(
        &self,
        name: &TransactionName,
        transaction: &PreparedTransaction,
    ) -> Result<(), Refusal> {
        let state = self.state.lock();
        if state.by_name.contains_key(name) {
            return Err(prepared_already());
        } else if state.weight + transaction.weight() > MAX_PREPARED_BYTES {
            return Err(RefusalKind::PreconditionFailed.because(format_args!(
                "prepared transactions may hold {} MiB",
                MAX_PREPARED_BYTES >> 20
            )));
        }
        Ok(())
    }

    /// Adds a transaction whose entry is in the log, at `logged` or before.
    pub(crate) fn insert(
        &self,
        name: TransactionName,
        transaction: PreparedTransaction,
        logged: Position,
    ) {
        let mut state = self.state.lock();
        state.weight += transaction.weight();
        state.by_name.insert(name, Arc::new(transaction));
        state.logged = state.logged.max(logged);
    }

    /// Removes a transaction whose entry's deletion is in the log, at `logged` or before.
    pub(crate) fn remove(&self, name: &TransactionName, logged: Position) {
        let mut state = self.state.lock();
        if let Some(transaction) = state.by_name.remove(name) {
            state.weight -= transaction.weight();
        }
        state.logged = state.logged.max(logged);
    }

    pub(crate) fn recover(&self, mut entry: Entry) -> Result<(), Malformed> {
        let name = (entry.name()?.into(), entry.key.bytes()?.to_vec());
        self.insert(name, PreparedTransaction::decode(entry.value)?, Position::default());
        Ok(())
    }

    pub(crate) fn remove_all(&self, vhost: &str, log: &dyn Log) {
        for (id, _) in self.list(vhost) {
            let name = (vhost.into(), id);
            self.remove(&name, delete_entry(&name, log));
        }
    }
}

fn delete_entry(name: &TransactionName, log: &dyn Log) -> Position {
    let mut records = Records::default();
    records.delete(&entry_key(name));
    log.append(&records).position
}
