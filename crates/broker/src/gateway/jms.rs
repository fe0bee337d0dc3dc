//! What JMS has in the catalogue beyond queues and bindings: topics by name, and the dead message
//! queue.

use ferrymq_access::Right;
use ferrymq_catalog::{ClaimKind, Definition, TOPIC_EXCHANGE, TopicLifetime};
use ferrymq_message::{Address, Refusal};

use crate::gateway::Gateway;
use crate::gateway::topology::Topology;

/// Further automatic topics work, but are not listed.
const MAX_TOPICS: usize = 100_000;

impl Gateway {
    /// Whether the user may publish there, which a JMS producer asks before its first message.
    pub fn check_address(&mut self, address: &Address) -> Result<(), Refusal> {
        self.routes.get(&self.requester, address).map(drop)
    }
}

impl Topology<'_, '_> {
    /// Declares a topic, and returns whether it was there. Whoever makes a temporary one has to
    /// delete it.
    pub fn declare_topic(&mut self, name: &str, lifetime: TopicLifetime) -> Result<bool, Refusal> {
        self.authorize_topic(lifetime)?;
        let topics = &self.vhost()?.topics;
        let was_there = topics.contains_key(name);
        let is_wanted = match lifetime {
            TopicLifetime::Durable => true,
            TopicLifetime::Automatic => !was_there && topics.len() < MAX_TOPICS,
            TopicLifetime::Temporary => !was_there,
        };
        if is_wanted {
            if lifetime == TopicLifetime::Temporary {
                self.edit.claim(
                    ClaimKind::Topic.key(&[&self.requester.vhost, name]),
                    self.requester.core.replication.node_id(),
                );
            }
            self.edit.define(Definition::Topic {
                vhost: self.requester.vhost.clone(),
                name: name.into(),
                lifetime,
            });
        }
        Ok(was_there)
    }

    /// Deletes a temporary topic if `lifetime` is temporary, and otherwise a durable or automatic
    /// one. Returns whether there was one.
    pub fn delete_topic(&mut self, name: &str, lifetime: TopicLifetime) -> Result<bool, Refusal> {
        let is_temporary = lifetime == TopicLifetime::Temporary;
        if !is_temporary {
            self.authorize_topic(TopicLifetime::Durable)?;
        }
        let found = self
            .vhost()?
            .topics
            .get(name)
            .filter(|it| (**it == TopicLifetime::Temporary) == is_temporary)
            .copied();
        let definition = found.map(|lifetime| Definition::Topic {
            vhost: self.requester.vhost.clone(),
            name: name.into(),
            lifetime,
        });
        if is_temporary {
            self.edit.release_claim(ClaimKind::Topic.key(&[&self.requester.vhost, name]));
        }
        Ok(definition.is_some_and(|it| self.edit.undefine(&it)))
    }

    /// The queue is the broker's own, so making it takes no permission.
    pub fn ensure_dead_message_queue(&mut self) {
        self.edit.ensure_dead_message_queue(&self.requester.vhost);
    }

    fn authorize_topic(&self, lifetime: TopicLifetime) -> Result<(), Refusal> {
        let vhost = self.vhost()?;
        let user = &self.requester.principal;
        let authorize = |right| vhost.authorize_exchange(user, right, TOPIC_EXCHANGE);
        match lifetime {
            TopicLifetime::Durable => authorize(Right::Configure),
            _ => authorize(Right::Read).or_else(|_| authorize(Right::Write)),
        }
    }
}
