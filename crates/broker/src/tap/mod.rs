//! Taps: watching the messages that pass an exchange, without being part of their route.
//!
//! A tap lies in the catalogue, so a cached route knows its taps as it knows its queues, and
//! forgets them when a permission changes. A route that nobody watches has none to look at.

pub(crate) mod buffer;
pub(crate) mod permissions;
pub(crate) mod reader;
pub(crate) mod writer;

use ferrymq_access::Principal;
use ferrymq_message::{OwnedPattern, TopicIndex};

use crate::tap::buffer::TapBuffer;

pub(crate) struct Tap {
    principal: Principal,
    exchange: Option<Box<str>>,
    patterns: TopicIndex<OwnedPattern>,
    buffer: TapBuffer,
}

impl Tap {
    pub(crate) fn is_on(&self, exchange: &str) -> bool {
        self.exchange.as_deref() == Some(exchange)
    }
}
