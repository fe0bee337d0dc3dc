//! NATS as the transport of one incarnation of a node, and the supervision of its tasks.

use std::sync::Arc;

use ferrymq_catalog::NodeId;
use ferrymq_replication::{OutgoingFrame, Transport};
use ferrymq_store::Records;
use ferrymq_task::Promise;
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc, watch};

use crate::Error;
use crate::catalog::SharedCatalog;
use crate::failure_detector::FailureDetector;
use crate::membership::MembershipCheck;

/// A frame, and the node that it is for.
pub(crate) type Outgoing = (NodeId, OutgoingFrame);

pub(crate) struct NatsTransport {
    pub id: NodeId,
    pub detector: Arc<FailureDetector>,
    pub catalog: SharedCatalog,
    pub membership: MembershipCheck,
    pub has_new_members: Notify,
    frames: mpsc::UnboundedSender<Outgoing>,
    runtime: Handle,
    /// Why the node has lost its place, once it has.
    halt_cause: watch::Sender<Option<Error>>,
}

impl NatsTransport {
    /// Its tasks run on the current runtime.
    pub(crate) fn new(
        id: NodeId,
        detector: FailureDetector,
        frames: mpsc::UnboundedSender<Outgoing>,
    ) -> Self {
        let detector = Arc::new(detector);
        Self {
            id,
            catalog: SharedCatalog::new(id, detector.clone()),
            detector,
            membership: MembershipCheck::default(),
            has_new_members: Notify::new(),
            frames,
            runtime: Handle::current(),
            halt_cause: watch::Sender::new(None),
        }
    }

    /// Runs `task` until the node halts. A task that panics halts the node.
    pub(crate) fn spawn<F: Future<Output = ()> + Send + 'static>(
        self: &Arc<Self>,
        task: impl FnOnce(Arc<Self>) -> F,
    ) {
        let this = self.clone();
        let mut task = self.runtime.spawn(task(self.clone()));
        self.runtime.spawn(async move {
            tokio::select! {
                outcome = &mut task => if outcome.is_err() { this.halt(Error::Panicked) },
                _ = this.halted() => task.abort(),
            }
        });
    }

    /// Only the first cause counts.
    pub(crate) fn halt(&self, cause: Error) {
        self.halt_cause.send_if_modified(|known| known.is_none() && known.replace(cause).is_none());
        self.catalog.halt();
        self.membership.halt();
        if let Some(node) = self.catalog.node.get() {
            node.cluster.halt();
        }
    }

    pub(crate) fn is_halted(&self) -> bool {
        self.halt_cause.borrow().is_some()
    }

    pub(crate) async fn halted(&self) -> Error {
        let mut cause = self.halt_cause.subscribe();
        cause
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|it| it.clone())
            .unwrap_or(Error::Panicked)
    }
}

impl Transport for NatsTransport {
    fn send(&self, to: NodeId, frame: OutgoingFrame) {
        if !self.is_halted() {
            _ = self.frames.send((to, frame));
        }
    }

    fn take_lease(&self) -> Promise {
        self.catalog.take_lease()
    }

    fn release_lease(&self) {
        self.catalog.release_lease();
    }

    fn append_edit(&self, records: &Records) -> u64 {
        self.catalog.append_edit(records)
    }

    fn when_everywhere(&self, revision: u64) -> Promise {
        self.catalog.when_everywhere(revision)
    }

    fn note_members(&self, members: Vec<NodeId>) {
        self.detector.note_members(members);
        self.has_new_members.notify_one();
    }

    fn confirm_membership(&self) -> Option<Promise> {
        self.membership.confirm(&self.detector)
    }

    fn has_quorum(&self) -> bool {
        !self.is_halted() && self.detector.has_quorum()
    }

    fn storage_headroom(&self) -> Result<u64, String> {
        let storage = &self.detector.nats.storage;
        storage.want_reading();
        storage.headroom()
    }
}
