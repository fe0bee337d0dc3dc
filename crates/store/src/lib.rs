//! FerryMQ's durable state: a journal with group commit, backlogs on disk, and checkpoints.
//!
//! The store knows queues only as numbered runs of opaque messages, and definitions only as keys
//! and values. Everything that it holds follows from the [`Records`] appended to it, so a
//! checkpoint never consults or locks a live queue. `docs/storage.md` has the format.

mod backlogs;
mod bitmap;
mod checkpoint;
mod checkpointer;
mod describe;
pub mod disk;
mod entry;
mod entry_reads;
mod entry_runs;
mod error;
mod extent;
mod files;
mod id;
mod index;
mod journal;
mod load;
mod log;
mod open;
mod pack;
mod page;
mod pending;
mod pins;
mod plan;
mod reader;
mod record;
mod recovery;
mod rescue;
mod reserve;
mod shared;
mod snapshot;
mod store;
mod stored_entries;
mod tables;
mod targets;
mod worker;
mod workers;
mod writer;

pub use bitmap::Bitmap;
pub use describe::describe_entry;
pub use entry::{Entry, EntryKind, UnreadableEntry};
pub use error::{Error, Result};
pub use files::check_format;
pub use id::Id;
pub use log::{
    Appended, Backlog, EntryRead, EntryValues, Fenced, IntactTail, LocalLog, Log, OnCommit, Page,
    Position, Read, Replay,
};
pub use open::Opened;
pub use record::{MAX_RUN_BYTES, MAX_RUN_MESSAGES, Record, Records};
pub use recovery::TornTail;
pub use rescue::{Fault, Loss, Survey, finish_repair};
pub use snapshot::{Snapshot, WritePause, save_snapshot};
pub use store::{Settings, Store};
pub use stored_entries::StoredEntries;
pub use targets::{Target, TargetList, Targets};
pub use workers::{Threads, WorkerLoop, Workers};
