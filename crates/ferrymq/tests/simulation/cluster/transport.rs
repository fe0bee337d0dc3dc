//! A node's side of the transport. It only notes what the node asks for, and the scheduler decides
//! when that happens.

use std::mem;

use ferrymq_catalog::NodeId;
use ferrymq_replication::{OutgoingFrame, Transport};
use ferrymq_store::Records;
use ferrymq_task::{Promise, Resolver};
use parking_lot::{Mutex, MutexGuard};

pub(super) struct SimulatedTransport(Mutex<TransportState>);

#[derive(Default)]
pub(super) struct TransportState {
    pub unsent: Vec<(NodeId, Vec<u8>)>,
    pub members: Vec<NodeId>,
    pub is_halted: bool,
    /// Whether a caller is given the lease at once.
    pub is_lease_open: bool,
    pub lease_holders: usize,
    pub lease_waiters: Vec<Resolver>,
    /// The edits that are not in the log yet. The revision counts them too.
    pub edits: Records,
    pub revision: u64,
    revision_everywhere: u64,
    revision_waiters: Vec<(u64, Resolver)>,
    /// Whether the others may have expelled this node.
    pub is_in_doubt: bool,
    membership_waiters: Vec<Resolver>,
}

impl SimulatedTransport {
    /// For a node that is about to join, and so has the lease.
    pub(super) fn new(revision: u64) -> Self {
        Self(Mutex::new(TransportState { is_lease_open: true, revision, ..Default::default() }))
    }

    /// No promise may be resolved while this is held.
    pub(super) fn state(&self) -> MutexGuard<'_, TransportState> {
        self.0.lock()
    }

    /// Each of these three returns whether anybody was waiting.
    pub(super) fn grant_lease(&self) -> bool {
        let waiters = mem::take(&mut self.state().lease_waiters);
        self.state().lease_holders += waiters.len();
        succeed(waiters)
    }

    pub(super) fn announce_everywhere(&self, revision: u64) -> bool {
        let mut state = self.state();
        state.revision_everywhere = revision;
        let served = state.revision_waiters.extract_if(.., |(awaited, _)| *awaited <= revision);
        let served = served.map(|(_, resolver)| resolver).collect();
        drop(state);
        succeed(served)
    }

    pub(super) fn announce_membership(&self) -> bool {
        if self.state().is_in_doubt {
            return false;
        }
        let waiters = mem::take(&mut self.state().membership_waiters);
        succeed(waiters)
    }

    pub(super) fn halt(&self) {
        self.state().is_halted = true;
        self.grant_lease();
        // Dropping a resolver fails its promise.
        let _revision_waiters = mem::take(&mut self.state().revision_waiters);
        let _membership_waiters = mem::take(&mut self.state().membership_waiters);
    }
}

fn succeed(resolvers: Vec<Resolver>) -> bool {
    let has_any = !resolvers.is_empty();
    for resolver in resolvers {
        resolver.succeed();
    }
    has_any
}

impl Transport for SimulatedTransport {
    fn send(&self, to: NodeId, frame: OutgoingFrame) {
        self.state().unsent.push((to, frame.encode()));
    }

    fn take_lease(&self) -> Promise {
        let mut state = self.state();
        if state.is_lease_open || state.is_halted {
            state.lease_holders += 1;
            return Promise::succeeded();
        }
        let (promise, resolver) = Promise::pending();
        state.lease_waiters.push(resolver);
        promise
    }

    fn release_lease(&self) {
        self.state().lease_holders -= 1;
    }

    fn append_edit(&self, records: &Records) -> u64 {
        let mut state = self.state();
        assert!(state.lease_holders > 0, "the catalogue is edited without the lease");
        state.edits.append(&mut records.clone());
        state.revision += 1;
        state.revision
    }

    fn when_everywhere(&self, revision: u64) -> Promise {
        let mut state = self.state();
        if state.is_halted {
            return Promise::failed();
        } else if revision <= state.revision_everywhere {
            return Promise::succeeded();
        }
        let (promise, resolver) = Promise::pending();
        state.revision_waiters.push((revision, resolver));
        promise
    }

    fn note_members(&self, members: Vec<NodeId>) {
        self.state().members = members;
    }

    fn confirm_membership(&self) -> Option<Promise> {
        let mut state = self.state();
        if state.is_halted {
            return Some(Promise::failed());
        } else if !state.is_in_doubt {
            return None;
        }
        let (promise, resolver) = Promise::pending();
        state.membership_waiters.push(resolver);
        Some(promise)
    }

    fn has_quorum(&self) -> bool {
        let state = self.state();
        !(state.is_halted || state.is_in_doubt)
    }

    fn storage_headroom(&self) -> Result<u64, String> {
        Ok(u64::MAX)
    }
}
