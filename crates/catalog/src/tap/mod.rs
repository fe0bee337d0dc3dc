//! Taps: watching the messages that pass an exchange, without being part of their route.
//!
//! A tap lies in the catalogue, so a cached route knows its taps as it knows its queues, and
//! forgets them when a permission changes. A route that nobody watches has none to look at.

pub(crate) mod buffer;
pub(crate) mod permissions;
pub(crate) mod writer;

use ferrymq_access::Principal;
use ferrymq_message::{OwnedPattern, TopicIndex, topic};

use crate::tap::buffer::TapBuffer;

pub struct Tap {
    pub principal: Principal,
    exchange: Option<Box<str>>,
    patterns: TopicIndex<OwnedPattern>,
    pub buffer: TapBuffer,
}

impl Tap {
    /// `pattern` counts as a binding key, and also as an MQTT filter if it is one.
    pub fn new(
        principal: Principal,
        exchange: Option<&str>,
        pattern: &str,
        buffer: TapBuffer,
    ) -> Self {
        let mut patterns = TopicIndex::default();
        patterns.insert(&OwnedPattern::Key(pattern.into()));
        if topic::is_valid_filter(pattern) {
            patterns.insert(&OwnedPattern::Filter(pattern.into()));
        }
        Self { principal, exchange: exchange.map(Into::into), patterns, buffer }
    }

    pub fn is_on(&self, exchange: &str) -> bool {
        self.exchange.as_deref() == Some(exchange)
    }
}
