//! Finding out what becomes of messages that are [in doubt](crate::in_doubt).
//!
//! The commit deletes their entry. If that is not soon, the log's owner asks what has become of the
//! transaction, and puts them at the end of their queues once it can no longer commit.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Batch, MAX_WAIT, rolled_back};
use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_queue::{EnqueueOptions, Queues};
use ferrymq_store::{Entry, EntryKind, Record, Records};
use ferrymq_task::Timer;

use crate::calls::Calls;
use crate::in_doubt::{InDoubt, InDoubtEntry, in_doubt_key};
use crate::open_log::OpenLog;
use crate::placement::{Location, Placement};
use crate::split::Parts;
use crate::wire::{Request, Response, TransactionId};

const ASK_AFTER: Duration = Duration::from_secs(1);

fn id_of(entry: &mut Entry) -> Result<TransactionId, Malformed> {
    TransactionId::decode(Cursor::new(entry.key.bytes()?))
}

impl OpenLog {
    pub(crate) fn hold(self: &Arc<Self>, id: TransactionId, entry: InDoubtEntry) {
        self.in_doubt.lock().insert(id, InDoubt { entry, next_question: self.ask_later(id) });
    }

    pub(crate) fn recover_in_doubt(self: &Arc<Self>, mut entry: Entry) -> Result<(), Malformed> {
        self.hold(id_of(&mut entry)?, InDoubtEntry::decode(entry.value)?);
        Ok(())
    }

    /// Follows what another node's `records` do to these entries.
    pub(crate) fn note_in_doubt(self: &Arc<Self>, records: &Records) {
        let of_kind =
            |key, value| Entry::new(key, value).ok().filter(|it| it.kind == EntryKind::InDoubt);
        for record in records.iter() {
            match record {
                Record::Put { key, value } => {
                    _ = of_kind(key, value).map(|it| self.recover_in_doubt(it))
                }
                Record::Delete { key } => {
                    if let Some(Ok(id)) = of_kind(key, &[]).as_mut().map(id_of) {
                        self.in_doubt.lock().remove(&id);
                    }
                }
                Record::Enqueue { .. } | Record::Settle { .. } => {}
            }
        }
    }

    fn ask_later(self: &Arc<Self>, id: TransactionId) -> Timer {
        let this = Arc::downgrade(self);
        self.context.timers.after(ASK_AFTER, move || {
            if let Some(this) = this.upgrade() {
                this.context.timers.clone().spawn(this.resolve(id));
            }
        })
    }

    async fn resolve(self: Arc<Self>, id: TransactionId) {
        let home = self.in_doubt.lock().get(&id).map(|it| it.entry.home.clone());
        let Some((core, home)) = self.core.upgrade().zip(home) else { return };
        let has_failed = has_failed(&self.calls, id, &home).await;
        if !has_failed {
            if let Some(held) = self.in_doubt.lock().get_mut(&id) {
                held.next_question = self.ask_later(id);
            }
            return;
        }
        // A transaction that has left its home's outbox has deleted the entry first.
        let Some(InDoubt { entry, .. }) = self.in_doubt.lock().remove(&id) else { return };
        let mut batch = Batch::default();
        batch.queues.records.delete(&in_doubt_key(id));
        for (queue, message) in entry.messages {
            let queue = core.catalog.read().queues.get(&queue).cloned();
            let options = EnqueueOptions {
                priority: message.properties().priority,
                ignores_length_limit: true,
                ..EnqueueOptions::default()
            };
            batch.queues.push(
                &Queues::new(queue.into_iter().collect()),
                rolled_back(&message),
                options,
            );
        }
        self.apply(&core, batch, None, Parts::new());
    }
}

/// The home is asked second. No location takes a batch from a node that is no member.
async fn has_failed(calls: &Arc<Calls>, id: TransactionId, home: &Placement) -> bool {
    if calls.members.is_forgotten(home) {
        return true;
    }
    let answer = calls.call(Location::Node(id.node), Request::IsCommitting(id));
    let is_given_up =
        matches!(calls.timers.timeout(MAX_WAIT, answer).await, Some(Some(Response::No)));
    (is_given_up || !calls.members.contains(id.node))
        && matches!(
            calls.call_with_retry(home, || Request::IsInOutbox(id)).await,
            Some(Response::No)
        )
}
