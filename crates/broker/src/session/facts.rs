//! Sessions as operators see them, and end them.

use std::sync::Arc;

use super::Options;
use super::registry::Slot;
use super::state::Client;
use super::subscribe::{LANES, own_queue};
use crate::access::Right;
use crate::{Broker, Link, Member, Refusal, Timestamp};

pub struct SessionFacts {
    pub vhost: Arc<str>,
    pub client_id: Arc<str>,
    pub member: Option<Arc<Member>>,
    /// For how many seconds it outlives a connection, and without one, when it ends, if ever.
    pub expiry: u32,
    pub ends: Option<Timestamp>,
    pub subscriptions: Vec<(Arc<str>, Options)>,
    /// The names of its queues for QoS 0 and for the rest, which may not be there yet.
    pub queues: [String; 2],
    pub in_flight: usize,
    pub will_topic: Option<String>,
}

impl Broker {
    /// Sorted by client id.
    pub fn mqtt_sessions(&self, vhost: &str) -> Vec<SessionFacts> {
        let slots = self.sessions.slots.lock();
        let of_vhost = slots.iter().filter(|(client, _)| *client.vhost == *vhost);
        let of_vhost: Vec<_> = of_vhost.map(|(_, slot)| slot.clone()).collect();
        drop(slots);
        let mut all: Vec<_> = of_vhost.iter().map(|slot| facts(&slot.lock())).collect();
        all.sort_by(|one, other| one.client_id.cmp(&other.client_id));
        all
    }

    pub fn mqtt_session(&self, vhost: &str, client_id: &str) -> Option<SessionFacts> {
        let client = Client { vhost: vhost.into(), id: client_id.into() };
        let slot = self.sessions.slots.lock().get(&client).cloned()?;
        Some(facts(&slot.lock()))
    }
}

impl Link {
    /// Disconnects the client, publishes its will and deletes its queues, so it takes the
    /// permission for that. Returns whether there was such a session.
    pub fn end_mqtt_session(&mut self, client_id: &str) -> Result<bool, Refusal> {
        let (broker, principal) = (self.broker(), self.principal());
        let client = Client { vhost: self.actor.vhost.clone(), id: client_id.into() };
        for queue in (0..LANES.len()).map(|lane| own_queue(&client, lane)) {
            broker.catalog.read().vhost(&client.vhost)?.allow_queue(
                principal,
                Right::Configure,
                &queue,
            )?;
        }
        Ok(broker.sessions.end(broker, &client))
    }
}

fn facts(Slot { state, connection, .. }: &Slot) -> SessionFacts {
    SessionFacts {
        vhost: state.client.vhost.clone(),
        client_id: state.client.id.clone(),
        member: connection.as_ref().and_then(|it| it.link.member.clone()),
        expiry: state.expiry,
        ends: state.ends.filter(|_| state.expiry < u32::MAX),
        subscriptions: state
            .subscriptions
            .iter()
            .map(|(filter, it)| (filter.clone(), it))
            .collect(),
        queues: std::array::from_fn(|lane| own_queue(&state.client, lane)),
        in_flight: state.flights.ids().count(),
        will_topic: state.will.as_ref().map(|will| will.message.topic().into_owned()),
    }
}
