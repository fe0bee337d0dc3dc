//! Where a link's rights outlast a check: in the bindings that it makes, and in its subscriptions.

use std::sync::Arc;

use super::{Actor, Link};
use crate::access::{Grantee, ReadFilter, Right};
use crate::catalog::{Binding, Target, Vhost};
use crate::queue::QueueHandle;
use crate::routing::Pattern;
use crate::session::is_group_queue;

/// A binding is stored anew with each maker, so a larger group of MQTT clients has none. Its
/// members' filters still hold.
const MAX_GROUP_MAKERS: usize = 256;
/// Tokens and client ids come and go without limit, so any other binding keeps only the latest.
const MAX_PASSING_MAKERS: usize = 256;

fn is_passing(maker: &Grantee) -> bool {
    maker.principal().has_token() || maker.client_id().is_some()
}

impl Actor {
    /// The makers of `binding` once this actor has made it too. Only a binding to or from a topic
    /// exchange has any, and an import of definitions is none.
    pub(super) fn join_makers(&self, vhost: &Vhost, binding: &Binding) -> Vec<Grantee> {
        let current = vhost.bindings.get(binding).map(|it| &it.makers);
        // A group that does not know all its members takes everything, for as long as it lasts.
        if matches!(&binding.target, Target::Queue(queue) if is_group_queue(queue))
            && current.is_some_and(|it| it.is_empty() || it.len() >= MAX_GROUP_MAKERS)
        {
            return Vec::new();
        }
        let mut makers = current.map_or_else(Vec::new, |it| it.to_vec());
        if let Some(maker) = self.as_maker(vhost, binding) {
            match makers.iter_mut().find(|it| it.is_same_holder(&maker)) {
                Some(earlier) => *earlier = maker,
                None => makers.push(maker),
            }
        }
        if makers.iter().filter(|it| is_passing(it)).count() > MAX_PASSING_MAKERS
            && let Some(oldest) = makers.iter().position(is_passing)
        {
            makers.remove(oldest);
        }
        makers
    }

    /// For a queue's dead letters and an exchange's alternate. `None` if no rights limit them.
    pub(super) fn as_declarer(&self) -> Option<Grantee> {
        (!self.principal.is_unlimited()).then(|| self.as_writer())
    }

    pub(crate) fn as_writer(&self) -> Grantee {
        Grantee::new(&self.principal, self.client_id.clone(), |scope| {
            scope.right == Right::Write && scope.is_for(&self.vhost)
        })
    }

    fn as_maker(&self, vhost: &Vhost, binding: &Binding) -> Option<Grantee> {
        let reads = Some(&binding.source).filter(|it| vhost.routes_by_topic(it));
        let writes = binding.target.exchange().filter(|it| vhost.routes_by_topic(it));
        if self.principal.is_unlimited() || reads.or(writes).is_none() {
            return None;
        }
        Some(Grantee::new(&self.principal, self.client_id.clone(), |scope| {
            reads.is_some_and(|it| scope.allows(Right::Read, &vhost.name, it))
                || writes.is_some_and(|it| scope.allows(Right::Write, &vhost.name, it))
        }))
    }
}

impl Link {
    /// What its user may read of the MQTT exchange by these `patterns`. `None` for everything.
    pub(crate) fn topic_filter<'a>(
        &self,
        patterns: impl Iterator<Item = Pattern<'a>>,
    ) -> Option<ReadFilter> {
        let Actor { broker, vhost, .. } = &self.actor;
        let definitions = broker.catalog.read();
        let vhost = definitions.vhosts.get(vhost)?;
        ReadFilter::new(vhost, self.actor.caller(), &vhost.mqtt_exchange, patterns)
    }

    pub(super) fn subscription_filter(&self, queue: &QueueHandle) -> Option<Arc<ReadFilter>> {
        let Actor { broker, vhost, .. } = &self.actor;
        let definitions = broker.catalog.read();
        let vhost = definitions.vhosts.get(vhost)?;
        ReadFilter::for_queue(vhost, self.actor.caller(), queue)
    }

    /// Brings the filter of its subscription in that queue up to date with the queue's bindings,
    /// and with its user's rights.
    pub(crate) fn refresh_filter(&self, queue: &str) {
        let Actor { broker, vhost, .. } = &self.actor;
        // The lock is held throughout, so that this cannot undo the review of a later change.
        let definitions = broker.catalog.read();
        if let Some(vhost) = definitions.vhosts.get(vhost)
            && let Some(queue) = vhost.queues.get(queue)
        {
            let filter = ReadFilter::for_queue(vhost, self.actor.caller(), queue);
            queue.restrict(&self.inbox, filter);
        }
    }

    /// After a new token: the bindings that its user made for the queues that it consumes or owns
    /// go by that token from now on.
    pub(crate) fn renew_bindings(&mut self) {
        let outdated = self.outdated_bindings();
        if outdated.is_empty() {
            return;
        }
        self.topology(|topology| {
            for binding in outdated {
                if let Some(vhost) =
                    topology.vhost().ok().filter(|it| it.bindings.contains(&binding))
                {
                    let makers = topology.actor.join_makers(vhost, &binding);
                    topology.edit.set_makers(&topology.actor.vhost, &binding, makers);
                }
            }
        });
    }

    fn outdated_bindings(&self) -> Vec<Arc<Binding>> {
        let definitions = self.actor.broker.catalog.read();
        let Some(vhost) = definitions.vhosts.get(&self.actor.vhost) else { return Vec::new() };
        let queues = self.consumed_queues().cloned().chain(vhost.queues_owned_by(self.actor.id));
        let is_outdated = |binding: &&Arc<Binding>| {
            self.actor.as_maker(vhost, binding).is_some_and(|maker| {
                binding.makers.iter().any(|it| it.is_same_holder(&maker) && *it != maker)
            })
        };
        let bindings = queues.flat_map(|queue| vhost.iter_bindings_to(Target::Queue(queue)));
        bindings.filter(is_outdated).cloned().collect()
    }
}
