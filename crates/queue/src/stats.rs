//! What is counted, of queues, virtual hosts and protocols.

use std::ops::{Add, Index};
use std::sync::atomic::{AtomicU64, Ordering};

use ferrymq_message::Timestamp;

use crate::dead_letter_strategy::DeadLetterStrategy;
use crate::meter::{Reading, SharedMeter};
use crate::queue_type::{ByQueueType, QueueType};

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
    /// These three are how many messages there are now.
    Ready,
    Unacked,
    /// Messages that wait to be delivered again.
    Delayed,
}

pub(crate) const STATS: usize = Stat::Delayed as usize + 1;

/// The messages of a virtual host or of a protocol.
pub type Traffic = SharedMeter<STATS>;

#[derive(Debug, Clone, Copy, Default)]
pub struct Stats(pub [Reading; STATS]);

impl Stats {
    /// All the messages that there are now.
    pub fn depth(&self) -> Reading {
        self[Stat::Ready] + self[Stat::Unacked] + self[Stat::Delayed]
    }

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
    pub const DEPTHS: [Self; 3] = [Self::Ready, Self::Unacked, Self::Delayed];

    /// Whether the message has left its queue without being acknowledged.
    pub(crate) fn is_loss(self) -> bool {
        matches!(
            self,
            Self::Rejected
                | Self::Expired
                | Self::Overflowed
                | Self::OverDeliveryLimit
                | Self::DroppedWhenStalled
        )
    }
}

/// What all the queues of a node have counted, including those that are gone. What queues hand out,
/// the protocols count.
#[derive(Default)]
pub struct NodeTotals {
    enqueued: AtomicU64,
    /// The index is the type of the queues, and then their dead-letter strategy.
    losses: ByQueueType<[Traffic; 3]>,
}

impl NodeTotals {
    /// The messages that queues have taken in.
    pub fn enqueued(&self) -> u64 {
        self.enqueued.load(Ordering::Relaxed)
    }

    /// How many have left such queues for the reason that `stat` counts.
    pub fn losses(&self, kind: QueueType, strategy: DeadLetterStrategy, stat: Stat) -> u64 {
        self.losses[kind as usize][strategy as usize].totals()[stat as usize]
    }

    #[inline]
    pub(crate) fn add_enqueued(&self, messages: u64) {
        self.enqueued.fetch_add(messages, Ordering::Relaxed);
    }

    pub(crate) fn of_losses(&self, kind: QueueType, strategy: DeadLetterStrategy) -> &Traffic {
        &self.losses[kind as usize][strategy as usize]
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
pub struct ByteMeter {
    bytes: SharedMeter<2>,
    /// How many reads and writes have moved them.
    calls: ByteCounts<AtomicU64>,
}

impl ByteMeter {
    /// Only the connection's own task calls this.
    #[inline]
    pub(crate) fn add(&self, now: Timestamp, ByteCounts { received, sent }: ByteCounts<u64>) {
        self.bytes.add(now, [received, sent].into_iter().enumerate());
        for (calls, bytes) in [(&self.calls.received, received), (&self.calls.sent, sent)] {
            calls.store(calls.load(Ordering::Relaxed) + u64::from(bytes > 0), Ordering::Relaxed);
        }
    }

    pub fn calls(&self) -> ByteCounts<u64> {
        let [received, sent] =
            [&self.calls.received, &self.calls.sent].map(|it| it.load(Ordering::Relaxed));
        ByteCounts { received, sent }
    }

    pub fn read(&self, now: Timestamp) -> ByteCounts<Reading> {
        let [received, sent] = self.bytes.read(now);
        ByteCounts { received, sent }
    }

    pub fn totals(&self) -> ByteCounts<u64> {
        let [received, sent] = self.bytes.totals();
        ByteCounts { received, sent }
    }
}

/// What has become of the messages that were published to an exchange.
#[derive(Debug, Default)]
pub struct ExchangeMeter(SharedMeter<{ Stat::Confirmed as usize + 1 }>);

impl ExchangeMeter {
    /// The stats are those up to [`Stat::Confirmed`].
    #[inline]
    pub fn add(&self, now: Timestamp, amounts: &[(Stat, u64)]) {
        self.0.add(now, amounts.iter().map(|(stat, amount)| (*stat as usize, *amount)));
    }

    pub fn read(&self, now: Timestamp) -> Stats {
        let readings = self.0.read(now);
        let mut stats = Stats::default();
        stats.0[..readings.len()].copy_from_slice(&readings);
        stats
    }
}
