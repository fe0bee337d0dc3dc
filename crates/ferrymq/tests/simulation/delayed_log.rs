//! Between the broker and the store, so that the journal's thread can come between any two
//! appends, as it can on a machine with two cores. One thread would only let it in between turns.

use std::collections::VecDeque;
use std::sync::Arc;

use ferrymq_store::{Appended, EntryRead, LocalLog, Log, OnCommit, Position, Read, Records, Store};
use parking_lot::Mutex;

/// Publishers are held back when this many calls wait, as they are behind a slow disk.
const CONGESTED_CALLS: usize = 24;

enum Call {
    Append(Records, Position),
    OnCommit(Position, OnCommit),
    Read(Read),
    ReadEntries(EntryRead),
}

pub(crate) struct DelayedLog {
    pub store: Arc<Store>,
    waiting: Mutex<(VecDeque<Call>, Position)>,
}

impl DelayedLog {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self { store, waiting: Mutex::default() }
    }

    /// Passes the oldest call on, and says whether there was one.
    pub(crate) fn forward_one(&self) -> bool {
        let call = self.waiting.lock().0.pop_front();
        match call {
            Some(Call::Append(records, at)) => assert_eq!(self.store.append(&records).position, at),
            Some(Call::OnCommit(position, done)) => self.store.on_commit(position, done),
            Some(Call::Read(read)) => self.store.read(read),
            Some(Call::ReadEntries(read)) => self.store.read_entries(read),
            None => return false,
        }
        true
    }
}

impl Log for DelayedLog {
    fn append(&self, records: &Records) -> Appended {
        let (calls, position) = &mut *self.waiting.lock();
        position.0 += 1;
        calls.push_back(Call::Append(records.clone(), *position));
        Appended { position: *position, congested: calls.len() > CONGESTED_CALLS }
    }

    fn committed(&self) -> Position {
        self.store.committed()
    }

    fn on_commit(&self, position: Position, done: OnCommit) {
        self.waiting.lock().0.push_back(Call::OnCommit(position, done));
    }

    fn read(&self, read: Read) {
        self.waiting.lock().0.push_back(Call::Read(read));
    }
}

impl LocalLog for DelayedLog {
    fn read_entries(&self, read: EntryRead) {
        self.waiting.lock().0.push_back(Call::ReadEntries(read));
    }
}
