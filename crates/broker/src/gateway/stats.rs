//! A gateway's counts. Those of what it publishes reach the shared meters once for each batch.

use std::mem;
use std::sync::Arc;

use ferrymq_catalog::TOPIC_EXCHANGE;
use ferrymq_message::{Resource, Timestamp};
use ferrymq_queue::{ByQueueType, Discard, ExchangeMeter, Stat, Traffic};

use crate::connections::channel::Subject;
use crate::connections::info::ConnectionInfo;
use crate::connections::protocol_meter::{ProtocolMeter, Sizes};
use crate::gateway::requester::Requester;
use crate::gateway::routes::Route;
use crate::gateway::settlements::AttachedConsumer;

/// All that a gateway's messages are counted in, but for exchanges and queues.
#[derive(Clone)]
pub(super) struct Meters {
    pub vhost: Arc<Traffic>,
    pub protocol: Arc<ProtocolMeter>,
    pub connection: Option<Arc<ConnectionInfo>>,
}

/// Where messages are published: to which exchange, and on which channel.
#[derive(Clone)]
pub(super) struct Source {
    exchange: Arc<str>,
    meter: Arc<ExchangeMeter>,
    channel: u16,
}

pub(super) struct GatewayStats {
    pub meters: Meters,
    /// The channel of the next message, or zero in a protocol that has none.
    pub channel: u16,
    /// What `counts` are for.
    source: Option<Source>,
    counts: Counts,
    sizes: Sizes<u32>,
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

impl Meters {
    #[inline]
    pub(super) fn count_published(&self, now: Timestamp, source: &Source, amounts: &[(Stat, u64)]) {
        source.meter.add(now, amounts);
        add([&self.vhost, &self.protocol.of_publishers], now, amounts);
        if let Some(connection) = &self.connection {
            let subject = || Subject::Exchange(Some(source.exchange.clone()));
            connection.count(now, source.channel, subject, amounts);
        }
    }

    #[inline]
    pub(super) fn count_delivered(
        &self,
        now: Timestamp,
        AttachedConsumer { queue, channel, .. }: &AttachedConsumer,
        amounts: &[(Stat, u64)],
    ) {
        if amounts.iter().all(|(_, amount)| *amount == 0) {
            return;
        }
        let of_protocol = &self.protocol.of_consumers[queue.spec.queue_type() as usize];
        add([&self.vhost, of_protocol], now, amounts);
        if let Some(connection) = &self.connection {
            connection.count(now, *channel, || Subject::Queue(Some(queue.name.clone())), amounts);
        }
    }

    /// Counts what the queues have taken as acknowledged.
    #[inline]
    pub(super) fn count_acknowledged(&self, now: Timestamp, counts: ByQueueType<usize>) {
        let by_type = self.protocol.of_consumers.iter().zip(counts);
        for (of_protocol, count) in by_type.filter(|(_, count)| *count > 0) {
            let amounts = &[(Stat::Acknowledged, count as u64)];
            add([&self.vhost, of_protocol], now, amounts);
            if let Some(connection) = &self.connection {
                connection.count_in_total(now, amounts);
            }
        }
    }

    /// A protocol that has channels settles only what its consumers hold, so a channel's
    /// acknowledgements can be counted as they are asked for.
    #[inline]
    pub(super) fn count_acknowledged_on_channel(
        &self,
        now: Timestamp,
        AttachedConsumer { queue, channel, .. }: &AttachedConsumer,
        count: u64,
    ) {
        if let Some(connection) = self.connection.as_ref().filter(|_| *channel != 0) {
            let subject = Subject::Queue(Some(queue.name.clone()));
            connection.count_on_channel(now, *channel, subject, &[(Stat::Acknowledged, count)]);
        }
    }
}

#[inline]
fn add(meters: [&Traffic; 2], now: Timestamp, amounts: &[(Stat, u64)]) {
    for meter in meters {
        meter.add(now, amounts.iter().map(|(stat, amount)| (*stat as usize, *amount)));
    }
}

impl GatewayStats {
    pub(super) fn new(meters: Meters) -> Self {
        Self {
            meters,
            channel: 0,
            source: None,
            counts: Counts::default(),
            sizes: Sizes::default(),
            unroutable_to: None,
        }
    }

    /// What is [counted](Self::count_published) from now on was published on this route.
    #[inline]
    pub(super) fn select_route(&mut self, requester: &Requester, route: &Route, now: Timestamp) {
        let is_same =
            |it: &Source| Arc::ptr_eq(&it.meter, &route.meter) && it.channel == self.channel;
        if !self.source.as_ref().is_some_and(is_same) {
            self.report(requester, || now);
            let (exchange, meter) = (route.exchange.clone(), route.meter.clone());
            self.source = Some(Source { exchange, meter, channel: self.channel });
        }
    }

    /// Where the last message was published.
    #[inline]
    pub(super) fn source(&self) -> Option<&Source> {
        self.source.as_ref()
    }

    /// Whether anything has been published since the last report.
    pub(super) fn has_published(&self) -> bool {
        self.counts.published > 0
    }

    #[inline]
    pub(super) fn count_published(&mut self, body: &[u8]) {
        self.counts.published += 1;
        self.sizes.add(body.len());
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
    pub(super) fn uncount_unroutable(&mut self, body: &[u8]) {
        self.counts.published -= 1;
        self.counts.unroutable -= 1;
        self.sizes.take_back(body.len());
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
    pub(super) fn report(&mut self, requester: &Requester, now: impl FnOnce() -> Timestamp) {
        if self.counts == Counts::default() {
            return;
        }
        let Counts { published, unroutable, returned, confirmed, unconfirmed } =
            mem::take(&mut self.counts);
        let dropped = unroutable.saturating_sub(returned).into();
        if let Some(place) = self.unroutable_to.take() {
            requester.core.context.discards.note(Discard::Unroutable, dropped, place);
        }
        let Some(source) = &self.source else { return };
        self.meters.protocol.add_sizes(mem::take(&mut self.sizes));
        let amounts = [
            (Stat::Published, published.into()),
            (Stat::Routed, (published - unroutable).into()),
            (Stat::Unroutable, dropped),
            (Stat::Returned, returned.into()),
            (Stat::Answered, (confirmed + unconfirmed).into()),
            (Stat::Confirmed, confirmed.into()),
        ];
        self.meters.count_published(now(), source, &amounts);
    }
}
