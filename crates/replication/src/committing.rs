//! Which of this node's transactions are under way, for those who hold their messages in doubt.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferrymq_catalog::NodeId;
use parking_lot::Mutex;

use crate::wire::TransactionId;

/// The transactions of this node that may yet be committed.
#[derive(Default)]
pub(crate) struct Committing(Mutex<CommittingState>);

#[derive(Default)]
struct CommittingState {
    last_number: u64,
    open: BTreeSet<u64>,
}

/// The transaction counts as committing for as long as this lasts.
pub(crate) struct OpenTransaction {
    pub id: TransactionId,
    all: Arc<Committing>,
}

impl Committing {
    pub(crate) fn contains(&self, id: TransactionId) -> bool {
        self.0.lock().open.contains(&id.number)
    }

    pub(crate) fn open(self: &Arc<Self>, node: NodeId) -> OpenTransaction {
        let state = &mut *self.0.lock();
        state.last_number += 1;
        state.open.insert(state.last_number);
        OpenTransaction { id: TransactionId { node, number: state.last_number }, all: self.clone() }
    }
}

impl Drop for OpenTransaction {
    fn drop(&mut self) {
        self.all.0.lock().open.remove(&self.id.number);
    }
}
