//! Filling a new session with what another broker had stored for it.
//!
//! Nothing here is routed or delivered. The session's client finds it all when it next connects.

use ferrymq_catalog::SessionQueue;
use ferrymq_message::{Draft, Qos, Refusal};

use crate::replication::WriteLease;
use crate::session::in_flight::{Awaiting, OutgoingPublish};
use crate::session::locked::LockedSession;
use crate::session::subscribe::queue_spec;
use crate::session::subscriptions::{SubscriptionOptions, TopicFilter};

impl LockedSession<'_> {
    pub fn adopt_subscription(
        &mut self,
        lease: &WriteLease,
        filter: TopicFilter,
        options: SubscriptionOptions,
    ) -> Result<(), Refusal> {
        self.state.subscriptions.check_room_for(filter, self.connection.gateway.core().limits())?;
        self.establish(Some(lease), filter, options).map(drop)
    }

    /// Makes sure of a queue that messages are to wait in, although no subscription may need it.
    pub fn adopt_queue(&mut self, lease: &WriteLease, which: SessionQueue) -> Result<(), Refusal> {
        if !self.has_own_queue(which) {
            let (name, spec) = (which.name(&self.key.client_id), queue_spec(self.state, false));
            self.connection.gateway.topology_with(lease, |it| it.declare_queue(&name, spec))?;
        }
        Ok(())
    }

    /// Adds a delivery that has been sent under `id`. With no draft, only its PUBREL is left.
    pub fn adopt_in_flight(&mut self, id: u16, draft: Option<&Draft>) -> Result<(), Refusal> {
        let message = draft.map(|it| self.connection.gateway.unchecked_message(it)).transpose()?;
        let publication = message.map(|message| {
            let (qos, retain) = (message.qos(), message.is_retained());
            let subscriptions = &mut self.state.subscriptions;
            let matched = subscriptions.apply(SessionQueue::Qos1, message, &self.key.client_id);
            OutgoingPublish { qos, retain, ..matched }
        });
        let awaiting = match publication.as_ref().map(|it| it.qos) {
            Some(Qos::ExactlyOnce) => Awaiting::Pubrec,
            Some(_) => Awaiting::Puback,
            None => Awaiting::Pubcomp,
        };
        self.keep_in_session(id, awaiting, publication);
        Ok(())
    }
}
