//! Keeping a migrated queue from expiring before its consumers have moved over.
//!
//! At the old broker they kept it alive, and here nobody does yet. The hold is in the catalogue, so
//! it outlasts a restart and every node of a cluster knows of it.

use super::{Link, Topology};
use crate::Refusal;
use crate::access::Right;
use crate::catalog::{Definition, Vhost};
use crate::queue::QueueHandle;

impl Topology<'_, '_> {
    /// The queue does not expire until a client has consumed from it. Nothing changes for a queue
    /// that cannot expire, or that has a consumer on this node.
    pub fn hold_expiry(&mut self, name: &str) -> Result<(), Refusal> {
        let vhost = self.vhost()?;
        vhost.allow_queue(&self.actor.principal, Right::Configure, name)?;
        let queue = vhost.queue(name)?.clone();
        let is_held = vhost.expiry_holds.contains(&queue.id);
        if !is_held && vhost.can_expire(&queue) && queue.renew().consumers == 0 {
            self.edit.define(Definition::ExpiryHold(queue));
        }
        Ok(())
    }
}

impl Link {
    /// A get over HTTP does not count, since that is how operators look at what has arrived.
    pub(super) fn end_expiry_hold(&self, queue: &QueueHandle) {
        let broker = &self.actor.broker;
        let is_held = |vhost: &Vhost| vhost.expiry_holds.contains(&queue.id);
        if self.member.is_some() && broker.catalog.read().vhost(&queue.vhost).is_ok_and(is_held) {
            broker.edit(|edit| edit.undefine(&Definition::ExpiryHold(queue.clone())));
        }
    }
}
