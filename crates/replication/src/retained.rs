//! Retained messages as the core reaches them: each is an entry in the shard of its topic.
//!
//! Topics with the same first two levels share a shard, so that a filter for one device's topics asks
//! only that one.

use std::ops::Range;
use std::sync::Arc;

use ferrymq_broker::{
    ChangeInFlight, RetainedKey, RetainedPage, RetainedQuery, RetainedRead, SharedRetained,
};
use ferrymq_message::{OwnedPattern, Refusal, RefusalKind};
use ferrymq_task::Pending;

use crate::cluster::Cluster;
use crate::members::shared_levels;
use crate::placement::Placement;
use crate::retained_barrier::await_changes;
use crate::wire::{Request, Response, WireMessage, WireRetained};

impl SharedRetained for Cluster {
    fn revision(&self) -> u64 {
        self.sender.revision()
    }

    fn start_change(&self, key: &RetainedKey) -> ChangeInFlight {
        let (shard, revision) =
            (self.members.shard_of_topic(&key.vhost, &key.topic), self.sender.revision());
        ChangeInFlight { revision, guard: Arc::new(self.retained_in_flight.add(shard, revision)) }
    }

    fn await_changes(&self, revision: u64, shards: Range<u16>) -> Pending<Result<(), Refusal>> {
        Box::pin(await_changes(self.shared(), revision, shards))
    }

    fn shards_for(&self, query: &RetainedQuery) -> Range<u16> {
        match &query.pattern {
            OwnedPattern::Filter(filter) if !shared_levels(filter).contains(['+', '#']) => {
                let shard = self.members.shard_of_topic(&query.vhost, filter);
                shard..shard + 1
            }
            // A key's dots may stand for slashes or for dots.
            OwnedPattern::Filter(_) | OwnedPattern::Key(_) => 0..self.members.shards,
        }
    }

    fn read(&self, shard: u16, read: RetainedRead) -> Pending<Result<RetainedPage, Refusal>> {
        let calls = self.calls.clone();
        Box::pin(async move {
            let request = || Request::ReadRetained(read.clone());
            let response = calls.call_for_client(&Placement::Shard(shard), request).await?;
            let Some(Response::Retained { found, next }) = response else {
                return Err(RefusalKind::Unavailable.because(format_args!(
                    "shard {shard} of the retained messages has no owner that answers; try again"
                )));
            };
            let from_wire =
                |WireRetained(topic, message)| (topic, message.map(|WireMessage(it)| it));
            Ok(RetainedPage { found: found.into_iter().map(from_wire).collect(), next })
        })
    }
}
