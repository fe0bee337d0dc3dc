//! What is asked of the retained messages, and what is found.

use std::sync::Arc;

use ferrymq_message::{Message, OwnedPattern, Pattern, Timestamp};

#[derive(Clone)]
pub struct RetainedQuery {
    pub vhost: Arc<str>,
    pub pattern: OwnedPattern,
    /// The client whose own messages are left out.
    pub excluded_author: Option<Arc<str>>,
    /// Whether a topic that is given a new message before the scan gets there is sent all the same.
    /// That is for a subscriber that may lose what is published.
    pub takes_replacements: bool,
}

impl RetainedQuery {
    /// For whatever the topics hold when they are looked at.
    pub(crate) fn new(vhost: &Arc<str>, pattern: Pattern) -> Self {
        Self {
            vhost: vhost.clone(),
            pattern: pattern.into(),
            excluded_author: None,
            takes_replacements: true,
        }
    }
}

/// A topic that has a retained message.
pub struct RetainedTopic {
    pub topic: String,
    pub published: Timestamp,
    pub body_size: u32,
}

/// One page of a query, for one shard.
#[derive(Clone)]
pub struct RetainedRead {
    pub query: RetainedQuery,
    /// Messages that were routed by this revision of the catalogue, or a later one, are left out.
    pub routed_before: Option<u64>,
    /// The lowest sort key to look at.
    pub from: Vec<u8>,
    pub limit: usize,
    /// Otherwise the read goes by topics alone, and may find more.
    pub wants_messages: bool,
}

#[derive(Default)]
pub struct RetainedPage {
    pub found: Vec<(RetainedTopic, Option<Message>)>,
    /// Where the next page starts, unless this is the last.
    pub next: Option<Vec<u8>>,
}
