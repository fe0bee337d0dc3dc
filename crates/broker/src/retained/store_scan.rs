//! Picking out a store's retained messages that match a pattern, a page at a time.

use std::sync::Arc;
use std::task::Waker;

use ferrymq_message::topic_order::{SortedPattern, Step, sort_key, topic_of};
use ferrymq_message::{HasPattern, OwnedPattern, RoutingKey, Timestamp, TopicIndex, topic};
use ferrymq_task::{Pending, poll_once};

use crate::retained::index::Summary;
use crate::retained::key::RetainedKey;
use crate::retained::query::{RetainedQuery, RetainedTopic};
use crate::retained::read::Fetched;
use crate::retained::store::RetainedStore;

/// One page of a scan looks at no more topics than this, and ends once it has this many bytes of
/// messages.
const PAGE_STEPS: usize = 4096;
const PAGE_BYTES: usize = 64 << 10;

pub(super) struct StoreScan {
    pub query: RetainedQuery,
    /// The lowest sort key that has not been given out or passed over.
    next: Option<Vec<u8>>,
    fetching: Option<FetchingPage>,
    /// Messages of a later version are left out.
    version: u64,
}

struct FetchingPage {
    messages: Pending<Vec<Fetched>>,
    /// Where the scan goes on after the page.
    next: Option<Vec<u8>>,
}

/// The topics of a page, and where the scan goes on after them.
struct TopicPage {
    topics: Vec<(String, Summary)>,
    next: Option<Vec<u8>>,
}

impl StoreScan {
    /// Starts a scan of what the store has now, or gives `None` if that is nothing.
    pub(super) fn start(store: &RetainedStore, query: RetainedQuery) -> Option<Self> {
        let state = store.state.read();
        state.topics.get(&query.vhost).filter(|topics| !topics.is_empty())?;
        Some(Self { query, next: Some(Vec::new()), fetching: None, version: state.version })
    }

    /// Goes on from a [position](Self::into_position), among messages of any version.
    pub(super) fn resume(query: RetainedQuery, from: Vec<u8>) -> Self {
        Self { query, next: Some(from), fetching: None, version: u64::MAX }
    }

    pub(super) fn into_position(self) -> Option<Vec<u8>> {
        self.next
    }

    pub(super) fn is_finished(&self) -> bool {
        self.next.is_none()
    }

    pub(super) fn pause(&mut self) {
        self.fetching = None;
    }

    /// Up to `limit` more messages, or `None` until `waker` hears that they have been read.
    pub(super) fn next_page(
        &mut self,
        store: &Arc<RetainedStore>,
        limit: usize,
        waker: &Waker,
    ) -> Option<Vec<Fetched>> {
        let matcher = self.matcher();
        let mut page = self.fetching.take().unwrap_or_else(|| {
            let TopicPage { topics, next } = self.find_topics(store, &matcher, limit);
            let key = |(topic, _)| RetainedKey { vhost: self.query.vhost.clone(), topic };
            FetchingPage { messages: store.fetch(topics.into_iter().map(key).collect()), next }
        });
        let Some(mut fetched) = poll_once(&mut page.messages, waker) else {
            self.fetching = Some(page);
            return None;
        };
        let now = store.context.timers.now();
        fetched.retain(|it| self.takes(&it.summary, now) && self.takes_message(it, &matcher));
        self.next = fetched.get(limit).map(|left_out| sort_key(&left_out.key.topic)).or(page.next);
        fetched.truncate(limit);
        Some(fetched)
    }

    /// As [`next_page`](Self::next_page), for a scan that goes by topics alone. It reads nothing.
    pub(super) fn next_topics(
        &mut self,
        store: &RetainedStore,
        limit: usize,
    ) -> Vec<RetainedTopic> {
        let TopicPage { topics, next } = self.find_topics(store, &self.matcher(), limit);
        self.next = next;
        topics.into_iter().map(|(topic, summary)| summary.describe(topic)).collect()
    }

    fn matcher(&self) -> TopicIndex<OwnedPattern> {
        let mut matcher = TopicIndex::default();
        matcher.insert(&self.query.pattern);
        matcher
    }

    /// The next topics that the index gives no reason to leave out.
    fn find_topics(
        &self,
        store: &RetainedStore,
        matcher: &TopicIndex<OwnedPattern>,
        limit: usize,
    ) -> TopicPage {
        let pattern = SortedPattern::new(self.query.pattern.pattern());
        let now = store.context.timers.now();
        let mut topics = Vec::new();
        let state = store.state.read();
        let (Some(all), Some(mut next)) = (state.topics.get(&self.query.vhost), self.next.clone())
        else {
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
                topics.push((topic, *summary));
            }
        }
        TopicPage { topics, next: Some(next) }
    }

    fn takes(&self, summary: &Summary, now: Timestamp) -> bool {
        let version = if self.query.takes_replacements { summary.since } else { summary.version };
        version <= self.version && now < summary.expires
    }

    /// A filter goes by the message's topic, wherever it came from, and a key by its key.
    fn needs_routing_key(&self, summary: &Summary) -> bool {
        summary.has_own_key && matches!(self.query.pattern, OwnedPattern::Key(_))
    }

    fn takes_message(&self, fetched: &Fetched, matcher: &TopicIndex<OwnedPattern>) -> bool {
        let Fetched { key, summary, retained } = fetched;
        let message = &retained.message;
        let is_excluded =
            self.query.excluded_author.is_some() && self.query.excluded_author == retained.author;
        let key_matches =
            || is_match(matcher, &String::from_utf8_lossy(message.routing_key()), &key.topic);
        !is_excluded && (!self.needs_routing_key(summary) || key_matches())
    }
}

fn is_match(matcher: &TopicIndex<OwnedPattern>, key: &str, topic: &str) -> bool {
    let mut is_found = false;
    matcher.matches(RoutingKey { dotted: key, topic: Some(topic) }, |_| is_found = true);
    is_found
}
