//! The transport of a FerryMQ cluster, on NATS JetStream: a log for each replicated shard, one for
//! the catalogue, channels between nodes, and a failure detector. `docs/cluster.md` has the design
//! and the formats.
//!
//! Safety rests on one thing: an append names the sequence that it follows, and JetStream refuses
//! it if another came first. Clocks only decide when to try. All of this runs on threads of its
//! own, so that a busy broker does not look dead.

mod backup;
mod batch_log;
mod catalog;
mod channel;
mod checks;
mod connection;
mod direct;
mod error;
mod failure_detector;
mod gathering;
mod hold;
mod index;
mod membership;
mod metadata;
mod node;
mod part;
mod random;
mod read_budget;
mod settings;
mod shard;
mod snapshot;
mod storage;
mod stream;
mod subjects;
mod timeouts;
mod transport;
mod upgrade;

pub use self::backup::{Archive, ArchiveWriter, LogWriter, Logs, restore};
pub use self::connection::LogEnds;
pub use self::error::Error;
pub use self::hold::Hold;
pub use self::node::{CatalogEntries, NatsNode};
pub use self::settings::Settings;
pub use self::timeouts::NodeTimeout;
