//! The operations of a queue that runs here. Each is done when its method returns.

use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrymq_access::TopicAcl;
use ferrymq_message::{Message, Refusal, RefusalKind, Value};
use ferrymq_store::{Id, Position, Records};
use ferrymq_task::{Pending, ready};

use crate::collected::Collected;
use crate::consumer::Consumer;
use crate::consumer_options::ConsumerOptions;
use crate::consumer_ref::{ConsumerSlot, ConsumerWaker};
use crate::dead_letter::DeadLetters;
use crate::delivery::{Outcome, QueueCounts, QueuePosition};
use crate::discards::Discard;
use crate::inbox::Inbox;
use crate::info::{ConsumerInfo, QueueInfo, QueueSummary};
use crate::lane_id::lane_id;
use crate::local::{DeadLetterMove, LocalQueue, QueueContext};
use crate::measure::SizeScan;
use crate::operations::{AddedConsumer, Cancelled, PeekScope, PeekedPage, QueueOperations};
use crate::page::PeekSource;
use crate::queue_type::QueueType;
use crate::rules::QueueRules;
use crate::spec::{DeleteConditions, QueueIdentity};
use crate::state::{Contents, EVERY_SERIAL, QueueState};
use crate::stream::reader::{OFFSET, Reader, ReaderOptions};

impl QueueOperations for LocalQueue {
    fn identity(&self) -> &QueueIdentity {
        self
    }

    /// What the rules then demand is left to a timer, since dead-lettering needs the catalogue.
    fn set_rules(&self, rules: Arc<QueueRules>) {
        let now = self.context().timers.uptime();
        let mut locked = self.lock();
        self.0.may_refuse.store(rules.may_refuse(), Ordering::Relaxed);
        if locked.queue.set_rules(rules, now) {
            self.wake_at(now.into(), &mut locked);
        }
    }

    #[inline]
    fn may_refuse(&self) -> bool {
        self.0.may_refuse.load(Ordering::Relaxed)
    }

    fn is_unreachable(&self) -> bool {
        false
    }

    fn has_room(&self, count: u64, bytes: u64) -> Pending<bool> {
        ready(self.has_room_now(count, bytes))
    }

    fn touch(&self) {
        self.count_now();
    }

    fn count(&self) -> Pending<Result<QueueCounts, Refusal>> {
        ready(Ok(self.count_now()))
    }

    fn add_consumer(
        &self,
        waker: ConsumerWaker,
        options: ConsumerOptions,
        first_serial: u64,
    ) -> Result<AddedConsumer, Refusal> {
        let (slot, _) = self.run(|queue, effects| {
            let is_taken = queue.consumers.is_exclusive()
                || (options.spec.exclusive && queue.consumers.registered() > 0);
            if queue.is_deleted {
                Err(self.resource().not_found())
            } else if is_taken && !options.is_get {
                Err(RefusalKind::AccessRefused
                    .because(format_args!("{} in exclusive use", self.resource())))
            } else {
                Ok(queue.add_consumer(&self.spec, waker, options, first_serial, effects.uptime))
            }
        });
        Ok(AddedConsumer { slot: slot?, attach_result: None })
    }

    fn collect(&self, slot: ConsumerSlot, limit: usize) -> (Collected, Position) {
        let (mut collected, position) =
            self.run(|queue, effects| queue.collect(slot, limit, effects));
        let deliveries = &mut collected.deliveries;
        match self.0.kind {
            QueueType::Classic => {}
            QueueType::Quorum => {
                for delivery in deliveries.make_own().iter_mut().filter(|it| it.requeues > 0) {
                    let count = Value::Integer(delivery.requeues.into());
                    delivery.message = delivery.message.with_header("x-delivery-count", count);
                }
            }
            QueueType::Stream => {
                for delivery in deliveries.make_own() {
                    let offset = Value::Integer(delivery.seq.cast_signed());
                    delivery.message = delivery.message.with_header(OFFSET, offset);
                }
            }
        }
        (collected, position)
    }

    fn unacked_messages(&self, slot: ConsumerSlot, serials: Range<u64>) -> Vec<Message> {
        if self.0.kind == QueueType::Stream {
            return Vec::new();
        }
        let locked = self.lock();
        locked.queue.consumers.get(slot).unacked(serials).map(|it| it.message.clone()).collect()
    }

    fn pause(&self, slot: ConsumerSlot) {
        self.lock().queue.consumers.update(slot, Consumer::pause);
    }

    fn cancel(&self, slot: ConsumerSlot) -> Cancelled {
        let (should_auto_delete, position) = self.run(|queue, effects| {
            queue.cancel(slot, effects.uptime);
            self.spec.auto_delete && queue.has_lost_all_consumers()
        });
        Cancelled { should_auto_delete, position }
    }

    fn remove_consumer(&self, slot: ConsumerSlot) -> Cancelled {
        let (should_auto_delete, position) = self.run(|queue, effects| {
            queue.cancel(slot, effects.uptime);
            queue.settle(slot, EVERY_SERIAL, Outcome::Requeue, effects);
            queue.consumers.remove(slot);
            self.spec.auto_delete && queue.has_lost_all_consumers()
        });
        Cancelled { should_auto_delete, position }
    }

    fn set_topic_acl(&self, inbox: &Arc<Inbox>, acl: Option<Arc<TopicAcl>>) {
        let ((), deferred) = self.run_locked(self.lock(), |queue, _| {
            let slots = queue.consumers.iter().filter_map(|(slot, it)| {
                (it.spec.is_topic_subscriber && Arc::ptr_eq(&it.waker.inbox, inbox)).then_some(slot)
            });
            for slot in slots.collect::<Vec<_>>() {
                queue.set_topic_acl(slot, acl.clone());
            }
        });
        deferred.execute_later(&self.context().timers);
    }

    fn peek(&self, from: QueuePosition, scope: PeekScope) -> Pending<PeekedPage> {
        match self.inspect(|queue| queue.page_from(from, scope)) {
            PeekSource::InMemory(page) => ready(page),
            PeekSource::OnDisk(request) => {
                let lane = lane_id(self.id, request.priority);
                let page =
                    self.context().read(lane, request.span.stored.clone(), request.max_bytes);
                let local = self.clone();
                Box::pin(async move {
                    let Some(page) = page.await else { return PeekedPage::default() };
                    local.inspect(|queue| queue.peek_page(&request, page, from, scope))
                })
            }
        }
    }

    fn purge(&self) -> Pending<Result<(u64, Position), Refusal>> {
        ready(self.purge_now())
    }

    fn delete(
        &self,
        conditions: DeleteConditions,
        records: &mut Records,
    ) -> Result<QueueCounts, Refusal> {
        let mut locked = self.lock();
        let queue = &locked.queue;
        let counts = queue.counts();
        let messages = counts.messages + queue.waiting_dead_letters() + queue.delayed().messages;
        let has_expired =
            queue.expires_at().is_some_and(|end| end <= self.context().timers.uptime());
        let refuse = |why| {
            RefusalKind::PreconditionFailed.because(format_args!("{} {why}", self.resource()))
        };
        if queue.is_deleted {
            return Err(self.resource().not_found());
        } else if conditions.if_unused && counts.consumers > 0 {
            return Err(refuse("in use"));
        } else if conditions.if_expired && !has_expired {
            return Err(refuse("used again"));
        } else if conditions.if_empty && messages > 0 {
            return Err(refuse("not empty"));
        }
        locked.timers = None;
        let ((), deferred) = self.run_locked(locked, |queue, effects| {
            if conditions.if_expired {
                effects.count_discards(Discard::QueueExpired, messages);
            }
            queue.delete(effects);
            effects.move_records_to(records);
        });
        deferred.execute_later(&self.context().timers);
        Ok(counts)
    }

    fn delete_at_owner(
        &self,
        _: DeleteConditions,
    ) -> Option<Pending<Result<QueueCounts, Refusal>>> {
        None
    }

    fn info(&self) -> QueueInfo {
        let QueueContext { timers, scan_rounds, .. } = &**self.context();
        let (info, needs_size_scan) =
            self.inspect(|queue| (queue.info(self, timers.now()), queue.needs_size_scan()));
        if needs_size_scan && let Some(size_scan) = scan_rounds.lock().admit(timers.uptime()) {
            // A timer starts the read, since the caller may have the catalogue locked.
            let queue = self.clone();
            timers.after(Duration::ZERO, move || queue.measure(size_scan)).detach();
        }
        info
    }

    fn info_without_reading(&self) -> QueueInfo {
        self.inspect(|queue| queue.info(self, self.context().timers.now()))
    }

    fn summary(&self) -> Option<QueueSummary> {
        Some(self.inspect(|queue| queue.summary(self.context().timers.now())))
    }

    fn has_demand(&self) -> Option<bool> {
        Some(self.inspect(|queue| queue.has_demand(self.context().timers.now())))
    }

    fn consumers(&self) -> Vec<ConsumerInfo> {
        self.inspect(|queue| queue.consumer_infos(self))
    }
}

/// What only a queue that runs here can do, or can answer at once.
impl LocalQueue {
    pub fn has_room_now(&self, count: u64, bytes: u64) -> bool {
        self.inspect(|queue| queue.has_room(count, bytes))
    }

    pub fn count_now(&self) -> QueueCounts {
        let queue = &mut self.lock().queue;
        queue.last_used = self.context().timers.uptime();
        queue.counts()
    }

    pub fn purge_now(&self) -> Result<(u64, Position), Refusal> {
        self.refuse_if_stream("queue.purge")?;
        Ok(self.run(QueueState::purge))
    }

    /// Returns deliveries to their positions, as if they had not been made.
    pub fn put_back(&self, slot: ConsumerSlot, serials: Range<u64>) {
        if !serials.is_empty() {
            self.run(|queue, effects| queue.settle(slot, serials, Outcome::PutBack, effects));
        }
    }

    /// Rejects deliveries, and leaves their move to a batch of the caller's.
    /// It does nothing in a queue that has no dead-letter exchange.
    pub fn reject_for_batch(
        &self,
        slot: ConsumerSlot,
        serials: Range<u64>,
    ) -> Option<DeadLetterMove> {
        let (letters, _) = self.run(|queue, effects| {
            queue.rules.dead_letter_route.as_ref()?;
            queue.settle(slot, serials, Outcome::Reject, effects);
            let dead_letters = DeadLetters::new(mem::take(&mut effects.dead_letters));
            Some(DeadLetterMove { queue: self.clone(), rules: queue.rules.clone(), dead_letters })
        });
        letters
    }

    /// The offset at which a consumer of a stream would start now, if that is known without a read.
    pub fn start_offset(&self, options: &ConsumerOptions) -> Option<u64> {
        self.inspect(|queue| match (&queue.contents, &options.reader) {
            (Contents::Stream(stream), Some(reader)) => {
                let unfiltered = ReaderOptions { start: reader.start, filter: None };
                Reader::new(stream, unfiltered, None).start()
            }
            _ => None,
        })
    }

    /// For each lane, where its undelivered messages start.
    pub fn first_undelivered_by_lane(&self) -> Vec<(Id, u64)> {
        self.inspect(|queue| queue.first_undelivered_by_lane(self.id))
    }

    /// About how much has to be read to measure the queue.
    pub fn unmeasured_bytes(&self) -> u64 {
        self.inspect(QueueState::unmeasured_bytes)
    }

    pub fn has_byte_limit(&self) -> bool {
        self.inspect(|queue| queue.rules.max_bytes.is_some())
    }

    pub fn measure(&self, size_scan: Arc<SizeScan>) {
        self.run(|queue, _| {
            if !queue.is_deleted
                && let Some(backlog) = queue.backlog()
            {
                backlog.measure(size_scan);
            }
        });
    }
}
