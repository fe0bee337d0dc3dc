//! The other end of a request: the node that waits for its answer.

use std::sync::Arc;

use ferrymq_broker::NodeId;

use crate::cluster::Cluster;
use crate::placement::Location;
use crate::wire::{Answer, Frame};

pub(crate) struct Caller {
    pub cluster: Arc<Cluster>,
    pub node: NodeId,
    pub location: Location,
    /// It is zero if no answer is wanted.
    pub call: u64,
}

impl Caller {
    pub(crate) fn answer(self, answer: Answer) {
        let Self { cluster, node, location, call } = self;
        if call > 0 {
            cluster.sender.send(node, Frame::Answer { location, call, answer });
        }
    }

    /// For a request that has changed the catalogue.
    pub(crate) fn answer_once_edits_are_committed(self, answer: Answer) {
        let committed = self.cluster.catalog_log.committed();
        committed.then(|is_committed| self.answer(if is_committed { answer } else { Answer::No }));
    }
}
