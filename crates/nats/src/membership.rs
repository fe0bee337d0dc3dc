//! Whether this node can be sure that it is still a member.
//!
//! It can while its appends have been stored with no outage since it last caught up with the
//! catalogue: the others expel only a node that has been out of reach for longer. It also can
//! while all the others [vouch for it](FailureDetector::is_vouched_for).

use std::mem;
use std::time::{Duration, Instant};

use ferrymq_task::{Promise, Resolver};
use parking_lot::Mutex;

use crate::catalog::SharedCatalog;
use crate::connection::Nats;
use crate::failure_detector::FailureDetector;

const TICK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct MembershipCheck(Mutex<State>);

#[derive(Default)]
struct State {
    /// The start of the time with no outage in which the node last caught up.
    proven: Option<Instant>,
    waiting: Vec<Resolver>,
    is_halted: bool,
}

impl MembershipCheck {
    /// `None` if it is sure now.
    pub(crate) fn confirm(&self, detector: &FailureDetector) -> Option<Promise> {
        if self.is_proven(&detector.nats) || (!self.0.lock().is_halted && detector.is_vouched_for())
        {
            return None;
        }
        let mut state = self.0.lock();
        if state.is_halted {
            return Some(Promise::failed());
        }
        let (promise, resolver) = Promise::pending();
        state.waiting.push(resolver);
        Some(promise)
    }

    pub(crate) fn halt(&self) {
        let halted = State { is_halted: true, ..State::default() };
        let State { waiting, .. } = mem::replace(&mut *self.0.lock(), halted);
        for resolver in waiting {
            resolver.fail();
        }
    }

    /// Proves the membership anew after each outage. Ends once the node is not a member.
    pub(crate) async fn run(
        &self,
        detector: &FailureDetector,
        catalog: &SharedCatalog,
        is_member: impl Fn() -> bool,
    ) {
        let nats = &detector.nats;
        loop {
            let since = nats.healthy_since();
            if since.is_some() && !self.is_proven(nats) {
                // The quorum may go again meanwhile.
                tokio::select! { () = catalog.catch_up() => {} () = self.serve_while_vouched_for(detector) => {} }
            }
            self.release_if_vouched_for(detector);
            let waiting = {
                let mut state = self.0.lock();
                if state.is_halted || !is_member() {
                    return;
                }
                state.proven = since;
                if since.is_some() && since == nats.healthy_since() {
                    mem::take(&mut state.waiting)
                } else {
                    Vec::new()
                }
            };
            for resolver in waiting {
                resolver.succeed();
            }
            tokio::time::sleep(TICK).await;
        }
    }

    async fn serve_while_vouched_for(&self, detector: &FailureDetector) {
        loop {
            tokio::time::sleep(TICK).await;
            self.release_if_vouched_for(detector);
        }
    }

    fn release_if_vouched_for(&self, detector: &FailureDetector) {
        if detector.is_vouched_for() {
            let waiting = mem::take(&mut self.0.lock().waiting);
            waiting.into_iter().for_each(Resolver::succeed);
        }
    }

    fn is_proven(&self, nats: &Nats) -> bool {
        let proven = self.0.lock().proven;
        proven.is_some() && proven == nats.healthy_since()
    }
}
