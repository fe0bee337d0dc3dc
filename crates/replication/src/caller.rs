//! The other end of a request: the node that waits for its answer.

use std::sync::Arc;

use ferrymq_catalog::NodeId;

use crate::cluster::Cluster;
use crate::placement::Location;
use crate::wire::{Frame, Response};

pub(crate) struct Caller {
    pub cluster: Arc<Cluster>,
    pub node: NodeId,
    pub location: Location,
    /// The call's number, which is zero if no answer is wanted.
    pub call: u64,
}

impl Caller {
    pub(crate) fn respond(self, response: Response) {
        let Self { cluster, node, location, call } = self;
        if call > 0 {
            cluster.sender.send(node, Frame::Response { location, call, response });
        }
    }

    /// For a request that has changed the catalogue.
    pub(crate) fn respond_once_edits_are_committed(self, response: Response) {
        let committed = self.cluster.catalog_log.committed();
        committed
            .then(|is_committed| self.respond(if is_committed { response } else { Response::No }));
    }
}
