//! The subjects of core NATS that nodes use.

use ferrymq_catalog::NodeId;

pub(crate) const HEARTBEAT_SUBJECT: &str = "fmq.beat";

/// Where a node takes frames.
pub(crate) fn node_subject(node: NodeId) -> String {
    format!("fmq.node.{:016x}", node.0)
}
