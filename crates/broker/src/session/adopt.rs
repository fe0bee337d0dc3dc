//! Sessions that have come from RabbitMQ.
//!
//! There a session is nothing but its queues and their bindings, and that is what an import or a
//! migration brings. When its client first connects, they become a session again.

use super::state::{Client, State};
use super::subscribe::{LANES, delete_stored_queue, own_queue};
use super::{Options, Session};
use crate::catalog::{Target, Vhost};
use crate::entry::Kind;
use crate::queue::QueueHandle;
use crate::routing::{HasPattern, Pattern};
use crate::{Broker, Discard, Qos, topic};

/// Each with the QoS of its subscriptions.
pub(super) fn stored_queues(vhost: &Vhost, client: &Client) -> Vec<(Qos, QueueHandle)> {
    let lanes = [Qos::AtMostOnce, Qos::AtLeastOnce].into_iter().enumerate();
    let queues = lanes.filter_map(|(lane, qos)| {
        Some((qos, vhost.queues.get(&*own_queue(client, lane))?.clone()))
    });
    queues.filter(|(_, queue)| queue.is_stored()).collect()
}

/// For a client that has no session: the one that its queues stand for, if it has any. A clean
/// start deletes them.
pub(super) fn adopt(broker: &Broker, client: &Client, clean_start: bool) -> Option<State> {
    let definitions = broker.catalog.read();
    let vhost = definitions.vhosts.get(&client.vhost)?;
    let queues = Some(stored_queues(vhost, client)).filter(|it| !it.is_empty())?;
    let mut state = State::new(client.clone(), true);
    for (qos, queue) in queues {
        for binding in vhost.bindings_to(Target::Queue(queue)) {
            let filter = match binding.pattern() {
                Pattern::Filter(filter) => filter.to_owned(),
                Pattern::Key(key) => key.replace('.', "/").replace('*', "+"),
            };
            if *binding.source == broker.settings.mqtt_exchange && topic::is_valid_filter(&filter) {
                state.subscriptions.insert(filter.into(), Options { qos, ..Options::default() });
            }
        }
    }
    drop(definitions);
    if clean_start {
        broker.edit(|edit| {
            for queue in (0..LANES.len()).map(|lane| own_queue(client, lane)) {
                let dropped = delete_stored_queue(edit, &client.vhost, &queue);
                broker.shard.discards.note(Discard::SessionExpired, dropped, client);
            }
        });
    }
    (!clean_start).then_some(state)
}

impl Session<'_> {
    /// Once an adopted session has bindings of its own: stores its subscriptions, and removes
    /// RabbitMQ's bindings, which no UNSUBSCRIBE would find.
    pub(super) fn finish_adoption(&mut self) {
        let (state, broker) = (&*self.state, self.connection.link.broker().clone());
        self.connection.link.topology(|topology| {
            let Ok(vhost) = topology.edit.definitions.vhost(&state.client.vhost) else { return };
            let queues = stored_queues(vhost, &state.client).into_iter();
            let mut old: Vec<_> =
                queues.flat_map(|(_, queue)| vhost.bindings_to(Target::Queue(queue))).collect();
            old.retain(|it| {
                *it.source == broker.settings.mqtt_exchange
                    && matches!(it.pattern(), Pattern::Key(_))
            });
            topology.edit.unbind(&state.client.vhost, old);
            state.save(&mut topology.edit.records);
            for (filter, options) in state.subscriptions.iter() {
                let key = state.client.key_of(Kind::Subscription, filter.as_bytes());
                topology.edit.records.put(&key, &options.encode());
            }
        });
    }
}
