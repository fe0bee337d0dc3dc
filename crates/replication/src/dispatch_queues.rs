//! The events that wait for a node's dispatchers, and which dispatcher gets each.
//!
//! Each shard belongs to one dispatcher. The first also has the node's own store, and all answers
//! from other locations. The events of one location keep their order. Those of two need none,
//! since the two could as well run on different nodes.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::mpsc;

use ferrymq_catalog::NodeId;

use crate::placement::Location;
use crate::transport::ShardTakeover;
use crate::wire::{Batches, Frame};

const FIRST_DISPATCHER: usize = 0;

pub(crate) enum DispatcherEvent {
    /// The frame waits, with all behind it from that node, until the catalogue has that revision.
    Frame {
        from: NodeId,
        revision: u64,
        frame: Frame,
    },
    /// The catalogue has a new revision. `members` is set if they have changed.
    Revision {
        revision: u64,
        members: Option<Vec<NodeId>>,
    },
    OpenShard(ShardTakeover),
    CloseShard(u16),
    /// Some node has opened that shard, in that epoch.
    ShardOpened(u16, u64),
    /// A queue at that location has something for that node's consumer.
    ConsumerReady(Location, ConsumerKey),
    /// The log of that location has committed more.
    Committed(Location),
    /// A period of that location's [marks](crate::delivery_marks) has ended.
    EndOfPeriod(Location),
    /// The sessions that were released at that location have had time to be claimed.
    AdoptSessions(Location),
    /// A virtual host has been deleted, whose sessions that shard may have.
    RemoveOrphans(u16),
    /// The prepared transactions under that prefix have lost their virtual host.
    RemovePrepared(u16, Vec<u8>),
}

/// A node, and its number for one of its consumers.
pub(crate) type ConsumerKey = (NodeId, u64);

pub(crate) struct DispatchQueues(Vec<mpsc::Sender<DispatcherEvent>>);

impl DispatchQueues {
    /// Also returns the end of each queue, for its dispatcher.
    pub(crate) fn new(dispatchers: NonZeroUsize) -> (Self, Vec<mpsc::Receiver<DispatcherEvent>>) {
        let (senders, receivers) = (0..dispatchers.get()).map(|_| mpsc::channel()).unzip();
        (Self(senders), receivers)
    }

    pub(crate) fn post(&self, event: DispatcherEvent) {
        let dispatcher = match event {
            DispatcherEvent::Revision { revision, members } => {
                // The first goes last, so that what it then asks of the others finds them up to date.
                for dispatcher in (0..self.0.len()).rev() {
                    let members = members.clone();
                    self.post_to(dispatcher, DispatcherEvent::Revision { revision, members });
                }
                return;
            }
            DispatcherEvent::Frame { from, revision, frame: Frame::Batches(batches) } => {
                for (dispatcher, part) in self.split(batches) {
                    let frame = Frame::Batches(part);
                    self.post_to(dispatcher, DispatcherEvent::Frame { from, revision, frame });
                }
                return;
            }
            DispatcherEvent::Frame { frame: Frame::Request { location, .. }, .. }
            | DispatcherEvent::ConsumerReady(location, _)
            | DispatcherEvent::EndOfPeriod(location)
            | DispatcherEvent::AdoptSessions(location)
            | DispatcherEvent::Committed(location) => self.dispatcher_of(location),
            DispatcherEvent::Frame { .. } => FIRST_DISPATCHER,
            DispatcherEvent::OpenShard(ShardTakeover { shard, .. })
            | DispatcherEvent::CloseShard(shard)
            | DispatcherEvent::RemoveOrphans(shard)
            | DispatcherEvent::RemovePrepared(shard, _)
            | DispatcherEvent::ShardOpened(shard, _) => self.dispatcher_of(Location::Shard(shard)),
        };
        self.post_to(dispatcher, event);
    }

    /// The event is dropped if the dispatcher is gone.
    fn post_to(&self, dispatcher: usize, event: DispatcherEvent) {
        _ = self.0[dispatcher].send(event);
    }

    fn dispatcher_of(&self, location: Location) -> usize {
        match location {
            Location::Node(_) => FIRST_DISPATCHER,
            Location::Shard(shard) => usize::from(shard) % self.0.len(),
        }
    }

    /// The parts share the messages.
    fn split(&self, Batches { messages, batches, .. }: Batches) -> BTreeMap<usize, Batches> {
        let mut parts = BTreeMap::new();
        for (numbered, indexes) in batches {
            let part = parts.entry(self.dispatcher_of(numbered.location));
            let part = part.or_insert_with(|| Batches::with_messages(messages.clone()));
            part.batches.push((numbered, indexes));
        }
        parts
    }
}
