//! A scan of the retained messages that a cluster's shards have, one shard after another.

use std::sync::Arc;
use std::task::Waker;

use ferrymq_message::topic_order::sort_key;
use ferrymq_message::{Message, Refusal};
use ferrymq_task::{Pending, Promise, poll_once};
use futures_util::future::try_join_all;

use crate::replication::SharedRetained;
use crate::retained::query::{RetainedPage, RetainedQuery, RetainedRead, RetainedTopic};

pub(super) struct ShardScan {
    pub query: RetainedQuery,
    shards: Arc<dyn SharedRetained>,
    /// What has been routed by this revision of the catalogue arrives as it is published.
    bound_at: Option<u64>,
    /// Where the binding may be in a shard: a promise that every node goes by it.
    edits: Option<Promise>,
    stage: Stage,
}

enum Stage {
    /// The shards are asked which of them have anything.
    Locating(Option<Pending<Result<Vec<Position>, Refusal>>>),
    /// The last of the positions is read next.
    Reading(Vec<Position>, Option<Pending<Result<RetainedPage, Refusal>>>),
}

struct Position {
    shard: u16,
    from: Vec<u8>,
}

impl ShardScan {
    pub(super) fn new(
        shards: Arc<dyn SharedRetained>,
        query: RetainedQuery,
        bound_at: Option<u64>,
        edits: Option<Promise>,
    ) -> Self {
        Self { query, shards, bound_at, edits, stage: Stage::Locating(None) }
    }

    pub(super) fn is_finished(&self) -> bool {
        matches!(&self.stage, Stage::Reading(positions, _) if positions.is_empty())
    }

    pub(super) fn pause(&mut self) {
        match &mut self.stage {
            Stage::Locating(answer) => *answer = None,
            Stage::Reading(_, answer) => *answer = None,
        }
    }

    /// After an error the scan stays where it was.
    pub(super) fn next_page(
        &mut self,
        limit: usize,
        waker: &Waker,
    ) -> Option<Result<Vec<Message>, Refusal>> {
        let Self { query, shards, bound_at, edits, stage } = self;
        match stage {
            Stage::Locating(answer) => {
                let start = || -> Pending<_> {
                    Box::pin(locate(shards.clone(), query.clone(), *bound_at, edits.clone()))
                };
                let located = poll_once(answer.get_or_insert_with(start), waker)?;
                *answer = None;
                Some(located.map(|positions| {
                    *stage = Stage::Reading(positions, None);
                    Vec::new()
                }))
            }
            Stage::Reading(positions, answer) => {
                let Some(Position { shard, from }) = positions.last() else {
                    return Some(Ok(Vec::new()));
                };
                let start = || {
                    let (query, from) = (query.clone(), from.clone());
                    let routed_before = bound_at.filter(|_| edits.is_none());
                    shards.read(
                        *shard,
                        RetainedRead { query, routed_before, from, limit, wants_messages: true },
                    )
                };
                let page = poll_once(answer.get_or_insert_with(start), waker)?;
                *answer = None;
                Some(page.map(|page| take_page(page, limit, positions)))
            }
        }
    }
}

/// The limit may have fallen since the page was asked for.
fn take_page(page: RetainedPage, limit: usize, positions: &mut Vec<Position>) -> Vec<Message> {
    let next = page.found.get(limit).map(|(left_out, _)| sort_key(&left_out.topic)).or(page.next);
    let read = positions.pop();
    positions.extend(read.zip(next).map(|(Position { shard, .. }, from)| Position { shard, from }));
    page.found.into_iter().take(limit).filter_map(|(_, message)| message).collect()
}

async fn locate(
    shards: Arc<dyn SharedRetained>,
    query: RetainedQuery,
    bound_at: Option<u64>,
    edits: Option<Promise>,
) -> Result<Vec<Position>, Refusal> {
    // The gateway waits for these too, and closes if they fail or take too long.
    if let Some(edits) = edits {
        edits.await;
    }
    let candidates = shards.shards_for(&query);
    if let Some(revision) = bound_at {
        shards.await_changes(revision, candidates.clone()).await?;
    }
    if candidates.len() == 1 {
        return Ok(vec![Position { shard: candidates.start, from: Vec::new() }]);
    }
    let first_topic = |shard| shards.read(shard, topics_from(&query, Vec::new(), 1));
    let pages = try_join_all(candidates.clone().map(first_topic)).await?;
    let position = |(shard, RetainedPage { found, next })| {
        Some(Position { shard, from: found.first().map(|(it, _)| sort_key(&it.topic)).or(next)? })
    };
    Ok(candidates.zip(pages).filter_map(position).collect())
}

/// All the topics that match, sorted.
pub(super) async fn list_topics(
    shards: Arc<dyn SharedRetained>,
    query: RetainedQuery,
) -> Result<Vec<RetainedTopic>, Refusal> {
    let (shards, query) = (&shards, &query);
    let of_shard = |shard| async move {
        let (mut topics, mut next) = (Vec::new(), Some(Vec::new()));
        while let Some(from) = next {
            let page = shards.read(shard, topics_from(query, from, usize::MAX)).await?;
            topics.extend(page.found.into_iter().map(|(topic, _)| topic));
            next = page.next;
        }
        Ok::<_, Refusal>(topics)
    };
    let by_shard = try_join_all(shards.shards_for(query).map(of_shard)).await?;
    let mut topics: Vec<_> = by_shard.into_iter().flatten().collect();
    topics.sort_by_cached_key(|it| sort_key(&it.topic));
    Ok(topics)
}

fn topics_from(query: &RetainedQuery, from: Vec<u8>, limit: usize) -> RetainedRead {
    RetainedRead { query: query.clone(), routed_before: None, from, limit, wants_messages: false }
}
