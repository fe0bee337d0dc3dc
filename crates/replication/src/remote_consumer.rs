//! A consumer of a queue that runs elsewhere: what its proxy there has sent, and which of that its
//! client has not acknowledged.
//!
//! It numbers deliveries itself, so its client notices nothing when the queue's shard moves. What
//! the client holds then has gone back to the queue, and settling it does nothing. A strict
//! settlement of it fails.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use ferrymq_access::TopicAcl;
use ferrymq_broker::MAX_WAIT;
use ferrymq_message::{Message, Qos, Refusal, Value};
use ferrymq_queue::{
    BOOKKEEPING_WEIGHT, Collected, ConsumerInfo, ConsumerMetadata, ConsumerOptions, ConsumerSpec,
    ConsumerStatus, ConsumerWaker, Delivery, DeliveryList, Inbox, MAX_BUFFER_WEIGHT, OFFSET,
    Outcome, QueueIdentity, QueueRules, QueueType, Stat, Unacked,
};
use ferrymq_task::Pending;
use futures_channel::oneshot;
use parking_lot::Mutex;

use crate::calls::{Calls, OpenCall};
use crate::placement::Location;
use crate::taken::fingerprint;
use crate::wire::{
    AttachRequest, Deliveries, ForwardedBatch, Request, Response, Taken, WireDelivery, WireId,
};

/// A new proxy may send so many messages again before its shard has heard that they are taken.
const MAX_RECENT_QOS2: usize = 1024;

fn unacked_weight(delivery: &Delivery) -> usize {
    delivery.message.weight() + BOOKKEEPING_WEIGHT
}

/// This node's remote consumers, by the numbers that their proxies know them under.
pub(crate) struct RemoteConsumers {
    calls: Arc<Calls>,
    attached: Mutex<BTreeMap<u64, AttachedConsumer>>,
    last_number: AtomicU64,
}

struct AttachedConsumer {
    location: Location,
    consumer: Weak<Mutex<RemoteConsumer>>,
}

impl RemoteConsumers {
    pub(crate) fn new(calls: Arc<Calls>) -> Self {
        Self { calls, attached: Mutex::default(), last_number: AtomicU64::new(0) }
    }

    pub(crate) fn deliver(&self, number: u64, deliveries: Deliveries) {
        let found = self.attached.lock().get(&number).and_then(|it| it.consumer.upgrade());
        if let Some(consumer) = found {
            let mut consumer = consumer.lock();
            if consumer.number == number {
                consumer.take_deliveries(deliveries);
            }
        }
    }

    /// The location has a new epoch, or with none, is gone.
    pub(crate) fn reattach(&self, location: Location, epoch: Option<u64>) {
        let attached = self.attached.lock();
        let there = attached.values().filter(|it| it.location == location);
        let there: Vec<_> = there.filter_map(|it| it.consumer.upgrade()).collect();
        drop(attached);
        for consumer in there {
            let mut consumer = consumer.lock();
            if epoch.is_none() {
                consumer.lose_proxy();
                consumer.end();
            } else if consumer.epoch != epoch {
                consumer.lose_proxy();
                if consumer.status == ConsumerStatus::Active {
                    consumer.attach();
                }
            }
        }
    }
}

pub(crate) struct RemoteConsumer {
    this: Weak<Mutex<Self>>,
    registry: Arc<RemoteConsumers>,
    queue: Arc<QueueIdentity>,
    waker: ConsumerWaker,
    spec: ConsumerSpec,
    metadata: ConsumerMetadata,
    acl: Option<Arc<TopicAcl>>,
    is_get: bool,
    location: Location,
    /// The consumer's number, and the epoch in which it was attached, if it has been.
    number: u64,
    epoch: Option<u64>,
    /// Its first request for a proxy, whose answer counts however late it comes.
    attach_call: Option<OpenCall>,
    /// The deliveries that the proxy has sent, and that are not yet collected. The first has the
    /// serial `next_proxy_serial` there.
    arrived: VecDeque<Delivery>,
    next_proxy_serial: u64,
    ready: u64,
    status: ConsumerStatus,
    /// How many frames of deliveries have arrived, and what the proxy was last told of those and of its room.
    frames: u64,
    last_credit_sent: (u64, usize),
    /// Each delivery comes with its serial at the proxy. Those whose serial here is below
    /// `first_serial_of_proxy` came from an earlier proxy, and cannot be settled.
    unacked: Unacked<(u64, Delivery)>,
    first_serial_of_proxy: u64,
    /// As for any consumer, since only this node knows what the whole connection holds.
    unacked_weight: usize,
    max_unacked_size: usize,
    is_over_unacked_limit: bool,
    next_serial: u64,
    /// The last QoS 2 messages that have moved into their session. If the shard moves
    /// before that is committed, the session's entry is sent again but the settlement cannot be, and
    /// the queue offers them once more.
    recent_qos2: VecDeque<u64>,
    /// In a stream: where to go on after a move.
    next_offset: Option<u64>,
}

impl RemoteConsumer {
    pub(crate) fn new(
        queue: Arc<QueueIdentity>,
        location: Location,
        waker: ConsumerWaker,
        options: ConsumerOptions,
        first_serial: u64,
        registry: Arc<RemoteConsumers>,
    ) -> Arc<Mutex<Self>> {
        Arc::new_cyclic(|this| {
            Mutex::new(Self {
                this: this.clone(),
                registry,
                queue,
                waker,
                spec: options.spec,
                metadata: options.metadata,
                acl: options.acl,
                is_get: options.is_get,
                location,
                number: 0,
                epoch: None,
                attach_call: None,
                arrived: VecDeque::new(),
                next_proxy_serial: 0,
                ready: 0,
                status: ConsumerStatus::Active,
                frames: 0,
                last_credit_sent: (0, usize::MAX),
                unacked: Unacked::default(),
                first_serial_of_proxy: 0,
                unacked_weight: 0,
                max_unacked_size: options.max_unacked_size,
                is_over_unacked_limit: false,
                next_serial: first_serial,
                recent_qos2: VecDeque::new(),
                next_offset: None,
            })
        })
    }

    /// Asks the queue's owner for a proxy. A refusal ends the consumer's deliveries.
    pub(crate) fn attach(&mut self) {
        let request = self.register();
        let epoch = self.registry.calls.notify(self.location, request);
        self.note_request_sent(epoch);
    }

    /// As [`attach`](Self::attach), and gives the refusal too. With no answer the consumer is
    /// attached by the shard's next owner, or its deliveries end.
    pub(crate) fn attach_and_confirm(&mut self) -> Pending<Result<(), Refusal>> {
        let request = self.register();
        let this = self.this.clone();
        let (sender, refusal) = oneshot::channel();
        let on_response = move |response| match (response, this.upgrade()) {
            (Some(Response::Attached { offset }), Some(consumer)) => {
                // A stream's next owner would take "next" to mean a later message.
                let mut consumer = consumer.lock();
                consumer.next_offset = consumer.next_offset.or(offset);
            }
            (Some(Response::Refused(refusal)), Some(consumer)) => {
                _ = sender.send(refusal);
                consumer.lock().end();
            }
            _ => {}
        };
        let call = self.registry.calls.call_with_callback(self.location, request, on_response);
        self.note_request_sent(call.epoch);
        self.attach_call = Some(call);
        let timers = self.registry.calls.timers.clone();
        Box::pin(async move {
            match timers.timeout(MAX_WAIT, refusal).await {
                Some(Ok(refusal)) => Err(refusal),
                _ => Ok(()),
            }
        })
    }

    /// The consumer gets nothing more, and may still settle what it holds.
    pub(crate) fn cancel(&mut self) {
        self.stop();
        self.registry.calls.notify(
            self.location,
            Request::Cancel { consumer: self.number, next_proxy_serial: self.next_proxy_serial },
        );
    }

    pub(crate) fn detach(&mut self) {
        self.stop();
        self.registry.calls.notify(
            self.location,
            Request::Detach { consumer: self.number, next_proxy_serial: self.next_proxy_serial },
        );
        // The proxy requeues the unacked deliveries, so this only forgets them here.
        self.settle(0..u64::MAX, Outcome::Requeue, false, &mut ForwardedBatch::default());
        self.registry.attached.lock().remove(&self.number);
    }

    pub(crate) fn collect(&mut self, limit: usize) -> Collected {
        let first_serial = self.next_serial;
        let mut deliveries = Vec::new();
        let mut batch = ForwardedBatch::default();
        while let Some(delivery) = self.arrived.pop_front_if(|_| deliveries.len() < limit) {
            let is_repeat = delivery.redelivered
                && !self.recent_qos2.is_empty()
                && self.recent_qos2.contains(&fingerprint(&delivery));
            if self.spec.acknowledges && !is_repeat {
                self.unacked_weight += unacked_weight(&delivery);
                self.waker.inbox.unacked.fetch_add(unacked_weight(&delivery), Ordering::Relaxed);
                self.unacked.push(
                    first_serial + deliveries.len() as u64,
                    (self.next_proxy_serial, delivery.clone()),
                );
            } else {
                batch.settle(self.number, self.next_proxy_serial, Outcome::Acknowledge);
                batch.taken.extend(is_repeat.then(|| Taken {
                    queue: WireId(self.queue.id),
                    consumer: self.number,
                    fingerprint: fingerprint(&delivery),
                }));
            }
            self.next_proxy_serial += 1;
            deliveries.extend((!is_repeat).then_some(delivery));
        }
        if !batch.settlements.is_empty() {
            self.registry.calls.forward([(self.location, batch)]);
        }
        let count = deliveries.len() as u64;
        self.next_serial += count;
        self.is_over_unacked_limit = self.unacked_weight > MAX_BUFFER_WEIGHT
            && self.waker.inbox.unacked.load(Ordering::Relaxed) > self.max_unacked_size;
        let credit = match limit {
            _ if self.is_over_unacked_limit => 0,
            usize::MAX => limit,
            _ => limit - deliveries.len(),
        };
        if self.queue.spec.queue_type() == QueueType::Stream {
            // No other consumer is kept from what waits here.
            self.next_offset = deliveries.last().map(|it| it.seq + 1).or(self.next_offset);
            self.grant(credit);
        } else {
            self.put_back_and_grant(credit);
        }
        let status = if self.arrived.is_empty() { self.status } else { ConsumerStatus::Active };
        let stat = self.spec.delivery_stat(self.is_get);
        let other = match count {
            0 => (Stat::FetchedNothing, (self.is_get && status == ConsumerStatus::Ended).into()),
            _ => (Stat::Redelivered, deliveries.iter().filter(|it| it.redelivered).count() as u64),
        };
        let counted = Some((self.registry.calls.timers.now(), [(stat, count), other]));
        Collected {
            deliveries: DeliveryList::Own(deliveries),
            first_serial,
            ready: self.ready,
            status,
            counted,
        }
    }

    /// Adds to `batch` the settlement of those of `serials` that it holds. Returns how many that is.
    pub(crate) fn settle(
        &mut self,
        serials: Range<u64>,
        outcome: Outcome,
        is_strict: bool,
        batch: &mut ForwardedBatch,
    ) -> usize {
        let mut count = 0;
        let mut weight = 0;
        self.unacked.remove(serials, |serial, (there, delivery)| {
            count += 1;
            weight += unacked_weight(&delivery);
            let has_proxy = serial >= self.first_serial_of_proxy;
            if has_proxy {
                batch.settle(self.number, there, outcome);
            }
            // A strict settlement fails with its whole batch.
            let is_once = self.spec.is_topic_subscriber
                && delivery.message.qos() == Qos::ExactlyOnce
                && !is_strict;
            if is_once && outcome == Outcome::Acknowledge {
                let (consumer, fingerprint) =
                    (if has_proxy { self.number } else { 0 }, fingerprint(&delivery));
                batch.taken.push(Taken { queue: WireId(self.queue.id), consumer, fingerprint });
                self.recent_qos2.push_front(fingerprint);
                self.recent_qos2.truncate(MAX_RECENT_QOS2);
            }
        });
        self.unacked_weight -= weight;
        self.waker.inbox.unacked.fetch_sub(weight, Ordering::Relaxed);
        if mem::take(&mut self.is_over_unacked_limit) {
            self.waker.inbox.mark_ready(self.waker.consumer);
        }
        count
    }

    pub(crate) fn is_topic_subscriber_of(&self, inbox: &Arc<Inbox>) -> bool {
        self.spec.is_topic_subscriber && Arc::ptr_eq(&self.waker.inbox, inbox)
    }

    /// What has arrived under the old ACL goes back.
    pub(crate) fn set_topic_acl(&mut self, acl: Option<Arc<TopicAcl>>) {
        if acl == self.acl {
            return;
        }
        let encoded = acl.as_ref().map(|it| it.encode());
        self.registry
            .calls
            .notify(self.location, Request::SetTopicAcl { consumer: self.number, acl: encoded });
        self.acl = acl;
        if !self.arrived.is_empty() {
            self.put_back_and_grant(self.last_credit_sent.1);
        }
    }

    pub(crate) fn location(&self) -> Location {
        self.location
    }

    /// Whether one of those deliveries came from an earlier proxy, and so will come again.
    pub(crate) fn has_lost(&self, serials: Range<u64>) -> bool {
        let earlier = serials.start..serials.end.min(self.first_serial_of_proxy);
        self.are_deliveries_stored()
            && !earlier.is_empty()
            && self.unacked.range(earlier).next().is_some()
    }

    /// The epoch in which its deliveries can be settled, if they would otherwise come again.
    pub(crate) fn epoch_of_stored_deliveries(&self) -> Option<u64> {
        self.epoch.filter(|_| self.are_deliveries_stored())
    }

    /// A stream goes on behind its last delivery, and a transient queue ends with its node.
    fn are_deliveries_stored(&self) -> bool {
        self.queue.survives_restart() && self.queue.spec.queue_type() != QueueType::Stream
    }

    pub(crate) fn unacked_messages(&self, serials: Range<u64>) -> Vec<Message> {
        self.unacked.range(serials).map(|(_, it)| it.message.clone()).collect()
    }

    pub(crate) fn put_back_and_grant(&mut self, credit: usize) {
        let put_back = self.next_proxy_serial..self.next_proxy_serial + self.arrived.len() as u64;
        self.next_proxy_serial = put_back.end;
        self.arrived = VecDeque::new();
        self.send_credit(credit, put_back);
    }

    pub(crate) fn info(&self, rules: &QueueRules) -> ConsumerInfo {
        ConsumerInfo {
            vhost: self.queue.vhost.clone(),
            queue: self.queue.name.clone(),
            connection: self.metadata.connection,
            tag: self.metadata.tag.clone(),
            spec: self.spec,
            arguments: self.metadata.arguments.clone(),
            is_active: !self.is_get && self.status == ConsumerStatus::Active,
            is_standby: false,
            unacked: self.unacked.len(),
            timeout: rules.timeout_of(self.spec.is_timed(), self.metadata.arguments.as_table()),
        }
    }

    fn grant(&mut self, credit: usize) {
        if self.arrived.is_empty() {
            self.send_credit(credit, 0..0);
        }
    }

    fn send_credit(&mut self, credit: usize, put_back: Range<u64>) {
        let consumer = self.number;
        let frames = self.frames;
        let is_news =
            mem::replace(&mut self.last_credit_sent, (frames, credit)) != self.last_credit_sent;
        if (is_news && self.status == ConsumerStatus::Active) || !put_back.is_empty() {
            self.registry
                .calls
                .notify(self.location, Request::Credit { consumer, frames, credit, put_back });
        }
    }

    fn take_deliveries(&mut self, sent: Deliveries) {
        if self.status != ConsumerStatus::Active {
            return;
        }
        if !sent.deliveries.is_empty() {
            self.next_proxy_serial = sent.first_serial;
            self.arrived = sent.deliveries.into_iter().map(|WireDelivery(it)| it).collect();
        }
        sent.taken.into_iter().for_each(|it| self.recent_qos2.push_front(it));
        self.ready = sent.ready;
        self.status = sent.status;
        self.frames += 1;
        if self.waker.inbox.is_stalled() {
            self.registry.calls.notify(self.location, Request::Stall { consumer: self.number });
        }
        self.waker.inbox.mark_ready(self.waker.consumer);
    }

    /// Takes a new number, and returns the request for a proxy under it.
    fn register(&mut self) -> Request {
        self.number = self.registry.last_number.fetch_add(1, Ordering::Relaxed) + 1;
        self.registry.attached.lock().insert(
            self.number,
            AttachedConsumer { location: self.location, consumer: self.this.clone() },
        );
        let mut arguments = self.metadata.arguments.clone();
        if let Some(offset) = self.next_offset {
            arguments = arguments.as_table().filter(|name| name != OFFSET.as_bytes());
            arguments.push(OFFSET, Value::Integer(offset.cast_signed()));
        }
        let options = AttachRequest {
            spec: self.spec,
            is_get: self.is_get,
            arguments: arguments.as_table().as_bytes().to_vec(),
            acl: self.acl.as_ref().map(|it| it.encode()),
        };
        Request::Attach { consumer: self.number, queue: self.queue.id, options }
    }

    /// `None` if there was no owner to send it to. A shard will have one, but a node will not.
    fn note_request_sent(&mut self, epoch: Option<u64>) {
        self.epoch = epoch;
        if epoch.is_none() && matches!(self.location, Location::Node(_)) {
            self.end();
        }
    }

    fn lose_proxy(&mut self) {
        self.registry.attached.lock().remove(&self.number);
        if self.queue.spec.queue_type() == QueueType::Stream {
            self.next_offset = self.arrived.front().map(|it| it.seq).or(self.next_offset);
        }
        self.arrived = VecDeque::new();
        self.next_proxy_serial = 0;
        self.first_serial_of_proxy = self.next_serial;
        self.frames = 0;
        self.last_credit_sent = (0, usize::MAX);
    }

    fn stop(&mut self) {
        self.arrived = VecDeque::new();
        self.status = ConsumerStatus::Ended;
    }

    fn end(&mut self) {
        if self.status == ConsumerStatus::Active {
            self.status = ConsumerStatus::Ended;
            self.waker.inbox.mark_ready(self.waker.consumer);
        }
    }
}
