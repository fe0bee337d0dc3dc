//! Transactions between the two phases of a commit. They belong to the broker, and outlive both
//! their connection and a restart.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_message::codec::{Malformed, Put};
use ferrymq_message::{Message, Refusal, RefusalKind};
use ferrymq_store::{Entry, EntryKind, Log, Position, Records};
use futures_util::lock::{Mutex, OwnedMutexGuard};

/// The most that all prepared transactions may hold. Each counts as 1 KiB more than its messages.
const MAX_WEIGHT: usize = 1 << 30;

/// A virtual host, and the id that the transaction's manager gave it.
pub(crate) type TransactionName = (Arc<str>, Vec<u8>);

/// The lock is held until a change is in the log, so that no later change can get there first.
#[derive(Default)]
pub(crate) struct PreparedTransactions(Arc<Mutex<PreparedState>>);

#[derive(Default)]
pub(crate) struct PreparedState {
    pub by_name: BTreeMap<TransactionName, PreparedTransaction>,
    weight: usize,
    /// The last change. No client may be told whether a transaction is here before this commits.
    pub logged: Position,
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

    fn encode(&self) -> Vec<u8> {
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

fn entry_key((vhost, id): &TransactionName) -> Vec<u8> {
    EntryKind::Prepared.key(&[vhost.as_bytes(), id])
}

impl PreparedState {
    /// Adds a transaction, and its entry to `records`.
    pub(crate) fn add(
        &mut self,
        name: TransactionName,
        transaction: PreparedTransaction,
        records: &mut Records,
    ) -> Result<(), Refusal> {
        if self.by_name.contains_key(&name) {
            return Err(RefusalKind::PreconditionFailed
                .because("a transaction of that id is prepared already"));
        } else if self.weight + transaction.weight() > MAX_WEIGHT {
            return Err(RefusalKind::PreconditionFailed
                .because(format_args!("prepared transactions may hold {} MiB", MAX_WEIGHT >> 20)));
        }
        records.put(&entry_key(&name), &transaction.encode());
        self.restore(name, transaction);
        Ok(())
    }

    /// Adds a transaction whose entry is in the log.
    pub(crate) fn restore(&mut self, name: TransactionName, transaction: PreparedTransaction) {
        self.weight += transaction.weight();
        self.by_name.insert(name, transaction);
    }

    pub(crate) fn remove(
        &mut self,
        name: &TransactionName,
        records: &mut Records,
    ) -> Option<PreparedTransaction> {
        records.delete(&entry_key(name));
        self.by_name.remove(name).inspect(|transaction| self.weight -= transaction.weight())
    }
}

impl PreparedTransactions {
    pub(crate) async fn lock(&self) -> OwnedMutexGuard<PreparedState> {
        self.0.clone().lock_owned().await
    }

    pub(crate) fn recover(&self, mut entry: Entry) -> Result<(), Malformed> {
        let name = (entry.name()?.into(), entry.key.bytes()?.to_vec());
        let user = entry.text()?.into();
        let messages = (0..entry.value.varint()?)
            .map(|_| Ok((entry.text()?.into(), Message::decode(entry.value.bytes()?)?)))
            .collect::<Result<_, _>>()?;
        let mut state = self.0.try_lock().expect("nobody is served during recovery");
        state.restore(name, PreparedTransaction { user, messages });
        Ok(())
    }

    pub(crate) async fn remove_all(&self, vhost: &str, log: &dyn Log) {
        let mut state = self.lock().await;
        let mut records = Records::default();
        let names: Vec<_> =
            state.by_name.keys().filter(|(it, _)| **it == *vhost).cloned().collect();
        for name in &names {
            state.remove(name, &mut records);
        }
        state.logged = log.append(&records).position;
    }
}
