//! When an acknowledgement may leave: only once the logs have synced what it speaks for.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use ferrymq_queue::{CloseReason, Inbox};
use ferrymq_store::{Log, Position};
use ferrymq_task::Promise;

use crate::batch::Applied;
use crate::core::Core;
use crate::replication::{MAX_WAIT, Replication};

/// A ticket stands for what a gateway had done when it was issued. Tickets become safe in order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// What a gateway's tickets wait for.
#[derive(Default)]
pub(crate) struct TicketTracker {
    issued: u64,
    /// Tickets up to here have their position, in `waits` unless it has committed.
    sealed: u64,
    /// The last safe ticket before each position that is awaited.
    waits: VecDeque<(Ticket, Position)>,
    /// The last append of anything durable.
    durable: Position,
    /// The last append of all.
    pub appended: Position,
    has_barrier: bool,
    /// What must commit before more is published, while the log is behind.
    congestion: Position,
    /// The last position that the log was asked to announce.
    notify_requested_at: Position,
    /// This is made when there is first a promise to wait for.
    promises: Option<Box<Promises>>,
}

/// What tickets wait for besides this node's own log.
#[derive(Default)]
struct Promises {
    unsealed: Vec<Promise>,
    waits: VecDeque<(Ticket, Promise)>,
    congestion: Option<Promise>,
    membership_confirmed: Option<Promise>,
    /// The last work that the gateway has left to the background.
    unfinished: Option<Promise>,
}

impl Promises {
    fn seal(&mut self, last_safe: Ticket, inbox: &Arc<Inbox>) {
        while self.waits.pop_front_if(|(_, promise)| promise.has_succeeded()).is_some() {}
        for promise in self.unsealed.drain(..).filter(|it| !it.has_succeeded()) {
            let inbox = inbox.clone();
            promise.then(move |is_committed| announce_commit(&inbox, is_committed));
            self.waits.push_back((last_safe, promise));
        }
    }
}

fn announce_commit(inbox: &Inbox, is_committed: bool) {
    if is_committed { inbox.request_turn() } else { inbox.close(CloseReason::Unavailable) }
}

impl TicketTracker {
    #[inline]
    pub(super) fn issue(&mut self) -> Ticket {
        self.issued += 1;
        Ticket(self.issued)
    }

    /// Issues a ticket that also waits for appends that are not durable.
    pub(super) fn issue_barrier(&mut self) -> Ticket {
        self.has_barrier = true;
        self.issue()
    }

    /// No later ticket is safe before `applied` is committed and has its outcome.
    #[inline]
    pub(super) fn note(&mut self, applied: &Applied) {
        self.note_append(applied.last_append);
        self.depend_on(applied.durable);
        self.congestion = self.congestion.max(applied.congested_until);
        if !applied.remote_commits.is_empty() {
            let promises = self.promises.get_or_insert_default();
            promises.unsealed.extend(applied.remote_commits.iter().cloned());
            promises.unsealed.extend(applied.remote_accepted.as_ref().map(Promise::ended));
            if applied.remote_congestion.is_some() {
                promises.congestion.clone_from(&applied.remote_congestion);
            }
        }
    }

    /// No later barrier is safe before `position` commits.
    #[inline]
    pub(super) fn note_append(&mut self, position: Position) {
        self.appended = self.appended.max(position);
    }

    /// No later ticket is safe before `position` commits.
    #[inline]
    pub(crate) fn depend_on(&mut self, position: Position) {
        self.durable = self.durable.max(position);
    }

    /// No later ticket is safe before all edits so far hold on every node. The gateway closes if
    /// that takes longer than [`MAX_WAIT`].
    pub(crate) fn depend_on_edits(&mut self, core: &Core) {
        if let Some(committed) = core.replication.edits_committed() {
            let committed = core.timers.fail_after(MAX_WAIT, &committed);
            self.promises.get_or_insert_default().unsealed.push(committed);
        }
    }

    /// Messages have been routed, so no later ticket is safe before this node's membership is
    /// confirmed.
    pub(super) fn note_routing(&mut self, replication: &dyn Replication) {
        let awaited = self.promises.as_ref().and_then(|it| it.membership_confirmed.as_ref());
        if !awaited.is_some_and(Promise::is_pending)
            && let Some(confirmed) = replication.confirm_membership()
        {
            let promises = self.promises.get_or_insert_default();
            promises.unsealed.push(confirmed.clone());
            promises.membership_confirmed = Some(confirmed);
        }
    }

    /// The gateway counts as congested until `finished`, and `inbox` is then woken.
    pub(super) fn note_unfinished(&mut self, finished: Promise, inbox: &Arc<Inbox>) {
        let inbox = inbox.clone();
        finished.then(move |_| inbox.request_turn());
        self.promises.get_or_insert_default().unfinished = Some(finished);
    }

    #[inline]
    pub(crate) fn unfinished(&self) -> Option<Promise> {
        self.promises.as_ref()?.unfinished.as_ref().filter(|it| it.is_pending()).cloned()
    }

    /// Whether any promise that tickets wait for has failed, or still may.
    pub(crate) fn has_pending_or_failed_promises(&self) -> bool {
        self.promises.as_ref().is_some_and(|promises| {
            let sealed = promises.waits.iter().map(|(_, promise)| promise);
            !sealed.chain(&promises.unsealed).all(Promise::has_succeeded)
        })
    }

    /// Fixes what the tickets so far wait for. All that they stand for has been appended.
    pub(super) fn seal(&mut self, log: &dyn Log, inbox: &Arc<Inbox>) {
        if mem::take(&mut self.has_barrier) {
            self.depend_on(self.appended);
        }
        let committed = log.committed();
        while self.waits.pop_front_if(|(_, position)| *position <= committed).is_some() {}
        let mut awaited = self.congestion;
        if self.issued > self.sealed && self.durable > committed {
            if self.waits.back().is_none_or(|(_, last)| *last < self.durable) {
                self.waits.push_back((Ticket(self.sealed), self.durable));
            }
            awaited = awaited.max(self.durable);
        }
        if let Some(promises) = &mut self.promises {
            promises.seal(Ticket(self.sealed), inbox);
        }
        self.sealed = self.issued;
        if self.waits.is_empty() {
            // An idle connection owns no buffer.
            self.waits = VecDeque::new();
        }
        if awaited > committed.max(self.notify_requested_at) {
            self.notify_requested_at = awaited;
            let inbox = inbox.clone();
            log.on_commit(
                awaited,
                Box::new(move |outcome| announce_commit(&inbox, outcome.is_ok())),
            );
        }
    }

    pub(super) fn last_safe(&self, committed: Position) -> Ticket {
        let first_open = self.waits.iter().find(|(_, position)| *position > committed);
        let here = first_open.map_or(Ticket(self.sealed), |(last_safe, _)| *last_safe);
        let mut promises = self.promises.iter().flat_map(|it| &it.waits);
        promises
            .find(|(_, promise)| !promise.has_succeeded())
            .map_or(here, |(there, _)| here.min(*there))
    }

    pub(super) fn is_congested(&self, committed: Position) -> bool {
        let is_behind =
            |it: &Promises| it.congestion.iter().chain(&it.unfinished).any(Promise::is_pending);
        self.congestion > committed || self.promises.as_deref().is_some_and(is_behind)
    }
}
