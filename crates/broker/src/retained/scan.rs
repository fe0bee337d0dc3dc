//! Picking out the retained messages that match a pattern, a page at a time.

use std::ops::Bound;
use std::sync::Arc;

use ferrymq_message::topic_order::could_match;
use ferrymq_message::{
    HasPattern, Message, OwnedPattern, Pattern, RoutingKey, Selector, TopicIndex, topic,
};

use crate::retained::RetainedMessages;

/// One page of a scan looks at no more topics than this, and ends once it holds this many bytes.
const PAGE_TOPICS: usize = 1024;
const PAGE_BYTES: usize = 64 << 10;

/// A position among the retained messages that match a pattern. It holds none of them.
pub struct RetainedScan {
    vhost: Arc<str>,
    wanted: OwnedPattern,
    /// The lowest sort key not yet looked at.
    next: Option<Vec<u8>>,
    version: u64,
    /// The client whose own messages are left out.
    pub(crate) excluded_author: Option<Arc<str>>,
    /// Whether a topic that is given a new message before the scan gets there is sent all the same.
    /// That is for a subscriber that may lose what is published.
    pub(crate) takes_replacements: bool,
    selector: Option<Selector>,
}

impl RetainedScan {
    /// Starts a scan, or gives `None` if nothing is retained. Bind first: what is retained from now
    /// on is left to arrive as it is published.
    pub(crate) fn start(
        retained: &RetainedMessages,
        vhost: &Arc<str>,
        pattern: Pattern,
    ) -> Option<Self> {
        let state = retained.state.read();
        state.topics.get(vhost).filter(|topics| !topics.is_empty())?;
        Some(Self {
            vhost: vhost.clone(),
            wanted: pattern.into(),
            next: Some(Vec::new()),
            version: state.version,
            excluded_author: None,
            takes_replacements: false,
            selector: None,
        })
    }

    pub(crate) fn selecting(self, selector: Option<Selector>) -> Self {
        Self { selector, ..self }
    }

    pub(crate) fn pattern(&self) -> Pattern<'_> {
        self.wanted.pattern()
    }

    pub fn is_finished(&self) -> bool {
        self.next.is_none()
    }

    /// Up to `limit` more messages. A page may be empty although the scan is not finished.
    pub(crate) fn next_page(&mut self, retained: &RetainedMessages, limit: usize) -> Vec<Message> {
        let mut matcher = TopicIndex::default();
        matcher.insert(&self.wanted);
        let mut page = Vec::new();
        let mut bytes = 0;
        let now = retained.context.timers.now();
        let state = retained.state.read();
        let topics = state.topics.get(&self.vhost);
        for _ in 0..PAGE_TOPICS {
            let Some(next) = self.next.take_if(|_| page.len() < limit && bytes < PAGE_BYTES) else {
                break;
            };
            let from_next = (Bound::Included(&*next), Bound::Unbounded);
            let Some((key, kept)) = topics.and_then(|it| it.range::<[u8], _>(from_next).next())
            else {
                break;
            };
            if let Err(later) = could_match(&self.wanted, key) {
                self.next = later;
                continue;
            }
            self.next = Some([key, &b"\0"[..]].concat());
            let is_new =
                if self.takes_replacements { kept.since } else { kept.version } > self.version;
            let is_excluded = self.excluded_author.is_some() && self.excluded_author == kept.author;
            let has_expired = kept.message.expires().is_some_and(|due| due <= now);
            if !(is_new || is_excluded || has_expired)
                && is_match(&matcher, &kept.message)
                && self
                    .selector
                    .as_ref()
                    .is_none_or(|it| it.matches(&kept.message.selector_input()))
            {
                bytes += kept.message.weight();
                page.push(kept.message.clone());
            }
        }
        page
    }
}

/// A filter goes by the message's topic, wherever it came from, and a key by its key.
fn is_match(matcher: &TopicIndex<OwnedPattern>, message: &Message) -> bool {
    let topic = message.topic();
    let key = match message.mqtt_topic() {
        Some(_) => topic::to_key(&topic).into(),
        None => String::from_utf8_lossy(message.routing_key()),
    };
    let mut is_found = false;
    matcher.matches(RoutingKey { dotted: &key, topic: Some(&topic) }, |_| is_found = true);
    is_found
}
