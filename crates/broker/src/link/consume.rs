//! Consuming: a link's consumers, collecting their messages, and settling them.

use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering;

use ferrymq_store::Position;
use hashbrown::HashSet;

use super::Link;
use crate::access::Right;
use crate::queue::{Bell, Conditions, QueueHandle, Seat, Terms};

use crate::{
    Collected, ConsumerSpec, Outcome, Peek, QueueSpec, Refusal, RefusalKind, Supply, Table,
};

/// The pseudo-queue of RabbitMQ's direct reply-to. Reply addresses start with it.
pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// Unique in its link, and never used again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId(u64);

/// For a protocol whose clients know their consumers by number. One that the link never made is harmless.
impl From<u64> for ConsumerId {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl From<ConsumerId> for u64 {
    fn from(consumer: ConsumerId) -> Self {
        consumer.0
    }
}

pub(super) struct Seated {
    pub queue: QueueHandle,
    pub seat: Seat,
}

pub(super) struct Settled {
    pub consumer: ConsumerId,
    pub serials: Range<u64>,
    pub outcome: Outcome,
}

/// Settlements in order. Those in a row of one consumer become one.
#[derive(Default)]
pub(super) struct Settlements(Vec<Settled>);

impl Settlements {
    #[inline]
    pub(super) fn push(&mut self, consumer: ConsumerId, serials: Range<u64>, outcome: Outcome) {
        match self.0.last_mut() {
            Some(last)
                if (last.consumer, last.serials.end, last.outcome)
                    == (consumer, serials.start, outcome) =>
            {
                last.serials.end = serials.end;
            }
            _ => self.0.push(Settled { consumer, serials, outcome }),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Settled> {
        self.0.iter()
    }

    pub(super) fn into_iter(self) -> impl Iterator<Item = Settled> {
        self.0.into_iter()
    }
}

impl Link {
    /// The inbox names the consumer whenever it has something to [collect](Self::collect).
    pub fn consume(
        &mut self,
        queue: &str,
        tag: &[u8],
        spec: ConsumerSpec,
        arguments: Table,
    ) -> Result<ConsumerId, Refusal> {
        let queue = match spec.is_subscription {
            true => self.readable_queue(queue)?,
            false => self.wholly_readable_queue(queue)?,
        };
        let mut terms = Terms::subscription(&queue, tag, spec, arguments, self.broker())?;
        terms.filter = spec.is_subscription.then(|| self.subscription_filter(&queue)).flatten();
        self.seat(queue, terms)
    }

    /// A consumer whose supply ends with one message, or with none if the queue is empty.
    pub fn get(&mut self, queue: &str, spec: ConsumerSpec) -> Result<ConsumerId, Refusal> {
        let queue = self.wholly_readable_queue(queue)?;
        if spec.acknowledges && self.is_overdrawn() {
            return Err(RefusalKind::PreconditionFailed.because(self.overdraft()));
        }
        let terms = Terms::get(&queue, spec)?;
        self.seat(queue, terms)
    }

    /// A consumer of direct replies, and their address on the default exchange. The address is
    /// the secret, so this takes no permission.
    pub fn consume_replies(
        &mut self,
        tag: &[u8],
        channel: u16,
    ) -> Result<(ConsumerId, String), Refusal> {
        let address = format!("{DIRECT_REPLY_TO}.{}", self.broker().unique_name());
        let spec = QueueSpec { exclusive: true, auto_delete: true, ..QueueSpec::default() };
        let queue = self.topology(|topology| topology.create_queue(&address, spec));
        let terms = Terms::subscription(
            &queue,
            tag,
            ConsumerSpec { channel, ..ConsumerSpec::default() },
            Table::default(),
            self.broker(),
        )?;
        Ok((self.seat(queue, terms)?, address))
    }

    /// Takes up to `limit` of the consumer's messages. After a full `limit` it is dealt nothing
    /// until [`feed_starved`](Self::feed_starved), which is how several consumers share one window.
    pub fn collect(&mut self, consumer: ConsumerId, limit: usize) -> Collected {
        let Some(Seated { queue, seat }) = self.consumers.get(&consumer) else {
            return Collected { supply: Supply::Ended, ..Collected::default() };
        };
        let (collected, position) = queue.collect(*seat, limit);
        self.commits.note_settled(position);
        collected.counted.iter().for_each(|(now, amounts)| self.tally.add(*now, amounts));
        if self.is_overdrawn()
            && let Some(member) = &self.member
            && !mem::replace(&mut self.has_logged_overdraft, true)
        {
            tracing::warn!(peer = %member.peer.address, "a consumer is sent nothing more for now: {}", self.overdraft());
        }
        if collected.deliveries.len() == limit {
            self.starved[usize::from(limit > 0)].push(consumer);
        }
        self.next_serial =
            self.next_serial.max(collected.first_serial + collected.deliveries.len() as u64);
        collected
    }

    /// Whether its consumers hold so much that they are dealt no more until they settle some.
    pub fn is_overdrawn(&self) -> bool {
        self.inbox.unsettled.load(Ordering::Relaxed) > self.actor.broker.settings.max_unacked_size
    }

    fn overdraft(&self) -> String {
        let limit = self.actor.broker.settings.max_unacked_size;
        format!(
            "the connection holds over {limit} bytes unacknowledged; acknowledge some, or raise max_unacked_size"
        )
    }

    /// A window has opened. Has the inbox name the consumers that wait for that, in turn.
    pub fn feed_starved(&mut self) {
        let mut seen = HashSet::new();
        let starved = self.starved.iter_mut().flat_map(|starved| starved.drain(..));
        starved
            .filter(|consumer| seen.insert(*consumer))
            .for_each(|consumer| self.inbox.ring(consumer));
    }

    /// Adds a settlement to the batch. Serials that the consumer does not hold are passed over.
    #[inline]
    pub fn settle(&mut self, consumer: ConsumerId, serials: Range<u64>, outcome: Outcome) {
        self.settlements.push(consumer, serials, outcome);
    }

    /// Stops the consumer's supply. It keeps what it holds until it is [released](Self::release).
    pub fn cancel(&mut self, consumer: ConsumerId) {
        self.flush();
        if let Some(Seated { queue, seat }) = self.consumers.get(&consumer) {
            self.after_leaving(&queue.clone(), queue.cancel(*seat));
        }
    }

    /// Ends a consumer, and requeues what it holds.
    pub fn release(&mut self, consumer: ConsumerId) {
        self.flush();
        if let Some(Seated { queue, seat }) = self.consumers.remove(&consumer) {
            self.after_leaving(&queue, queue.release(seat));
        }
    }

    /// As [`release`](Self::release), but none is dealt what another gives back.
    pub fn release_all(&mut self, mut consumers: Vec<ConsumerId>) {
        self.flush();
        consumers.sort_unstable();
        consumers
            .iter()
            .filter_map(|it| self.consumers.get(it))
            .for_each(|it| it.queue.pause(it.seat));
        consumers.into_iter().for_each(|consumer| self.release(consumer));
    }

    pub fn peek(&mut self, queue: &str) -> Result<Peek, Refusal> {
        Ok(Peek::new(self.wholly_readable_queue(queue)?, self.broker().limits().nesting))
    }

    /// Returns how many messages were ready. A [ticket](Self::ticket) covers this.
    pub fn purge(&mut self, queue: &str) -> Result<u64, Refusal> {
        let (purged, position) = self.wholly_readable_queue(queue)?.purge()?;
        self.commits.depend_on(position);
        Ok(purged)
    }

    /// Each once.
    pub(crate) fn consumed_queues(&self) -> impl Iterator<Item = &QueueHandle> {
        let mut seen = HashSet::new();
        self.consumers.values().map(|it| &it.queue).filter(move |queue| seen.insert(queue.id))
    }

    fn after_leaving(&mut self, queue: &QueueHandle, (is_abandoned, position): (bool, Position)) {
        self.commits.note_settled(position);
        if is_abandoned {
            // A new consumer may have come since the last one left, and then the queue stays.
            let if_unused = Conditions { if_unused: true, ..Conditions::default() };
            self.depend_on_edits(
                self.actor.broker.edit(|edit| edit.delete_abandoned_queue(queue, if_unused)).1,
            );
        }
    }

    fn readable_queue(&mut self, name: &str) -> Result<QueueHandle, Refusal> {
        self.flush();
        let definitions = self.actor.broker.catalog.read();
        let vhost = definitions.vhost(&self.actor.vhost)?;
        vhost.allow_queue(&self.actor.principal, Right::Read, name)?;
        self.actor.unlocked(vhost.queue(name)?).cloned()
    }

    fn wholly_readable_queue(&mut self, name: &str) -> Result<QueueHandle, Refusal> {
        let queue = self.readable_queue(name)?;
        let definitions = self.actor.broker.catalog.read();
        definitions.vhost(&self.actor.vhost)?.allow_unfiltered(self.actor.caller(), &queue)?;
        Ok(queue)
    }

    fn seat(&mut self, queue: QueueHandle, mut terms: Terms) -> Result<ConsumerId, Refusal> {
        let max = self.broker().limits().consumers;
        if self.consumers.len() >= max {
            return Err(RefusalKind::PreconditionFailed.because(format_args!(
                "a connection may have {max} consumers and unacknowledged gets"
            )));
        }
        self.consumers_made += 1;
        let (consumer, is_subscription) =
            (ConsumerId(self.consumers_made), terms.spec.is_subscription);
        terms.label.member = self.member.clone();
        terms.max_unacked_size = self.actor.broker.settings.max_unacked_size;
        let seat = queue.add_consumer(
            Bell { inbox: self.inbox.clone(), consumer },
            terms,
            self.next_serial,
        )?;
        self.consumers.insert(consumer, Seated { queue: queue.clone(), seat });
        self.recheck(&queue, is_subscription).inspect_err(|_| self.release(consumer))?;
        self.end_expiry_hold(&queue);
        Ok(consumer)
    }

    /// A review that came between a consumer's checks and its seating has not seen it.
    fn recheck(&self, queue: &QueueHandle, is_subscription: bool) -> Result<(), Refusal> {
        let catalog = &self.actor.broker.catalog;
        if catalog.permissions_generation() == self.permissions_generation {
            return Ok(());
        }
        if is_subscription {
            self.refresh_filter(&queue.name);
        }
        catalog.read().vhost(&queue.vhost)?.allow_consumer(
            self.actor.caller(),
            queue,
            is_subscription,
        )
    }
}
