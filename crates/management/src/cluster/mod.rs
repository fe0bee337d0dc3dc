//! Responses for the whole cluster. A route whose objects lie on several nodes says so by its
//! [`ClusterMerge`]. Its handler knows only its own node, runs on each, and the answers are merged.
//! Queues, exchanges and virtual hosts are known everywhere, so other nodes are only asked for their
//! [statistics](ferrymq_replication::remote_stats).

mod merge;
mod merge_kind;
mod relay;
mod sum;

pub(crate) use self::merge::run;
pub(crate) use self::merge_kind::ClusterMerge;
pub(crate) use self::relay::{NodeResponse, RELAY, RelayedRequest};
