//! Sessions that have come from RabbitMQ.
//!
//! There a session is nothing but its queues and their bindings, and that is what an import or a
//! migration brings. When its client first connects, they become a session again.

use ferrymq_catalog::{Binding, Destination, SessionQueue, Vhost};
use ferrymq_message::{HasPattern, Pattern, topic};
use ferrymq_queue::QueueHandle;
use ferrymq_store::EntryKind;

use crate::core::Core;
use crate::replication::WriteLease;
use crate::session::key::SessionKey;
use crate::session::locked::LockedSession;
use crate::session::state::{FOREVER, SessionState};
use crate::session::subscriptions::SubscriptionOptions;

pub(super) fn stored_queues(vhost: &Vhost, key: &SessionKey) -> Vec<(SessionQueue, QueueHandle)> {
    let find =
        |which: SessionQueue| Some((which, vhost.queues.get(&which.name(&key.client_id))?.clone()));
    SessionQueue::BOTH
        .into_iter()
        .filter_map(find)
        .filter(|(_, queue)| queue.survives_restart())
        .collect()
}

/// The filter that a binding of a session's queue stands for, be it a subscription's or RabbitMQ's.
pub(super) fn subscribed_filter(vhost: &Vhost, binding: &Binding) -> Option<String> {
    let filter = match binding.pattern() {
        Pattern::Filter(filter) => filter.to_owned(),
        Pattern::Key(key) => key.replace('.', "/").replace('*', "+"),
    };
    Some(filter).filter(|it| binding.source == vhost.mqtt_exchange && topic::is_valid_filter(it))
}

/// The session that a client's queues stand for, if it has queues and no session. A clean start
/// deletes them.
pub(super) async fn import_session(
    core: &Core,
    key: &SessionKey,
    clean_start: bool,
) -> Option<SessionState> {
    let state = state_from_queues(core, key)?;
    if clean_start {
        core.edit(|edit| edit.delete_session_queues(key)).await;
        return None;
    }
    Some(state)
}

fn state_from_queues(core: &Core, key: &SessionKey) -> Option<SessionState> {
    let definitions = core.catalog.read();
    let vhost = definitions.vhosts.get(&key.vhost)?;
    let queues = Some(stored_queues(vhost, key)).filter(|it| !it.is_empty())?;
    // The session must outlast a client that turns out not to be allowed to resume it.
    let mut state = SessionState { is_stored: true, expiry: FOREVER, ..SessionState::default() };
    for (which, queue) in queues {
        for binding in vhost.bindings_to(Destination::Queue(queue)) {
            if let Some(filter) = subscribed_filter(vhost, &binding) {
                state.subscriptions.insert(
                    filter.into(),
                    SubscriptionOptions { qos: which.qos(), ..SubscriptionOptions::default() },
                );
            }
        }
    }
    Some(state)
}

impl LockedSession<'_> {
    /// Stores the subscriptions of an imported session once it has bindings of its own, and removes
    /// RabbitMQ's bindings, which no UNSUBSCRIBE would find.
    pub(super) fn finish_import(&mut self, lease: &WriteLease) {
        let state = &mut *self.state;
        self.connection.gateway.topology_with(lease, |topology| {
            let Ok(vhost) = topology.edit.definitions.vhost(&self.key.vhost) else { return };
            let queues = stored_queues(vhost, self.key).into_iter();
            let mut old: Vec<_> = queues
                .flat_map(|(_, queue)| vhost.bindings_to(Destination::Queue(queue)))
                .collect();
            old.retain(|it| {
                it.source == vhost.mqtt_exchange && matches!(it.pattern(), Pattern::Key(_))
            });
            topology.edit.unbind(&self.key.vhost, old);
            state.save_lifetime(self.key, &mut topology.edit.records);
            for (filter, options) in state.subscriptions.iter() {
                let key = self.key.entry_key_of(EntryKind::Subscription, filter.as_bytes());
                topology.edit.records.put(&key, &options.encode());
            }
        });
    }
}
