//! The nodes of a cluster, over a simulated transport and simulated logs in the place of NATS.

mod catalog_log;
mod devices;
mod host;
mod member;
mod network;
mod nodes;
mod run;
mod scale;
mod scenarios;
mod shard_log;
mod sharded;
mod shards;
mod transport;

pub(crate) use self::run::run;
