//! Sums over messages that are kept up to date as they come and go.

use std::ops::{AddAssign, SubAssign};

use ferrymq_message::Message;
use serde::{Deserialize, Serialize};

use crate::delivery::Delivery;

/// Some messages, and the size of their bodies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub messages: u64,
    pub bytes: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tally {
    pub weight: usize,
    /// The size of all the bodies.
    pub bytes: u64,
    /// The messages that are not persistent.
    pub transient: Volume,
}

impl Tally {
    #[inline]
    pub(crate) fn of(message: &Message) -> Self {
        let bytes = message.body().len() as u64;
        let transient =
            if message.is_persistent() { Volume::default() } else { Volume { messages: 1, bytes } };
        Self { weight: message.weight(), bytes, transient }
    }

    pub(crate) fn of_all<'a>(deliveries: impl IntoIterator<Item = &'a Delivery>) -> Self {
        let mut sum = Self::default();
        for delivery in deliveries {
            sum += Self::of(&delivery.message);
        }
        sum
    }
}

impl AddAssign for Tally {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.weight += other.weight;
        self.bytes += other.bytes;
        self.transient += other.transient;
    }
}

impl SubAssign for Tally {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        self.weight -= other.weight;
        self.bytes -= other.bytes;
        self.transient -= other.transient;
    }
}

impl AddAssign for Volume {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
    }
}

/// A recovered message was never added, so this stops at zero.
impl SubAssign for Volume {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        self.messages = self.messages.saturating_sub(other.messages);
        self.bytes = self.bytes.saturating_sub(other.bytes);
    }
}
