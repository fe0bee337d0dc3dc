//! Waiting until edits of sharded definitions hold on every node that has loaded them.
//!
//! One round at a time asks the shards, for all the edits that were made before it began.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferrymq_task::{Promise, Resolver};
use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::calls::Calls;
use crate::placement::Placement;
use crate::wire::{Request, Response};

pub(crate) struct Rounds {
    calls: Arc<Calls>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    next: Option<Round>,
    /// The promise of the latest round, while any is under way.
    latest: Option<Promise>,
}

struct Round {
    /// The shards of the sessions, which send the routes on to the others.
    of_sessions: BTreeSet<u16>,
    of_routes: BTreeSet<u16>,
    resolver: Resolver,
}

impl Rounds {
    pub(crate) fn new(calls: Arc<Calls>) -> Arc<Self> {
        Arc::new(Self { calls, state: Mutex::default() })
    }

    /// An edit has been sent to `shard`, and changes routes in the shards `of_routes`.
    pub(crate) fn add(self: &Arc<Self>, shard: u16, of_routes: impl Iterator<Item = u16>) {
        let State { next, latest } = &mut *self.state.lock();
        if latest.is_none() {
            self.calls.timers.spawn_later(self.clone().run());
        }
        let round = next.get_or_insert_with(|| {
            let (promise, resolver) = Promise::pending();
            *latest = Some(promise);
            Round { of_sessions: BTreeSet::new(), of_routes: BTreeSet::new(), resolver }
        });
        round.of_sessions.insert(shard);
        round.of_routes.extend(of_routes);
    }

    /// `None` if all edits so far hold.
    pub(crate) fn latest(&self) -> Option<Promise> {
        self.state.lock().latest.clone()
    }

    async fn run(self: Arc<Self>) {
        while let Some(Round { of_sessions, of_routes, resolver }) = self.take_next() {
            resolver.resolve(self.ask(of_sessions).await && self.ask(of_routes).await);
        }
    }

    fn take_next(&self) -> Option<Round> {
        let state = &mut *self.state.lock();
        state.latest.take_if(|_| state.next.is_none());
        state.next.take()
    }

    /// Returns false only if this node has halted.
    async fn ask(&self, shards: BTreeSet<u16>) -> bool {
        let ask = async |shard| {
            while !self.calls.is_halted() {
                let response = self
                    .calls
                    .call_with_retry(&Placement::Shard(shard), || Request::AwaitWatchers)
                    .await;
                if matches!(response, Some(Response::Yes)) {
                    return;
                }
            }
        };
        join_all(shards.into_iter().map(ask)).await;
        !self.calls.is_halted()
    }
}
