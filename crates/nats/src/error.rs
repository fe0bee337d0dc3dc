//! Why a node cannot join or has lost its place, or a backup or a restore has failed.

use ferrymq_replication::PROTOCOL_VERSION;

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
    OtherCluster { own: String, found: String },
    #[error("the cluster's streams have format {0}, which this FerryMQ does not know")]
    Format(String),
    #[error(
        "a running node speaks version {0} of the protocol between nodes, and this FerryMQ speaks \
         version {PROTOCOL_VERSION}; stop every node before you start one of another version"
    )]
    OtherProtocol(u32),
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
    Panicked,
    #[error("cannot listen for other nodes: {0}; check cluster.direct.ip and cluster.direct.port")]
    Listen(String),
    #[error("cannot copy the logs: {0}")]
    Backup(String),
    #[error("cannot restore: {0}")]
    Restore(String),
    #[error("`ferrymq restore` has not finished with these streams; wait for it, or run it again")]
    HalfRestored,
}
