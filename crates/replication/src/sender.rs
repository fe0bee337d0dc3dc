//! Sending frames to other nodes, and events to this node's dispatchers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ferrymq_catalog::NodeId;

use crate::dispatch_queues::{DispatchQueues, DispatcherEvent};
use crate::transport::{OutgoingFrame, Transport};
use crate::wire::{Frame, Response};

pub(crate) struct FrameSender {
    own_id: NodeId,
    transport: Arc<dyn Transport>,
    /// How many edits the catalogue has had. It changes under the catalogue's lock.
    revision: AtomicU64,
    events: DispatchQueues,
}

impl FrameSender {
    pub(crate) fn new(
        own_id: NodeId,
        transport: Arc<dyn Transport>,
        revision: u64,
        events: DispatchQueues,
    ) -> Self {
        Self { own_id, transport, revision: revision.into(), events }
    }

    pub(crate) fn send(&self, to: NodeId, frame: Frame) {
        // These may speak of a queue or a node that the receiver has yet to hear of.
        let needs_catalog = matches!(
            frame,
            Frame::Batches(_)
                | Frame::Request { .. }
                | Frame::ShardOpened { .. }
                | Frame::Alarm(_)
                | Frame::Update { .. }
                | Frame::Response { response: Response::Claimed { .. }, .. }
        );
        let revision = if needs_catalog { self.revision() } else { 0 };
        if to == self.own_id {
            self.post(DispatcherEvent::Frame { from: to, revision, frame });
        } else {
            self.transport.send(to, OutgoingFrame { revision, frame });
        }
    }

    pub(crate) fn receive(&self, from: NodeId, bytes: &[u8]) -> postcard::Result<()> {
        let (revision, frame) = Frame::decode(bytes)?;
        self.post(DispatcherEvent::Frame { from, revision, frame });
        Ok(())
    }

    pub(crate) fn post(&self, event: DispatcherEvent) {
        self.events.post(event);
    }

    pub(crate) fn revision(&self) -> u64 {
        self.revision.load(Ordering::Acquire)
    }

    pub(crate) fn advance(&self, revision: u64, members: Option<Vec<NodeId>>) {
        // The event goes first, or a frame to this very node might wait for a revision that it has.
        self.post(DispatcherEvent::Revision { revision, members });
        self.revision.store(revision, Ordering::Release);
    }
}
