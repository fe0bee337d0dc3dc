//! A session during one turn of its connection.

use ferrymq_message::{Draft, Refusal};
use ferrymq_store::{EntryKind, Records};
use ferrymq_task::Promise;

use crate::gateway::Gateway;
use crate::gateway::verdict::Routing;
use crate::session::state::{SessionConnection, SessionState};

/// What a turn changes is logged with the gateway's batch, so a [ticket](Gateway::ticket) covers
/// it.
pub struct SessionTurn<'a> {
    pub(super) state: &'a mut SessionState,
    pub(super) connection: &'a mut SessionConnection,
}

impl SessionTurn<'_> {
    #[inline]
    pub fn gateway(&mut self) -> &mut Gateway {
        &mut self.connection.gateway
    }

    /// Publishes at QoS 2, unless `id` has been received and not released. The id and the
    /// message are logged as one, so a crash cannot keep one without the other.
    pub fn publish_once(&mut self, id: u16, draft: &Draft) -> Result<Routing, Refusal> {
        match self.state.received.get(&id) {
            Some(Some(verdict)) if verdict.is_pending() => {
                return Ok(Routing::Pending(verdict.clone()));
            }
            Some(verdict) if was_taken(verdict) => return Ok(Routing::Routed),
            _ => {}
        }
        let key = self.state.stored_key(EntryKind::Received, &id.to_be_bytes());
        let note_received = |records: &mut Records| {
            if let Some(key) = key {
                records.put(&key, &[]);
            }
        };
        let routing = self.connection.gateway.publish_to_all_or_none(draft, note_received)?;
        match &routing {
            Routing::Routed | Routing::Unrouted => _ = self.state.received.insert(id, None),
            Routing::Pending(verdict) => _ = self.state.received.insert(id, Some(verdict.clone())),
            Routing::Refused => {}
        }
        Ok(routing)
    }

    /// The client's PUBREL. Returns whether `id` was known.
    pub fn release(&mut self, id: u16) -> bool {
        // The entry is deleted even for an unknown id, since an earlier deletion may have failed.
        if let Some(key) = self.state.stored_key(EntryKind::Received, &id.to_be_bytes()) {
            self.connection.gateway.records().delete(&key);
        }
        self.state.received.remove(&id).is_some_and(|verdict| was_taken(&verdict))
    }

    pub fn set_expiry(&mut self, seconds: u32) {
        // A session that was not stored from its start has only queues that end with the gateway.
        self.state.expiry = if self.state.is_stored { seconds } else { 0 };
    }

    pub fn withdraw_will(&mut self) {
        if self.state.will.take().is_some() {
            self.connection.gateway.records().delete(&self.state.key.entry_key(EntryKind::Will));
        }
    }
}

fn was_taken(verdict: &Option<Promise>) -> bool {
    verdict.as_ref().is_none_or(|it| it.outcome() != Some(false))
}
