//! Getting an edit's entries to the logs that keep them: the catalogue's, a shard's, or this node's.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{SessionKey, ShardedChange, WriteLease};
use ferrymq_store::{Entry, EntryKind, Records};
use ferrymq_task::Promise;
use parking_lot::Mutex;

use crate::calls::Calls;
use crate::members::Members;
use crate::placement::Location;
use crate::sender::FrameSender;
use crate::sharded::entry::wrap;
use crate::sharded::rounds::Rounds;
use crate::sharded::watches::Watches;
use crate::transport::Transport;
use crate::wire::ForwardedBatch;

/// A lease that has been granted is given up after this long if nobody has come to use it, so that
/// a caller who is not being run holds up no other node.
const UNCLAIMED_LEASE: Duration = Duration::from_millis(250);

/// The log that keeps a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RecordLog {
    Catalog,
    Shard(u16),
    ThisNode,
}

impl RecordLog {
    /// For a record with that key, or for one that is no entry.
    pub(crate) fn of(key: Option<&[u8]>, members: &Members) -> Self {
        let Some((key, mut entry)) = key.and_then(|key| Some((key, Entry::new(key, &[]).ok()?)))
        else {
            return Self::ThisNode;
        };
        match entry.kind {
            EntryKind::Delivered | EntryKind::Lifetimes | EntryKind::RequeueCounts => {
                Self::ThisNode
            }
            EntryKind::Prepared => Self::Shard(members.shard_of_key(key)),
            EntryKind::Retained => Self::Shard(members.shard_of_retained(key).unwrap_or_default()),
            kind if EntryKind::OF_SESSIONS.contains(&kind) => {
                let vhost = entry.name().unwrap_or_default();
                let client_id = entry.name().unwrap_or_default();
                Self::Shard(members.shard_of(vhost, client_id))
            }
            _ => Self::Catalog,
        }
    }
}

pub(crate) struct CatalogLog {
    transport: Arc<dyn Transport>,
    sender: Arc<FrameSender>,
    calls: Arc<Calls>,
    /// For each shard, the commit of the last session entries that an edit has sent there. That
    /// covers the earlier ones, since a shard commits in order.
    session_entries: Mutex<BTreeMap<u16, Promise>>,
    watches: Arc<Watches>,
    rounds: Arc<Rounds>,
}

struct LeaseGuard(Arc<dyn Transport>);

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        self.0.release_lease();
    }
}

impl CatalogLog {
    pub(crate) fn new(
        transport: Arc<dyn Transport>,
        sender: Arc<FrameSender>,
        calls: Arc<Calls>,
        watches: Arc<Watches>,
    ) -> Self {
        let rounds = Rounds::new(calls.clone());
        Self { transport, sender, calls, session_entries: Mutex::default(), watches, rounds }
    }

    pub(crate) async fn lease(self: Arc<Self>) -> WriteLease {
        loop {
            let granted = self.transport.take_lease();
            if granted.has_succeeded() {
                return WriteLease::guarded_by(LeaseGuard(self.transport.clone()));
            }
            if let Some(guard) = self.wait_for_grant(granted).await {
                return WriteLease::guarded_by(guard);
            }
        }
    }

    /// Ends an edit, under the catalogue's lock. Leaves in `records` what this node keeps.
    pub(crate) fn append(&self, records: &mut Records, sharded: Vec<ShardedChange>) {
        let members = &self.calls.members;
        let mut by_shard = BTreeMap::<u16, (Records, Vec<ShardedChange>)>::new();
        for (log, part) in mem::take(records).sorted(|key| RecordLog::of(key, members)) {
            match log {
                RecordLog::Catalog => self.append_to_catalog(&part),
                RecordLog::Shard(shard) => by_shard.entry(shard).or_default().0 = part,
                RecordLog::ThisNode => *records = part,
            }
        }
        for change in sharded {
            let shard = members.shard_of(&change.session.vhost, &change.session.client_id);
            by_shard.entry(shard).or_default().1.push(change);
        }
        for (shard, (records, changes)) in by_shard {
            self.append_to_shard(shard, records, &changes);
        }
    }

    fn append_to_shard(&self, shard: u16, records: Records, changes: &[ShardedChange]) {
        let members = &self.calls.members;
        let definitions = changes.iter().map(|it| wrap(it, members.own_id)).collect();
        let batch = ForwardedBatch { definitions, ..ForwardedBatch::of_records(records) };
        let Some(sent) = self.calls.forward([(Location::Shard(shard), batch)]).pop() else {
            return;
        };
        for of_session in changes.chunk_by(|one, next| one.session == next.session) {
            self.watches.note_edit(shard, of_session[0].session.clone(), &sent.committed);
            let bindings =
                of_session.iter().filter(|it| it.key.first() == Some(&(EntryKind::Binding as u8)));
            self.rounds
                .add(shard, bindings.map(|it| members.shard_of(&it.session.vhost, &it.prefix)));
        }
        self.session_entries.lock().insert(shard, sent.committed);
    }

    /// A promise that the routes with those prefixes hold on every node, as the session's shard has them now.
    pub(crate) fn routes_committed(&self, session: &SessionKey, prefixes: &[String]) -> Promise {
        let shard_of = |name| self.calls.members.shard_of(&session.vhost, name);
        self.rounds.add(shard_of(&session.client_id), prefixes.iter().map(|it| shard_of(it)));
        self.rounds.latest().unwrap_or_else(Promise::succeeded)
    }

    /// The caller has the lease and the catalogue's lock.
    pub(crate) fn append_to_catalog(&self, records: &Records) {
        self.advance(self.transport.append_edit(records));
    }

    /// The catalogue, which is still locked, has reached that revision.
    pub(crate) fn advance(&self, revision: u64) {
        let members = self.calls.members.publish();
        if let Some(members) = &members {
            self.transport.note_members(members.clone());
        }
        self.sender.advance(revision, members);
    }

    /// A promise that all that edits here have done or seen is committed, and holds on every node.
    pub(crate) fn committed(&self) -> Promise {
        let mut session_entries = self.session_entries.lock();
        session_entries.retain(|_, committed| !committed.has_succeeded());
        let mut parts: Vec<_> = session_entries.values().cloned().collect();
        drop(session_entries);
        parts.extend(self.rounds.latest());
        parts.push(self.transport.when_everywhere(self.sender.revision()));
        Promise::all(parts)
    }

    /// `None` if the lease was given up before this was polled again.
    async fn wait_for_grant(&self, granted: Promise) -> Option<LeaseGuard> {
        let slot = Arc::new(Mutex::new(None));
        let (filled, resolver) = Promise::pending();
        let waiter = Arc::downgrade(&slot);
        let transport = self.transport.clone();
        let timers = self.calls.timers.clone();
        granted.then(move |_| {
            let guard = LeaseGuard(transport);
            if let Some(slot) = waiter.upgrade() {
                *slot.lock() = Some(guard);
                let give_up = move || drop(waiter.upgrade().and_then(|slot| slot.lock().take()));
                timers.after(UNCLAIMED_LEASE, give_up).detach();
                resolver.succeed();
            }
        });
        filled.await;
        slot.lock().take()
    }
}
