//! A replicated shard: what it holds, and the log that one owner has of it for one epoch.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use ferrymq_message::codec::Cursor;
use ferrymq_replication::ShardLog;
use ferrymq_store::{
    Appended, Backlog, Fenced, Id, IntactTail, Log, OnCommit, Page, Position, Read, Record,
    Records, Replay, Target,
};
use parking_lot::Mutex;

#[derive(Clone, Default)]
pub(super) struct StoredShard {
    /// Only the owner that started this epoch can append.
    epoch: u64,
    entries: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The unsettled messages, by queue and sequence number.
    messages: BTreeMap<(Id, u64), StoredMessage>,
}

#[derive(Clone)]
struct StoredMessage {
    bytes: Arc<[u8]>,
    is_durable: bool,
}

impl StoredShard {
    /// Fences the last owner. What it kept here only to spare its memory is dropped.
    pub(super) fn take_over(&mut self) -> SimulatedShardLog {
        self.epoch += 1;
        self.messages.retain(|_, message| message.is_durable);
        SimulatedShardLog(Mutex::new(LogState { shard: self.clone(), ..LogState::default() }))
    }

    fn apply(&mut self, records: &Records) {
        let mut input = Cursor::new(records.as_bytes());
        while !input.is_empty() {
            match Record::decode(&mut input).unwrap() {
                Record::Put { key, value } => _ = self.entries.insert(key.into(), value.into()),
                Record::Delete { key } => _ = self.entries.remove(key),
                Record::Enqueue { targets, messages, block } => {
                    for target in targets {
                        self.enqueue(target.unwrap(), messages, block);
                    }
                }
                Record::Settle { queue, seqs } => {
                    let settled = (queue, seqs.start)..(queue, seqs.end);
                    self.messages.extract_if(settled, |_, _| true).for_each(drop);
                }
            }
        }
    }

    fn enqueue(&mut self, target: Target, count: u16, block: &[u8]) {
        let mut block = Cursor::new(block);
        for seq in target.first..target.first + u64::from(count) {
            let bytes = block.bytes().unwrap().into();
            let message = StoredMessage { bytes, is_durable: target.durable };
            let before = self.messages.insert((target.queue, seq), message);
            assert!(before.is_none(), "a queue has given two messages one sequence number");
        }
    }

    fn page(&self, read: &Read) -> Page {
        let wanted =
            (read.queue, read.seqs.start)..(read.queue, read.seqs.end.max(read.seqs.start));
        let mut messages = Vec::new();
        let mut bytes = 0;
        for (&(_, seq), message) in self.messages.range(wanted) {
            messages.push((seq, message.bytes.clone()));
            bytes += message.bytes.len();
            if bytes >= read.max_bytes {
                return Page { messages, next: seq + 1 };
            }
        }
        Page { messages, next: read.seqs.end }
    }
}

pub(super) struct SimulatedShardLog(Mutex<LogState>);

/// An append is stored first, and its owner hears of that in a later step, or never.
#[derive(Default)]
struct LogState {
    /// The shard as this owner has left it.
    shard: StoredShard,
    unstored: Records,
    appended: Position,
    stored: Position,
    committed: Position,
    waiters: Vec<(Position, OnCommit)>,
    /// Each with the last append that it must see.
    reads: Vec<(Position, Read)>,
    is_closed: bool,
}

impl SimulatedShardLog {
    pub(super) fn epoch(&self) -> u64 {
        self.0.lock().shard.epoch
    }

    pub(super) fn replay(&self) -> Replay {
        let shard = &self.0.lock().shard;
        let mut backlogs = BTreeMap::new();
        for (&(queue, seq), message) in &shard.messages {
            let backlog = backlogs.entry(queue).or_insert(Backlog {
                seqs: seq..seq,
                intact: IntactTail { first: seq, bytes: 0 },
                ..Backlog::default()
            });
            if backlog.seqs.end != seq {
                backlog.intact = IntactTail { first: seq, bytes: 0 };
            }
            let len = message.bytes.len() as u64;
            let with_varint = len + u64::from(len.ilog2() / 7 + 1);
            backlog.seqs.end = seq + 1;
            backlog.messages += 1;
            backlog.bytes += with_varint;
            backlog.intact.bytes += with_varint;
        }
        Replay { entries: shard.entries.clone(), backlogs }
    }

    /// Returns whether there was anything to store.
    pub(super) fn store(&self, shard: &mut StoredShard) -> Result<bool, Fenced> {
        let state = &mut *self.0.lock();
        if state.unstored.is_empty() {
            return Ok(false);
        } else if shard.epoch != state.shard.epoch {
            return Err(Fenced);
        }
        let records = mem::take(&mut state.unstored);
        shard.apply(&records);
        state.shard.apply(&records);
        state.stored = state.appended;
        Ok(true)
    }

    /// Returns whether there was anything to announce.
    pub(super) fn announce_commit(&self) -> bool {
        let mut state = self.0.lock();
        let stored = state.stored;
        let is_news = mem::replace(&mut state.committed, stored) < stored;
        let served: Vec<_> = state.waiters.extract_if(.., |(at, _)| *at <= stored).collect();
        drop(state);
        for (_, done) in served {
            done(Ok(()));
        }
        is_news
    }

    /// Returns whether there was a read to answer.
    pub(super) fn answer_read(&self) -> bool {
        let mut state = self.0.lock();
        if state.reads.first().is_none_or(|(needed, _)| *needed > state.committed) {
            return false;
        }
        let (_, read) = state.reads.remove(0);
        let page = state.shard.page(&read);
        drop(state);
        (read.done)(page);
        true
    }

    pub(super) fn close(&self) {
        let mut state = self.0.lock();
        state.is_closed = true;
        let waiters = mem::take(&mut state.waiters);
        let _reads = mem::take(&mut state.reads);
        drop(state);
        for (_, done) in waiters {
            done(Err(Fenced));
        }
    }
}

impl Log for SimulatedShardLog {
    fn append(&self, records: &Records) -> Appended {
        let mut state = self.0.lock();
        if !records.is_empty() {
            state.appended.0 += 1;
            state.unstored.append(&mut records.clone());
        }
        Appended { position: state.appended, congested: false }
    }

    fn committed(&self) -> Position {
        self.0.lock().committed
    }

    fn on_commit(&self, position: Position, done: OnCommit) {
        let mut state = self.0.lock();
        let is_committed = position <= state.committed;
        if !(is_committed || state.is_closed) {
            return state.waiters.push((position, done));
        }
        drop(state);
        done(if is_committed { Ok(()) } else { Err(Fenced) });
    }

    fn read(&self, read: Read) {
        let state = &mut *self.0.lock();
        if !state.is_closed {
            state.reads.push((state.appended, read));
        }
    }
}

impl ShardLog for SimulatedShardLog {
    fn entries(&self, prefix: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
        let state = self.0.lock();
        let found = state.shard.entries.iter().filter(|(key, _)| key.starts_with(prefix));
        found.map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}
