//! One location, on the node that runs it: its queues do what any node asks, this one included.
//!
//! Replies that promise durability are sent in order, each once all before it is committed.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::task::Wake;

use ferrymq_broker::{Batch, Core, PoolingLog};
use ferrymq_catalog::NodeId;
use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_message::{Refusal, RefusalKind};
use ferrymq_queue::{
    EnqueueOptions, LocalQueue, PeekScope, PeekedPage, QueueContext, QueueCounts, QueueHandle,
    QueueOperations, QueueType, Queues, StoredQueues,
};
use ferrymq_store::{Entry, EntryKind, Id, Position, Records, Replay, UnreadableEntry};

use crate::caller::Caller;
use crate::cluster::Cluster;
use crate::dispatch_queues::{ConsumerKey, DispatcherEvent};
use crate::placement::{Location, Placement};
use crate::proxy_consumer::ProxyConsumer;
use crate::remote_queue::RemoteQueue;
use crate::sender::FrameSender;
use crate::transport::ShardLog;
use crate::wire::{
    AttachRequest, Deliveries, Frame, NumberedBatch, QueueRequest, Request, Response, WireDelivery,
    WireId, WireMessage, WirePosition,
};

pub(crate) struct LocationOwner {
    pub epoch: u64,
    core: Arc<Core>,
    cluster: Arc<Cluster>,
    location: Location,
    context: Arc<QueueContext>,
    /// `None` for the node's own store.
    shard_log: Option<Arc<dyn ShardLog>>,
    /// The last batch of each node that earlier owners logged.
    last_batch_by_node: HashMap<NodeId, u64>,
    proxies: BTreeMap<ConsumerKey, ProxyConsumer>,
    outgoing: VecDeque<(Position, Outgoing)>,
    /// The last position that the log was asked to announce.
    notify_requested_at: Position,
}

enum Outgoing {
    Committed(NodeId, u64),
    Frame(NodeId, Frame),
    Response(Caller, Response),
    Entries(Caller, Vec<Vec<u8>>),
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

fn progress_key(node: NodeId) -> Vec<u8> {
    EntryKind::Progress.key(&[&node.0.to_be_bytes()])
}

/// A node, and the number of its last batch.
fn read_progress(mut entry: Entry) -> Result<(NodeId, u64), Malformed> {
    Ok((NodeId(Cursor::new(entry.key.bytes()?).u64()?), entry.value.u64()?))
}

impl LocationOwner {
    pub(crate) fn of_own_store(core: Arc<Core>, cluster: Arc<Cluster>) -> Self {
        Self {
            epoch: 0,
            location: Location::Node(cluster.id()),
            context: core.context.clone(),
            shard_log: None,
            last_batch_by_node: HashMap::new(),
            proxies: BTreeMap::new(),
            outgoing: VecDeque::new(),
            notify_requested_at: Position::default(),
            core,
            cluster,
        }
    }

    /// Rebuilds the shard's queues, as a restart would.
    pub(crate) fn of_shard(
        core: Arc<Core>,
        cluster: Arc<Cluster>,
        number: u16,
        epoch: u64,
        log: Arc<dyn ShardLog>,
        replay: Replay,
    ) -> Result<Self, UnreadableEntry> {
        let pool = Arc::new(PoolingLog::new(log.clone()));
        let context = Arc::new(core.context.with_log(pool.clone()));
        let mut stored = StoredQueues::new(replay.backlogs);
        let mut outdated = Records::default();
        let mut last_batch_by_node = HashMap::new();
        for (key, value) in replay.entries {
            let read = |entry: Entry| match entry.kind {
                EntryKind::Lifetimes | EntryKind::RequeueCounts => stored.read_queue_state(entry),
                EntryKind::Progress => {
                    let (node, last_batch) = read_progress(entry)?;
                    if cluster.members.contains(node) {
                        last_batch_by_node.insert(node, last_batch);
                    } else {
                        outdated.delete(&progress_key(node));
                    }
                    Ok(())
                }
                // A damaged entry of a session is for the node that takes the session to refuse.
                _ => pool.recover(&entry).or(Ok(())),
            };
            Entry::new(&key, &value).and_then(read).map_err(|Malformed| UnreadableEntry { key })?;
        }
        // From here on a new queue starts by itself.
        *cluster.open_shards[usize::from(number)].lock() = Some(context.clone());
        RemoteQueue::for_each_at(&core.catalog, &Placement::Shard(number), |queue| {
            if queue.running_here().is_none() {
                queue.start_here(&core, stored.take(queue.identity().id), context.clone());
            }
        });
        // A queue can be deleted while its shard has no owner.
        stored.remove_from_log(&mut outdated);
        log.append(&outdated);
        let location = Location::Shard(number);
        Ok(Self {
            epoch,
            location,
            context,
            shard_log: Some(log),
            last_batch_by_node,
            ..Self::of_own_store(core, cluster)
        })
    }

    pub(crate) fn close(self) {
        let Location::Shard(number) = self.location else { return };
        *self.cluster.open_shards[usize::from(number)].lock() = None;
        let placement = Placement::Shard(number);
        RemoteQueue::for_each_at(&self.core.catalog, &placement, RemoteQueue::stop_here);
    }

    pub(crate) fn announce(&self, to: NodeId) {
        if let Location::Shard(shard) = self.location {
            let committed = self.last_batch_by_node.get(&to).copied().unwrap_or(0);
            self.cluster
                .sender
                .send(to, Frame::ShardOpened { shard, epoch: self.epoch, committed });
        }
    }

    /// Only a write shows whether another node has taken the shard.
    pub(crate) fn probe_ownership(&self) {
        if let Some(log) = &self.shard_log {
            let mut records = Records::default();
            records.delete(&EntryKind::Progress.key(&[]));
            log.append(&records);
        }
    }

    /// Requeues what the consumers of a node held, since it has gone.
    pub(crate) fn note_departure(&mut self, node: NodeId) {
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
            Request::Entries(prefixes) => {
                self.send_after(self.context.end_of_log(), Outgoing::Entries(caller, prefixes))
            }
            Request::HandOver { .. } | Request::Rpc { .. } => caller.respond(Response::No),
        }
    }

    /// Sends a consumer its next deliveries, if there are any and it is ready for them.
    pub(crate) fn send_deliveries(&mut self, (node, consumer): ConsumerKey) {
        let Some(proxy) = self.proxies.get_mut(&(node, consumer)) else { return };
        let Some(deliveries) = proxy.next_deliveries() else { return };
        let frame = Frame::Deliveries { consumer, deliveries };
        // A message that the log might yet lose would come again, and not as redelivered. Queues of
        // the other types deliver only what is committed.
        if self.shard_log.is_some() && proxy.queue.spec.queue_type() == QueueType::Classic {
            self.send_after(self.context.end_of_log(), Outgoing::Frame(node, frame));
        } else {
            self.cluster.sender.send(node, frame);
        }
    }

    /// Sends what has waited for the log, as far as that has committed.
    pub(crate) fn send_committed(&mut self) {
        let location = self.location;
        let sender = &self.cluster.sender;
        let committed = self.context.log.committed();
        let mut last_batches = BTreeMap::new();
        while let Some((_, next)) =
            self.outgoing.pop_front_if(|(position, _)| *position <= committed)
        {
            match next {
                Outgoing::Committed(node, number) => _ = last_batches.insert(node, number),
                Outgoing::Frame(node, frame) => sender.send(node, frame),
                Outgoing::Response(caller, response) => caller.respond(response),
                Outgoing::Entries(caller, prefixes) => {
                    let entries = self
                        .shard_log
                        .iter()
                        .flat_map(|log| prefixes.iter().flat_map(|it| log.entries(it)));
                    caller.respond(Response::Entries(entries.collect()));
                }
            }
        }
        for (node, number) in last_batches {
            sender.send(node, Frame::Committed { location, epoch: self.epoch, number });
        }
        if let Some((last, _)) =
            self.outgoing.back().filter(|(last, _)| *last > self.notify_requested_at)
        {
            let sender = sender.clone();
            self.notify_requested_at = *last;
            self.context.log.on_commit(
                *last,
                Box::new(move |_| sender.post(DispatcherEvent::Committed(location))),
            );
        }
    }

    /// `messages` has those of each of the batch's runs.
    pub(crate) fn apply<'a>(
        &mut self,
        caller: Caller,
        numbered: NumberedBatch,
        messages: impl Iterator<Item = &'a [WireMessage]>,
    ) {
        let NumberedBatch { number, is_resent, batch: forwarded, .. } = numbered;
        let mut batch = Batch::default();
        for (run, messages) in forwarded.runs.iter().zip(messages) {
            let queues = Queues::new(
                run.queues
                    .iter()
                    .flat_map(|WireId(id)| self.queue(*id))
                    .map(QueueHandle::Local)
                    .collect(),
            );
            let options = EnqueueOptions {
                ignores_length_limit: run.options.ignores_length_limit || is_resent,
                ..run.options
            };
            for WireMessage(message) in messages.iter().filter(|_| !queues.is_empty()) {
                batch.queues.push(&queues, message.clone(), options);
            }
        }
        batch.queues.records = forwarded.records.clone();
        if forwarded.is_durable && self.shard_log.is_some() {
            batch.queues.progress.put(&progress_key(caller.node), &number.to_be_bytes());
        }
        let settlements = forwarded.settlements.iter().filter_map(|it| {
            let proxy = self.proxies.get(&(caller.node, it.consumer))?;
            Some(proxy.settlement(it.serials.clone(), it.outcome))
        });
        batch.queues.settlements = settlements.collect();
        let applied = batch.apply_in(&self.context, &self.core, self.core.now());
        let needs_sync = forwarded.is_durable || !forwarded.settlements.is_empty();
        let position = if needs_sync { applied.last_append } else { Position::default() };
        self.send_after(position, Outgoing::Committed(caller.node, number));
        caller.respond(if applied.was_refused { Response::No } else { Response::Yes });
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

    fn serve_queue(&mut self, caller: Caller, queue: LocalQueue, request: QueueRequest) {
        match request {
            QueueRequest::Count => caller.respond(Response::Counts(queue.count_now())),
            QueueRequest::HasRoom { count, bytes } => {
                caller.respond(if queue.has_room_now(count, bytes) {
                    Response::Yes
                } else {
                    Response::No
                });
            }
            QueueRequest::Purge => match queue.purge_now() {
                Ok((messages, position)) => {
                    let response = Response::Counts(QueueCounts { messages, consumers: 0 });
                    self.send_after(position, Outgoing::Response(caller, response));
                }
                Err(refusal) => caller.respond(Response::Refused(refusal)),
            },
            QueueRequest::Delete(conditions) => {
                let core = self.core.clone();
                self.core.timers.spawn(async move {
                    let queue = QueueHandle::Local(queue);
                    let (outcome, _) =
                        core.edit(|edit| edit.delete_queue(&queue, conditions)).await;
                    caller.respond_once_edits_are_committed(
                        outcome.map_or_else(Response::Refused, Response::Counts),
                    );
                });
            }
            QueueRequest::Peek { from, includes_held } => self.core.timers.spawn(async move {
                let scope = if includes_held { PeekScope::Unsettled } else { PeekScope::Ready };
                let PeekedPage { deliveries, next } = queue.peek(from, scope).await;
                let deliveries = deliveries.into_iter().map(WireDelivery).collect();
                caller.respond(Response::Page(deliveries, next.map(WirePosition)));
            }),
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

    fn send_after(&mut self, position: Position, outgoing: Outgoing) {
        let position = self.outgoing.back().map_or(position, |(last, _)| position.max(*last));
        self.outgoing.push_back((position, outgoing));
    }
}
