//! Makes a broker one node of a cluster. `docs/cluster.md` has the design.
//!
//! Every node has the whole catalogue, but for the [`sharded`] definitions of MQTT sessions. A queue runs at one location: a node's own store, or a
//! replicated shard. Everywhere else its handle is a remote queue, which sends calls there.
//!
//! Nothing here knows of NATS or waits on a thread. The [`Transport`] carries frames and the
//! catalogue's edits, each shard is brought its log, and each [`Dispatcher`] takes in what arrives.

mod caller;
mod calls;
mod catalog_log;
mod change;
mod cluster;
mod committing;
mod connection_counts;
mod conversion;
mod delivery_marks;
mod dispatch_queues;
mod dispatcher;
mod forward;
mod handover;
mod in_doubt;
mod members;
mod node;
mod open_log;
mod outbox;
mod owner;
mod placement;
mod prepared;
mod proxy_consumer;
mod remote_consumer;
mod remote_edits;
mod remote_principal;
mod remote_queue;
pub mod remote_stats;
mod replication;
mod resolution;
mod responder;
mod retained;
mod retained_barrier;
mod retained_in_flight;
mod rpc;
mod sender;
mod session_claims;
mod sharded;
mod split;
mod taken;
mod transaction;
mod transport;
mod unmoved_retained;
mod wire;

pub use self::change::Change;
pub use self::cluster::{Cluster, JoinParams};
pub use self::conversion::{Conversion, LogContents};
pub use self::dispatcher::Dispatcher;
pub use self::members::NodeInfo;
pub use self::node::ClusterNode;
pub use self::remote_principal::RemotePrincipal;
pub use self::rpc::{Responses, Rpc};
pub use self::transport::{OutgoingFrame, ShardLog, ShardTakeover, Transport};
pub use self::wire::PROTOCOL_VERSION;
