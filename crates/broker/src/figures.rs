//! What is counted, of queues, virtual hosts and protocols.

use std::ops::{Add, Index};

use crate::Reading;
use crate::meter::SharedMeter;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Figure {
    Published,
    /// Of those published: they found a queue, or wait for their time.
    Routed,
    /// Of those published: no queue was there to take them, and they were dropped.
    Unroutable,
    /// The same, but they went back to their publishers.
    Returned,
    /// Of those published: their publishers are told when they are safe.
    Confirmed,
    Delivered,
    DeliveredAutoAck,
    /// Asked for one at a time.
    Fetched,
    FetchedAutoAck,
    FetchedNothing,
    Redelivered,
    Acknowledged,
    /// The four ways to die, whether or not a dead-letter exchange follows.
    Rejected,
    Expired,
    Overflowed,
    Exhausted,
    /// Dropped at QoS 0, for a subscriber that was not reading.
    Shed,
    /// These two are how many messages there are now.
    Ready,
    Unacknowledged,
}

pub(crate) const FIGURES: usize = Figure::Unacknowledged as usize + 1;

/// The messages of a virtual host or of a protocol.
pub(crate) type Traffic = SharedMeter<FIGURES>;

#[derive(Debug, Clone, Copy, Default)]
pub struct Figures(pub [Reading; FIGURES]);

impl Figures {
    /// Delivered or fetched, with or without acknowledgement.
    pub fn handed_out(&self) -> Reading {
        self[Figure::Delivered]
            + self[Figure::DeliveredAutoAck]
            + self[Figure::Fetched]
            + self[Figure::FetchedAutoAck]
    }
}

impl Index<Figure> for Figures {
    type Output = Reading;

    fn index(&self, figure: Figure) -> &Reading {
        &self.0[figure as usize]
    }
}

impl Add for Figures {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] + other.0[index]))
    }
}

impl Figure {
    /// Whether the node sums it over its queues. What queues hand out, the protocols count.
    pub(crate) fn is_summed_over_queues(self) -> bool {
        matches!(
            self,
            Self::Published
                | Self::Rejected
                | Self::Expired
                | Self::Overflowed
                | Self::Exhausted
                | Self::Shed
        )
    }

    /// What a delivery counts as.
    pub(crate) fn of_delivery(is_get: bool, acknowledges: bool) -> Self {
        match (is_get, acknowledges) {
            (false, true) => Self::Delivered,
            (false, false) => Self::DeliveredAutoAck,
            (true, true) => Self::Fetched,
            (true, false) => Self::FetchedAutoAck,
        }
    }
}

/// What comes and goes.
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

pub(crate) const CHURNS: usize = Churn::QueueDeleted as usize + 1;
