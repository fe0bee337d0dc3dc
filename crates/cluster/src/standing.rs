//! Whether this node can be sure that it is still a member.
//!
//! It can while its appends have been stored with no outage since it last caught up with the
//! catalogue: the others expel only a node that has been out of reach for longer.

use std::mem;
use std::time::{Duration, Instant};

use ferrymq_store::{Fenced, OnCommit};
use parking_lot::Mutex;

use crate::catalogue::Catalogue;
use crate::nats::Nats;

const TICK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Standing(Mutex<State>);

#[derive(Default)]
struct State {
    /// The start of the time with no outage in which it last caught up.
    proven: Option<Instant>,
    waiting: Vec<OnCommit>,
    is_lost: bool,
}

impl Standing {
    pub(crate) fn is_good(&self, nats: &Nats) -> bool {
        let proven = self.0.lock().proven;
        proven.is_some() && proven == nats.healthy_since()
    }

    pub(crate) fn when_good(&self, done: OnCommit) {
        let mut state = self.0.lock();
        if !state.is_lost {
            return state.waiting.push(done);
        }
        drop(state);
        done(Err(Fenced));
    }

    pub(crate) fn lose(&self) {
        let lost = State { is_lost: true, ..State::default() };
        let State { waiting, .. } = mem::replace(&mut *self.0.lock(), lost);
        waiting.into_iter().for_each(|done| done(Err(Fenced)));
    }

    /// Proves it anew after each outage. Ends once the node is not a member.
    pub(crate) async fn uphold(
        &self,
        nats: &Nats,
        catalogue: &Catalogue,
        is_member: impl Fn() -> bool,
    ) {
        loop {
            let since = nats.healthy_since();
            if since.is_some() && !self.is_good(nats) {
                catalogue.catch_up().await;
            }
            let waiting = {
                let mut state = self.0.lock();
                if state.is_lost || !is_member() {
                    return;
                }
                state.proven = since;
                if since.is_some() && since == nats.healthy_since() {
                    mem::take(&mut state.waiting)
                } else {
                    Vec::new()
                }
            };
            waiting.into_iter().for_each(|done| done(Ok(())));
            tokio::time::sleep(TICK).await;
        }
    }
}
