//! What queues and the catalogue need of whatever keeps them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::{Id, Records};

/// The log of one shard. The embedded [`Store`](crate::Store) is one; a replicated log is another.
///
/// No method waits or does I/O, so each may be called under a queue's lock. Space is trimmed by
/// appending [`Records::settle`], and opening a log yields its [`Replay`].
pub trait Log: Send + Sync {
    /// Appends records that will take effect all together or not at all, in the order of calls.
    fn append(&self, records: &Records) -> Appended;

    /// Everything up to here is synced.
    fn committed(&self) -> Position;

    /// Has `position` synced and then calls `done`, at once or on another thread. Call this with
    /// no lock held that `done` takes.
    fn on_commit(&self, position: Position, done: OnCommit);

    /// Fetches unsettled messages, and sees every earlier append. Answers on another thread.
    fn read(&self, read: Read);
}

/// The log on this machine's own disk.
pub trait LocalLog: Log {
    /// Fetches the values of entries. It sees every earlier append, and perhaps later ones. Answers
    /// on another thread.
    fn read_entries(&self, read: EntryRead);
}

/// A place in one log. It has an order and no other meaning.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(pub u64);

#[derive(Debug, Clone, Copy)]
pub struct Appended {
    pub position: Position,
    /// The disk is behind: append no more messages until `position` is committed.
    pub congested: bool,
}

/// This process may no longer write the log, so the records may or may not be in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fenced;

pub type OnCommit = Box<dyn FnOnce(Result<(), Fenced>) + Send>;

pub struct Read {
    pub queue: Id,
    pub seqs: Range<u64>,
    /// The page ends with the message that reaches this size.
    pub max_bytes: usize,
    pub done: Box<dyn FnOnce(Page) + Send>,
}

/// The caller knows the sizes of its entries, and asks for no more than it can hold.
pub struct EntryRead {
    pub keys: Vec<Vec<u8>>,
    /// This is given a value for each key, or `None` where there is no such entry.
    pub done: Box<dyn FnOnce(EntryValues) + Send>,
}

pub type EntryValues = Vec<Option<Vec<u8>>>;

#[derive(Debug)]
pub struct Page {
    /// In order of their sequence numbers.
    pub messages: Vec<(u64, Arc<[u8]>)>,
    /// Where the next read should start. A page may end early, even with no message.
    pub next: u64,
}

/// What a log held when it was opened.
#[derive(Debug, Default)]
pub struct Replay<Entries = BTreeMap<Vec<u8>, Vec<u8>>> {
    pub entries: Entries,
    /// Only queues that have messages appear.
    pub backlogs: BTreeMap<Id, Backlog>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Backlog {
    /// Covers every unsettled message. New ones must be numbered from its end.
    pub seqs: Range<u64>,
    pub messages: u64,
    /// An estimate, where only some of the messages stored together are settled.
    pub bytes: u64,
    pub intact: IntactTail,
}

/// The end of a backlog in which nothing is settled, and whose size is therefore known.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct IntactTail {
    /// The sequence number at which it starts.
    pub first: u64,
    /// The size of its messages, each with its varint length.
    pub bytes: u64,
}
