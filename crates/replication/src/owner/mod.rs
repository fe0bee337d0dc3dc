//! One location, on the node that runs it: its queues do what any node asks, this one included.
//!
//! Replies that promise durability are sent in order, each once all before it is committed.

mod batches;
mod definitions;
mod open;
mod queues;
mod retained;
mod sessions;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::task::Wake;

use ferrymq_broker::{Core, KeyAndValue, ShardRetained};
use ferrymq_catalog::NodeId;
use ferrymq_message::{Refusal, RefusalKind};
use ferrymq_queue::{LocalQueue, QueueContext, QueueHandle, QueueType, split_lane_id};
use ferrymq_store::{EntryKind, Id, Position, Records};
use ferrymq_task::Timer;

use crate::caller::Caller;
use crate::cluster::Cluster;
use crate::delivery_marks::{DeliveryMarks, PERIOD};
use crate::dispatch_queues::{ConsumerKey, DispatcherEvent};
use crate::open_log::OpenLog;
use crate::outbox::progress::OutboxProgress;
use crate::placement::Location;
use crate::prepared::PreparedKeys;
use crate::proxy_consumer::ProxyConsumer;
use crate::remote_queue::RemoteQueue;
use crate::sender::FrameSender;
use crate::session_claims::SessionClaims;
use crate::sharded::stored::StoredDefinitions;
use crate::sharded::watchers::Watchers;
use crate::taken::TakenMessages;
use crate::transport::ShardLog;
use crate::wire::{
    AttachRequest, Deliveries, Frame, Request, Response, Update, WireDelivery, WirePartition,
};

pub(crate) struct LocationOwner {
    pub epoch: u64,
    core: Arc<Core>,
    cluster: Arc<Cluster>,
    location: Location,
    context: Arc<QueueContext>,
    log: Arc<OpenLog>,
    /// `None` for the node's own store.
    shard_log: Option<Arc<dyn ShardLog>>,
    /// The nodes whose frames the dispatcher takes.
    members: Arc<[NodeId]>,
    /// Whether those would have this node run the shard.
    is_assigned: bool,
    /// Where the log ended after the last [probe](Self::probe_ownership).
    last_probe: Position,
    claims: SessionClaims,
    definitions: StoredDefinitions,
    watchers: Watchers,
    /// It runs while a session has been released, and may not be claimed again.
    adoption_delay: Option<Timer>,
    /// `None` for the node's own store.
    retained: Option<Arc<ShardRetained>>,
    /// The last batch of each node that earlier owners logged.
    last_batch_by_node: HashMap<NodeId, u64>,
    outbox_progress: OutboxProgress,
    prepared: PreparedKeys,
    taken: TakenMessages,
    marks: DeliveryMarks,
    /// It runs while deliveries flow.
    end_of_period: Option<Timer>,
    proxies: BTreeMap<ConsumerKey, ProxyConsumer>,
    outgoing: VecDeque<(Position, Outgoing)>,
    /// The last position that the log was asked to announce.
    notify_requested_at: Position,
}

enum Outgoing {
    Committed(NodeId, u64),
    Frame(NodeId, Frame),
    Response(Caller, Response),
    /// The entries under these prefixes, with so much of each value.
    Entries(Caller, Vec<Vec<u8>>, usize),
    Claimed {
        caller: Caller,
        prefixes: Vec<Vec<u8>>,
        may_be_half_changed: bool,
    },
    Update(NodeId, Update),
    /// The routes that a virtual host has with that prefix.
    Routes(NodeId, Arc<str>, Arc<str>),
    /// The node has been sent all that it watches.
    Renewed(NodeId),
    AwaitWatchers(Caller),
}

/// Tells the dispatcher that a proxy has something to send.
struct ProxyWaker {
    sender: Arc<FrameSender>,
    location: Location,
    consumer: ConsumerKey,
}

impl Wake for ProxyWaker {
    fn wake(self: Arc<Self>) {
        self.sender.post(DispatcherEvent::ConsumerReady(self.location, self.consumer));
    }
}

impl LocationOwner {
    pub(crate) fn announce(&self, to: NodeId) {
        if let Location::Shard(shard) = self.location {
            let committed = self.last_batch_by_node.get(&to).copied().unwrap_or(0);
            self.cluster
                .sender
                .send(to, Frame::ShardOpened { shard, epoch: self.epoch, committed });
        }
    }

    /// Only a write shows whether another node has taken the shard.
    pub(crate) fn probe_ownership(&mut self) {
        if let Some(log) = &self.shard_log {
            let mut records = Records::default();
            records.delete(&EntryKind::Progress.key(&[]));
            self.last_probe = log.append(&records).position;
        }
    }

    /// Requeues what the consumers of a node held, since it has gone.
    pub(crate) fn note_departure(&mut self, node: NodeId) {
        self.watchers.remove_node(node);
        let lost: Vec<_> =
            self.proxies.extract_if((node, 0)..=(node, u64::MAX), |_, _| true).collect();
        for (_, proxy) in &lost {
            proxy.mark_waiting_as_delivered();
        }
        for (_, proxy) in lost {
            self.delete_if_unused(proxy.detach(u64::MAX));
        }
    }

    pub(crate) fn serve(&mut self, caller: Caller, request: Request) {
        let node = caller.node;
        match request {
            Request::Attach { consumer, queue, options } => {
                self.attach(caller, consumer, queue, options)
            }
            Request::Credit { consumer, frames, credit, put_back } => {
                if let Some(proxy) = self.proxies.get_mut(&(node, consumer)) {
                    proxy.grant(frames, credit, put_back);
                    self.send_deliveries((node, consumer));
                }
            }
            Request::SetTopicAcl { consumer, acl } => {
                if let Some(proxy) = self.proxies.get(&(node, consumer)) {
                    proxy.set_topic_acl(acl.as_deref());
                    self.send_deliveries((node, consumer));
                }
            }
            Request::Stall { consumer } => {
                if let Some(proxy) = self.proxies.get(&(node, consumer)) {
                    proxy.stall();
                }
            }
            Request::Cancel { consumer, next_proxy_serial } => {
                let to_auto_delete = self
                    .proxies
                    .get_mut(&(node, consumer))
                    .and_then(|it| it.cancel(next_proxy_serial));
                self.delete_if_unused(to_auto_delete);
            }
            Request::Detach { consumer, next_proxy_serial } => {
                let to_auto_delete = self
                    .proxies
                    .remove(&(node, consumer))
                    .and_then(|it| it.detach(next_proxy_serial));
                self.delete_if_unused(to_auto_delete);
            }
            Request::Queue { queue, request } => match self.queue(queue) {
                Ok(queue) => self.serve_queue(caller, queue, request),
                Err(refusal) => caller.respond(Response::Refused(refusal)),
            },
            Request::Entries(prefixes) => self.send_after(
                self.context.end_of_log(),
                Outgoing::Entries(caller, prefixes, usize::MAX),
            ),
            Request::CurrentEntries { prefix, max_len } => {
                self.send_as_owner(Outgoing::Entries(caller, vec![prefix], max_len))
            }
            Request::IsCommitting(id) => {
                caller.respond(self.cluster.committing.contains(id).into())
            }
            Request::IsInOutbox(id) => {
                self.send_as_owner(Outgoing::Response(caller, self.log.outbox.contains(id).into()))
            }
            Request::AwaitOutbox(id) => {
                let outbox = self.log.outbox.clone();
                // The next owner of a log that has closed is asked again.
                self.log.outbox.when_delivered(id).then(move |is_delivered| {
                    if !outbox.is_closed() {
                        caller.respond(is_delivered.into())
                    }
                });
            }
            Request::ClaimSession { key, wants_entries } => {
                self.claim_session(caller, &key, wants_entries)
            }
            Request::ReleaseSession { key, release } => self.release_session(caller, key, release),
            Request::ReadRetained(read) => self.read_retained(caller, read),
            Request::Watch { partitions, is_renewal } => self.watch(node, partitions, is_renewal),
            Request::Unwatch(partitions) => {
                for WirePartition { vhost, partition } in partitions {
                    self.watchers.remove(vhost, partition, node);
                }
            }
            Request::Acknowledge { epoch, number } => {
                if epoch == self.epoch {
                    self.watchers.note_acknowledged(node, number);
                }
            }
            Request::AwaitWatchers => self.send_as_owner(Outgoing::AwaitWatchers(caller)),
            Request::HandOver(_) | Request::Rpc { .. } => caller.respond(Response::No),
        }
    }

    /// Sends a consumer its next deliveries, if there are any and it is ready for them.
    pub(crate) fn send_deliveries(&mut self, (node, consumer): ConsumerKey) {
        let Some(proxy) = self.proxies.get_mut(&(node, consumer)) else { return };
        let Some(mut deliveries) = proxy.next_deliveries() else { return };
        let (queue, log) = (&proxy.queue, &*self.context.log);
        let each = || deliveries.deliveries.iter().map(|WireDelivery(it)| it);
        let needed = match queue.spec.queue_type() {
            _ if self.shard_log.is_none() => Position::default(),
            // A message that the log might yet lose would come again, and not as redelivered. Queues
            // of the other types deliver only what is committed.
            QueueType::Classic => self.context.end_of_log(),
            QueueType::Quorum => self.marks.cover(queue.id, each(), log),
            QueueType::Stream => Position::default(),
        };
        deliveries.taken = self.taken.among(queue.id, each());
        let frame = Frame::Deliveries { consumer, deliveries };
        if needed > log.committed() {
            self.send_after(needed, Outgoing::Frame(node, frame));
        } else {
            self.cluster.sender.send(node, frame);
        }
        self.time_period();
    }

    pub(crate) fn end_period(&mut self) {
        self.end_of_period = None;
        self.marks.end_period(&*self.context.log);
        let is_there = |lane| self.core.catalog.read().queues.get(&split_lane_id(lane).0).is_some();
        self.marks.prune(is_there, &*self.context.log);
        self.time_period();
    }

    /// What waits for a node goes there once that is back.
    pub(crate) fn note_members(&mut self, members: Arc<[NodeId]>, assigned_shards: &[bool]) {
        self.members = members;
        self.is_assigned =
            matches!(self.location, Location::Shard(it) if assigned_shards[usize::from(it)]);
        self.remove_orphans();
        self.log.outbox.send();
        // A node that has gone may have taken the shard, and told only some of the others.
        self.probe_ownership();
    }

    pub(crate) fn remove_prepared(&mut self, prefix: &[u8]) {
        self.context.log.append(&self.prepared.remove(|key| key.starts_with(prefix)));
    }

    /// Sends what has waited for the log, as far as that has committed.
    pub(crate) fn send_committed(&mut self) {
        let location = self.location;
        let sender = self.cluster.sender.clone();
        let committed = self.context.log.committed();
        let mut last_batches = BTreeMap::new();
        while let Some((_, next)) =
            self.outgoing.pop_front_if(|(position, _)| *position <= committed)
        {
            match next {
                Outgoing::Committed(node, number) => _ = last_batches.insert(node, number),
                Outgoing::Frame(node, frame) => sender.send(node, frame),
                Outgoing::Response(caller, response) => caller.respond(response),
                Outgoing::Update(node, update) => self.send_update(node, update),
                Outgoing::Routes(node, vhost, prefix) => self.send_routes(node, vhost, prefix),
                Outgoing::Renewed(node) => self.watchers.note_renewed(node),
                Outgoing::AwaitWatchers(caller) => self.answer_once_watchers_know(caller),
                Outgoing::Entries(caller, prefixes, max_len) => {
                    let mut entries = self.entries_under(&prefixes);
                    entries.iter_mut().for_each(|(_, value)| value.truncate(max_len));
                    caller.respond(Response::Entries(entries));
                }
                Outgoing::Claimed { caller, prefixes, may_be_half_changed } => {
                    let entries = self.entries_under(&prefixes);
                    caller.respond(Response::Claimed { entries, may_be_half_changed });
                }
            }
        }
        self.watchers.serve(&self.members);
        for (node, number) in last_batches {
            sender.send(node, Frame::Committed { location, epoch: self.epoch, number });
        }
        if let Some((last, _)) =
            self.outgoing.back().filter(|(last, _)| *last > self.notify_requested_at)
        {
            self.notify_requested_at = *last;
            self.context.log.on_commit(
                *last,
                Box::new(move |_| sender.post(DispatcherEvent::Committed(location))),
            );
        }
    }

    fn entries_under(&self, prefixes: &[Vec<u8>]) -> Vec<KeyAndValue> {
        let logs = self.shard_log.iter();
        logs.flat_map(|log| prefixes.iter().flat_map(|it| log.entries(it))).collect()
    }

    fn attach(&mut self, caller: Caller, number: u64, queue: Id, request: AttachRequest) {
        let consumer = (caller.node, number);
        let waker =
            ProxyWaker { sender: self.cluster.sender.clone(), location: self.location, consumer };
        let attach =
            |queue| ProxyConsumer::attach(queue, request, &self.core, Arc::new(waker).into());
        match self.queue(queue).and_then(attach) {
            Ok(proxy) => {
                caller.respond(Response::Attached { offset: proxy.start });
                self.proxies.insert(consumer, proxy);
                self.send_deliveries(consumer);
            }
            Err(refusal) if caller.call > 0 => caller.respond(Response::Refused(refusal)),
            Err(_) => {
                let frame = Frame::Deliveries { consumer: number, deliveries: Deliveries::ended() };
                self.cluster.sender.send(caller.node, frame);
            }
        }
    }

    fn delete_if_unused(&self, to_auto_delete: Option<LocalQueue>) {
        if let Some(queue) = to_auto_delete {
            self.core.spawn_edit(move |edit| edit.delete_unused_queue(&QueueHandle::Local(queue)));
        }
    }

    fn queue(&self, id: Id) -> Result<LocalQueue, Refusal> {
        let running = |queue: &QueueHandle| match RemoteQueue::of(queue) {
            Some(remote) => remote.running_here(),
            None => queue.as_local().cloned(),
        };
        let queue = self.core.catalog.read().queues.get(&id).and_then(running);
        queue.ok_or_else(|| RefusalKind::NotFound.because("the queue has been deleted"))
    }

    fn time_period(&mut self) {
        if self.marks.has_flowing_lanes() && self.end_of_period.is_none() {
            let (sender, location) = (self.cluster.sender.clone(), self.location);
            let post = move || sender.post(DispatcherEvent::EndOfPeriod(location));
            self.end_of_period = Some(self.core.timers.after(PERIOD, post));
        }
    }

    /// For an answer that would be wrong if another node had taken the shard.
    fn send_as_owner(&mut self, outgoing: Outgoing) {
        self.probe_ownership();
        self.send_after(self.context.end_of_log(), outgoing);
    }

    fn send_after(&mut self, position: Position, outgoing: Outgoing) {
        let position = self.outgoing.back().map_or(position, |(last, _)| position.max(*last));
        self.outgoing.push_back((position, outgoing));
    }
}
