//! A link's counts of what it has published. They reach the shared meters once for each batch.

use std::mem;
use std::sync::Arc;

use super::routes::Route;
use super::{Actor, Link, Routing, Ticket};
use crate::figures::Traffic;
use crate::meter::SharedMeter;
use crate::refusal::Resource;
use crate::{Discard, Figure, TOPIC_EXCHANGE, Timestamp};

pub(super) struct Tally {
    /// Of its virtual host, and of its protocol.
    traffic: [Arc<Traffic>; 2],
    /// The meter of the exchange that `counts` are for.
    exchange: Option<Arc<SharedMeter<2>>>,
    counts: Counts,
    /// Where the first of the unroutable messages was going, if dropping them is a loss.
    unroutable_to: Option<Box<str>>,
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
        Self { traffic, exchange: None, counts: Counts::default(), unroutable_to: None }
    }

    /// What is [counted](Self::count) from now on was published to this exchange.
    #[inline]
    pub(super) fn aim(&mut self, actor: &Actor, exchange: &Arc<SharedMeter<2>>, now: Timestamp) {
        if !self.exchange.as_ref().is_some_and(|it| Arc::ptr_eq(it, exchange)) {
            self.report(actor, 0, || now);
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

    /// A message on this route has found no queue. A topic with no subscriber loses nothing.
    pub(super) fn note_unroutable(&mut self, actor: &Actor, route: &Route) {
        let exchange = &*route.exchange;
        let is_topic =
            exchange == TOPIC_EXCHANGE || exchange == actor.broker.settings.mqtt_exchange;
        let has_dropped = self.counts.unroutable > self.counts.returned;
        if !is_topic && !has_dropped {
            let place = match exchange {
                "" => Resource::queue(&actor.vhost, &route.key),
                exchange => Resource::exchange(&actor.vhost, exchange),
            };
            self.unroutable_to = Some(place.to_string().into());
        }
    }

    #[inline]
    pub(super) fn report(
        &mut self,
        actor: &Actor,
        acknowledged: usize,
        now: impl FnOnce() -> Timestamp,
    ) {
        if self.counts == Counts::default() && acknowledged == 0 {
            return;
        }
        let (Counts { published, unroutable, returned, confirmed }, now) =
            (mem::take(&mut self.counts), now());
        let dropped = unroutable.saturating_sub(returned).into();
        if let Some(place) = self.unroutable_to.take() {
            actor.broker.shard.discards.note(Discard::Unroutable, dropped, place);
        }
        let routed = published - unroutable;
        if let Some(exchange) = self.exchange.as_ref().filter(|_| published > 0) {
            exchange.add(now, [(0, published.into()), (1, routed.into())]);
        }
        self.add(
            now,
            &[
                (Figure::Published, published.into()),
                (Figure::Routed, routed.into()),
                (Figure::Unroutable, dropped),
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

    /// The message that has just found no queue is published again, and counts only then.
    pub fn note_retry(&mut self) {
        self.tally.counts.published -= 1;
        self.tally.counts.unroutable -= 1;
    }
}
