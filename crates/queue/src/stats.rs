//! What is counted, of queues, virtual hosts and protocols.

use std::ops::{Add, Index};

use ferrymq_message::Timestamp;

use crate::meter::{Reading, SharedMeter};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stat {
    Published,
    /// Published messages that found a queue, or wait for their time.
    Routed,
    /// Published messages that found no queue, and were dropped.
    Unroutable,
    /// Published messages that found no queue, and went back to their publishers.
    Returned,
    /// Published messages whose publishers are told what became of them.
    Answered,
    /// Those of them that were accepted.
    Confirmed,
    Delivered,
    DeliveredAutoAck,
    /// Messages that were asked for one at a time.
    Fetched,
    FetchedAutoAck,
    FetchedNothing,
    Redelivered,
    Acknowledged,
    /// This and the next three are the reasons for dead-lettering. They count whether or not a
    /// dead-letter exchange follows.
    Rejected,
    Expired,
    Overflowed,
    OverDeliveryLimit,
    /// Messages that were dropped at QoS 0, for a subscriber that was not reading.
    DroppedWhenStalled,
    /// These two are how many messages there are now.
    Ready,
    Unacked,
}

pub(crate) const STATS: usize = Stat::Unacked as usize + 1;

/// The messages of a virtual host or of a protocol.
pub type Traffic = SharedMeter<STATS>;

#[derive(Debug, Clone, Copy, Default)]
pub struct Stats(pub [Reading; STATS]);

impl Stats {
    /// The messages that were delivered or fetched, with or without acknowledgement.
    pub fn deliver_get(&self) -> Reading {
        self[Stat::Delivered]
            + self[Stat::DeliveredAutoAck]
            + self[Stat::Fetched]
            + self[Stat::FetchedAutoAck]
    }
}

impl Index<Stat> for Stats {
    type Output = Reading;

    fn index(&self, stat: Stat) -> &Reading {
        &self.0[stat as usize]
    }
}

impl Add for Stats {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] + other.0[index]))
    }
}

impl Stat {
    /// Whether the node sums this over its queues. What queues hand out, the protocols count.
    pub(crate) fn is_summed_over_queues(self) -> bool {
        matches!(
            self,
            Self::Published
                | Self::Rejected
                | Self::Expired
                | Self::Overflowed
                | Self::OverDeliveryLimit
                | Self::DroppedWhenStalled
        )
    }
}

/// The events of the churn statistics.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Churn {
    ConnectionOpened,
    ConnectionClosed,
    ChannelOpened,
    ChannelClosed,
    QueueDeclared,
    QueueCreated,
    QueueDeleted,
}

pub const CHURNS: usize = Churn::QueueDeleted as usize + 1;

/// The bytes that the broker has received from clients, and has sent to them.
#[derive(Debug, Clone, Copy, Default)]
pub struct ByteCounts<T> {
    pub received: T,
    pub sent: T,
}

impl Add for ByteCounts<u64> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { received: self.received + other.received, sent: self.sent + other.sent }
    }
}

#[derive(Debug, Default)]
pub struct ByteMeter(SharedMeter<2>);

impl ByteMeter {
    #[inline]
    pub(crate) fn add(&self, now: Timestamp, ByteCounts { received, sent }: ByteCounts<u64>) {
        self.0.add(now, [received, sent].into_iter().enumerate());
    }

    pub fn read(&self, now: Timestamp) -> ByteCounts<Reading> {
        let [received, sent] = self.0.read(now);
        ByteCounts { received, sent }
    }

    pub fn totals(&self) -> ByteCounts<u64> {
        let [received, sent] = self.0.totals();
        ByteCounts { received, sent }
    }
}

/// The messages that were published to an exchange, and those of them that reached a queue.
#[derive(Debug, Default)]
pub struct ExchangeMeter(SharedMeter<2>);

pub struct ExchangeStats {
    pub published: Reading,
    pub routed: Reading,
}

impl ExchangeMeter {
    #[inline]
    pub fn add(&self, now: Timestamp, published: u64, routed: u64) {
        self.0.add(now, [published, routed].into_iter().enumerate());
    }

    pub fn read(&self, now: Timestamp) -> ExchangeStats {
        let [published, routed] = self.0.read(now);
        ExchangeStats { published, routed }
    }
}
