//! Declaring, binding and deleting, under RabbitMQ's rules and the user's permissions.

use std::sync::Arc;

use ferrymq_access::{Right, Role};
use ferrymq_message::{Refusal, RefusalKind, Resource, SELECTOR, Selector, Table, Value};
use ferrymq_queue::arguments::{DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY};
use ferrymq_queue::{
    Churn, DEAD_MESSAGE_QUEUE, Policy, PolicyKind, QueueHandle, QueueSpec, QueueType,
};

use crate::catalog::binding::{Binding, Destination, DestinationName};
use crate::catalog::definitions::Definition;
use crate::catalog::exchange_spec::ExchangeSpec;
use crate::catalog::vhost::Vhost;
use crate::edit::Edit;
use crate::gateway::requester::Requester;
use crate::names::DIRECT_REPLY_TO;

const RESERVED_PREFIX: &str = "amq.";

#[derive(Debug, Clone, Copy)]
pub struct BindingSpec<'a> {
    pub source: &'a str,
    pub destination: DestinationName<'a>,
    pub key: &'a str,
    pub arguments: Table<'a>,
}

/// The catalogue, locked, as one gateway may change it.
pub struct Topology<'a, 'b> {
    pub(crate) edit: &'a mut Edit<'b>,
    pub(super) requester: &'a Requester,
    pub(super) owns_queues: &'a mut bool,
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

impl Topology<'_, '_> {
    pub fn check_exchange(&self, name: &str) -> Result<(), Refusal> {
        self.vhost()?.exchange(name).map(drop)
    }

    pub fn declare_exchange(&mut self, name: &str, spec: ExchangeSpec) -> Result<(), Refusal> {
        let vhost = self.vhost()?;
        let user = &self.requester.principal;
        let exchange = Resource::exchange(&vhost.name, name);
        refuse_default_exchange(name)?;
        vhost.authorize_exchange(user, Right::Configure, name)?;
        spec.validate(exchange)?;
        if let Some(current) = vhost.exchanges.get(name) {
            return spec.expect_same(&current.spec, exchange);
        }
        refuse_reserved_name(exchange)?;
        if let Some(alternate) = spec.alternate() {
            vhost.authorize_exchange(user, Right::Read, name)?;
            vhost.authorize_exchange(user, Right::Write, alternate)?;
        }
        let has_alternate = spec.alternate().is_some();
        self.edit.define(Definition::Exchange {
            vhost: self.requester.vhost.clone(),
            name: name.into(),
            spec,
        });
        if has_alternate {
            self.note_declarer(Destination::Exchange(name.into()));
        }
        Ok(())
    }

    pub fn delete_exchange(&mut self, name: &str, if_unused: bool) -> Result<(), Refusal> {
        let vhost = self.vhost()?;
        let exchange = Resource::exchange(&vhost.name, name);
        refuse_default_exchange(name)?;
        vhost.authorize_exchange(&self.requester.principal, Right::Configure, name)?;
        if name.starts_with(RESERVED_PREFIX) {
            return Err(RefusalKind::AccessRefused
                .because(format_args!("deletion of system {exchange} not allowed")));
        }
        if if_unused && vhost.exchanges.get(name).is_some_and(|it| it.bindings > 0) {
            return Err(RefusalKind::PreconditionFailed.because(format_args!("{exchange} in use")));
        }
        self.edit.delete_exchange(&self.requester.vhost, name);
        Ok(())
    }

    pub fn has_queue(&self, name: &str) -> bool {
        self.vhost().is_ok_and(|vhost| vhost.queues.contains_key(name))
    }

    /// A passive declaration, which counts as a use of the queue.
    pub fn check_queue(&self, name: &str) -> Result<(), Refusal> {
        // A responder may ask whether its requester is still there.
        if !(name.starts_with(DIRECT_REPLY_TO) && (name == DIRECT_REPLY_TO || self.has_queue(name)))
        {
            self.find_queue(name)?.operations().touch();
        }
        Ok(())
    }

    pub(super) fn find_queue(&self, name: &str) -> Result<QueueHandle, Refusal> {
        self.requester.check_owner(self.vhost()?.queue(name)?).cloned()
    }

    /// Declares a queue, and returns its name. The broker names it if `name` is empty.
    pub fn declare_queue(&mut self, name: &str, mut spec: QueueSpec) -> Result<Arc<str>, Refusal> {
        let generated =
            name.is_empty().then(|| format!("amq.gen-{}", self.requester.core.ids.unique_name()));
        let vhost = self.vhost()?;
        let name = generated.as_deref().unwrap_or(name);
        let resource = Resource::queue(&vhost.name, name);
        vhost.authorize_queue(&self.requester.principal, Right::Configure, name)?;
        // A classic queue that is older than the default can still be declared as it always was.
        if vhost.queues.get(name).is_none_or(|it| it.spec.queue_type() != QueueType::Classic) {
            // A declaration of the dead message queue that names no type has to match it too.
            let built_in = self
                .requester
                .core
                .layout
                .dead_message_queue_type
                .filter(|_| name == DEAD_MESSAGE_QUEUE);
            let default = built_in
                .or(vhost.spec.default_queue_type)
                .unwrap_or(self.requester.core.settings.default_queue_type);
            spec.default_to(default, name);
        }
        spec.validate(resource)?;
        self.requester.core.connections.note_churn(Churn::QueueDeclared, 1);
        if let Some(queue) = vhost.queues.get(name) {
            if queue.owner != spec.exclusive.then_some(self.requester.id) {
                return Err(locked(queue));
            }
            spec.expect_same(&queue.spec, resource)?;
            queue.operations().touch();
            return Ok(queue.name.clone());
        }
        if generated.is_none() {
            refuse_reserved_name(resource)?;
        }
        if let Some(exchange) = spec.get(&DEAD_LETTER_EXCHANGE).and_then(Value::as_str) {
            vhost.authorize_queue(&self.requester.principal, Right::Read, name)?;
            vhost.authorize_exchange(&self.requester.principal, Right::Write, exchange)?;
            if let Some(key) = spec.get(&DEAD_LETTER_KEY).and_then(Value::as_str) {
                vhost.authorize_key(self.requester.topic_subject(), Right::Write, exchange, key)?;
            }
        }
        if let Some(max) = vhost.spec.max_queues.filter(|max| vhost.queues.len() >= *max as usize) {
            return Err(RefusalKind::PreconditionFailed.because(format_args!(
                "cannot declare queue '{name}': queue limit in vhost '{}' ({max}) is reached",
                vhost.name
            )));
        }
        let queue = self.create_queue(name, spec);
        if queue.spec.get(&DEAD_LETTER_EXCHANGE).is_some() {
            self.note_declarer(Destination::Queue(queue.clone()));
        }
        Ok(queue.name.clone())
    }

    /// Declares the queue that `binding` leads to, and binds it. If the user could not then
    /// consume from it, nothing is made. The binding replaces one that has another selector.
    pub fn declare_bound_queue(
        &mut self,
        spec: QueueSpec,
        binding: BindingSpec,
    ) -> Result<(), Refusal> {
        let (DestinationName::Queue(name) | DestinationName::Exchange(name)) = binding.destination;
        self.authorize_binding(binding)?;
        self.vhost()?.authorize_queue(&self.requester.principal, Right::Read, name)?;
        self.validate_binding(binding)?;
        self.declare_queue(name, spec)?;
        self.bind(binding)?;
        // Only a binding with no other argument can replace one, and an MQTT session's queue may
        // have very many.
        if binding.arguments.iter().all(|(name, _)| name == SELECTOR.as_bytes()) {
            let current = self.resolve(binding)?;
            let mut outdated = self.vhost()?.bindings_to(current.destination.clone());
            outdated.retain(|it| it.differs_only_in_selector(&current));
            self.edit.unbind(&self.requester.vhost, outdated);
        }
        Ok(())
    }

    pub fn bind(&mut self, spec: BindingSpec) -> Result<(), Refusal> {
        let binding = self.resolve(spec)?;
        self.validate_binding(spec)?;
        let creators = self.requester.creators_including(self.vhost()?, &binding);
        self.edit.set_creators(&self.requester.vhost, &binding, creators);
        Ok(())
    }

    /// Removes a binding. It is no error if that is not bound, or not there at all.
    pub fn unbind(&mut self, spec: BindingSpec) -> Result<(), Refusal> {
        match self.resolve(spec) {
            Ok(binding) => self.edit.unbind(&self.requester.vhost, vec![binding]),
            Err(refusal) if refusal.kind == RefusalKind::NotFound => {}
            Err(refusal) => return Err(refusal),
        }
        Ok(())
    }

    /// Adds a policy, or replaces the one of its kind and name. It takes effect at once.
    /// Returns whether there was one.
    pub fn set_policy(&mut self, policy: Policy) -> Result<bool, Refusal> {
        self.authorize_policies(policy.kind)?;
        let was_there = self.vhost()?.policies.get(policy.kind, &policy.name).is_some();
        self.edit.define(Definition::Policy {
            vhost: self.requester.vhost.clone(),
            policy: Arc::new(policy),
        });
        Ok(was_there)
    }

    /// Removes a policy, and returns whether there was one.
    pub fn clear_policy(&mut self, kind: PolicyKind, name: &str) -> Result<bool, Refusal> {
        self.authorize_policies(kind)?;
        let vhost = self.requester.vhost.clone();
        let policy = self.vhost()?.policies.get(kind, name).cloned();
        Ok(policy.is_some_and(|policy| self.edit.undefine(&Definition::Policy { vhost, policy })))
    }

    pub(super) fn create_queue(&mut self, name: &str, spec: QueueSpec) -> QueueHandle {
        *self.owns_queues |= spec.exclusive;
        let owner = spec.exclusive.then_some(self.requester.id);
        self.edit.create_queue(&self.requester.vhost, name, spec, owner)
    }

    fn note_declarer(&mut self, destination: Destination) {
        if let Some(declarer) = self.requester.as_declarer() {
            let vhost = self.requester.vhost.clone();
            self.edit.define(Definition::Declarer { vhost, destination, declarer });
        }
    }

    fn authorize_policies(&self, kind: PolicyKind) -> Result<(), Refusal> {
        let role =
            if kind == PolicyKind::Ordinary { Role::Policymaker } else { Role::Administrator };
        self.edit.definitions.authorize_role(&self.requester.principal, role)
    }

    fn validate_binding(&self, spec: BindingSpec) -> Result<(), Refusal> {
        let source = Resource::exchange(&self.requester.vhost, spec.source);
        self.vhost()?.exchange(spec.source)?.spec.validate_binding(
            spec.key,
            spec.arguments,
            source,
        )?;
        Selector::from_arguments(spec.arguments, source, self.requester.core.limits().nesting)
            .map(drop)
    }

    fn authorize_binding(&self, spec: BindingSpec) -> Result<(), Refusal> {
        let vhost = self.vhost()?;
        let user = &self.requester.principal;
        refuse_default_exchange(spec.source)?;
        match spec.destination {
            DestinationName::Queue(name) => vhost.authorize_queue(user, Right::Write, name)?,
            DestinationName::Exchange(name) => {
                refuse_default_exchange(name)?;
                vhost.authorize_exchange(user, Right::Write, name)?;
            }
        }
        vhost.authorize_exchange(user, Right::Read, spec.source)?;
        let routing_key = Binding::routing_key_of(spec.key, spec.arguments);
        vhost.authorize_key(self.requester.topic_subject(), Right::Read, spec.source, routing_key)
    }

    fn resolve(&self, spec: BindingSpec) -> Result<Arc<Binding>, Refusal> {
        self.authorize_binding(spec)?;
        let vhost = self.vhost()?;
        let source = vhost.exchange(spec.source)?.name.clone();
        let destination = match spec.destination {
            DestinationName::Queue(name) => {
                Destination::Queue(self.requester.check_owner(vhost.queue(name)?)?.clone())
            }
            DestinationName::Exchange(name) => {
                Destination::Exchange(vhost.exchange(name)?.name.clone())
            }
        };
        let selector =
            Selector::of_binding(spec.arguments, Resource::exchange(&vhost.name, spec.source))?;
        Ok(Arc::new(Binding::new(source, destination, spec.key, spec.arguments, selector)))
    }

    pub(super) fn vhost(&self) -> Result<&Vhost, Refusal> {
        self.edit.definitions.vhost(&self.requester.vhost)
    }
}

fn locked(queue: &QueueHandle) -> Refusal {
    RefusalKind::ResourceLocked.because(format_args!(
        "cannot obtain exclusive access to locked {}. It could be originally declared on another \
         connection or the exclusive property value does not match that of the original declaration.",
        queue.resource()
    ))
}

fn refuse_default_exchange(name: &str) -> Result<(), Refusal> {
    if name.is_empty() {
        return Err(
            RefusalKind::AccessRefused.because("operation not permitted on the default exchange")
        );
    }
    Ok(())
}

fn refuse_reserved_name(Resource { kind, name, .. }: Resource) -> Result<(), Refusal> {
    if name.starts_with(RESERVED_PREFIX) {
        return Err(RefusalKind::AccessRefused.because(format_args!(
            "{kind} name '{name}' contains reserved prefix '{RESERVED_PREFIX}*'"
        )));
    }
    Ok(())
}
