//! Holding open connections to rights that have changed.
//!
//! What a connection does next is checked anyway. Only what is already flowing to it has to be
//! reviewed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferrymq_access::TopicSubject;
use ferrymq_catalog::{Catalog, Definitions, Vhost, VhostError};
use ferrymq_queue::{CloseReason, QueueHandle};

use crate::connections::Connections;
use crate::connections::info::ConnectionInfo;

impl Connections {
    /// Reviews the connections of these users. The catalogue must not be locked. It is locked for
    /// one connection or one chunk of queues at a time, and each goes by the rights of that moment.
    pub(crate) fn recheck_users(&self, users: &BTreeSet<Arc<str>>, catalog: &Catalog) {
        if !self.is_any_connected(users) {
            return;
        }
        let mut staying = BTreeMap::new();
        let mut vhosts = BTreeSet::new();
        for connection in self.iter().filter(|it| users.contains(&it.user)) {
            if reauthorize(&catalog.read(), &connection).is_some() {
                vhosts.insert(connection.vhost.clone());
                staying.insert(connection.serial(), connection);
            }
        }
        for vhost in vhosts {
            let chunks = catalog.read_queue_chunks(&vhost, |vhost, queues| {
                for queue in queues {
                    recheck_consumers(vhost, queue, |serial| staying.get(&serial).map(Arc::as_ref));
                }
            });
            chunks.for_each(drop);
        }
    }
}

impl ConnectionInfo {
    /// Reviews this connection alone, and its consumers in these `queues`.
    pub(crate) fn recheck_permissions<'a>(
        &self,
        queues: impl Iterator<Item = &'a QueueHandle>,
        catalog: &Catalog,
    ) {
        if let Some(vhost) = reauthorize(&catalog.read(), self) {
            for queue in queues {
                recheck_consumers(vhost, queue, |serial| (serial == self.serial()).then_some(self));
            }
        }
    }
}

/// The connection's virtual host. If it may not stay there, it is closed.
fn reauthorize<'a>(definitions: &'a Definitions, connection: &ConnectionInfo) -> Option<&'a Vhost> {
    let principal = connection.principal();
    match definitions.authorize_vhost(&principal, &connection.vhost) {
        _ if principal.has_account() && definitions.account(&principal).is_none() => {
            connection.close(&format!("user '{}' is deleted", connection.user));
        }
        Ok(vhost) => return Some(vhost),
        Err(VhostError::NotFound { vhost }) => {
            connection.close(&format!("vhost '{vhost}' is deleted"))
        }
        Err(error) => connection.inbox.close(CloseReason::Unauthorized(error.to_string().into())),
    }
    None
}

/// Closes the connection of a consumer that may not go on, and gives a subscription that may
/// the filter of its new rights. `under_review` finds a connection by its serial.
fn recheck_consumers<'a>(
    vhost: &Vhost,
    queue: &QueueHandle,
    under_review: impl Fn(u64) -> Option<&'a ConnectionInfo>,
) {
    for consumer in queue.operations().consumers().into_iter().filter(|it| it.is_active) {
        let Some(connection) = consumer.connection.and_then(&under_review) else { continue };
        let principal = &connection.principal();
        let subject = TopicSubject { principal, client_id: connection.client_id.as_deref() };
        let is_topic_subscriber = consumer.spec.is_topic_subscriber;
        if let Err(refusal) = vhost.authorize_consumer(subject, queue, is_topic_subscriber) {
            connection.inbox.close(CloseReason::Unauthorized(refusal.detail));
        } else if is_topic_subscriber {
            queue
                .operations()
                .set_topic_acl(&connection.inbox, vhost.subscription_acl(subject, queue));
        }
    }
}
