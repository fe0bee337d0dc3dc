//! The handle of a queue that does not run in this node's own store.
//!
//! A replicated queue is remote even on the node that runs its shard, so that no connection has to
//! know when that changes.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrymq_access::TopicAcl;
use ferrymq_broker::Core;
use ferrymq_catalog::Catalog;
use ferrymq_message::{Message, Refusal, RefusalKind};
use ferrymq_queue::{
    AddedConsumer, Cancelled, Collected, ConsumerInfo, ConsumerOptions, ConsumerSlot,
    ConsumerWaker, DeleteConditions, Inbox, LocalQueue, PeekScope, PeekedPage, QueueContext,
    QueueCounts, QueueHandle, QueueIdentity, QueueInfo, QueueOperations, QueuePosition, QueueRules,
    QueueSummary, QueueType, StoredQueue,
};
use ferrymq_store::{Position, Records};
use ferrymq_task::{Pending, ready};
use parking_lot::Mutex;
use slab::Slab;

use crate::calls::Calls;
use crate::members::Members;
use crate::placement::{Location, Placement};
use crate::remote_consumer::{RemoteConsumer, RemoteConsumers};
use crate::wire::{QueueRequest, Request, Response, WireDelivery, WirePosition};

pub(crate) struct RemoteQueue {
    pub placement: Placement,
    identity: Arc<QueueIdentity>,
    calls: Arc<Calls>,
    all_consumers: Arc<RemoteConsumers>,
    /// A copy of [`QueueRules::may_refuse`], which routing reads without a lock.
    may_refuse: AtomicBool,
    rules: Mutex<Arc<QueueRules>>,
    /// The queue itself, while its shard runs here.
    running: Mutex<Option<LocalQueue>>,
    consumers: Mutex<Slab<Arc<Mutex<RemoteConsumer>>>>,
}

impl RemoteQueue {
    pub(crate) fn new(
        identity: QueueIdentity,
        placement: Placement,
        calls: Arc<Calls>,
        all_consumers: Arc<RemoteConsumers>,
    ) -> Self {
        Self {
            placement,
            identity: Arc::new(identity),
            calls,
            all_consumers,
            may_refuse: AtomicBool::new(false),
            rules: Mutex::default(),
            running: Mutex::default(),
            consumers: Mutex::default(),
        }
    }

    pub(crate) fn of(queue: &QueueHandle) -> Option<&Self> {
        (queue.operations() as &dyn Any).downcast_ref()
    }

    /// Visits the remote queues with that placement. No edit runs during a visit, and one that was
    /// under way at the call has ended before the first.
    pub(crate) fn for_each_at(
        catalog: &Catalog,
        placement: &Placement,
        mut visit: impl FnMut(&Self),
    ) {
        for vhost in catalog.vhosts() {
            catalog.for_each_queue(&vhost.name, |queue| {
                if let Some(queue) = Self::of(queue).filter(|it| it.placement == *placement) {
                    visit(queue);
                }
            });
        }
    }

    /// `None` while its node is down.
    pub(crate) fn location(&self) -> Option<Location> {
        self.calls.members.locate(&self.placement)
    }

    /// The queue itself, if this node runs its shard.
    pub(crate) fn running_here(&self) -> Option<LocalQueue> {
        self.running.lock().clone()
    }

    pub(crate) fn start_here(&self, core: &Core, stored: StoredQueue, context: Arc<QueueContext>) {
        let queue = core.new_local_queue(QueueIdentity::clone(&self.identity), stored, context);
        queue.set_rules(self.rules.lock().clone());
        *self.running.lock() = Some(queue);
    }

    /// Drops what the queue has in memory. Its log is closed, and stays as it is.
    pub(crate) fn stop_here(&self) {
        let running = self.running.lock().take();
        if let Some(queue) = running {
            _ = queue.delete(DeleteConditions::default(), &mut Records::default());
        }
    }

    /// The answer is `None` if the queue is down. One that has been deleted refuses nothing.
    pub(crate) fn ask_for_room(
        &self,
        count: u64,
        bytes: u64,
    ) -> impl Future<Output = Option<bool>> + use<> {
        let (calls, placement, queue) =
            (self.calls.clone(), self.placement.clone(), self.identity.id);
        let request =
            move || Request::Queue { queue, request: QueueRequest::HasRoom { count, bytes } };
        async move { Some(!matches!(calls.call_with_retry(&placement, request).await?, Response::No)) }
    }

    pub(crate) fn consumer(&self, slot: ConsumerSlot) -> Arc<Mutex<RemoteConsumer>> {
        self.consumers.lock()[slot.0].clone()
    }

    fn all_own_consumers(&self) -> Vec<Arc<Mutex<RemoteConsumer>>> {
        self.consumers.lock().iter().map(|(_, it)| it.clone()).collect()
    }

    /// `info_of` is given the queue itself, if this node runs its shard.
    fn describe(&self, info_of: fn(&LocalQueue) -> QueueInfo) -> QueueInfo {
        let info = match self.running_here() {
            Some(queue) => info_of(&queue),
            None => QueueInfo::without_stats(&self.identity, &self.rules.lock()),
        };
        let shard = if let Placement::Shard(number) = self.placement { Some(number) } else { None };
        QueueInfo { node: self.calls.owner_name(&self.placement), shard, ..info }
    }

    /// The request is sent when this is first polled.
    fn call(
        &self,
        request: QueueRequest,
    ) -> impl Future<Output = Result<Response, Refusal>> + use<> {
        let calls = self.calls.clone();
        let queue = self.identity.clone();
        let placement = self.placement.clone();
        async move {
            match calls
                .call_for_client(&placement, || Request::Queue { queue: queue.id, request })
                .await?
            {
                Some(Response::Refused(it)) if it.kind == RefusalKind::NotFound => {
                    Err(queue.resource().not_found())
                }
                Some(Response::Refused(refusal)) => Err(refusal),
                // An owner says no if it could not commit what it did.
                Some(Response::No) if matches!(request, QueueRequest::Delete(_)) => {
                    Err(unreachable(&queue, &placement))
                }
                response => response.ok_or_else(|| unreachable(&queue, &placement)),
            }
        }
    }

    fn call_for_counts(&self, request: QueueRequest) -> Pending<Result<QueueCounts, Refusal>> {
        let response = self.call(request);
        Box::pin(async {
            match response.await? {
                Response::Counts(counts) => Ok(counts),
                _ => Err(RefusalKind::Unavailable.because("the queue's node has given no counts")),
            }
        })
    }
}

pub(crate) fn placement_of(queue: &QueueHandle, members: &Members) -> Placement {
    RemoteQueue::of(queue).map_or_else(|| members.own_placement(), |it| it.placement.clone())
}

fn unreachable(queue: &QueueIdentity, placement: &Placement) -> Refusal {
    let queue = queue.resource();
    match placement {
        Placement::Node(node) => RefusalKind::NotFound
            .because(format_args!("home node '{node}' of durable {queue} is down or inaccessible")),
        Placement::Shard(shard) => RefusalKind::Unavailable
            .because(format_args!("shard {shard} of {queue} has no owner that answers")),
    }
}

impl QueueOperations for RemoteQueue {
    fn identity(&self) -> &QueueIdentity {
        &self.identity
    }

    fn set_rules(&self, rules: Arc<QueueRules>) {
        if let Some(queue) = self.running_here() {
            queue.set_rules(rules.clone());
        }
        self.may_refuse.store(rules.may_refuse(), Ordering::Relaxed);
        *self.rules.lock() = rules;
    }

    fn may_refuse(&self) -> bool {
        self.may_refuse.load(Ordering::Relaxed) || self.location().is_none()
    }

    fn is_down(&self) -> bool {
        self.identity.survives_restart() && self.location().is_none()
    }

    fn is_unreachable(&self) -> bool {
        self.identity.survives_restart()
            && self.location().is_none_or(|at| self.calls.is_overloaded(at))
    }

    fn has_room(&self, count: u64, bytes: u64) -> Pending<bool> {
        let answer = self.ask_for_room(count, bytes);
        Box::pin(async { answer.await == Some(true) })
    }

    fn touch(&self) {
        if let Some(location) = self.location() {
            self.calls.notify(
                location,
                Request::Queue { queue: self.identity.id, request: QueueRequest::Count },
            );
        }
    }

    fn count(&self) -> Pending<Result<QueueCounts, Refusal>> {
        self.call_for_counts(QueueRequest::Count)
    }

    fn add_consumer(
        &self,
        waker: ConsumerWaker,
        options: ConsumerOptions,
        first_serial: u64,
    ) -> Result<AddedConsumer, Refusal> {
        let location =
            self.location().ok_or_else(|| unreachable(&self.identity, &self.placement))?;
        let is_get = options.is_get;
        let consumer = RemoteConsumer::new(
            self.identity.clone(),
            location,
            waker,
            options,
            first_serial,
            self.all_consumers.clone(),
        );
        let slot = ConsumerSlot(self.consumers.lock().insert(consumer.clone()));
        let mut consumer = consumer.lock();
        if is_get {
            consumer.attach();
            return Ok(AddedConsumer { slot, attach_result: None });
        }
        Ok(AddedConsumer { slot, attach_result: Some(consumer.attach_and_confirm()) })
    }

    fn collect(&self, slot: ConsumerSlot, limit: usize) -> (Collected, Position) {
        (self.consumer(slot).lock().collect(limit), Position::default())
    }

    fn unacked_messages(&self, slot: ConsumerSlot, serials: Range<u64>) -> Vec<Message> {
        if self.identity.spec.queue_type() == QueueType::Stream {
            return Vec::new();
        }
        self.consumer(slot).lock().unacked_messages(serials)
    }

    fn has_taken_back(&self, slot: ConsumerSlot, serials: Range<u64>) -> bool {
        self.consumer(slot).lock().has_lost(serials)
    }

    fn pause(&self, slot: ConsumerSlot) {
        self.consumer(slot).lock().put_back_and_grant(0);
    }

    /// The queue's owner deletes it if it is abandoned.
    fn cancel(&self, slot: ConsumerSlot) -> Cancelled {
        self.consumer(slot).lock().cancel();
        Cancelled::default()
    }

    fn remove_consumer(&self, slot: ConsumerSlot) -> Cancelled {
        let consumer = self.consumers.lock().remove(slot.0);
        consumer.lock().detach();
        Cancelled::default()
    }

    fn set_topic_acl(&self, inbox: &Arc<Inbox>, acl: Option<Arc<TopicAcl>>) {
        for consumer in self.all_own_consumers() {
            let mut consumer = consumer.lock();
            if consumer.is_topic_subscriber_of(inbox) {
                consumer.set_topic_acl(acl.clone());
            }
        }
    }

    fn peek(&self, from: QueuePosition, scope: PeekScope) -> Pending<PeekedPage> {
        let includes_held = scope == PeekScope::Unsettled;
        let response = self.call(QueueRequest::Peek { from, includes_held });
        Box::pin(async {
            match response.await {
                Ok(Response::Page(deliveries, next)) => PeekedPage {
                    deliveries: deliveries.into_iter().map(|WireDelivery(it)| it).collect(),
                    next: next.map(|WirePosition(it)| it),
                },
                _ => PeekedPage::default(),
            }
        })
    }

    fn purge(&self) -> Pending<Result<(u64, Position), Refusal>> {
        if let Err(refusal) = self.identity.refuse_if_stream("queue.purge") {
            return ready(Err(refusal));
        }
        let counts = self.call_for_counts(QueueRequest::Purge);
        Box::pin(async { Ok((counts.await?.messages, Position::default())) })
    }

    /// Only the node that runs a queue can tell whether conditions hold.
    fn delete(
        &self,
        conditions: DeleteConditions,
        _: &mut Records,
    ) -> Result<QueueCounts, Refusal> {
        let Some(running) = self.running_here() else {
            if conditions != DeleteConditions::default() {
                return Err(unreachable(&self.identity, &self.placement));
            }
            return Ok(QueueCounts::default());
        };
        let mut records = Records::default();
        let counts = running.delete(conditions, &mut records)?;
        running.context().log.append(&records);
        Ok(counts)
    }

    fn delete_at_owner(
        &self,
        conditions: DeleteConditions,
    ) -> Option<Pending<Result<QueueCounts, Refusal>>> {
        self.location().map(|_| self.call_for_counts(QueueRequest::Delete(conditions)))
    }

    fn info(&self) -> QueueInfo {
        self.describe(LocalQueue::info)
    }

    fn info_without_reading(&self) -> QueueInfo {
        self.describe(LocalQueue::info_without_reading)
    }

    fn summary(&self) -> Option<QueueSummary> {
        self.running_here()?.summary()
    }

    fn has_demand(&self) -> Option<bool> {
        self.running_here()?.has_demand()
    }

    fn consumers(&self) -> Vec<ConsumerInfo> {
        let rules = self.rules.lock().clone();
        self.all_own_consumers().iter().map(|it| it.lock().info(&rules)).collect()
    }
}
