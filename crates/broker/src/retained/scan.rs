//! Reading the retained messages, wherever they are kept.

use std::sync::Arc;
use std::task::Waker;

use ferrymq_message::topic_order::sort_key;
use ferrymq_message::{HasPattern, Message, Pattern, Refusal, Selector};
use ferrymq_task::Pending;

use crate::retained::RetainedMessages;
use crate::retained::key::RetainedKey;
use crate::retained::query::{RetainedQuery, RetainedRead, RetainedTopic};
use crate::retained::shard_scan::{ShardScan, list_topics};
use crate::retained::store_scan::StoreScan;

/// A position among the retained messages that match a pattern. It holds at most one page of them.
pub struct RetainedScan {
    source: Source,
    selector: Option<Selector>,
}

enum Source {
    Store(StoreScan),
    Shards(ShardScan),
}

/// How far a cluster's catalogue has come.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct CatalogRevision(u64);

impl RetainedMessages {
    pub(crate) fn catalog_revision(&self) -> CatalogRevision {
        CatalogRevision(self.replication.shared_retained().map_or(0, |it| it.revision()))
    }

    /// Starts a scan, or gives `None` if it would surely find nothing. Bind first: what is retained from
    /// then on is left to arrive as it is published. In a cluster only a binding that has been made since
    /// `before_binding` marks that moment, and otherwise such a message may come both ways.
    pub(crate) fn scan(
        &self,
        query: RetainedQuery,
        before_binding: Option<CatalogRevision>,
    ) -> Option<RetainedScan> {
        let source = match self.replication.shared_retained() {
            None => Source::Store(StoreScan::start(&self.own, query)?),
            Some(shards) => {
                let now = shards.revision();
                let bound_at = before_binding.filter(|it| it.0 < now).map(|_| now);
                let is_sharded =
                    self.catalog.read().vhost(&query.vhost).is_ok_and(|it| it.sharded.is_some());
                // A binding in a shard has no revision, so its scan leaves nothing out.
                let edits = self.replication.edits_committed().filter(|_| is_sharded);
                Source::Shards(ShardScan::new(shards, query, bound_at, edits))
            }
        };
        Some(RetainedScan { source, selector: None })
    }

    /// The topics that match, sorted. This may look at every topic.
    pub(crate) async fn topics(&self, query: RetainedQuery) -> Result<Vec<RetainedTopic>, Refusal> {
        if let Some(shards) = self.replication.shared_retained() {
            return list_topics(shards, query).await;
        }
        let mut topics = Vec::new();
        let mut scan = StoreScan::start(&self.own, query);
        while let Some(scan) = scan.as_mut().filter(|it| !it.is_finished()) {
            topics.extend(scan.next_topics(&self.own, usize::MAX));
        }
        Ok(topics)
    }

    /// The message that a topic has now. This checks no permission.
    pub fn message(
        &self,
        vhost: &Arc<str>,
        topic: &str,
    ) -> Pending<Result<Option<Message>, Refusal>> {
        let Some(shards) = self.replication.shared_retained() else {
            let fetched =
                self.own.fetch(vec![RetainedKey { vhost: vhost.clone(), topic: topic.to_owned() }]);
            return Box::pin(async { Ok(fetched.await.pop().map(|it| it.retained.message)) });
        };
        let query = RetainedQuery::new(vhost, Pattern::Filter(topic));
        let shard = shards.shards_for(&query).start;
        let from = sort_key(topic);
        let page = shards.read(
            shard,
            RetainedRead { query, routed_before: None, from, limit: 1, wants_messages: true },
        );
        Box::pin(async { Ok(page.await?.found.pop().and_then(|(_, message)| message)) })
    }
}

impl RetainedScan {
    pub(crate) fn selecting(self, selector: Option<Selector>) -> Self {
        Self { selector, ..self }
    }

    pub(crate) fn pattern(&self) -> Pattern<'_> {
        match &self.source {
            Source::Store(scan) => scan.query.pattern.pattern(),
            Source::Shards(scan) => scan.query.pattern.pattern(),
        }
    }

    pub fn is_finished(&self) -> bool {
        match &self.source {
            Source::Store(scan) => scan.is_finished(),
            Source::Shards(scan) => scan.is_finished(),
        }
    }

    /// Lets go of the page that is being read. It is read again when the scan goes on.
    pub(crate) fn pause(&mut self) {
        match &mut self.source {
            Source::Store(scan) => scan.pause(),
            Source::Shards(scan) => scan.pause(),
        }
    }

    /// Up to `limit` more messages, or `None` until `waker` hears that they have been read. A page
    /// may be empty although the scan is not finished.
    pub(crate) fn next_page(
        &mut self,
        retained: &RetainedMessages,
        limit: usize,
        waker: &Waker,
    ) -> Option<Result<Vec<Message>, Refusal>> {
        let mut page = match &mut self.source {
            Source::Store(scan) => {
                let fetched = scan.next_page(&retained.own, limit, waker)?;
                Ok(fetched.into_iter().map(|it| it.retained.message).collect())
            }
            Source::Shards(scan) => scan.next_page(limit, waker)?,
        };
        if let (Ok(page), Some(selector)) = (&mut page, &self.selector) {
            page.retain(|it| selector.matches(&it.selector_input()));
        }
        Some(page)
    }
}
