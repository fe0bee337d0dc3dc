//! A consumer of a queue that runs elsewhere: what its [envoy](super::envoy) has sent, and what its
//! client holds of that.
//!
//! It numbers deliveries itself, so its client notices nothing when the queue's shard moves. What
//! the client holds then has gone back to the queue, and settling it does nothing.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;

use super::consumer::{BOOKKEEPING_WEIGHT, SHARE_WEIGHT};
use super::stream::OFFSET;
use super::{Bell, Collected, ConsumerFacts, ConsumerSpec, Delivery, Label, Outcome};
use super::{QueueHandle, QueueType, Seat, Supply, Terms};
use crate::access::ReadFilter;
use crate::cluster::{Answer, Cluster, Request, Share, Site, Work};
use crate::{Figure, Inbox, Message, Qos, Timestamp, Unsettled, Value};

/// Exactly once holds through a move of the shard for a window of up to this many messages.
const MAX_MOVED_OUT: usize = 1024;

fn held_weight(delivery: &Delivery) -> usize {
    delivery.message.weight() + BOOKKEEPING_WEIGHT
}

/// A place alone would not do: a queue that is empty when it moves numbers from zero again.
fn fingerprint(delivery: &Delivery) -> u64 {
    let mut hasher = DefaultHasher::new();
    (delivery.priority, delivery.seq, delivery.message.as_bytes()).hash(&mut hasher);
    hasher.finish()
}

/// This node's proxies, by the numbers that their envoys know them under.
#[derive(Default)]
pub(crate) struct Proxies {
    seated: Mutex<HashMap<u64, (Site, QueueHandle, Seat)>>,
    last_number: AtomicU64,
}

impl Proxies {
    pub(crate) fn take_share(&self, number: u64, share: Share) {
        let found = self.seated.lock().get(&number).cloned();
        if let Some((_, queue, seat)) = found {
            queue.with_proxy(seat, |proxy, cluster| {
                if proxy.number == number {
                    proxy.take_share(share, cluster);
                }
            });
        }
    }

    /// The site has a new epoch, or with none, is gone.
    pub(crate) fn reseat(&self, site: Site, epoch: Option<u64>) {
        let seated = self.seated.lock();
        let there: Vec<_> = seated.values().filter(|(at, ..)| *at == site).cloned().collect();
        drop(seated);
        for (_, queue, seat) in there {
            queue.with_proxy(seat, |proxy, cluster| match epoch {
                _ if proxy.site != site => {}
                Some(_) if proxy.epoch == epoch => {}
                _ => proxy.start_over(&queue, seat, epoch.is_some(), cluster),
            });
        }
    }
}

pub(super) struct Proxy {
    bell: Bell,
    spec: ConsumerSpec,
    label: Label,
    filter: Option<Arc<ReadFilter>>,
    is_get: bool,
    site: Site,
    /// Its number and the epoch in which it was seated, if it has been.
    number: u64,
    epoch: Option<u64>,
    /// Sent by the envoy and not yet collected. The first has the serial `unseen` there.
    arrived: VecDeque<Delivery>,
    unseen: u64,
    ready: u64,
    supply: Supply,
    /// How many shares have arrived, and what the envoy was last told of those and of its room.
    shares: u64,
    told: (u64, usize),
    /// Each with its serial at the envoy, unless that is below `fresh_from` here.
    held: Unsettled<(u64, Delivery)>,
    fresh_from: u64,
    /// As for any consumer, since only this node knows what the whole connection holds.
    held_weight: usize,
    max_unacked_size: usize,
    is_overdrawn: bool,
    next_serial: u64,
    /// The last QoS 2 messages that its session has taken into its own custody. If the shard moves
    /// before that is committed, the session's entry is sent again but the settlement cannot be, and
    /// the queue offers them once more.
    moved_out: VecDeque<u64>,
    /// In a stream: where to go on after a move.
    next_offset: Option<u64>,
}

impl Proxy {
    pub(super) fn new(bell: Bell, terms: Terms, first_serial: u64, site: Site) -> Self {
        Self {
            bell,
            spec: terms.spec,
            label: terms.label,
            filter: terms.filter,
            is_get: terms.is_get,
            site,
            number: 0,
            epoch: None,
            arrived: VecDeque::new(),
            unseen: 0,
            ready: 0,
            supply: Supply::Open,
            shares: 0,
            told: (0, usize::MAX),
            held: Unsettled::default(),
            fresh_from: 0,
            held_weight: 0,
            max_unacked_size: terms.max_unacked_size,
            is_overdrawn: false,
            next_serial: first_serial,
            moved_out: VecDeque::new(),
            next_offset: None,
        }
    }

    /// Without anybody to take the `answer`, a refusal ends its supply.
    pub(super) fn seat(
        &mut self,
        queue: &QueueHandle,
        seat: Seat,
        answer: Option<mpsc::Sender<Option<Answer>>>,
        cluster: &Cluster,
    ) {
        let proxies = &cluster.proxies;
        self.number = proxies.last_number.fetch_add(1, Ordering::Relaxed) + 1;
        proxies.seated.lock().insert(self.number, (self.site, queue.clone(), seat));
        let mut arguments = self.label.arguments.clone();
        if let Some(offset) = self.next_offset {
            arguments = arguments.as_table().filter(|name| name != OFFSET.as_bytes());
            arguments.push(OFFSET, Value::Integer(offset.cast_signed()));
        }
        let (arguments, spec, is_get) =
            (arguments.as_table().as_bytes().to_vec(), self.spec, self.is_get);
        let (consumer, filter) = (self.number, self.filter.as_ref().map(|it| it.encode()));
        let request = Request::Seat { consumer, queue: queue.id, spec, is_get, arguments, filter };
        self.epoch = match answer {
            Some(answer) => cluster.call(self.site, request, move |it| _ = answer.send(it)),
            None => cluster.tell(self.site, request),
        };
        if self.epoch.is_none() && matches!(self.site, Site::Node(_)) {
            self.end();
        }
    }

    pub(super) fn collect(
        &mut self,
        queue: &QueueHandle,
        limit: usize,
        now: Timestamp,
        cluster: &Cluster,
    ) -> Collected {
        let (first_serial, mut deliveries, mut work) =
            (self.next_serial, Vec::new(), Work::default());
        while let Some(delivery) = self.arrived.pop_front_if(|_| deliveries.len() < limit) {
            let is_repeat = delivery.redelivered
                && !self.moved_out.is_empty()
                && self.moved_out.contains(&fingerprint(&delivery));
            if self.spec.acknowledges && !is_repeat {
                self.held_weight += held_weight(&delivery);
                self.bell.inbox.unsettled.fetch_add(held_weight(&delivery), Ordering::Relaxed);
                self.held
                    .push(first_serial + deliveries.len() as u64, (self.unseen, delivery.clone()));
            } else {
                work.settle(self.number, self.unseen, Outcome::Acknowledge);
            }
            self.unseen += 1;
            deliveries.extend((!is_repeat).then_some(delivery));
        }
        if !work.settlements.is_empty() {
            cluster.commission([(self.site, work)]);
        }
        let count = deliveries.len() as u64;
        self.next_serial += count;
        self.is_overdrawn = self.held_weight > SHARE_WEIGHT
            && self.bell.inbox.unsettled.load(Ordering::Relaxed) > self.max_unacked_size;
        let allowance = match limit {
            _ if self.is_overdrawn => 0,
            usize::MAX => limit,
            _ => limit - deliveries.len(),
        };
        if queue.spec.queue_type() == QueueType::Stream {
            // No other consumer is kept from what waits here.
            self.next_offset = deliveries.last().map(|it| it.seq + 1).or(self.next_offset);
            self.ask_for(allowance, cluster);
        } else {
            self.put_back_and_ask_for(allowance, cluster);
        }
        let supply = if self.arrived.is_empty() { self.supply } else { Supply::Open };
        let figure = Figure::of_delivery(self.is_get, self.spec.acknowledges);
        let other = match count {
            0 => (Figure::FetchedNothing, (self.is_get && supply == Supply::Ended).into()),
            _ => {
                (Figure::Redelivered, deliveries.iter().filter(|it| it.redelivered).count() as u64)
            }
        };
        let counted = Some((now, [(figure, count), other]));
        Collected { deliveries, first_serial, ready: self.ready, supply, counted }
    }

    /// Adds to `work` the settlement of those of `serials` that it holds. Returns how many that is.
    pub(super) fn settle(
        &mut self,
        serials: Range<u64>,
        outcome: Outcome,
        work: &mut Work,
    ) -> usize {
        let (mut count, mut weight) = (0, 0);
        self.held.remove(serials, |serial, (there, delivery)| {
            (count, weight) = (count + 1, weight + held_weight(&delivery));
            if serial >= self.fresh_from {
                work.settle(self.number, there, outcome);
            }
            let is_once = self.spec.is_subscription && delivery.message.qos() == Qos::ExactlyOnce;
            if is_once && outcome == Outcome::Acknowledge {
                self.moved_out.push_front(fingerprint(&delivery));
                self.moved_out.truncate(MAX_MOVED_OUT);
            }
        });
        self.held_weight -= weight;
        self.bell.inbox.unsettled.fetch_sub(weight, Ordering::Relaxed);
        if std::mem::take(&mut self.is_overdrawn) {
            self.bell.inbox.ring(self.bell.consumer);
        }
        count
    }

    pub(super) fn is_subscription_of(&self, inbox: &Arc<Inbox>) -> bool {
        self.spec.is_subscription && Arc::ptr_eq(&self.bell.inbox, inbox)
    }

    /// What has arrived under the old filter goes back.
    pub(super) fn restrict(&mut self, filter: Option<Arc<ReadFilter>>, cluster: &Cluster) {
        if filter == self.filter {
            return;
        }
        let encoded = filter.as_ref().map(|it| it.encode());
        cluster.tell(self.site, Request::Restrict { consumer: self.number, filter: encoded });
        self.filter = filter;
        if !self.arrived.is_empty() {
            self.put_back_and_ask_for(self.told.1, cluster);
        }
    }

    /// A stream's next owner would take "next" to mean a later message.
    pub(super) fn start_at(&mut self, offset: Option<u64>) {
        self.next_offset = self.next_offset.or(offset);
    }

    pub(super) fn site(&self) -> Site {
        self.site
    }

    pub(super) fn held(&self, serials: Range<u64>) -> Vec<Message> {
        self.held.range(serials).map(|(_, it)| it.message.clone()).collect()
    }

    pub(super) fn put_back_and_ask_for(&mut self, allowance: usize, cluster: &Cluster) {
        let put_back = self.unseen..self.unseen + self.arrived.len() as u64;
        self.unseen = put_back.end;
        self.arrived = VecDeque::new();
        self.tell(allowance, put_back, cluster);
    }

    pub(super) fn leave(&mut self, for_good: bool, cluster: &Cluster) {
        (self.arrived, self.supply) = (VecDeque::new(), Supply::Ended);
        cluster.tell(
            self.site,
            Request::Leave { consumer: self.number, unseen: self.unseen, for_good },
        );
        if for_good {
            self.settle(0..u64::MAX, Outcome::Requeue, &mut Work::default());
            cluster.proxies.seated.lock().remove(&self.number);
        }
    }

    pub(super) fn facts(&self, queue: &QueueHandle) -> ConsumerFacts {
        ConsumerFacts {
            vhost: queue.vhost.clone(),
            queue: queue.name.clone(),
            member: self.label.member.clone(),
            tag: self.label.tag.clone(),
            spec: self.spec,
            arguments: self.label.arguments.clone(),
            is_supplied: !self.is_get && self.supply == Supply::Open,
            is_standby: false,
            unacknowledged: self.held.len(),
        }
    }

    fn ask_for(&mut self, allowance: usize, cluster: &Cluster) {
        if self.arrived.is_empty() {
            self.tell(allowance, 0..0, cluster);
        }
    }

    fn tell(&mut self, allowance: usize, put_back: Range<u64>, cluster: &Cluster) {
        let (consumer, shares) = (self.number, self.shares);
        let is_news = std::mem::replace(&mut self.told, (shares, allowance)) != self.told;
        if (is_news && self.supply == Supply::Open) || !put_back.is_empty() {
            cluster.tell(self.site, Request::Next { consumer, shares, allowance, put_back });
        }
    }

    fn take_share(&mut self, share: Share, cluster: &Cluster) {
        if self.supply != Supply::Open {
            return;
        }
        if !share.deliveries.is_empty() {
            (self.unseen, self.arrived) = (share.first_serial, share.deliveries.into());
        }
        (self.ready, self.supply, self.shares) = (share.ready, share.supply, self.shares + 1);
        if self.bell.inbox.is_stalled() {
            cluster.tell(self.site, Request::Stall { consumer: self.number });
        }
        self.bell.inbox.ring(self.bell.consumer);
    }

    /// Its envoy is no more.
    fn start_over(
        &mut self,
        queue: &QueueHandle,
        seat: Seat,
        has_successor: bool,
        cluster: &Cluster,
    ) {
        cluster.proxies.seated.lock().remove(&self.number);
        self.next_offset = self.arrived.front().map(|it| it.seq).or(self.next_offset);
        self.next_offset.take_if(|_| queue.spec.queue_type() != QueueType::Stream);
        (self.arrived, self.unseen, self.fresh_from) = (VecDeque::new(), 0, self.next_serial);
        (self.shares, self.told) = (0, (0, usize::MAX));
        if has_successor && self.supply == Supply::Open {
            self.seat(queue, seat, None, cluster);
        } else {
            self.end();
        }
    }

    fn end(&mut self) {
        if self.supply == Supply::Open {
            self.supply = Supply::Ended;
            self.bell.inbox.ring(self.bell.consumer);
        }
    }
}
