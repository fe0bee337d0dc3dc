//! A gateway's counts of what it has published. They reach the shared meters once for each batch.

use std::mem;
use std::sync::Arc;

use ferrymq_catalog::TOPIC_EXCHANGE;
use ferrymq_message::{Resource, Timestamp};
use ferrymq_queue::{Discard, ExchangeMeter, Stat, Traffic};

use crate::gateway::requester::Requester;
use crate::gateway::routes::Route;

pub(super) struct GatewayStats {
    /// The meters of the gateway's virtual host and of its protocol.
    pub traffic: [Arc<Traffic>; 2],
    /// The meter of the exchange that `counts` are for.
    exchange: Option<Arc<ExchangeMeter>>,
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
    /// These are answered too, but were refused, or are not yet known to be accepted.
    unconfirmed: u32,
}

impl GatewayStats {
    pub(super) fn new(traffic: [Arc<Traffic>; 2]) -> Self {
        Self { traffic, exchange: None, counts: Counts::default(), unroutable_to: None }
    }

    /// What is [counted](Self::count_published) from now on was published to this exchange.
    #[inline]
    pub(super) fn select_exchange(
        &mut self,
        requester: &Requester,
        exchange: &Arc<ExchangeMeter>,
        now: Timestamp,
    ) {
        if !self.exchange.as_ref().is_some_and(|it| Arc::ptr_eq(it, exchange)) {
            self.report(requester, 0, || now);
            self.exchange = Some(exchange.clone());
        }
    }

    #[inline]
    pub(super) fn has_exchange(&self) -> bool {
        self.exchange.is_some()
    }

    /// Whether anything has been published since the last report.
    pub(super) fn has_published(&self) -> bool {
        self.counts.published > 0
    }

    #[inline]
    pub(super) fn count_published(&mut self) {
        self.counts.published += 1;
    }

    #[inline]
    pub(super) fn count_confirmed(&mut self) {
        self.counts.confirmed += 1;
    }

    pub(super) fn count_unconfirmed(&mut self) {
        self.counts.unconfirmed += 1;
    }

    pub(super) fn count_returned(&mut self) {
        self.counts.returned += 1;
    }

    /// Takes back the count of the last message, which found no queue.
    pub(super) fn uncount_unroutable(&mut self) {
        self.counts.published -= 1;
        self.counts.unroutable -= 1;
    }

    /// A message on this route has found no queue. A topic with no subscriber loses nothing.
    pub(super) fn count_unroutable(&mut self, requester: &Requester, route: &Route) {
        let exchange = &*route.exchange;
        let is_topic =
            exchange == TOPIC_EXCHANGE || exchange == requester.core.settings.mqtt_exchange;
        let has_dropped = self.counts.unroutable > self.counts.returned;
        if !is_topic && !has_dropped {
            let place = match exchange {
                "" => Resource::queue(&requester.vhost, &route.key),
                exchange => Resource::exchange(&requester.vhost, exchange),
            };
            self.unroutable_to = Some(place.to_string().into());
        }
        self.counts.unroutable += 1;
    }

    #[inline]
    pub(super) fn report(
        &mut self,
        requester: &Requester,
        acknowledged: usize,
        now: impl FnOnce() -> Timestamp,
    ) {
        if self.counts == Counts::default() && acknowledged == 0 {
            return;
        }
        let Counts { published, unroutable, returned, confirmed, unconfirmed } =
            mem::take(&mut self.counts);
        let now = now();
        let dropped = unroutable.saturating_sub(returned).into();
        if let Some(place) = self.unroutable_to.take() {
            requester.core.context.discards.note(Discard::Unroutable, dropped, place);
        }
        let routed = published - unroutable;
        if let Some(exchange) = self.exchange.as_ref().filter(|_| published > 0) {
            exchange.add(now, published.into(), routed.into());
        }
        self.add(
            now,
            &[
                (Stat::Published, published.into()),
                (Stat::Routed, routed.into()),
                (Stat::Unroutable, dropped),
                (Stat::Returned, returned.into()),
                (Stat::Answered, (confirmed + unconfirmed).into()),
                (Stat::Confirmed, confirmed.into()),
                (Stat::Acknowledged, acknowledged as u64),
            ],
        );
    }

    #[inline]
    pub(super) fn add(&self, now: Timestamp, amounts: &[(Stat, u64)]) {
        for meter in &self.traffic {
            meter.add(now, amounts.iter().map(|(stat, amount)| (*stat as usize, *amount)));
        }
    }
}
