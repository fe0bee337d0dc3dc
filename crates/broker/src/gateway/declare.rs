//! Changing the topology through a gateway, and the queue operations that may need another node.

use std::sync::Arc;

use ferrymq_access::Right;
use ferrymq_message::Refusal;
use ferrymq_queue::{DeleteConditions, QueueCounts, QueueSpec};
use ferrymq_task::ready;

use crate::gateway::Gateway;
use crate::gateway::topology::Topology;
use crate::names::DIRECT_REPLY_TO;
use crate::replication::WriteLease;

impl Gateway {
    /// Runs `change` as one edit. A [ticket](Self::ticket) taken afterwards says when it is safe.
    pub async fn topology<T, E: From<Refusal>>(
        &mut self,
        change: impl FnOnce(&mut Topology) -> Result<T, E>,
    ) -> Result<T, E> {
        self.finish_earlier_work().await;
        let lease = self.core().lease_for_client().await?;
        self.topology_with(&lease, change)
    }

    /// As [`topology`](Self::topology), for a caller who has waited for the lease already.
    pub(crate) fn topology_with<T>(
        &mut self,
        lease: &WriteLease,
        change: impl FnOnce(&mut Topology) -> T,
    ) -> T {
        self.flush();
        let Self { requester, owns_queues, tickets, .. } = self;
        let (result, position) = requester
            .core
            .edit_with(lease, |edit| change(&mut Topology { edit, requester, owns_queues }));
        tickets.depend_on(position);
        tickets.depend_on_edits(&requester.core);
        result
    }

    /// A passive declaration.
    pub async fn count_queue(&mut self, name: &str) -> Result<QueueCounts, Refusal> {
        // A responder may ask whether its requester is still there.
        let is_there = |topology: &mut Topology| Ok::<_, Refusal>(topology.has_queue(name));
        if name.starts_with(DIRECT_REPLY_TO)
            && (name == DIRECT_REPLY_TO || self.topology(is_there).await?)
        {
            return Ok(QueueCounts { messages: 0, consumers: 1 });
        }
        let queue = self.topology(|topology| topology.find_queue(name)).await?;
        queue.operations().count().await
    }

    /// As [`Topology::declare_queue`], with the queue's counts.
    pub async fn declare_queue(
        &mut self,
        name: &str,
        spec: QueueSpec,
    ) -> Result<(Arc<str>, QueueCounts), Refusal> {
        let declare = |topology: &mut Topology| {
            let existing = topology.find_queue(name).ok();
            topology.declare_queue(name, spec).map(|name| (name, existing))
        };
        let (name, existing) = self.topology(declare).await?;
        let counts = match existing {
            Some(queue) => queue.operations().count().await?,
            None => QueueCounts::default(),
        };
        Ok((name, counts))
    }

    /// Deletes a queue, and returns how many messages were ready in it if it was there.
    pub async fn delete_queue(
        &mut self,
        name: &str,
        conditions: DeleteConditions,
    ) -> Result<Option<u64>, Refusal> {
        let start_deleting = |topology: &mut Topology| {
            let vhost = topology.vhost()?;
            vhost.authorize_queue(&topology.requester.principal, Right::Configure, name)?;
            let Some(queue) = vhost.queues.get(name) else { return Ok(None) };
            let queue = topology.requester.check_owner(queue)?.clone();
            Ok(Some(match queue.operations().delete_at_owner(conditions) {
                Some(deleting) => deleting,
                None => ready(topology.edit.delete_queue(&queue, conditions)),
            }))
        };
        let Some(deleting) = self.topology(start_deleting).await? else { return Ok(None) };
        match deleting.await {
            Ok(counts) => Ok(Some(counts.messages)),
            // Somebody else was quicker.
            Err(_) if !self.core().catalog.has_queue(&self.requester.vhost, name) => Ok(None),
            Err(refusal) => Err(refusal),
        }
    }
}
