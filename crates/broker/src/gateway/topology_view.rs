//! The checks of a declaration or a binding, under RabbitMQ's rules and the user's permissions.
//!
//! They only read the catalogue. So a request that changes nothing needs no edit.

use std::sync::Arc;

use ferrymq_access::Right;
use ferrymq_catalog::{
    Binding, DIRECT_REPLY_TO, Definitions, Destination, DestinationName, ExchangeKind,
    ExchangeSpec, TopicLifetime, Vhost,
};
use ferrymq_message::{Refusal, RefusalKind, Resource, SELECTOR, Selector, Table, Value};
use ferrymq_queue::arguments::{DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY};
use ferrymq_queue::{Churn, DEAD_MESSAGE_QUEUE, QueueHandle, QueueSpec, QueueType};

use crate::gateway::requester::Requester;

/// The binding key that matches every routing key.
pub(super) const ANY_KEY: &str = "#";

#[derive(Debug, Clone, Copy)]
pub struct BindingSpec<'a> {
    pub source: &'a str,
    pub destination: DestinationName<'a>,
    pub key: &'a str,
    pub arguments: Table<'a>,
}

/// The catalogue, locked, as one gateway sees it.
pub struct TopologyView<'a> {
    pub(super) definitions: &'a Definitions,
    pub(crate) requester: &'a Requester,
}

impl Requester {
    /// Refuses another gateway's exclusive queue.
    pub(super) fn check_owner<'a>(
        &self,
        queue: &'a QueueHandle,
    ) -> Result<&'a QueueHandle, Refusal> {
        if queue.owner.is_none_or(|owner| owner == self.id) {
            Ok(queue)
        } else {
            Err(locked(queue))
        }
    }
}

impl<'a> TopologyView<'a> {
    /// A passive declaration.
    pub fn check_exchange(&self, name: &str) -> Result<(), Refusal> {
        self.vhost()?.exchange(name).map(drop)
    }

    pub fn has_queue(&self, name: &str) -> bool {
        self.vhost().is_ok_and(|vhost| vhost.queues.contains_key(name))
    }

    pub fn has_binding(&self, spec: BindingSpec) -> bool {
        self.find_binding(spec).is_some()
    }

    pub fn topic(&self, name: &str) -> Option<TopicLifetime> {
        self.vhost().ok()?.topics.get(name).copied()
    }

    /// A passive declaration, which counts as a use of the queue.
    pub fn check_queue(&self, name: &str) -> Result<(), Refusal> {
        if !self.is_reply_address(name) {
            self.find_queue(name)?.operations().touch();
        }
        Ok(())
    }

    /// Whether [`declare_bound_queue`](super::topology::Topology::declare_bound_queue) would
    /// succeed and change nothing. If so, this counts as that declaration.
    pub fn has_bound_queue(&self, spec: &QueueSpec, binding: BindingSpec) -> bool {
        let name = binding.destination.as_str();
        let user = &self.requester.principal;
        self.find_binding(binding).is_some_and(|it| self.replaced_by(it, binding).is_empty())
            && self.vhost().is_ok_and(|it| it.authorize_queue(user, Right::Read, name).is_ok())
            && self.redeclare_queue(name, spec).is_some()
    }

    /// A responder may ask whether its requester is still there.
    pub(super) fn is_reply_address(&self, name: &str) -> bool {
        name.starts_with(DIRECT_REPLY_TO) && (name == DIRECT_REPLY_TO || self.has_queue(name))
    }

    pub(super) fn find_queue(&self, name: &str) -> Result<&'a QueueHandle, Refusal> {
        self.requester.check_owner(self.vhost()?.queue(name)?)
    }

    /// Checks the declaration of an exchange, and returns whether that is there already.
    pub(super) fn check_exchange_declaration(
        &self,
        name: &str,
        spec: &ExchangeSpec,
    ) -> Result<bool, Refusal> {
        let vhost = self.vhost()?;
        let exchange = Resource::exchange(&vhost.name, name);
        refuse_default_exchange(name)?;
        vhost.authorize_exchange(&self.requester.principal, Right::Configure, name)?;
        spec.validate(exchange)?;
        let Some(current) = vhost.exchanges.get(name) else { return Ok(false) };
        spec.expect_same(&current.spec, exchange).map(|()| true)
    }

    /// Declares a queue that is there already. `None` if it is not, or if that would be refused.
    pub(super) fn redeclare_queue(&self, name: &str, spec: &QueueSpec) -> Option<&'a QueueHandle> {
        self.vhost().ok()?.queues.get(name)?;
        let queue = self.check_queue_declaration(name, &mut spec.clone()).ok()??;
        self.requester.core.connections.note_churn(Churn::QueueDeclared, 1);
        queue.operations().touch();
        Some(queue)
    }

    /// Gives `spec` its default type, and checks it. Returns the queue if it is there already.
    pub(super) fn check_queue_declaration(
        &self,
        name: &str,
        spec: &mut QueueSpec,
    ) -> Result<Option<&'a QueueHandle>, Refusal> {
        let Requester { core, id, .. } = self.requester;
        let vhost = self.vhost()?;
        let resource = Resource::queue(&vhost.name, name);
        self.requester.authorize_queue(vhost, Right::Configure, name)?;
        let current = vhost.queues.get(name);
        // A classic queue that is older than the default can still be declared as it always was.
        if current.is_none_or(|it| it.spec.queue_type() != QueueType::Classic) {
            // A declaration of the dead message queue that names no type has to match it too.
            let built_in =
                core.layout.dead_message_queue_type.filter(|_| name == DEAD_MESSAGE_QUEUE);
            let default = built_in.or(vhost.spec.default_queue_type);
            spec.default_to(default.unwrap_or(core.settings.default_queue_type), name);
        }
        spec.validate(resource)?;
        if let Some(queue) = current {
            if queue.owner != spec.exclusive.then_some(*id) {
                return Err(locked(queue));
            }
            spec.expect_same(&queue.spec, resource)?;
        }
        Ok(current)
    }

    /// The checks that only a queue that is not there yet has to pass.
    pub(super) fn check_new_queue(&self, name: &str, spec: &QueueSpec) -> Result<(), Refusal> {
        let vhost = self.vhost()?;
        // Neither dead letters nor a stream's readers pass a topic ACL.
        if spec.get(&DEAD_LETTER_EXCHANGE).is_some() || spec.queue_type() == QueueType::Stream {
            vhost.authorize_unfiltered_use(self.requester.topic_subject(), name)?;
        }
        if let Some(exchange) = spec.get(&DEAD_LETTER_EXCHANGE).and_then(Value::as_str) {
            self.requester.authorize_queue(vhost, Right::Read, name)?;
            vhost.authorize_exchange(&self.requester.principal, Right::Write, exchange)?;
            if let Some(key) = spec.get(&DEAD_LETTER_KEY).and_then(Value::as_str) {
                vhost.authorize_key(self.requester.topic_subject(), Right::Write, exchange, key)?;
            } else {
                vhost.authorize_route_into(&self.requester.principal, exchange, ANY_KEY)?;
            }
        }
        if let Some(max) = vhost.spec.max_queues.filter(|max| vhost.queues.len() >= *max as usize) {
            return Err(RefusalKind::PreconditionFailed.because(format_args!(
                "cannot declare queue '{name}': queue limit in vhost '{}' ({max}) is reached",
                vhost.name
            )));
        }
        Ok(())
    }

    /// The binding that `spec` describes, if binding it again would succeed and change nothing.
    pub(super) fn find_binding(&self, spec: BindingSpec) -> Option<&'a Binding> {
        let vhost = self.vhost().ok()?;
        if let DestinationName::Queue(name) = spec.destination {
            // A new subscriber has no queue, and is spared the making of a refusal.
            vhost.queues.get(name)?;
        }
        let current = vhost.bindings.get(&self.resolve(spec).ok()?)?;
        self.authorize_binding(spec).ok()?;
        self.validate_binding(spec).ok()?;
        (*current.creators() == self.requester.creators_including(vhost, current))
            .then_some(&**current)
    }

    /// Checks that the user may declare the queue of `binding`, bind it, and consume from it.
    pub(crate) fn authorize_subscription(&self, binding: BindingSpec) -> Result<(), Refusal> {
        let (user, queue) = (&self.requester.principal, binding.destination.as_str());
        self.authorize_binding(binding)?;
        self.vhost()?.authorize_queue(user, Right::Read, queue)?;
        self.vhost()?.authorize_queue(user, Right::Configure, queue)
    }

    pub(crate) fn authorize_binding(&self, spec: BindingSpec) -> Result<(), Refusal> {
        let vhost = self.vhost()?;
        let user = &self.requester.principal;
        refuse_default_exchange(spec.source)?;
        match spec.destination {
            DestinationName::Queue(name) => {
                self.requester.authorize_queue(vhost, Right::Write, name)?
            }
            DestinationName::Exchange(name) => {
                refuse_default_exchange(name)?;
                vhost.authorize_exchange(user, Right::Write, name)?;
                let goes_by_key = vhost.exchanges.get(spec.source).is_some_and(|it| {
                    matches!(it.spec.routes_as(), ExchangeKind::Direct | ExchangeKind::Topic)
                });
                let key = if goes_by_key { spec.key } else { ANY_KEY };
                vhost.authorize_route_into(user, name, key)?;
            }
        }
        vhost.authorize_exchange(user, Right::Read, spec.source)?;
        let routing_key = Binding::routing_key_of(spec.key, spec.arguments);
        vhost.authorize_key(self.requester.topic_subject(), Right::Read, spec.source, routing_key)
    }

    /// Checks the key and the arguments of a new binding, and returns its selector.
    pub(super) fn validate_binding(&self, spec: BindingSpec) -> Result<Option<Selector>, Refusal> {
        let source = Resource::exchange(&self.requester.vhost, spec.source);
        let exchange = self.vhost()?.exchange(spec.source)?;
        exchange.spec.validate_binding(spec.key, spec.arguments, source)?;
        Selector::from_arguments(spec.arguments, source, self.requester.core.limits().nesting)
    }

    /// The binding that `spec` describes, as yet without its selector and its creators.
    pub(super) fn resolve(&self, spec: BindingSpec) -> Result<Binding, Refusal> {
        let vhost = self.vhost()?;
        let source = vhost.exchange(spec.source)?.name.clone();
        let destination = match spec.destination {
            // As in RabbitMQ, an import may bind another connection's exclusive queue.
            DestinationName::Queue(name) if self.requester.principal.is_unlimited() => {
                Destination::Queue(vhost.queue(name)?.clone())
            }
            DestinationName::Queue(name) => Destination::Queue(self.find_queue(name)?.clone()),
            DestinationName::Exchange(name) => {
                Destination::Exchange(vhost.exchange(name)?.name.clone())
            }
        };
        Ok(Binding::new(source, destination, spec.key, spec.arguments))
    }

    /// The bindings that differ from a subscriber's `binding` only in their selectors.
    pub(super) fn replaced_by(&self, binding: &Binding, spec: BindingSpec) -> Vec<Arc<Binding>> {
        // Only a binding with no other argument can replace one, and an MQTT session's queue may
        // have very many.
        let can_replace = spec.arguments.iter().all(|(name, _)| name == SELECTOR.as_bytes());
        let Some(vhost) = self.vhost().ok().filter(|_| can_replace) else { return Vec::new() };
        let siblings = vhost.iter_bindings_to(binding.destination.clone());
        siblings.filter(|it| it.differs_only_in_selector(binding)).cloned().collect()
    }

    pub(super) fn vhost(&self) -> Result<&'a Vhost, Refusal> {
        self.definitions.vhost(&self.requester.vhost)
    }
}

fn locked(queue: &QueueHandle) -> Refusal {
    RefusalKind::ResourceLocked.because(format_args!(
        "cannot obtain exclusive access to locked {}. It could be originally declared on another \
         connection or the exclusive property value does not match that of the original declaration.",
        queue.resource()
    ))
}

pub(super) fn refuse_default_exchange(name: &str) -> Result<(), Refusal> {
    if name.is_empty() {
        return Err(
            RefusalKind::AccessRefused.because("operation not permitted on the default exchange")
        );
    }
    Ok(())
}
