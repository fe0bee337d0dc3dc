//! A gateway's counts. Those of what it publishes reach the shared meters once for each batch.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ferrymq_catalog::{TOPIC_EXCHANGE, VhostMeter, VhostTotal};
use ferrymq_message::{Resource, Timestamp};
use ferrymq_queue::{ByQueueType, Discard, ExchangeMeter, Stat, Traffic};

use crate::connections::channel::Subject;
use crate::connections::info::ConnectionInfo;
use crate::connections::protocol_meter::{ProtocolMeter, Sizes};
use crate::gateway::requester::Requester;
use crate::gateway::routes::Route;
use crate::gateway::settlements::AttachedConsumer;
use crate::unroutable::{MAX_SAMPLED_KEY, Samples, UnroutableAddress, UnroutableSample};

/// A route that leads to no queue is sampled once in each such period.
const SAMPLE_PERIOD_MS: u64 = 10_000;

/// All that a gateway's messages are counted in, but for exchanges and queues.
#[derive(Clone)]
pub(super) struct Meters {
    pub vhost: Arc<VhostMeter>,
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
    /// It is boxed, since many clients never publish.
    publisher: Option<Box<PublisherStats>>,
}

/// What has been published since the last report.
struct PublisherStats {
    source: Source,
    counts: Counts,
    sizes: Sizes<u32>,
    /// Where the first of the unroutable messages was going, if dropping them is a loss.
    unroutable_to: Option<(Arc<str>, Box<str>)>,
    /// Samples of the unroutable messages, each after how many of those there were with it.
    samples: Vec<(u32, UnroutableSample)>,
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
        add([&self.vhost.messages, &self.protocol.of_publishers], now, amounts);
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
        add([&self.vhost.messages, of_protocol], now, amounts);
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
            add([&self.vhost.messages, of_protocol], now, amounts);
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
        Self { meters, channel: 0, publisher: None }
    }

    /// What is [counted](Self::count_published) from now on was published on this route.
    #[inline]
    pub(super) fn select_route(&mut self, requester: &Requester, route: &Route, now: Timestamp) {
        let is_same =
            |it: &Source| Arc::ptr_eq(&it.meter, &route.meter) && it.channel == self.channel;
        if self.source().is_some_and(is_same) {
            return;
        }
        self.report(requester, || now);
        let (exchange, meter) = (route.exchange.clone(), route.meter.clone());
        let source = Source { exchange, meter, channel: self.channel };
        match &mut self.publisher {
            Some(publisher) => publisher.source = source,
            None => {
                let (counts, sizes, unroutable_to, samples) = Default::default();
                let publisher = PublisherStats { source, counts, sizes, unroutable_to, samples };
                self.publisher = Some(Box::new(publisher));
            }
        }
    }

    /// Where the last message was published.
    #[inline]
    pub(super) fn source(&self) -> Option<&Source> {
        self.publisher.as_ref().map(|it| &it.source)
    }

    /// Whether anything has been published since the last report.
    pub(super) fn has_published(&self) -> bool {
        self.publisher.as_ref().is_some_and(|it| it.counts.published > 0)
    }

    #[inline]
    pub(super) fn count_published(&mut self, body: &[u8]) {
        self.count(|it| {
            it.counts.published += 1;
            it.sizes.add(body.len());
        });
    }

    #[inline]
    pub(super) fn count_confirmed(&mut self) {
        self.count(|it| it.counts.confirmed += 1);
    }

    pub(super) fn count_unconfirmed(&mut self) {
        self.count(|it| it.counts.unconfirmed += 1);
    }

    pub(super) fn count_returned(&mut self) {
        self.count(|it| it.counts.returned += 1);
    }

    /// Takes back the count of the last message, which found no queue.
    pub(super) fn uncount_unroutable(&mut self, body: &[u8]) {
        self.count(|it| {
            it.samples.pop_if(|(number, _)| *number == it.counts.unroutable);
            it.counts.published -= 1;
            it.counts.unroutable -= 1;
            it.unroutable_to.take_if(|_| it.counts.unroutable == 0);
            it.sizes.take_back(body.len());
        });
    }

    /// A message on this route has found no queue.
    pub(super) fn count_unroutable(
        &mut self,
        requester: &Requester,
        route: &Route,
        now: Timestamp,
    ) {
        let Some(publisher) = &mut self.publisher else { return };
        let is_loss = is_loss(requester, &route.exchange);
        let has_dropped = publisher.counts.unroutable > publisher.counts.returned;
        if is_loss && !has_dropped {
            publisher.unroutable_to = Some((route.exchange.clone(), route.key.clone()));
        }
        publisher.counts.unroutable += 1;
        let period = (now.0 / SAMPLE_PERIOD_MS) as u32;
        if route.sampled_in.load(Ordering::Relaxed) != period
            && route.key.len() <= MAX_SAMPLED_KEY
            && samples_of(requester, is_loss).admit(now)
        {
            route.sampled_in.store(period, Ordering::Relaxed);
            let sample = sample(requester, self.meters.connection.as_deref(), route, now);
            publisher.samples.push((publisher.counts.unroutable, sample));
        }
    }

    #[inline]
    pub(super) fn report(&mut self, requester: &Requester, now: impl FnOnce() -> Timestamp) {
        let publisher = self.publisher.as_mut().filter(|it| it.counts != Counts::default());
        let Some(publisher) = publisher else { return };
        let Counts { published, unroutable, returned, confirmed, unconfirmed } =
            mem::take(&mut publisher.counts);
        let dropped = unroutable.saturating_sub(returned).into();
        if unroutable > 0 {
            publisher.report_unroutable(requester, dropped);
        }
        self.meters.vhost.add(VhostTotal::BodyBytesPublished, publisher.sizes.bytes);
        self.meters.protocol.add_sizes(mem::take(&mut publisher.sizes));
        let amounts = [
            (Stat::Published, published.into()),
            (Stat::Routed, (published - unroutable).into()),
            (Stat::Unroutable, dropped),
            (Stat::Returned, returned.into()),
            (Stat::Answered, (confirmed + unconfirmed).into()),
            (Stat::Confirmed, confirmed.into()),
        ];
        self.meters.count_published(now(), &publisher.source, &amounts);
    }

    /// Nothing is counted before a route has been selected.
    #[inline]
    fn count(&mut self, add: impl FnOnce(&mut PublisherStats)) {
        if let Some(publisher) = &mut self.publisher {
            add(publisher);
        }
    }
}

impl PublisherStats {
    fn report_unroutable(&mut self, requester: &Requester, dropped: u64) {
        if let Some((exchange, key)) = self.unroutable_to.take() {
            let place = match &*exchange {
                "" => Resource::queue(&requester.vhost, &key),
                exchange => Resource::exchange(&requester.vhost, exchange),
            };
            requester.core.context.discards.note(Discard::Unroutable, dropped, &place);
        }
        for (_, sample) in mem::take(&mut self.samples) {
            samples_of(requester, is_loss(requester, &sample.address.exchange)).add(sample);
        }
    }
}

/// A topic with no subscriber loses nothing.
fn is_loss(requester: &Requester, exchange: &str) -> bool {
    exchange != TOPIC_EXCHANGE && exchange != requester.core.settings.mqtt_exchange
}

fn samples_of(requester: &Requester, is_loss: bool) -> &Samples {
    let samples = &requester.core.unroutable;
    if is_loss { &samples.losses } else { &samples.topics }
}

#[cold]
fn sample(
    requester: &Requester,
    connection: Option<&ConnectionInfo>,
    route: &Route,
    time: Timestamp,
) -> UnroutableSample {
    UnroutableSample {
        address: UnroutableAddress {
            vhost: requester.vhost.clone(),
            exchange: route.exchange.clone(),
            key: route.key.clone(),
            topic: route.topic.as_deref().map(Into::into),
        },
        depends_on_properties: route.queues.is_none(),
        publisher: requester.principal.clone(),
        client_id: requester.client_id.clone(),
        address_of_publisher: connection.map(ConnectionInfo::address),
        time,
    }
}
