//! Taps: watching the messages that pass an exchange, without being part of their route.
//!
//! A tap lies in the catalogue, so a cached route knows its taps as it knows its queues, and
//! forgets them when a permission changes. A route that nobody watches has none to look at.

pub(crate) mod buffer;
pub(crate) mod permissions;
pub(crate) mod writer;

use ferrymq_access::Principal;
use ferrymq_message::{OwnedPattern, RoutingKey, TopicIndex, topic};

use crate::tap::buffer::TapBuffer;

pub struct Tap {
    pub principal: Principal,
    exchange: Option<Box<str>>,
    patterns: TopicIndex<OwnedPattern>,
    /// The pattern as a binding key.
    key: Box<str>,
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
        let is_filter = topic::is_valid_filter(pattern);
        let as_key = || topic::to_key(pattern);
        let key = if is_filter && pattern.contains(['/', '+']) { as_key() } else { pattern.into() };
        let mut patterns = TopicIndex::default();
        if principal.is_external() {
            // A back end is asked about this one key, so the tap must see no more than it matches.
            patterns.insert(&OwnedPattern::Key(key.as_str().into()));
        } else {
            patterns.insert(&OwnedPattern::Key(pattern.into()));
            if is_filter {
                patterns.insert(&OwnedPattern::Filter(pattern.into()));
            }
        }
        Self { principal, exchange: exchange.map(Into::into), patterns, key: key.into(), buffer }
    }

    fn matches(&self, routing_key: RoutingKey) -> bool {
        let mut has_matched = false;
        self.patterns.matches(routing_key, |_| has_matched = true);
        has_matched
    }

    pub fn is_on(&self, exchange: &str) -> bool {
        self.exchange.as_deref() == Some(exchange)
    }
}
