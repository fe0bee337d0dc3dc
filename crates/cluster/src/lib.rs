//! What joins FerryMQ's nodes, on NATS JetStream: a log for each replicated shard, one for the
//! catalogue, channels between nodes, and a watch for those that are gone. `docs/cluster.md` has
//! the design and the formats.
//!
//! Safety rests on one thing: an append names the sequence that it follows, and JetStream refuses
//! it if another came first. Clocks only decide when to try. All of this runs on threads of its
//! own, which wait for no lock that the broker holds for long.

mod catalogue;
mod channel;
mod charter;
mod checks;
mod chronicle;
mod index;
mod nats;
mod node;
mod shard;
mod standing;
mod storage;
mod stream;
mod timeouts;
mod upgrade;
mod watch;

use std::path::PathBuf;

pub use self::node::Node;
pub use self::timeouts::NodeTimeout;

#[derive(Debug, Clone)]
pub struct Settings {
    /// With none, the broker is no node.
    pub servers: Vec<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub token: Option<String>,
    pub credentials_file: Option<PathBuf>,
    pub cacertfile: Option<PathBuf>,
    pub certfile: Option<PathBuf>,
    pub keyfile: Option<PathBuf>,
    /// The servers' monitoring endpoints. With none, the usual port of each server is tried.
    pub monitoring: Vec<String>,
    /// The operator's word that the servers sync always, for when none can be checked.
    pub assumes_sync_always: bool,
    /// Whether a server on another machine may let anybody in.
    pub allows_no_login: bool,
    /// Counts only when the cluster is founded.
    pub shards: u16,
    pub node_timeout: NodeTimeout,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            servers: Vec::new(),
            username: None,
            password: None,
            token: None,
            credentials_file: None,
            cacertfile: None,
            certfile: None,
            keyfile: None,
            monitoring: Vec::new(),
            assumes_sync_always: false,
            allows_no_login: false,
            shards: 64,
            node_timeout: NodeTimeout::default(),
        }
    }
}

/// Why a node cannot join, or has lost its place.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to NATS: {0}")]
    Refused(String),
    #[error("the NATS server has version {0}, and a cluster needs 2.15 or newer")]
    TooOld(String),
    #[error("the NATS server's max_payload is {0} bytes, and a cluster needs the default of 1 MiB")]
    SmallPayload(usize),
    #[error(
        "the NATS server at {0} does not sync always, so a power cut can lose what was confirmed; \
         give it jetstream {{ sync_interval: always }}"
    )]
    LaxSyncing(String),
    #[error(
        "cannot see whether any NATS server syncs always ({0}); give the servers http_port: 8222, \
         list their monitoring URLs in cluster.nats.monitoring, or, if each has \
         jetstream {{ sync_interval: always }}, set cluster.nats.assume_sync_always = true"
    )]
    SyncingUnknown(String),
    #[error(
        "the NATS server at {0} asks for no login, so whoever reaches it controls this broker; \
         give it a user and set cluster.nats.username and cluster.nats.password, or, if this is \
         meant, set cluster.nats.allow_no_login = true"
    )]
    NoLogin(String),
    #[error("the NATS stream {stream} {fault}")]
    UnsafeStream { stream: String, fault: String },
    #[error("this node belongs to cluster {own}, but these NATS servers hold cluster {found}")]
    Stranger { own: String, found: String },
    #[error("the cluster's streams have format {0}, which this FerryMQ does not know")]
    Format(String),
    #[error("the catalogue is damaged: {0}")]
    Damaged(String),
    #[error("this node was fenced: another has taken over the catalogue")]
    Fenced,
    #[error("this node was expelled from the cluster")]
    Expelled,
    #[error("this node has fallen too far behind the catalogue")]
    Behind,
    #[error("this node has been without a quorum of NATS servers for too long")]
    NoQuorum,
    #[error("a task of the cluster has panicked")]
    Fault,
}
