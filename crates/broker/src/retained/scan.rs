//! Picking out the retained messages that match a pattern, a page at a time.

use std::sync::Arc;
use std::task::Waker;

use ferrymq_message::topic_order::{SortedPattern, Step, sort_key, topic_of};
use ferrymq_message::{
    HasPattern, Message, OwnedPattern, Pattern, RoutingKey, Selector, Timestamp, TopicIndex, topic,
};
use ferrymq_task::{Pending, poll_once};

use crate::retained::RetainedMessages;
use crate::retained::index::Summary;
use crate::retained::key::RetainedKey;
use crate::retained::read::Fetched;

/// One page of a scan looks at no more topics than this, and ends once it has this many bytes of
/// messages.
const PAGE_STEPS: usize = 4096;
const PAGE_BYTES: usize = 64 << 10;

/// A position among the retained messages that match a pattern. It holds at most one page of them.
pub struct RetainedScan {
    vhost: Arc<str>,
    wanted: OwnedPattern,
    /// The lowest sort key that has not been given out or passed over.
    next: Option<Vec<u8>>,
    fetching: Option<FetchingPage>,
    version: u64,
    /// The client whose own messages are left out.
    pub(crate) excluded_author: Option<Arc<str>>,
    /// Whether a topic that is given a new message before the scan gets there is sent all the same.
    /// That is for a subscriber that may lose what is published.
    pub(crate) takes_replacements: bool,
    selector: Option<Selector>,
}

struct FetchingPage {
    messages: Pending<Vec<Fetched>>,
    /// Where the scan goes on after the page.
    next: Option<Vec<u8>>,
}

/// A topic that a scan has found, whose message has not been read.
pub struct RetainedTopic {
    key: RetainedKey,
    summary: Summary,
}

/// The topics of a page, and where the scan goes on after them.
struct TopicPage {
    topics: Vec<RetainedTopic>,
    next: Option<Vec<u8>>,
}

impl RetainedTopic {
    pub fn topic(&self) -> &str {
        &self.key.topic
    }

    pub fn body_size(&self) -> usize {
        self.summary.body_size as usize
    }

    pub fn published(&self) -> Timestamp {
        self.summary.published
    }

    /// The message that the topic has now.
    pub fn read(&self, retained: &Arc<RetainedMessages>) -> Pending<Option<Message>> {
        let fetched = retained.fetch(vec![self.key.clone()]);
        Box::pin(async { fetched.await.pop().map(|it| it.retained.message) })
    }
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
            fetching: None,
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

    /// Lets go of the page that is being read. It is read again when the scan goes on.
    pub(crate) fn pause(&mut self) {
        self.fetching = None;
    }

    /// Up to `limit` more messages, or `None` until `waker` hears that they have been read. A page
    /// may be empty although the scan is not finished.
    pub(crate) fn next_page(
        &mut self,
        retained: &Arc<RetainedMessages>,
        limit: usize,
        waker: &Waker,
    ) -> Option<Vec<Message>> {
        let matcher = self.matcher();
        let mut page = self.fetching.take().unwrap_or_else(|| {
            let TopicPage { topics, next } = self.find_topics(retained, &matcher, limit);
            let keys = topics.into_iter().map(|it| it.key).collect();
            FetchingPage { messages: retained.fetch(keys), next }
        });
        let Some(mut fetched) = poll_once(&mut page.messages, waker) else {
            self.fetching = Some(page);
            return None;
        };
        let now = retained.context.timers.now();
        fetched.retain(|it| self.takes(&it.summary, now) && self.takes_message(it, &matcher));
        self.next = fetched.get(limit).map(|left_out| sort_key(&left_out.key.topic)).or(page.next);
        Some(fetched.into_iter().take(limit).map(|it| it.retained.message).collect())
    }

    /// As [`next_page`](Self::next_page), for a scan that goes by topics alone. It reads nothing.
    pub(crate) fn next_topics(&mut self, retained: &RetainedMessages) -> Vec<RetainedTopic> {
        let TopicPage { topics, next } = self.find_topics(retained, &self.matcher(), usize::MAX);
        self.next = next;
        topics
    }

    fn matcher(&self) -> TopicIndex<OwnedPattern> {
        let mut matcher = TopicIndex::default();
        matcher.insert(&self.wanted);
        matcher
    }

    /// The next topics that the index gives no reason to leave out.
    fn find_topics(
        &self,
        retained: &RetainedMessages,
        matcher: &TopicIndex<OwnedPattern>,
        limit: usize,
    ) -> TopicPage {
        let pattern = SortedPattern::new(self.pattern());
        let now = retained.context.timers.now();
        let mut topics = Vec::new();
        let state = retained.state.read();
        let (Some(all), Some(mut next)) = (state.topics.get(&self.vhost), self.next.clone()) else {
            return TopicPage { topics, next: None };
        };
        let mut cursor = all.cursor();
        let mut bytes = 0;
        for _ in 0..PAGE_STEPS {
            let Some((key, summary)) = cursor.seek(&next) else {
                return TopicPage { topics, next: None };
            };
            if topics.len() >= limit || bytes >= PAGE_BYTES {
                break;
            }
            match pattern.step(key, &mut next) {
                Step::Candidate if self.takes(summary, now) => {}
                Step::Candidate | Step::Skip => continue,
                Step::End => return TopicPage { topics, next: None },
            }
            let topic = topic_of(key);
            if self.needs_routing_key(summary) || is_match(matcher, &topic::to_key(&topic), &topic)
            {
                bytes += summary.size as usize;
                let key = RetainedKey { vhost: self.vhost.clone(), topic };
                topics.push(RetainedTopic { key, summary: *summary });
            }
        }
        TopicPage { topics, next: Some(next) }
    }

    fn takes(&self, summary: &Summary, now: Timestamp) -> bool {
        let version = if self.takes_replacements { summary.since } else { summary.version };
        version <= self.version && now < summary.expires
    }

    /// A filter goes by the message's topic, wherever it came from, and a key by its key.
    fn needs_routing_key(&self, summary: &Summary) -> bool {
        summary.has_own_key && matches!(self.wanted, OwnedPattern::Key(_))
    }

    fn takes_message(&self, fetched: &Fetched, matcher: &TopicIndex<OwnedPattern>) -> bool {
        let Fetched { key, summary, retained } = fetched;
        let message = &retained.message;
        let is_excluded = self.excluded_author.is_some() && self.excluded_author == retained.author;
        let key_matches =
            || is_match(matcher, &String::from_utf8_lossy(message.routing_key()), &key.topic);
        !is_excluded
            && (!self.needs_routing_key(summary) || key_matches())
            && self.selector.as_ref().is_none_or(|it| it.matches(&message.selector_input()))
    }
}

fn is_match(matcher: &TopicIndex<OwnedPattern>, key: &str, topic: &str) -> bool {
    let mut is_found = false;
    matcher.matches(RoutingKey { dotted: key, topic: Some(topic) }, |_| is_found = true);
    is_found
}
