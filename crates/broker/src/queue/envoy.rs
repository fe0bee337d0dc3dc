//! A consumer that stands in its queue for a [proxy](super::proxy) on some node.
//!
//! It sends one share at a time, and collects the next when the proxy has dealt with that. So to the
//! queue it is like any connection that is slow to collect. It always acknowledges, and its proxy
//! does so for a client that does not: what is on its way when the client leaves goes back.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Wake, Waker};

use super::state::Contents;
use super::stream::Reader;
use super::{Bell, ConsumerSpec, Outcome, QueueHandle, Seat, Settlement, Supply, Terms};
use crate::access::ReadFilter;
use crate::cluster::Share;
use crate::{Broker, ConsumerId, Inbox, Refusal, RefusalKind, Table};

pub(crate) struct Envoy {
    pub queue: QueueHandle,
    /// In a stream: the offset that its terms came to.
    pub start: Option<u64>,
    seat: Seat,
    inbox: Arc<Inbox>,
    waker: Waker,
    /// How many shares it has sent, and how many of them the proxy has dealt with.
    sent: u64,
    taken: u64,
    allowance: usize,
    has_ended: bool,
}

struct Ring<F>(F);

impl<F: Fn()> Wake for Ring<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn decode_filter(filter: Option<&[u8]>) -> Result<Option<Arc<ReadFilter>>, Refusal> {
    let filter = filter.map(ReadFilter::decode).transpose();
    Ok(filter.map_err(|it| RefusalKind::SyntaxError.because(it))?.map(Arc::new))
}

impl Envoy {
    /// `ring` is called when there may be a [next share](Self::next_share).
    pub(crate) fn seat(
        queue: QueueHandle,
        mut spec: ConsumerSpec,
        is_get: bool,
        arguments: &[u8],
        filter: Option<&[u8]>,
        broker: &Broker,
        ring: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, Refusal> {
        if !spec.acknowledges {
            (spec.acknowledges, spec.prefetch, spec.is_patient) = (true, 0, true);
        }
        let arguments =
            Table::parse(arguments).map_err(|it| RefusalKind::SyntaxError.because(it))?;
        let mut terms = match is_get {
            true => Terms::get(&queue, spec)?,
            false => Terms::subscription(&queue, &[], spec, arguments, broker)?,
        };
        terms.filter = decode_filter(filter)?;
        terms.label.is_envoy = true;
        terms.max_unacked_size = broker.settings.max_unacked_size;
        let start = queue.inspect(|queue| match (&queue.contents, &terms.reading) {
            (Contents::Stream(stream), Some((start, _))) => {
                Reader::new(stream, *start, None, None).start()
            }
            _ => None,
        });
        let inbox = Arc::<Inbox>::default();
        let bell = Bell { inbox: inbox.clone(), consumer: ConsumerId::from(0) };
        let (seat, waker) = (queue.add_consumer(bell, terms, 0)?, Arc::new(Ring(ring)).into());
        Ok(Self {
            queue,
            start,
            seat,
            inbox,
            waker,
            sent: 0,
            taken: 0,
            allowance: usize::MAX,
            has_ended: false,
        })
    }

    /// What ends a consumer that has no seat.
    pub(crate) fn last_share() -> Share {
        Share { deliveries: Vec::new(), first_serial: 0, ready: 0, supply: Supply::Ended }
    }

    pub(crate) fn next_share(&mut self) -> Option<Share> {
        if self.sent > self.taken || self.has_ended {
            return None;
        }
        while self.inbox.poll(&self.waker, true) == Ok(true) {
            self.inbox.next_ready();
        }
        let (collected, _) = self.queue.collect(self.seat, self.allowance);
        self.has_ended = collected.supply != Supply::Open;
        (self.has_ended || !collected.deliveries.is_empty()).then(|| {
            self.sent += 1;
            let super::Collected { deliveries, first_serial, ready, supply, .. } = collected;
            Share { deliveries, first_serial, ready, supply }
        })
    }

    pub(crate) fn allow(&mut self, taken: u64, allowance: usize, put_back: Range<u64>) {
        (self.taken, self.allowance) = (taken, allowance);
        self.inbox.set_stalled(false);
        if allowance == 0 {
            self.pause();
        }
        self.put_back(put_back);
    }

    /// A filter that cannot be read ends the consumer's supply.
    pub(crate) fn restrict(&self, filter: Option<&[u8]>) {
        match decode_filter(filter) {
            Ok(filter) => self.queue.restrict(&self.inbox, filter),
            Err(_) => _ = self.queue.cancel(self.seat),
        }
    }

    pub(crate) fn stall(&self) {
        self.inbox.set_stalled(true);
    }

    /// Its node is gone. Other consumers have long overtaken the share that waits for it, so that is
    /// made to count as delivered, and comes back with the flag that explains its lateness.
    pub(crate) fn strand(&self) {
        self.queue.collect(self.seat, self.allowance);
        self.pause();
    }

    fn pause(&self) {
        self.queue.pause(self.seat);
    }

    pub(crate) fn settlement(&self, serials: Range<u64>, outcome: Outcome) -> Settlement<'_> {
        Settlement { queue: &self.queue, seat: self.seat, serials, outcome }
    }

    /// Returns whether the queue is now to be auto-deleted.
    pub(crate) fn leave(&self, unseen: u64, for_good: bool) -> bool {
        self.pause();
        self.put_back(unseen..u64::MAX);
        if for_good { self.queue.release(self.seat).0 } else { self.queue.cancel(self.seat).0 }
    }

    pub(crate) fn retired(self) -> Self {
        Self { has_ended: true, ..self }
    }

    fn put_back(&self, serials: Range<u64>) {
        if !serials.is_empty() {
            self.queue
                .run(|queue, effects| queue.settle(self.seat, serials, Outcome::PutBack, effects));
        }
    }
}
