//! What a shard's owner does with the claims on its MQTT sessions.

use std::time::Duration;

use ferrymq_broker::SessionKey;
use ferrymq_store::{EntryKind, Records};

use super::{LocationOwner, Outgoing};
use crate::caller::Caller;
use crate::dispatch_queues::DispatcherEvent;
use crate::wire::{Release, Response};

/// A session that has been released is left this long to the node that wants it.
const ADOPTION_DELAY: Duration = Duration::from_secs(5);

impl LocationOwner {
    /// The sessions that this node is to adopt.
    pub(crate) fn unheld_sessions(&self) -> Vec<SessionKey> {
        self.claims.unheld(&self.members)
    }

    pub(crate) fn end_adoption_delay(&mut self) {
        self.adoption_delay = None;
    }

    pub(super) fn claim_session(&mut self, caller: Caller, key: &SessionKey, wants_entries: bool) {
        let mut records = Records::default();
        match self.claims.claim(key, caller.node, &self.members, &mut records) {
            Ok(may_be_half_changed) => {
                let kinds = EntryKind::OF_SESSIONS.into_iter().filter(|_| wants_entries);
                let prefixes = kinds.map(|kind| key.entry_key(kind)).collect();
                let position = self.context.log.append(&records).position;
                self.send_after(
                    position,
                    Outgoing::Claimed { caller, prefixes, may_be_half_changed },
                );
            }
            Err(holder) => caller.respond(Response::HeldBy(holder)),
        }
    }

    pub(super) fn release_session(&mut self, caller: Caller, key: SessionKey, release: Release) {
        let mut records = Records::default();
        self.claims.release(key, caller.node, release, &mut records);
        self.context.log.append(&records);
        self.send_after(self.context.end_of_log(), Outgoing::Response(caller, Response::Yes));
        if release != Release::Ended && self.adoption_delay.is_none() {
            let (sender, location) = (self.cluster.sender.clone(), self.location);
            let post = move || sender.post(DispatcherEvent::AdoptSessions(location));
            self.adoption_delay = Some(self.core.timers.after(ADOPTION_DELAY, post));
        }
    }
}
