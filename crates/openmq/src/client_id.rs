//! Client ids. Each is held by one connection, or by several that all ask to share it.

use std::collections::HashMap;
use std::sync::Arc;

use ferrymq_broker::{Claim, MAX_NAME_LEN};
use ferrymq_net::nodes::Inquiry;
use parking_lot::Mutex;

use crate::Service;
use crate::fault::{Fault, Status};

/// Whether a connection of that node has this client id, and does not share it.
const IS_UNSHARED: Inquiry<Arc<str>, bool> = Inquiry::new("jms-client-id");

/// Those of this node's connections.
#[derive(Default)]
pub(crate) struct ClientIds(Mutex<HashMap<Arc<str>, Holders>>);

struct Holders {
    count: usize,
    shares: bool,
    /// Of the nodes that share a client id, only one has this.
    claim: Option<Claim>,
}

/// A connection's hold on a client id.
pub(crate) struct ClientId {
    pub name: Arc<str>,
    service: Arc<Service>,
}

pub(crate) fn offer(service: &Arc<Service>) {
    IS_UNSHARED.offer(&service.broker, service, |service, name| async move {
        service.client_ids.0.lock().get(&name).is_some_and(|it| !it.shares)
    });
}

impl Service {
    pub(crate) fn claim(self: &Arc<Self>, name: &str, shares: bool) -> Result<ClientId, Fault> {
        if name.trim().is_empty() || name.len() > MAX_NAME_LEN {
            return Err(Status::BadRequest
                .because(format_args!("a client id must have 1 to {MAX_NAME_LEN} bytes")));
        }
        let in_use = || Status::Conflict.because(format_args!("the client id '{name}' is in use"));
        let (name, mut held) = (Arc::<str>::from(name), self.client_ids.0.lock());
        let holders = held.entry(name.clone()).or_insert(Holders { count: 0, shares, claim: None });
        if holders.count > 0 && !(shares && holders.shares) {
            return Err(in_use());
        }
        holders.count += 1;
        let (id, is_claimed) = (ClientId { name, service: self.clone() }, holders.claim.is_some());
        // In a cluster the rest waits for other nodes.
        drop(held);
        if is_claimed || self.broker.cluster().is_none() {
            return Ok(id);
        } else if let Some(claim) = self.broker.claim(&format!("jms-client-id:{}", id.name)) {
            let mut held = self.client_ids.0.lock();
            held.entry(id.name.clone()).and_modify(|it| it.claim = Some(claim));
        } else if !shares || IS_UNSHARED.ask_others(&self.broker, &id.name).any(|(_, it)| it) {
            return Err(in_use());
        }
        Ok(id)
    }
}

impl Drop for ClientId {
    fn drop(&mut self) {
        let mut held = self.service.client_ids.0.lock();
        let last = match held.get_mut(&self.name) {
            Some(Holders { count: count @ 2.., .. }) => return *count -= 1,
            _ => held.remove(&self.name),
        };
        // Giving up a claim may wait.
        drop(held);
        drop(last);
    }
}
