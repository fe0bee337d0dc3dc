//! A gateway's start and end, and what operators see of its connection.

use std::mem;
use std::sync::Arc;

use ferrymq_access::Principal;
use ferrymq_catalog::{Definitions, Vhost, VhostError, VhostMeter, VhostTotal};
use ferrymq_login::{ClientEventKind, ClientName, Peer};
use ferrymq_message::{Refusal, RefusalKind};
use ferrymq_queue::{DeleteConditions, EndReason, Inbox};

use crate::connections::ConnectionLimits;
use crate::connections::admission::admit;
use crate::connections::channel::ChannelStatus;
use crate::connections::info::{ClientInfo, ConnectionInfo};
use crate::connections::log::{log_end, log_refusal, log_start};
use crate::core::Core;
use crate::events::{Event, describe_connection};
use crate::gateway::Gateway;
use crate::gateway::requester::Requester;
use crate::gateway::route_cache::Routes;

impl Gateway {
    /// A gateway for a connection, which is listed and counted for as long as the gateway lasts.
    pub async fn connect(
        core: &Core,
        principal: Principal,
        vhost: &str,
        peer: &Peer,
        client: ClientInfo,
    ) -> Result<Self, VhostError> {
        let (user, is_account) = (principal.name.clone(), principal.is_account());
        let (protocol, client_id) = (client.protocol.name, client.client_id.clone());
        Self::enter(core, principal, vhost, peer, client).await.inspect_err(|error| {
            let client =
                ClientName { user: Some(user), is_account, vhost: Some(vhost.into()), client_id };
            core.client_history.note_refused_login(client, peer, protocol, &error.to_string());
        })
    }

    async fn enter(
        core: &Core,
        principal: Principal,
        vhost: &str,
        peer: &Peer,
        client: ClientInfo,
    ) -> Result<Self, VhostError> {
        peer.check_limit()?;
        principal.prefetch(|| _ = core.catalog.may_access_vhost(&principal, vhost)).await;
        if principal.has_backend_failed() {
            return Err(VhostError::BackendDown);
        }
        let _undecided = match limits_in_cluster(core, &principal, vhost)? {
            Some(limits) => Some(admit(core, [&principal.name, vhost], limits).await?),
            None => None,
        };
        Self::connect_now(core, principal, vhost, peer, client)
    }

    fn connect_now(
        core: &Core,
        principal: Principal,
        vhost: &str,
        peer: &Peer,
        client: ClientInfo,
    ) -> Result<Self, VhostError> {
        // The lock is held until the connection is listed, so no change of its rights can pass it
        // by.
        let definitions = core.catalog.read();
        let vhost = definitions.authorize_vhost(&principal, vhost)?;
        let principal = definitions.with_shared_name(principal);
        let limits = limits_of(&definitions, &principal, vhost);
        let mut gateway =
            Self::new(core, principal, vhost, client.protocol.label, peer.inbox.clone());
        let Requester { id, principal, .. } = &gateway.requester;
        let connection = ConnectionInfo::new(
            id.serial,
            principal,
            vhost.name.clone(),
            peer,
            client,
            &core.timers,
        );
        let connection = core.connections.add(connection, limits)?;
        drop(definitions);
        gateway.vhost_meter().note_connection();
        if core.settings.logs_connections {
            log_start(&connection);
        }
        announce(core, &connection, "connection.created");
        gateway.requester.client_id = connection.client_id.clone();
        gateway.stats.meters.connection = Some(connection);
        Ok(gateway)
    }

    /// A gateway for one request, whose messages are counted under `label`. A back end must have
    /// been [asked](Principal::prefetch) about the virtual host.
    pub fn for_request(
        core: &Core,
        principal: Principal,
        vhost: &str,
        label: &'static str,
        inbox: Arc<Inbox>,
    ) -> Result<Self, VhostError> {
        let definitions = core.catalog.read();
        let vhost = definitions.authorize_vhost(&principal, vhost)?;
        Ok(Self::new(core, principal, vhost, label, inbox))
    }

    /// Makes the gateway of a request act as the MQTT client with that id would.
    pub fn with_client_id(mut self, client_id: &str) -> Self {
        self.requester.client_id = Some(client_id.into());
        self
    }

    /// Goes on under a newer token of the same user, with that token's rights and lifetime.
    pub async fn renew(&mut self, principal: Principal) -> Result<(), Refusal> {
        if principal.name != self.requester.principal.name || !principal.has_token() {
            return Err(RefusalKind::AccessRefused.because(format_args!(
                "the new secret is not a token of user '{}'",
                self.requester.principal.name
            )));
        }
        self.flush();
        self.requester.principal = principal.clone();
        self.routes = Routes::default();
        if let Some(connection) = self.connection() {
            connection.set_principal(principal, &self.core().timers);
            // Only the gateway's own queues are reviewed, since a whole fleet renews within a
            // token's lifetime.
            connection.recheck_permissions(self.consumed_queues(), &self.core().catalog);
        }
        self.renew_bindings().await
    }

    /// Notes a new channel, in a protocol that has them. The core only lists and counts channels.
    pub fn open_channel(&mut self, number: u16) -> Result<(), Refusal> {
        let Some(connection) = self.connection() else { return Ok(()) };
        let Requester { core, principal, .. } = &self.requester;
        let limit = core.catalog.read().account(principal).and_then(|it| it.max_channels);
        core.connections.open_channel(connection, number, limit)
    }

    pub fn describe_channel(&mut self, number: u16, change: impl FnOnce(&mut ChannelStatus)) {
        if let Some(connection) = self.connection() {
            connection.change_channel(number, change);
        }
    }

    /// What is published from now on is counted for this channel.
    #[inline]
    pub fn publish_on_channel(&mut self, number: u16) {
        self.stats.channel = number;
    }

    pub fn close_channel(&mut self, number: u16) {
        // A new channel may get the same number, and must not get its counts.
        self.flush();
        if let Some(connection) = self.connection() {
            self.core().connections.close_channel(connection, number);
        }
    }

    #[inline]
    pub(crate) fn vhost_meter(&self) -> &VhostMeter {
        &self.stats.meters.vhost
    }

    /// The client has said that it leaves.
    pub fn note_goodbye(&self) {
        self.inbox.note_end(EndReason::Goodbye);
    }

    /// The connection is about to be closed for something that its client has sent.
    pub fn note_client_error(&self, cause: &str) {
        self.inbox.note_end(EndReason::ClientError(cause.into()));
    }

    /// Notes a refusal that the connection outlives, in the log and in its client's history.
    pub fn note_refusal(&self, cause: &str) {
        if let Some(connection) = self.connection() {
            log_refusal(connection, cause);
            add_to_history(self.core(), connection, ClientEventKind::refused(cause));
        }
    }

    /// As [`note_refusal`](Self::note_refusal), for one by which a sound client learns that
    /// something is not there. That is no part of its history.
    pub fn note_failed_probe(&self, cause: &str) {
        if let Some(connection) = self.connection() {
            log_refusal(connection, cause);
        }
    }

    /// Does what dropping the gateway would, and waits until that is done on this node. Afterwards
    /// the gateway serves only for its tickets.
    pub async fn shut_down(&mut self) {
        self.start_shutting_down();
        self.finish_earlier_work().await;
    }

    fn start_shutting_down(&mut self) {
        self.close_consumers(self.consumers.keys().copied().collect());
        if mem::take(&mut self.owns_queues) {
            let vhost = self.requester.vhost.clone();
            let owner = self.requester.id;
            let has_only_sharded =
                |it: &Vhost| it.queues.owned_by(owner).iter().all(|it| it.is_sharded);
            let catalog = &self.core().catalog;
            let needs_lease = !(catalog.has_sharded_sessions()
                && catalog.read().vhost(&vhost).is_ok_and(has_only_sharded));
            self.edit_in_order_with(needs_lease, move |edit| {
                let owned = edit.definitions.vhost(&vhost).map(|it| it.queues.owned_by(owner));
                for queue in owned.unwrap_or_default() {
                    edit.delete_abandoned_queue(&queue, DeleteConditions::default());
                }
            });
        }
        if let Some(connection) = self.stats.meters.connection.take() {
            self.core().connections.remove(&connection);
            let (meter, bytes) = (self.vhost_meter(), connection.total_bytes());
            meter.add(VhostTotal::ConnectionsClosed, 1);
            meter.add(VhostTotal::PastBytesReceived, bytes.received);
            meter.add(VhostTotal::PastBytesSent, bytes.sent);
            log_end(&connection, self.core().settings.logs_connections);
            let (connected, reason) = (connection.connected, connection.inbox.end_reason());
            add_to_history(self.core(), &connection, ClientEventKind::Ended { connected, reason });
            announce(self.core(), &connection, "connection.closed");
        }
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.start_shutting_down();
    }
}

fn limits_of(definitions: &Definitions, principal: &Principal, vhost: &Vhost) -> ConnectionLimits {
    ConnectionLimits {
        of_user: definitions.account(principal).and_then(|it| it.max_connections),
        of_vhost: vhost.spec.max_connections,
    }
}

/// `None` if there are none, or no other nodes to count on.
fn limits_in_cluster(
    core: &Core,
    principal: &Principal,
    vhost: &str,
) -> Result<Option<ConnectionLimits>, VhostError> {
    if core.replication.node_id().is_none() {
        return Ok(None);
    }
    let definitions = core.catalog.read();
    let limits = limits_of(&definitions, principal, definitions.authorize_vhost(principal, vhost)?);
    Ok(limits.of_user.or(limits.of_vhost).map(|_| limits))
}

fn add_to_history(core: &Core, connection: &ConnectionInfo, kind: ClientEventKind) {
    let (client, protocol) = (connection.client_name(), connection.protocol.name);
    core.client_history.note(client, connection.address(), protocol, kind);
}

fn announce(core: &Core, connection: &ConnectionInfo, key: &'static str) {
    let describe = || describe_connection(connection);
    let event = Event::new(&core.settings, &core.catalog.read(), &connection.vhost, key, describe);
    if let Some(event) = event {
        event.publish(core);
    }
}
