//! A link's counts of what it has published. They reach the shared meters once for each batch.

use std::mem;
use std::sync::Arc;

use super::{Link, Routing, Ticket};
use crate::figures::Traffic;
use crate::meter::SharedMeter;
use crate::{Figure, Timestamp};

pub(super) struct Tally {
    /// Of its virtual host, and of its protocol.
    traffic: [Arc<Traffic>; 2],
    /// The meter of the exchange that `counts` are for.
    exchange: Option<Arc<SharedMeter<2>>>,
    counts: Counts,
}

#[derive(Default, PartialEq)]
struct Counts {
    published: u32,
    unroutable: u32,
    returned: u32,
    confirmed: u32,
}

impl Tally {
    pub(super) fn new(traffic: [Arc<Traffic>; 2]) -> Self {
        Self { traffic, exchange: None, counts: Counts::default() }
    }

    /// What is [counted](Self::count) from now on was published to this exchange.
    #[inline]
    pub(super) fn aim(&mut self, exchange: &Arc<SharedMeter<2>>, now: Timestamp) {
        if !self.exchange.as_ref().is_some_and(|it| Arc::ptr_eq(it, exchange)) {
            self.report(0, || now);
            self.exchange = Some(exchange.clone());
        }
    }

    #[inline]
    pub(super) fn has_aimed(&self) -> bool {
        self.exchange.is_some()
    }

    /// Since the last report.
    pub(super) fn has_published(&self) -> bool {
        self.counts.published > 0
    }

    #[inline]
    pub(super) fn count(&mut self, routing: Routing) {
        self.counts.published += 1;
        self.counts.unroutable += u32::from(routing == Routing::Unrouted);
    }

    #[inline]
    pub(super) fn report(&mut self, acknowledged: usize, now: impl FnOnce() -> Timestamp) {
        if self.counts == Counts::default() && acknowledged == 0 {
            return;
        }
        let (Counts { published, unroutable, returned, confirmed }, now) =
            (mem::take(&mut self.counts), now());
        let routed = published - unroutable;
        if let Some(exchange) = self.exchange.as_ref().filter(|_| published > 0) {
            exchange.add(now, [(0, published.into()), (1, routed.into())]);
        }
        self.add(
            now,
            &[
                (Figure::Published, published.into()),
                (Figure::Routed, routed.into()),
                (Figure::Unroutable, unroutable.saturating_sub(returned).into()),
                (Figure::Returned, returned.into()),
                (Figure::Confirmed, confirmed.into()),
                (Figure::Acknowledged, acknowledged as u64),
            ],
        );
    }

    #[inline]
    pub(super) fn add(&self, now: Timestamp, amounts: &[(Figure, u64)]) {
        for meter in &self.traffic {
            meter.add(now, amounts.iter().map(|(figure, amount)| (*figure as usize, *amount)));
        }
    }
}

impl Link {
    /// A [ticket](Self::ticket) behind which a publisher is told that its message is safe.
    #[inline]
    pub fn confirmation(&mut self) -> Ticket {
        self.tally.counts.confirmed += 1;
        self.ticket()
    }

    /// The message that has just found no queue goes back to its publisher.
    pub fn note_return(&mut self) {
        self.tally.counts.returned += 1;
    }
}
