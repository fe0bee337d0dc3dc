//! Holding open connections to rights that have changed.
//!
//! What a connection does next is checked anyway. Only what is already flowing to it has to be
//! reviewed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferrymq_access::{Principal, TopicSubject};
use ferrymq_queue::{CloseReason, QueueHandle};

use crate::catalog::Catalog;
use crate::catalog::definitions::Definitions;
use crate::catalog::vhost::Vhost;
use crate::connections::Connections;
use crate::connections::info::ConnectionInfo;
use crate::vhost_error::VhostError;

/// The connections under review that may stay in their virtual hosts, by their serials.
type Authorized<'a> = BTreeMap<u64, (&'a ConnectionInfo, Principal)>;

impl Connections {
    /// Reviews the connections of these users. The catalogue must not be locked.
    pub(crate) fn review_users(&self, users: &BTreeSet<Arc<str>>, catalog: &Catalog) {
        let connections = self.of_users(users);
        let definitions = catalog.read();
        let mut authorized = Authorized::new();
        let mut vhosts = BTreeMap::new();
        for connection in &connections {
            if let Some((principal, vhost)) = reauthorize(&definitions, connection) {
                authorized.insert(connection.serial(), (connection, principal));
                vhosts.insert(&vhost.name, vhost);
            }
        }
        for vhost in vhosts.into_values() {
            for queue in vhost.queues.values() {
                review_consumers(vhost, queue, &authorized);
            }
        }
    }
}

impl ConnectionInfo {
    /// Reviews this connection alone, and its consumers in these `queues`.
    pub(crate) fn review<'a>(
        &self,
        queues: impl Iterator<Item = &'a QueueHandle>,
        catalog: &Catalog,
    ) {
        if let Some((principal, vhost)) = reauthorize(&catalog.read(), self) {
            let authorized = Authorized::from([(self.serial(), (self, principal))]);
            for queue in queues {
                review_consumers(vhost, queue, &authorized);
            }
        }
    }
}

/// The connection's principal and virtual host. If it may not stay there, it is closed.
fn reauthorize<'a>(
    definitions: &'a Definitions,
    connection: &ConnectionInfo,
) -> Option<(Principal, &'a Vhost)> {
    let principal = connection.principal();
    match definitions.authorize_vhost(&principal, &connection.vhost) {
        Ok(vhost) => return Some((principal, vhost)),
        Err(_) if principal.is_account() && definitions.account(&principal).is_none() => {
            connection.close(&format!("user '{}' is deleted", connection.user));
        }
        Err(VhostError::NotFound { vhost }) => {
            connection.close(&format!("vhost '{vhost}' is deleted"))
        }
        Err(error) => {
            connection.peer.inbox.close(CloseReason::Unauthorized(error.to_string().into()))
        }
    }
    None
}

/// Closes the connection of a consumer that may not go on, and gives a subscription that may
/// the filter of its new rights.
fn review_consumers(vhost: &Vhost, queue: &QueueHandle, authorized: &Authorized) {
    for consumer in queue.operations().consumers().into_iter().filter(|it| it.is_active) {
        let Some((connection, principal)) = consumer.connection.and_then(|it| authorized.get(&it))
        else {
            continue;
        };
        let subject = TopicSubject { principal, client_id: connection.client.client_id.as_deref() };
        let is_topic_subscriber = consumer.spec.is_topic_subscriber;
        if let Err(refusal) = vhost.authorize_consumer(subject, queue, is_topic_subscriber) {
            connection.peer.inbox.close(CloseReason::Unauthorized(refusal.detail));
        } else if is_topic_subscriber {
            queue
                .operations()
                .set_topic_acl(&connection.peer.inbox, vhost.subscription_acl(subject, queue));
        }
    }
}
