//! A consumer that stands in its queue for a remote consumer on some node.
//!
//! It sends one frame of deliveries at a time, and collects the next when that has been dealt with.
//! So to the queue it is like any connection that is slow to collect. It always acknowledges, and the
//! remote consumer does so for a client that does not: what is on its way when the client leaves
//! goes back.

use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use ferrymq_access::TopicAcl;
use ferrymq_broker::Core;
use ferrymq_message::{Refusal, RefusalKind, Table};
use ferrymq_queue::{
    Collected, ConsumerId, ConsumerOptions, ConsumerSlot, ConsumerSpec, ConsumerStatus,
    ConsumerWaker, Inbox, LocalQueue, Outcome, QueueHandle, QueueOperations, Settlement,
};

use crate::wire::{AttachRequest, Deliveries, WireDelivery};

pub(crate) struct ProxyConsumer {
    pub queue: LocalQueue,
    /// In a stream: the offset at which it starts.
    pub start: Option<u64>,
    slot: ConsumerSlot,
    inbox: Arc<Inbox>,
    waker: Waker,
    /// How many frames it has sent, and how many of them have been dealt with.
    sent: u64,
    taken: u64,
    credit: usize,
    has_ended: bool,
}

fn decode_acl(acl: Option<&[u8]>) -> Result<Option<Arc<TopicAcl>>, Refusal> {
    let acl = acl.map(TopicAcl::decode).transpose();
    Ok(acl.map_err(|it| RefusalKind::SyntaxError.because(it))?.map(Arc::new))
}

impl ProxyConsumer {
    /// `waker` is woken when there may be [more deliveries](Self::next_deliveries).
    pub(crate) fn attach(
        queue: LocalQueue,
        request: AttachRequest,
        core: &Core,
        waker: Waker,
    ) -> Result<Self, Refusal> {
        let mut spec = request.spec;
        if !spec.acknowledges {
            spec = ConsumerSpec { acknowledges: true, prefetch: 0, has_no_timeout: true, ..spec };
        }
        let arguments =
            Table::parse(&request.arguments).map_err(|it| RefusalKind::SyntaxError.because(it))?;
        let mut options = if request.is_get {
            ConsumerOptions::get(&queue, spec)?
        } else {
            ConsumerOptions::consume(
                &queue,
                &[],
                spec,
                arguments,
                core.now(),
                core.limits().nesting,
            )?
        };
        options.acl = decode_acl(request.acl.as_deref())?;
        options.metadata.is_proxy = true;
        options.max_unacked_size = core.settings.max_unacked_size;
        let start = queue.start_offset(&options);
        let inbox = Arc::<Inbox>::default();
        let consumer = ConsumerWaker { inbox: inbox.clone(), consumer: ConsumerId::from(0) };
        let slot = queue.add_consumer(consumer, options, 0)?.slot;
        Ok(Self {
            queue,
            start,
            slot,
            inbox,
            waker,
            sent: 0,
            taken: 0,
            credit: usize::MAX,
            has_ended: false,
        })
    }

    pub(crate) fn next_deliveries(&mut self) -> Option<Deliveries> {
        if self.sent > self.taken || self.has_ended {
            return None;
        }
        while self.inbox.poll_with_deliveries(&self.waker) == Ok(true) {
            self.inbox.next_ready();
        }
        let (Collected { deliveries, first_serial, ready, status, .. }, _) =
            self.queue.collect(self.slot, self.credit);
        self.has_ended = status != ConsumerStatus::Active;
        if deliveries.is_empty() && !self.has_ended {
            return None;
        }
        self.sent += 1;
        let deliveries = deliveries.into_vec().into_iter().map(WireDelivery).collect();
        Some(Deliveries { deliveries, first_serial, ready, status, taken: Vec::new() })
    }

    pub(crate) fn grant(&mut self, taken: u64, credit: usize, put_back: Range<u64>) {
        self.taken = taken;
        self.credit = credit;
        self.inbox.set_stalled(false);
        if credit == 0 {
            self.queue.pause(self.slot);
        }
        self.queue.put_back(self.slot, put_back);
    }

    /// An ACL that cannot be read ends the consumer's deliveries.
    pub(crate) fn set_topic_acl(&self, acl: Option<&[u8]>) {
        match decode_acl(acl) {
            Ok(acl) => self.queue.set_topic_acl(&self.inbox, acl),
            Err(_) => _ = self.queue.cancel(self.slot),
        }
    }

    pub(crate) fn stall(&self) {
        self.inbox.set_stalled(true);
    }

    /// The consumer's node is gone. Other consumers have long overtaken the messages that wait for
    /// it, so those are made to count as delivered, and come back with the flag that explains their
    /// lateness.
    pub(crate) fn mark_waiting_as_delivered(&self) {
        self.queue.collect(self.slot, self.credit);
        self.queue.pause(self.slot);
    }

    pub(crate) fn settlement(&self, serials: Range<u64>, outcome: Outcome) -> Settlement {
        Settlement {
            queue: QueueHandle::Local(self.queue.clone()),
            slot: self.slot,
            serials,
            outcome,
        }
    }

    /// The serials from `next_proxy_serial` on go back. Returns the queue if it is now to be
    /// auto-deleted.
    pub(crate) fn cancel(&mut self, next_proxy_serial: u64) -> Option<LocalQueue> {
        self.stop(next_proxy_serial);
        self.queue.cancel(self.slot).should_auto_delete.then(|| self.queue.clone())
    }

    /// As [`cancel`](Self::cancel), and requeues what the consumer holds.
    pub(crate) fn detach(mut self, next_proxy_serial: u64) -> Option<LocalQueue> {
        self.stop(next_proxy_serial);
        self.queue.remove_consumer(self.slot).should_auto_delete.then_some(self.queue)
    }

    fn stop(&mut self, next_proxy_serial: u64) {
        self.has_ended = true;
        self.queue.pause(self.slot);
        self.queue.put_back(self.slot, next_proxy_serial..u64::MAX);
    }
}
