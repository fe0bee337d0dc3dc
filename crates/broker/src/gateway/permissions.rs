//! Where a gateway's rights outlast a check: in the bindings that it makes, and in its
//! subscriptions.

use std::sync::Arc;

use ferrymq_access::{Grantee, Right, TopicAcl};
use ferrymq_catalog::{Binding, Destination, Vhost, is_group_queue};
use ferrymq_message::{Pattern, Refusal};
use ferrymq_queue::QueueHandle;

use crate::gateway::Gateway;
use crate::gateway::requester::Requester;

/// A binding is stored anew with each creator, so a larger group of MQTT clients has none. Its
/// members' topic ACLs still hold.
const MAX_GROUP_CREATORS: usize = 256;
/// Tokens and client ids come and go without limit, so any other binding keeps only the latest.
const MAX_SHORT_LIVED_CREATORS: usize = 256;

fn is_short_lived(creator: &Grantee) -> bool {
    creator.principal().has_token() || creator.client_id().is_some()
}

impl Requester {
    /// The creators of `binding` once this requester has made it too. Only a binding to or from a
    /// topic exchange has any, and an import of definitions is none.
    pub(super) fn creators_including(&self, vhost: &Vhost, binding: &Binding) -> Vec<Grantee> {
        let current = vhost.bindings.get(binding).map(|it| it.creators());
        // A group that does not know all its members takes everything, for as long as it lasts.
        if matches!(&binding.destination, Destination::Queue(queue) if is_group_queue(queue))
            && current.as_ref().is_some_and(|it| it.is_empty() || it.len() >= MAX_GROUP_CREATORS)
        {
            return Vec::new();
        }
        let mut creators = current.unwrap_or_default().into_owned();
        if let Some(creator) = self.as_creator(vhost, binding) {
            match creators.iter_mut().find(|it| it.is_same_holder(&creator)) {
                Some(earlier) => *earlier = creator,
                None => creators.push(creator),
            }
        }
        if creators.iter().filter(|it| is_short_lived(it)).count() > MAX_SHORT_LIVED_CREATORS
            && let Some(oldest) = creators.iter().position(is_short_lived)
        {
            creators.remove(oldest);
        }
        creators
    }

    /// The grantee that a queue's dead letters or an exchange's alternate go by. `None` if no
    /// rights limit them.
    pub(super) fn as_declarer(&self) -> Option<Grantee> {
        (!self.principal.is_unlimited()).then(|| self.as_writer())
    }

    pub(crate) fn as_writer(&self) -> Grantee {
        Grantee::new(&self.principal, self.client_id.clone(), |scope| {
            scope.right == Right::Write && scope.is_for(&self.vhost)
        })
    }

    fn as_creator(&self, vhost: &Vhost, binding: &Binding) -> Option<Grantee> {
        let reads = Some(&binding.source).filter(|it| vhost.routes_by_topic(it));
        let writes = binding.destination.exchange().filter(|it| vhost.routes_by_topic(it));
        if self.principal.is_unlimited() || reads.or(writes).is_none() {
            return None;
        }
        Some(Grantee::new(&self.principal, self.client_id.clone(), |scope| {
            reads.is_some_and(|it| scope.allows(Right::Read, &vhost.name, it))
                || writes.is_some_and(|it| scope.allows(Right::Write, &vhost.name, it))
        }))
    }
}

impl Gateway {
    /// What the user may read of the MQTT exchange by these `patterns`. `None` for everything.
    pub(crate) fn topic_acl<'a>(
        &self,
        patterns: impl Iterator<Item = Pattern<'a>>,
    ) -> Option<TopicAcl> {
        let Requester { core, vhost, .. } = &self.requester;
        let definitions = core.catalog.read();
        let vhost = definitions.vhosts.get(vhost)?;
        vhost.topic_acl(self.requester.topic_subject(), &vhost.mqtt_exchange, patterns)
    }

    pub(super) fn subscription_acl(&self, queue: &QueueHandle) -> Option<Arc<TopicAcl>> {
        let Requester { core, vhost, .. } = &self.requester;
        let definitions = core.catalog.read();
        let vhost = definitions.vhosts.get(vhost)?;
        vhost.subscription_acl(self.requester.topic_subject(), queue)
    }

    /// Brings the topic ACL of the gateway's subscription in that queue up to date with the queue's
    /// bindings, and with the user's rights.
    pub(crate) fn refresh_acl(&self, queue: &str) {
        let Requester { core, vhost, .. } = &self.requester;
        // The lock is held throughout, so that this cannot undo the recheck of a later change.
        let definitions = core.catalog.read();
        if let Some(vhost) = definitions.vhosts.get(vhost)
            && let Some(queue) = vhost.queues.get(queue)
        {
            let acl = vhost.subscription_acl(self.requester.topic_subject(), queue);
            queue.operations().set_topic_acl(&self.inbox, acl);
        }
    }

    /// Makes the bindings that the user made, for the queues that the gateway consumes or owns, go
    /// by its new token.
    pub(super) async fn renew_bindings(&mut self) -> Result<(), Refusal> {
        let outdated = self.outdated_bindings();
        if outdated.is_empty() {
            return Ok(());
        }
        self.topology(|topology| {
            for binding in outdated {
                if topology.vhost().is_ok_and(|it| it.bindings.contains(&binding)) {
                    _ = topology.add_binding(Arc::unwrap_or_clone(binding));
                }
            }
            Ok(())
        })
        .await
    }

    fn outdated_bindings(&self) -> Vec<Arc<Binding>> {
        let definitions = self.requester.core.catalog.read();
        let Some(vhost) = definitions.vhosts.get(&self.requester.vhost) else { return Vec::new() };
        let queues =
            self.consumed_queues().cloned().chain(vhost.queues.owned_by(self.requester.id));
        let is_outdated = |binding: &&Arc<Binding>| {
            self.requester.as_creator(vhost, binding).is_some_and(|creator| {
                binding.creators().iter().any(|it| it.is_same_holder(&creator) && *it != creator)
            })
        };
        let bindings = queues.flat_map(|queue| vhost.iter_bindings_to(Destination::Queue(queue)));
        bindings.filter(is_outdated).cloned().collect()
    }
}
