//! How the other nodes take part in a route's answer.

use hyper::StatusCode;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ClusterMerge {
    /// This node answers alone.
    Here,
    /// The answer is a list, of which each node has some rows.
    Rows,
    /// The answer is this node's document, with the others' values of these fields added.
    Sum(&'static [&'static str]),
    /// The first answer that has another status than this counts. This node's own comes first, so
    /// what it refuses goes no further.
    FirstOtherThan(StatusCode),
}
