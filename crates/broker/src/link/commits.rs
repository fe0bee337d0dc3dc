//! When an acknowledgement may leave: only once the log has synced what it speaks for.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use ferrymq_store::{Appended, Log, Position};

use super::{Actor, Link};
use crate::cluster::{Cluster, Promise};
use crate::{Alarm, Closure, Discard, Inbox};

/// A connection with this many replies waiting for the disk is not read from.
const MAX_WAITING_REPLIES: usize = 1 << 16;

/// Stands for what a link had done when it was issued. Tickets become safe in order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Default)]
pub(crate) struct Commits {
    issued: u64,
    /// Tickets up to here have their position, in `waits` unless it has committed.
    sealed: u64,
    /// The last safe ticket before each position that is awaited.
    waits: VecDeque<(Ticket, Position)>,
    /// The last append of anything durable, and the last of all.
    durable: Position,
    pub appended: Position,
    has_barrier: bool,
    /// While the log is behind: what must commit before more is published.
    congestion: Position,
    /// For an alarm to end.
    has_message_waiting: bool,
    /// This is decided once, when its client has hung up during an alarm.
    passes_alarm: Option<bool>,
    /// The last position that the log was asked to announce.
    watched: Position,
    /// Only in a cluster.
    promises: Option<Box<Promises>>,
}

/// The same, for what other sites commit.
#[derive(Default)]
struct Promises {
    unsealed: Vec<Promise>,
    waits: VecDeque<(Ticket, Promise)>,
    congestion: Option<Promise>,
    doubt: Option<Promise>,
}

impl Promises {
    fn seal(&mut self, last_safe: Ticket, inbox: &Arc<Inbox>) {
        while self.waits.pop_front_if(|(_, promise)| promise.is_kept()).is_some() {}
        for promise in self.unsealed.drain(..).filter(|it| !it.is_kept()) {
            let inbox = inbox.clone();
            promise.then(move |is_kept| tell(&inbox, is_kept));
            self.waits.push_back((last_safe, promise));
        }
    }
}

fn tell(inbox: &Inbox, is_committed: bool) {
    if is_committed { inbox.nudge() } else { inbox.close(Closure::Unavailable) }
}

impl Commits {
    pub(crate) fn note(&mut self, appended: Appended, durable: bool) {
        self.note_settled(appended.position);
        if durable {
            self.depend_on(appended.position);
        }
        if appended.congested {
            self.congestion = appended.position;
        }
    }

    /// No later ticket is safe before they are kept.
    #[inline]
    pub(crate) fn note_promises(
        &mut self,
        promises: impl Iterator<Item = Promise>,
        congestion: Option<Promise>,
    ) {
        promises.for_each(|promise| self.promises.get_or_insert_default().unsealed.push(promise));
        if let Some(promises) = self.promises.as_mut().filter(|_| congestion.is_some()) {
            promises.congestion = congestion;
        }
    }

    /// Something has been published.
    pub(super) fn note_routing(&mut self, cluster: &Cluster) {
        let promises = self.promises.get_or_insert_default();
        if !promises.doubt.as_ref().is_some_and(Promise::is_open) {
            promises.doubt = cluster.doubt();
            promises.unsealed.extend(promises.doubt.clone());
        }
    }

    /// No later barrier is safe before `position` commits.
    pub(super) fn note_settled(&mut self, position: Position) {
        self.appended = self.appended.max(position);
    }

    /// No later ticket is safe before `position` commits.
    pub(crate) fn depend_on(&mut self, position: Position) {
        self.durable = self.durable.max(position);
    }

    /// All that the tickets so far stand for has been appended.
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
        self.promises.iter_mut().for_each(|it| it.seal(Ticket(self.sealed), inbox));
        self.sealed = self.issued;
        if awaited > committed.max(self.watched) {
            self.watched = awaited;
            let inbox = inbox.clone();
            log.on_commit(awaited, Box::new(move |outcome| tell(&inbox, outcome.is_ok())));
        }
    }
}

impl Link {
    /// A ticket for every publication and definition so far. It can become safe after the next
    /// [flush](Self::flush), and the inbox is nudged if that takes a sync.
    #[inline]
    pub fn ticket(&mut self) -> Ticket {
        self.commits.issued += 1;
        Ticket(self.commits.issued)
    }

    /// A ticket that also covers settlements, which are otherwise not synced for their own sake.
    pub fn barrier(&mut self) -> Ticket {
        self.commits.has_barrier = true;
        self.ticket()
    }

    /// The last ticket whose work would survive a power cut, as far as it is durable at all.
    pub fn last_safe(&self) -> Ticket {
        let committed = self.actor.broker.log().committed();
        let first_open = self.commits.waits.iter().find(|(_, position)| *position > committed);
        let here = first_open.map_or(Ticket(self.commits.sealed), |(last_safe, _)| *last_safe);
        let mut promises = self.commits.promises.iter().flat_map(|it| &it.waits);
        promises.find(|(_, promise)| !promise.is_kept()).map_or(here, |(there, _)| here.min(*there))
    }

    /// No later ticket is safe before all edits so far hold. The last of them ended at `position`.
    pub(crate) fn depend_on_edits(&mut self, position: Position) {
        self.commits.depend_on(position);
        self.commits
            .note_promises(self.actor.broker.cluster().map(|it| it.settled()).into_iter(), None);
    }

    /// Whether the disk is behind or the link is [held back](Self::held_back), so that nothing more
    /// should be read from the client. The inbox is nudged when that ends.
    pub fn is_congested(&self) -> bool {
        let elsewhere = self.commits.promises.as_ref().and_then(|it| it.congestion.as_ref());
        self.commits.congestion > self.actor.broker.log().committed()
            || elsewhere.is_some_and(Promise::is_open)
            || self.held_back().is_some()
    }

    /// Whether the client's next message may be taken. If not, it stays unread, so that not even a
    /// client that sends only one gets past an alarm.
    #[inline]
    pub fn may_publish(&mut self) -> bool {
        let is_held_back = self.actor.broker.admit_message().is_err() && !self.passes_alarm();
        if mem::replace(&mut self.commits.has_message_waiting, is_held_back) != is_held_back {
            self.inbox.set_held_back(is_held_back);
        }
        !is_held_back
    }

    /// The alarm that its next message waits for.
    pub fn held_back(&self) -> Option<Alarm> {
        let alarm = self.actor.broker.alarm().filter(|_| self.commits.has_message_waiting)?;
        let must_decide =
            self.commits.passes_alarm.is_none() && self.inbox.unread_at_hang_up().is_some();
        (!must_decide).then_some(alarm)
    }

    /// A client that has hung up has the rest of its input taken, or else its connection closed.
    #[cold]
    fn passes_alarm(&mut self) -> bool {
        let Some(unread) = self.inbox.unread_at_hang_up() else { return false };
        *self.commits.passes_alarm.get_or_insert_with(|| {
            let Actor { broker, principal, vhost, .. } = &self.actor;
            let is_admitted = broker.admit_last_input(unread);
            if !is_admitted {
                let place =
                    format_args!("a connection of '{}' to vhost '{vhost}'", principal.name());
                broker.shard.discards.note(Discard::Unread, 1, place);
                self.inbox.close(Closure::Forced("the client hung up during an alarm".into()));
            }
            is_admitted
        })
    }
}

/// Replies that leave in order, each once its ticket is safe.
pub struct Replies<T>(VecDeque<(Ticket, T)>);

impl<T> Default for Replies<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Replies<T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_WAITING_REPLIES
    }

    #[inline]
    pub fn push(&mut self, ticket: Ticket, reply: T) {
        self.0.push_back((ticket, reply));
    }

    #[inline]
    pub fn pop(&mut self, last_safe: Ticket) -> Option<T> {
        let (_, reply) = self.0.pop_front_if(|(ticket, _)| *ticket <= last_safe)?;
        if self.0.is_empty() {
            // An idle connection owns no buffer.
            self.0 = VecDeque::new();
        }
        Some(reply)
    }
}
