//! Client ids. Each is held by one connection, or by several that all ask to share it.

use std::collections::HashMap;
use std::sync::Arc;

use ferrymq_broker::{Broker, Claim};
use ferrymq_catalog::ClaimKind;
use ferrymq_message::MAX_NAME_LEN;
use ferrymq_replication::{Cluster, Rpc};
use parking_lot::Mutex;

use crate::error::{OpenMqError, Status};

/// Whether a connection of that node has this client id, and does not share it.
const IS_UNSHARED: Rpc<Arc<str>, bool> = Rpc::new("jms-client-id");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharing {
    Exclusive,
    Shared,
}

/// The client ids of this node's connections.
#[derive(Default)]
pub(crate) struct ClientIds(Mutex<HashMap<Arc<str>, Holders>>);

struct Holders {
    count: usize,
    sharing: Sharing,
    /// Of the nodes that share a client id, only one has the claim.
    claim: Option<Claim>,
}

/// A connection's hold on a client id.
pub(crate) struct ClientId {
    pub name: Arc<str>,
    /// This is `None` once the id has been given up.
    registry: Option<Arc<ClientIds>>,
}

impl ClientIds {
    /// Answers the other nodes of a cluster.
    pub(crate) fn register_rpcs(self: &Arc<Self>, broker: &Broker) {
        IS_UNSHARED.register(broker, self, |ids, name| async move {
            ids.0.lock().get(&name).is_some_and(|it| it.sharing == Sharing::Exclusive)
        });
    }

    pub(crate) async fn claim(
        self: &Arc<Self>,
        broker: &Arc<Broker>,
        name: &str,
        sharing: Sharing,
    ) -> Result<ClientId, OpenMqError> {
        if name.trim().is_empty() || name.len() > MAX_NAME_LEN {
            return Err(Status::BadRequest
                .because(format_args!("a client id must have 1 to {MAX_NAME_LEN} bytes")));
        }
        let in_use = || Status::Conflict.because(format_args!("the client id '{name}' is in use"));
        let id = self.hold(name, sharing).ok_or_else(in_use)?;
        let is_claimed = self.0.lock().get(name).is_some_and(|it| it.claim.is_some());
        if is_claimed || Cluster::of(broker).is_none() {
            return Ok(id);
        } else if let Some(claim) =
            Claim::take(broker, ClaimKind::Name, &format!("jms-client-id:{name}")).await?
        {
            self.0.lock().entry(id.name.clone()).and_modify(|it| it.claim = Some(claim));
        } else if sharing == Sharing::Exclusive
            || IS_UNSHARED
                .call_others(broker, &id.name)
                .find(|is_unshared| *is_unshared)
                .await
                .is_some()
        {
            return Err(in_use());
        }
        Ok(id)
    }

    /// Returns `None` if another connection of this node stands in the way.
    fn hold(self: &Arc<Self>, name: &str, sharing: Sharing) -> Option<ClientId> {
        let name = Arc::<str>::from(name);
        let mut held = self.0.lock();
        let holders =
            held.entry(name.clone()).or_insert(Holders { count: 0, sharing, claim: None });
        if holders.count > 0 && (sharing, holders.sharing) != (Sharing::Shared, Sharing::Shared) {
            return None;
        }
        holders.count += 1;
        Some(ClientId { name, registry: Some(self.clone()) })
    }
}

impl ClientId {
    /// Any node can take the id when this returns. Dropping it tells the others in the background.
    pub(crate) async fn release(mut self) {
        if let Some(claim) = self.give_up() {
            claim.release().await;
        }
    }

    /// Returns this node's claim, if this was the last holder here.
    fn give_up(&mut self) -> Option<Claim> {
        let registry = self.registry.take()?;
        let mut held = registry.0.lock();
        let holders = held.get_mut(&self.name)?;
        holders.count -= 1;
        if holders.count > 0 { None } else { held.remove(&self.name)?.claim }
    }
}

impl Drop for ClientId {
    fn drop(&mut self) {
        self.give_up();
    }
}
