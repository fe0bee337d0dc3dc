//! Sessions as operators see them, and end them.

use std::sync::Arc;

use ferrymq_access::Right;
use ferrymq_catalog::SessionQueue;
use ferrymq_message::{Refusal, Timestamp};

use crate::connections::info::ConnectionInfo;
use crate::gateway::Gateway;
use crate::session::key::SessionKey;
use crate::session::registry::Sessions;
use crate::session::state::{FOREVER, Session, SessionInner};
use crate::session::subscriptions::SubscriptionOptions;

pub struct SessionInfo {
    pub vhost: Arc<str>,
    pub client_id: Arc<str>,
    pub connection: Option<Arc<ConnectionInfo>>,
    /// For how many seconds the session outlives a connection, and without one, when it ends, if
    /// ever.
    pub expiry: u32,
    pub expires_at: Option<Timestamp>,
    pub subscriptions: Vec<(Arc<str>, SubscriptionOptions)>,
    /// The names of its queues for QoS 0 and for the rest, which may not be there yet.
    pub queues: [String; 2],
    pub in_flight: usize,
    pub will_topic: Option<String>,
}

pub(crate) struct SessionCounts {
    pub is_offline: bool,
    pub own_subscriptions: usize,
    pub shared_subscriptions: usize,
}

/// A session that has been found, and not yet looked at.
pub struct SessionHandle(Arc<Session>);

impl SessionHandle {
    pub fn vhost(&self) -> &Arc<str> {
        &self.0.key.vhost
    }

    pub fn client_id(&self) -> &Arc<str> {
        &self.0.key.client_id
    }

    pub fn info(&self) -> SessionInfo {
        describe(&self.0)
    }

    pub(crate) fn counts(&self) -> SessionCounts {
        let SessionInner { state, connection } = &*self.0.lock();
        let shared_subscriptions = state.subscriptions.shared().count();
        SessionCounts {
            is_offline: connection.is_none() && state.is_stored,
            own_subscriptions: state.subscriptions.iter().count() - shared_subscriptions,
            shared_subscriptions,
        }
    }
}

impl Sessions {
    /// The sessions of a virtual host that are on this node, in no order. This locks none of them.
    pub fn handles(&self, vhost: &str) -> impl Iterator<Item = SessionHandle> {
        self.map.iter().filter(move |it| *it.key.vhost == *vhost).map(SessionHandle)
    }

    /// The sessions of a virtual host that are on this node, sorted by client id.
    pub fn list(&self, vhost: &str) -> Vec<SessionInfo> {
        let mut all: Vec<_> = self.handles(vhost).map(|it| it.info()).collect();
        all.sort_by(|one, other| one.client_id.cmp(&other.client_id));
        all
    }

    pub fn get(&self, vhost: &str, client_id: &str) -> Option<SessionInfo> {
        let key = SessionKey { vhost: vhost.into(), client_id: client_id.into() };
        self.map.get(&key).map(|session| describe(&session))
    }

    /// Disconnects the client, publishes its will and deletes its queues, so `gateway` must have
    /// the permission for that. Returns whether there was such a session.
    pub async fn delete(
        self: &Arc<Self>,
        gateway: &mut Gateway,
        client_id: &str,
    ) -> Result<bool, Refusal> {
        let key =
            SessionKey { vhost: gateway.requester.vhost.clone(), client_id: client_id.into() };
        let authorize = |gateway: &mut Gateway| {
            let definitions = self.core.catalog.read();
            let vhost = definitions.vhost(&key.vhost)?;
            SessionQueue::BOTH.iter().try_for_each(|which| {
                vhost.authorize_queue(gateway.principal(), Right::Configure, &which.name(client_id))
            })
        };
        gateway.with_permissions(authorize).await?;
        Ok(self.end(key).await)
    }
}

fn describe(session: &Session) -> SessionInfo {
    let SessionInner { state, connection } = &*session.lock();
    SessionInfo {
        vhost: session.key.vhost.clone(),
        client_id: session.key.client_id.clone(),
        connection: connection.as_ref().and_then(|it| it.gateway.connection().cloned()),
        expiry: state.expiry,
        expires_at: state.expires_at.filter(|_| state.expiry != FOREVER),
        subscriptions: state
            .subscriptions
            .iter()
            .map(|(filter, it)| (filter.clone(), it))
            .collect(),
        queues: SessionQueue::BOTH.map(|which| which.name(&session.key.client_id)),
        in_flight: state.in_flight.ids().count(),
        will_topic: state.will.as_ref().map(|will| will.message.topic().into_owned()),
    }
}
