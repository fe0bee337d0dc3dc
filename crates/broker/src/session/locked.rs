//! A session that its connection has locked.

use std::sync::Arc;

use ferrymq_message::{Draft, Refusal};
use ferrymq_store::{EntryKind, Records};
use ferrymq_task::Promise;

use crate::gateway::Gateway;
use crate::gateway::outcome::PublishOutcome;
use crate::session::key::SessionKey;
use crate::session::state::{SessionConnection, SessionState};
use crate::session::will::Will;

/// What changes under the lock is logged with the gateway's batch, so a [ticket](Gateway::ticket)
/// covers it.
pub struct LockedSession<'a> {
    pub(super) key: &'a SessionKey,
    pub(super) state: &'a mut SessionState,
    pub(super) connection: &'a mut SessionConnection,
}

impl LockedSession<'_> {
    #[inline]
    pub fn gateway(&mut self) -> &mut Gateway {
        &mut self.connection.gateway
    }

    /// Publishes at QoS 2, unless `id` has been received and not released. The id and the
    /// message are logged as one, so a crash cannot keep one without the other.
    pub fn publish_once(&mut self, id: u16, draft: &Draft) -> Result<PublishOutcome, Refusal> {
        match self.state.awaiting_pubrel.get(&id) {
            Some(Some(accepted)) if accepted.is_pending() => {
                return Ok(PublishOutcome::Pending(accepted.clone()));
            }
            Some(accepted) if was_accepted(accepted) => return Ok(PublishOutcome::Routed),
            _ => {}
        }
        let key = self.stored_key(EntryKind::Received, &id.to_be_bytes());
        let note_received = |records: &mut Records| {
            if let Some(key) = key {
                records.put(&key, &[]);
            }
        };
        let outcome = self.connection.gateway.publish_to_all_or_none(draft, note_received)?;
        match &outcome {
            PublishOutcome::Routed | PublishOutcome::Unroutable => {
                self.state.awaiting_pubrel.insert(id, None)
            }
            PublishOutcome::Pending(accepted) => {
                self.state.awaiting_pubrel.insert(id, Some(accepted.clone()))
            }
            PublishOutcome::Refused => {}
        }
        Ok(outcome)
    }

    /// The client's PUBREL. Returns whether `id` was known.
    pub fn on_pubrel(&mut self, id: u16) -> bool {
        // The entry is deleted even for an unknown id, since an earlier deletion may have failed.
        if let Some(key) = self.stored_key(EntryKind::Received, &id.to_be_bytes()) {
            self.connection.gateway.records().delete(&key);
        }
        self.state.awaiting_pubrel.remove(&id).is_some_and(|accepted| was_accepted(&accepted))
    }

    pub fn filters(&self) -> Vec<Arc<str>> {
        self.state.subscriptions.iter().map(|(filter, _)| filter.clone()).collect()
    }

    pub fn set_expiry(&mut self, seconds: u32) {
        // A session that was not stored from its start has only queues that end with the gateway.
        self.state.expiry = if self.state.is_stored { seconds } else { 0 };
    }

    pub fn withdraw_will(&mut self) {
        if self.state.will.take().is_some() {
            self.connection.gateway.records().delete(&self.key.entry_key(EntryKind::Will));
        }
    }

    pub(super) fn replace_will(&mut self, will: Option<Box<Will>>) {
        let Some(will) = will else { return self.withdraw_will() };
        will.save(self.key, self.connection.gateway.records());
        self.state.will = Some(will);
    }

    /// The key of one of the session's entries, if it has entries.
    pub(super) fn stored_key(&self, kind: EntryKind, part: &[u8]) -> Option<Vec<u8>> {
        self.state.is_stored.then(|| self.key.entry_key_of(kind, part))
    }
}

fn was_accepted(accepted: &Option<Promise>) -> bool {
    accepted.as_ref().is_none_or(|it| it.outcome() != Some(false))
}
