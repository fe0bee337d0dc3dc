//! Consuming: a gateway's consumers, collecting their messages, and settling them.

use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering;

use ferrymq_access::Right;
use ferrymq_catalog::DIRECT_REPLY_TO;
use ferrymq_message::{Refusal, RefusalKind, Table};
use ferrymq_queue::{
    AddedConsumer, Cancelled, Collected, ConsumerId, ConsumerOptions, ConsumerSpec, ConsumerStatus,
    ConsumerWaker, Outcome, Peek, PeekScope, QueueHandle, QueueSpec,
};
use ferrymq_task::Pending;
use hashbrown::HashSet;

use crate::batch::Applied;
use crate::gateway::Gateway;
use crate::gateway::settlements::AttachedConsumer;

/// The answer of a queue on another node to a new consumer.
type AttachResult = Option<Pending<Result<(), Refusal>>>;

impl Gateway {
    /// Starts a consumer. The inbox names it whenever it has something to [collect](Self::collect).
    pub async fn consume(
        &mut self,
        queue: &str,
        tag: &[u8],
        spec: ConsumerSpec,
        arguments: Table<'_>,
    ) -> Result<ConsumerId, Refusal> {
        self.finish_earlier_work().await;
        self.load_queue(queue).await?;
        self.prefetch(|it| _ = it.consumable_queue(queue, spec)).await;
        let (consumer, attach_result) = self.start_consuming(queue, tag, spec, arguments)?;
        if let Some(attach_result) = attach_result {
            attach_result.await.inspect_err(|_| self.close_consumer(consumer))?;
        }
        Ok(consumer)
    }

    /// As [`consume`](Self::consume), for a caller that need not wait for the queue's answer.
    /// A refusal then shows as the end of the consumer's deliveries.
    pub(crate) fn start_consuming(
        &mut self,
        queue: &str,
        tag: &[u8],
        spec: ConsumerSpec,
        arguments: Table,
    ) -> Result<(ConsumerId, AttachResult), Refusal> {
        let queue = self.consumable_queue(queue, spec)?;
        let core = self.core();
        let mut options = ConsumerOptions::consume(
            &queue,
            tag,
            spec,
            arguments,
            core.now(),
            core.limits().nesting,
        )?;
        // An exclusive queue is this gateway's alone, so routing has checked all that it holds.
        if spec.is_topic_subscriber && queue.owner.is_none() {
            options.acl = self.subscription_acl(&queue);
        }
        self.attach_consumer(queue, options)
    }

    /// A consumer that ends with one message, or with none if the queue is empty.
    pub async fn get(&mut self, queue: &str, spec: ConsumerSpec) -> Result<ConsumerId, Refusal> {
        self.finish_earlier_work().await;
        self.load_queue(queue).await?;
        let queue = self.with_permissions(|it| it.authorize_unfiltered(queue)).await?;
        if spec.acknowledges && self.is_over_unacked_limit() {
            return Err(RefusalKind::PreconditionFailed.because(self.describe_unacked_limit()));
        }
        let options = ConsumerOptions::get(&queue, spec)?;
        let (consumer, _) = self.attach_consumer(queue, options)?;
        Ok(consumer)
    }

    /// A consumer of direct replies, and their address on the default exchange. The address is
    /// the secret, so this takes no permission.
    pub async fn consume_replies(
        &mut self,
        tag: &[u8],
        channel: u16,
    ) -> Result<(ConsumerId, String), Refusal> {
        let address = format!("{DIRECT_REPLY_TO}.{}", self.core().ids.unique_name());
        let spec = QueueSpec { exclusive: true, auto_delete: true, ..QueueSpec::default() };
        let queue = self.topology(|it| Ok::<_, Refusal>(it.create_queue(&address, spec))).await?;
        let spec = ConsumerSpec { channel, ..ConsumerSpec::default() };
        let core = self.core();
        let options = ConsumerOptions::consume(
            &queue,
            tag,
            spec,
            Table::default(),
            core.now(),
            core.limits().nesting,
        )?;
        let (consumer, _) = self.attach_consumer(queue, options)?;
        Ok((consumer, address))
    }

    /// Takes up to `limit` of the consumer's messages. After a full `limit` it is given nothing
    /// until [`resume_consumers`](Self::resume_consumers), which is how several consumers share one
    /// window.
    pub fn collect(&mut self, consumer: ConsumerId, limit: usize) -> Collected {
        let Some(attached) = self.consumers.get(&consumer) else {
            return Collected { status: ConsumerStatus::Ended, ..Collected::default() };
        };
        let (collected, position) = attached.queue.operations().collect(attached.slot, limit);
        self.tickets.note_append(position);
        if let Some((now, amounts)) = &collected.counted {
            self.stats.meters.count_delivered(*now, attached, amounts);
        }
        if self.is_over_unacked_limit()
            && let Some(connection) = &self.stats.meters.connection
            && !mem::replace(&mut self.has_logged_unacked_limit, true)
        {
            tracing::warn!(peer = %connection.address(), "a consumer is sent nothing more for now: {}", self.describe_unacked_limit());
        }
        if collected.deliveries.len() == limit {
            let awaiting = self.awaiting_credit.get_or_insert_default();
            let line = if limit == 0 { &mut awaiting.unserved } else { &mut awaiting.served };
            line.push(consumer);
        }
        self.next_serial =
            self.next_serial.max(collected.first_serial + collected.deliveries.len() as u64);
        collected
    }

    /// Whether the gateway's consumers hold so much that they are given no more until they settle
    /// some.
    pub fn is_over_unacked_limit(&self) -> bool {
        self.inbox.unacked.load(Ordering::Relaxed) > self.requester.core.settings.max_unacked_size
    }

    fn describe_unacked_limit(&self) -> String {
        let limit = self.requester.core.settings.max_unacked_size;
        format!(
            "the connection holds over {limit} bytes unacknowledged; acknowledge some, or raise max_unacked_size"
        )
    }

    /// A window has opened. Marks as ready the consumers that wait for that, in turn.
    pub fn resume_consumers(&mut self) {
        let Some(awaiting) = self.awaiting_credit.take() else { return };
        let mut seen = HashSet::new();
        for consumer in awaiting.unserved.into_iter().chain(awaiting.served) {
            if seen.insert(consumer) {
                self.inbox.mark_ready(consumer);
            }
        }
    }

    /// Adds a settlement to the batch. Serials that the consumer does not hold are passed over.
    #[inline]
    pub fn settle(&mut self, consumer: ConsumerId, serials: Range<u64>, outcome: Outcome) {
        self.settlements.push(consumer, serials, outcome);
    }

    /// Call this just before a settlement whose client asks for a receipt. If the settlement is
    /// lost on its way to another node, the gateway closes and no later ticket is safe.
    pub fn make_settlements_strict(&mut self) {
        self.batch().has_strict_settlements = true;
    }

    /// All that is in the batch takes effect together or not at all, as a transaction does.
    pub(crate) fn make_atomic(&mut self) {
        self.make_settlements_strict();
        self.batch().is_atomic = true;
    }

    pub(crate) fn is_atomic(&self) -> bool {
        self.batch.as_ref().is_some_and(|it| it.is_atomic)
    }

    /// The consumer is given nothing more. It keeps what it holds until it is
    /// [closed](Self::close_consumer).
    pub fn cancel(&mut self, consumer: ConsumerId) {
        self.flush();
        if let Some(AttachedConsumer { queue, slot, .. }) = self.consumers.get(&consumer) {
            let queue = queue.clone();
            let Cancelled { should_auto_delete, position } = queue.operations().cancel(*slot);
            self.tickets.note_append(position);
            if should_auto_delete {
                self.edit_in_order(move |edit| edit.delete_unused_queue(&queue));
            }
        }
    }

    /// Ends a consumer, and requeues what it holds.
    pub fn close_consumer(&mut self, consumer: ConsumerId) {
        self.flush();
        let Some(AttachedConsumer { queue, slot, .. }) = self.consumers.remove(&consumer) else {
            return;
        };
        if self.tickets.unfinished().is_some() {
            // The consumer's earlier settlements are still to come, and need its slot.
            queue.operations().pause(slot);
            let core = self.requester.core.clone();
            self.run_in_order(async move {
                let Cancelled { should_auto_delete, position } =
                    queue.operations().remove_consumer(slot);
                if should_auto_delete {
                    core.edit(|edit| edit.delete_unused_queue(&queue)).await;
                }
                Applied { last_append: position, ..Applied::default() }
            });
            return;
        }
        let Cancelled { should_auto_delete, position } = queue.operations().remove_consumer(slot);
        self.tickets.note_append(position);
        if should_auto_delete {
            self.edit_in_order(move |edit| edit.delete_unused_queue(&queue));
        }
    }

    /// [Closes](Self::close_consumer) several consumers. It pauses all first, so that requeued
    /// messages go to none of them.
    pub fn close_consumers(&mut self, mut consumers: Vec<ConsumerId>) {
        self.flush();
        consumers.sort_unstable();
        for attached in consumers.iter().filter_map(|it| self.consumers.get(it)) {
            attached.queue.operations().pause(attached.slot);
        }
        for consumer in consumers {
            self.close_consumer(consumer);
        }
    }

    pub fn peek(&mut self, queue: &str, scope: PeekScope) -> Result<Peek, Refusal> {
        Ok(Peek::new(self.authorize_unfiltered(queue)?, scope, self.core().limits().nesting))
    }

    /// Purges a queue, and returns how many messages were ready. A [ticket](Self::ticket) covers
    /// this.
    pub async fn purge(&mut self, queue: &str) -> Result<u64, Refusal> {
        self.finish_earlier_work().await;
        self.load_queue(queue).await?;
        let queue = self.with_permissions(|it| it.authorize_unfiltered(queue)).await?;
        let (purged, position) = queue.operations().purge().await?;
        self.tickets.depend_on(position);
        Ok(purged)
    }

    /// The queues that the gateway's consumers are on, each once.
    pub(crate) fn consumed_queues(&self) -> impl Iterator<Item = &QueueHandle> {
        let mut seen = HashSet::new();
        self.consumers.values().map(|it| &it.queue).filter(move |queue| seen.insert(queue.id))
    }

    fn consumable_queue(&mut self, name: &str, spec: ConsumerSpec) -> Result<QueueHandle, Refusal> {
        if spec.is_topic_subscriber {
            self.readable_queue(name)
        } else {
            self.authorize_unfiltered(name)
        }
    }

    pub(crate) fn readable_queue(&mut self, name: &str) -> Result<QueueHandle, Refusal> {
        self.flush();
        let definitions = self.requester.core.catalog.read();
        let vhost = definitions.vhost(&self.requester.vhost)?;
        self.requester.authorize_queue(vhost, Right::Read, name)?;
        self.requester.check_owner(vhost.queue(name)?).cloned()
    }

    fn authorize_unfiltered(&mut self, name: &str) -> Result<QueueHandle, Refusal> {
        let queue = self.readable_queue(name)?;
        let definitions = self.requester.core.catalog.read();
        definitions
            .vhost(&self.requester.vhost)?
            .authorize_unfiltered_read(self.requester.topic_subject(), &queue)?;
        Ok(queue)
    }

    fn attach_consumer(
        &mut self,
        queue: QueueHandle,
        mut options: ConsumerOptions,
    ) -> Result<(ConsumerId, AttachResult), Refusal> {
        let max = self.core().limits().consumers;
        if self.consumers.len() >= max {
            return Err(RefusalKind::PreconditionFailed.because(format_args!(
                "a connection may have {max} consumers and unacknowledged gets"
            )));
        }
        self.consumers_made += 1;
        let consumer = ConsumerId::from(self.consumers_made);
        let ConsumerSpec { is_topic_subscriber, channel, .. } = options.spec;
        options.metadata.connection = self.connection().map(|it| it.serial());
        options.max_unacked_size = self.requester.core.settings.max_unacked_size;
        let AddedConsumer { slot, attach_result } = queue.operations().add_consumer(
            ConsumerWaker { inbox: self.inbox.clone(), consumer },
            options,
            self.next_serial,
        )?;
        self.consumers.insert(consumer, AttachedConsumer { queue: queue.clone(), slot, channel });
        self.recheck(&queue, is_topic_subscriber).inspect_err(|_| self.close_consumer(consumer))?;
        self.end_expiry_hold(&queue);
        Ok((consumer, attach_result))
    }

    /// A recheck that came between a consumer's checks and its attachment has not seen it.
    fn recheck(&self, queue: &QueueHandle, is_topic_subscriber: bool) -> Result<(), Refusal> {
        let catalog = &self.requester.core.catalog;
        if catalog.permissions_generation() == self.permissions_generation {
            return Ok(());
        }
        if is_topic_subscriber {
            self.refresh_acl(&queue.name);
        }
        catalog.read().vhost(&queue.vhost)?.authorize_consumer(
            self.requester.topic_subject(),
            queue,
            is_topic_subscriber,
        )
    }
}
