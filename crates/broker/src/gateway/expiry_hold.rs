//! Keeping a migrated queue from expiring before its consumers have moved over.
//!
//! At the old broker they kept it alive, and here nobody does yet. The hold is in the catalogue, so
//! it outlasts a restart and every node of a cluster knows of it.

use ferrymq_access::Right;
use ferrymq_catalog::{Definition, Vhost};
use ferrymq_message::Refusal;
use ferrymq_queue::QueueHandle;

use crate::gateway::Gateway;
use crate::gateway::topology::Topology;

impl Topology<'_, '_> {
    /// The queue does not expire until a client has consumed from it. Nothing changes for a queue
    /// that cannot expire, or that has a consumer on this node.
    pub fn hold_expiry(&mut self, name: &str) -> Result<(), Refusal> {
        let vhost = self.vhost()?;
        self.requester.authorize_queue(vhost, Right::Configure, name)?;
        let queue = vhost.queue(name)?.clone();
        if vhost.expiry_holds.contains(&queue.id) || !vhost.can_expire(&queue) {
            return Ok(());
        }
        queue.operations().touch();
        if queue.as_local().is_none_or(|it| it.count_now().consumers == 0) {
            self.edit.define(Definition::ExpiryHold(queue));
        }
        Ok(())
    }
}

impl Gateway {
    /// A get over HTTP does not count, since that is how operators look at what has arrived.
    pub(super) fn end_expiry_hold(&self, queue: &QueueHandle) {
        let core = &self.requester.core;
        let is_held = |vhost: &Vhost| vhost.expiry_holds.contains(&queue.id);
        if self.connection().is_some() && core.catalog.read().vhost(&queue.vhost).is_ok_and(is_held)
        {
            let hold = Definition::ExpiryHold(queue.clone());
            core.spawn_edit(move |edit| _ = edit.undefine(&hold));
        }
    }
}
