//! Changing the topology through a gateway, and the queue operations that may need another node.
//!
//! Clients repeat their declarations all the time. One that changes nothing is answered from a view,
//! and takes neither the write lock nor a cluster's lease.

use std::sync::Arc;

use ferrymq_access::Right;
use ferrymq_catalog::{ExchangeSpec, GENERATED_QUEUE};
use ferrymq_message::{Refusal, RefusalKind};
use ferrymq_queue::{CloseReason, DeleteConditions, QueueCounts, QueueSpec};
use ferrymq_task::ready;

use crate::gateway::Gateway;
use crate::gateway::topology::Topology;
use crate::gateway::topology_view::{BindingSpec, TopologyView};
use crate::replication::WriteLease;

impl Gateway {
    /// Runs `change` as one edit. A [ticket](Self::ticket) taken afterwards says when it is safe.
    /// It runs again if it fails for want of a back end's answer, or of a partition.
    pub async fn topology<T, E: From<Refusal>>(
        &mut self,
        change: impl FnOnce(&mut Topology) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        self.finish_earlier_work().await;
        loop {
            self.begin_attempt();
            let lease = self.core().lease_for_client().await?;
            let change = change.clone();
            match self.topology_with(&lease, |it| (change(it), it.missing.take())) {
                (Err(_), Some(missing)) => {
                    drop(lease);
                    self.requester.core.load(&self.requester.vhost, &[missing]).await?;
                }
                (Err(_), None) if self.has_missing_permissions() => {
                    drop(lease);
                    self.fetch_missing().await;
                }
                (result, _) => return result,
            }
        }
    }

    /// Makes the queue of that name known here, if there is one.
    pub(super) async fn load_queue(&mut self, name: &str) -> Result<(), Refusal> {
        self.requester.core.load_queue(&self.requester.vhost, name).await
    }

    /// As [`topology`](Self::topology), for a caller who has waited for the lease already.
    pub(crate) fn topology_with<T>(
        &mut self,
        lease: &WriteLease,
        change: impl FnOnce(&mut Topology) -> T,
    ) -> T {
        self.flush();
        let Self { requester, owns_queues, tickets, .. } = self;
        let (result, position) = requester.core.edit_with(lease, |edit| {
            change(&mut Topology { edit, requester, owns_queues, lease, missing: None })
        });
        tickets.depend_on(position);
        tickets.depend_on_edits(&requester.core);
        result
    }

    /// Gives `read` the catalogue. A [ticket](Self::ticket) taken afterwards says when all that it
    /// saw is safe.
    pub async fn view_topology<T>(&mut self, read: impl FnOnce(&TopologyView) -> T) -> T {
        self.finish_earlier_work().await;
        self.begin_attempt();
        self.inspect_topology(read)
    }

    /// As [`view_topology`](Self::view_topology), for a caller who has waited for earlier work.
    ///
    /// In a cluster an edit is acknowledged only once every member has it. So a node that is still a
    /// member has missed none that a client knows of.
    pub(crate) fn inspect_topology<T>(&mut self, read: impl FnOnce(&TopologyView) -> T) -> T {
        let Self { requester, tickets, inbox, .. } = self;
        let definitions = requester.core.catalog.read();
        let result = read(&TopologyView { definitions: &definitions, requester });
        tickets.depend_on(definitions.logged);
        drop(definitions);
        tickets.depend_on_edits(&requester.core);
        tickets.note_routing(&*requester.core.replication);
        // Not even a refusal could pass the ticket, and the client would wait without knowing why.
        if requester.core.replication.check_quorum().is_err()
            && tickets.has_pending_or_failed_promises()
        {
            inbox.close(CloseReason::NoQuorum);
        }
        result
    }

    /// As [`Topology::declare_exchange`]. Returns whether the exchange was there.
    pub async fn declare_exchange(
        &mut self,
        name: &str,
        spec: ExchangeSpec,
    ) -> Result<bool, Refusal> {
        if self.view_topology(|view| view.check_exchange_declaration(name, &spec)).await == Ok(true)
        {
            return Ok(true);
        }
        self.topology(|topology| {
            let was_there = topology.view().check_exchange(name).is_ok();
            topology.declare_exchange(name, spec).map(|()| was_there)
        })
        .await
    }

    /// As [`Topology::bind`].
    pub async fn bind(&mut self, spec: BindingSpec<'_>) -> Result<(), Refusal> {
        if self.view_topology(|view| view.find_binding(spec).is_some()).await {
            return Ok(());
        }
        self.topology(|topology| topology.bind(spec)).await
    }

    /// As [`Topology::declare_bound_queue`].
    pub async fn declare_bound_queue(
        &mut self,
        spec: QueueSpec,
        binding: BindingSpec<'_>,
    ) -> Result<(), Refusal> {
        if self.view_topology(|view| view.has_bound_queue(&spec, binding)).await {
            return Ok(());
        }
        self.topology(|topology| topology.declare_bound_queue(spec, binding)).await
    }

    /// A passive declaration.
    pub async fn declare_queue_passive(&mut self, name: &str) -> Result<QueueCounts, Refusal> {
        self.load_queue(name).await?;
        let find = |view: &TopologyView| {
            (!view.is_reply_address(name)).then(|| view.find_queue(name).cloned()).transpose()
        };
        match self.view_topology(find).await? {
            Some(queue) => queue.operations().count().await,
            None => Ok(QueueCounts { messages: 0, consumers: 1 }),
        }
    }

    /// Declares a queue that the broker names, and returns the name.
    pub async fn declare_generated_queue(&mut self, spec: QueueSpec) -> Result<Arc<str>, Refusal> {
        // A back end is asked about the name, so each attempt needs the same.
        let name = format!("{GENERATED_QUEUE}{}", self.core().ids.unique_name());
        let is_generated = true;
        self.topology(|topology| topology.find_or_create_queue(&name, is_generated, spec)).await
    }

    /// As [`Topology::declare_queue`]. Returns whether it was there.
    pub async fn declare_named_queue(
        &mut self,
        name: &str,
        spec: QueueSpec,
    ) -> Result<bool, Refusal> {
        if self.view_topology(|view| view.redeclare_queue(name, &spec).is_some()).await {
            return Ok(true);
        }
        self.topology(|topology| {
            topology.require_queue(name)?;
            let was_there = topology.has_queue(name);
            topology.declare_queue(name, spec).map(|_| was_there)
        })
        .await
    }

    /// As [`Topology::declare_queue`], with the queue's counts. The broker names the queue if
    /// `name` is empty.
    pub async fn declare_queue(
        &mut self,
        name: &str,
        spec: QueueSpec,
    ) -> Result<(Arc<str>, QueueCounts), Refusal> {
        if name.is_empty() {
            return Ok((self.declare_generated_queue(spec).await?, QueueCounts::default()));
        }
        let redeclare = |view: &TopologyView| view.redeclare_queue(name, &spec).cloned();
        if let Some(queue) = self.view_topology(redeclare).await {
            match queue.operations().count().await {
                // The queue's node has just deleted it, so it is made anew.
                Err(refusal) if refusal.kind == RefusalKind::NotFound => {}
                counts => return Ok((queue.name.clone(), counts?)),
            }
        }
        let declare = |topology: &mut Topology| {
            let existing = topology.vhost()?.queues.get(name).cloned();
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
            topology.require_queue(name)?;
            let vhost = topology.vhost()?;
            topology.requester.authorize_queue(vhost, Right::Configure, name)?;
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
            // Somebody else may have been quicker, and the answer then waits for that edit.
            Err(refusal) => {
                let is_there = |view: &TopologyView| {
                    view.definitions
                        .vhost(&view.requester.vhost)
                        .is_ok_and(|it| it.queue(name).is_ok())
                };
                if self.view_topology(is_there).await { Err(refusal) } else { Ok(None) }
            }
        }
    }
}
