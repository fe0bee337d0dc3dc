//! What JMS has in the catalogue beyond queues and bindings: topics by name, and the dead message queue.

use super::{Link, Topology};
use crate::access::Right;
use crate::catalog::{Claimed, Definition};
use crate::{Address, DEAD_MESSAGE_QUEUE, QueueSpec, QueueType, Refusal, Tenure};

/// A JMS topic is its name as a key here.
pub const TOPIC_EXCHANGE: &str = "amq.topic";

/// The argument that marks the binding of a shared subscription.
pub const JMS_SHARED: &str = "x-jms-shared";

/// Further automatic topics work, but are not listed.
const MAX_TOPICS: usize = 100_000;

impl Link {
    /// Whether its user may publish there, which a JMS producer asks before its first message.
    pub fn check_address(&mut self, address: &Address) -> Result<(), Refusal> {
        self.routes.get(&self.actor, address).map(drop)
    }
}

impl Topology<'_, '_> {
    /// Returns whether it was there. Whoever makes a temporary one has to delete it.
    pub fn declare_topic(&mut self, name: &str, tenure: Tenure) -> Result<bool, Refusal> {
        self.allow_topic(tenure)?;
        let topics = &self.vhost()?.topics;
        let was_there = topics.contains_key(name);
        let is_wanted = match tenure {
            Tenure::Lasting => true,
            Tenure::Automatic => !was_there && topics.len() < MAX_TOPICS,
            Tenure::Temporary => !was_there,
        };
        if is_wanted {
            if tenure == Tenure::Temporary {
                self.edit.claim(
                    Claimed::Topic.key(&[&self.actor.vhost, name]),
                    self.actor.broker.node_id(),
                );
            }
            self.edit.define(Definition::Topic {
                vhost: self.actor.vhost.clone(),
                name: name.into(),
                tenure,
            });
        }
        Ok(was_there)
    }

    /// Returns whether there was one, of that tenure or else not temporary.
    pub fn delete_topic(&mut self, name: &str, tenure: Tenure) -> Result<bool, Refusal> {
        let is_temporary = tenure == Tenure::Temporary;
        if !is_temporary {
            self.allow_topic(Tenure::Lasting)?;
        }
        let found = self
            .vhost()?
            .topics
            .get(name)
            .filter(|it| (**it == Tenure::Temporary) == is_temporary)
            .copied();
        let definition = found.map(|tenure| Definition::Topic {
            vhost: self.actor.vhost.clone(),
            name: name.into(),
            tenure,
        });
        if is_temporary {
            self.edit.disclaim(Claimed::Topic.key(&[&self.actor.vhost, name]));
        }
        Ok(definition.is_some_and(|it| self.edit.undefine(&it)))
    }

    /// It is the broker's own, so making it takes no permission.
    pub fn provide_dead_message_queue(&mut self) {
        if self.vhost().is_ok() && !self.has_queue(DEAD_MESSAGE_QUEUE) {
            let mut spec = QueueSpec { durable: true, ..QueueSpec::default() };
            if let Some(kind) = self.built_in_queue_type(DEAD_MESSAGE_QUEUE) {
                spec.default_to(kind, DEAD_MESSAGE_QUEUE);
            }
            self.create_queue(DEAD_MESSAGE_QUEUE, spec);
        }
    }

    /// A cluster replicates its dead message queue, or messages from quorum queues would come to
    /// depend on one node. A declaration that names no type gets the same, and so still matches.
    pub(super) fn built_in_queue_type(&self, name: &str) -> Option<QueueType> {
        let is_replicated = name == DEAD_MESSAGE_QUEUE && self.actor.broker.cluster().is_some();
        is_replicated.then_some(QueueType::Quorum)
    }

    fn allow_topic(&self, tenure: Tenure) -> Result<(), Refusal> {
        let (vhost, user) = (self.vhost()?, &self.actor.principal);
        let allow = |right| vhost.allow_exchange(user, right, TOPIC_EXCHANGE);
        match tenure {
            Tenure::Lasting => allow(Right::Configure),
            _ => allow(Right::Read).or_else(|_| allow(Right::Write)),
        }
    }
}
