//! Declaring, binding and deleting, under RabbitMQ's rules and the user's permissions.

use std::sync::Arc;

use super::{Actor, DIRECT_REPLY_TO, Link};
use crate::access::{Right, Role};
use crate::catalog::{Binding, Definition, Edit, Target, Vhost};
use crate::cluster::Question;
use crate::queue::arguments::{DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY};
use crate::queue::{Conditions, Identity, QueueHandle, Stored};
use crate::refusal::Resource;
use crate::selector::Selector;
use crate::{
    Churn, Destination, ExchangeSpec, Policy, PolicyKind, QueueCounts, QueueSpec, QueueType,
    Refusal, RefusalKind, SELECTOR, Table, Value,
};

const RESERVED_PREFIX: &str = "amq.";

#[derive(Debug, Clone, Copy)]
pub struct BindingSpec<'a> {
    pub source: &'a str,
    pub destination: Destination<'a>,
    pub key: &'a str,
    pub arguments: Table<'a>,
}

/// The catalogue, locked, as one link may change it.
pub struct Topology<'a, 'b> {
    pub(crate) edit: &'a mut Edit<'b>,
    pub(super) actor: &'a Actor,
    owns_queues: &'a mut bool,
}

impl Link {
    /// Runs `change` as one edit. A [ticket](Self::ticket) taken afterwards says when it is safe.
    pub fn topology<T>(&mut self, change: impl FnOnce(&mut Topology) -> T) -> T {
        self.flush();
        let (actor, owns_queues) = (&self.actor, &mut self.owns_queues);
        let (result, position) =
            actor.broker.edit(|edit| change(&mut Topology { edit, actor, owns_queues }));
        self.depend_on_edits(position);
        result
    }

    /// A passive declaration, with the counts of a queue on any node.
    pub fn count_queue(&mut self, name: &str) -> Result<QueueCounts, Refusal> {
        let counts = self.topology(|topology| topology.check_queue(name))?;
        self.ask_if_away(name, Question::Renew).unwrap_or(Ok(counts))
    }

    /// As [`Topology::declare_queue`], with the counts of a queue on any node.
    pub fn declare_queue(
        &mut self,
        name: &str,
        spec: QueueSpec,
    ) -> Result<(Arc<str>, QueueCounts), Refusal> {
        let (was_there, declared) =
            self.topology(|it| (it.has_queue(name), it.declare_queue(name, spec)));
        let (name, counts) = declared?;
        let elsewhere = was_there.then(|| self.ask_if_away(&name, Question::Renew)).flatten();
        Ok((name, elsewhere.unwrap_or(Ok(counts))?))
    }

    /// Returns how many messages were ready in it, if it was there.
    pub fn delete_queue(
        &mut self,
        name: &str,
        if_unused: bool,
        if_empty: bool,
    ) -> Result<Option<u64>, Refusal> {
        let conditions = Conditions { if_unused, if_empty, if_expired: false };
        let is_elsewhere = |queue: &QueueHandle| queue.away().is_some_and(|it| !it.is_down());
        let found = self.topology(|topology| {
            let vhost = topology.vhost()?;
            vhost.allow_queue(&topology.actor.principal, Right::Configure, name)?;
            let Some(queue) = vhost.queues.get(name) else { return Ok(None) };
            let queue = topology.actor.unlocked(queue)?.clone();
            let counts =
                (!is_elsewhere(&queue)).then(|| topology.edit.delete_queue(&queue, conditions));
            counts.transpose().map(Some)
        })?;
        let counts = match found {
            Some(None) => self.ask_if_away(name, Question::Delete(conditions)).transpose(),
            found => Ok(found.flatten()),
        };
        match counts {
            // Somebody else was quicker.
            Err(_) if !self.broker().has_queue(&self.actor.vhost, name) => Ok(None),
            counts => Ok(counts?.map(|it| it.messages)),
        }
    }

    fn ask_if_away(&self, name: &str, question: Question) -> Option<Result<QueueCounts, Refusal>> {
        self.broker().cluster()?;
        let queue =
            self.broker().catalog.read().vhosts.get(&self.actor.vhost)?.queues.get(name)?.clone();
        Some(queue.away().filter(|_| !name.starts_with(DIRECT_REPLY_TO))?.count(&queue, question))
    }
}

impl Actor {
    /// Refuses another link's exclusive queue.
    pub(super) fn unlocked<'a>(&self, queue: &'a QueueHandle) -> Result<&'a QueueHandle, Refusal> {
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
        let (vhost, user) = (self.vhost()?, &self.actor.principal);
        let exchange = Resource::exchange(&vhost.name, name);
        refuse_default_exchange(name)?;
        vhost.allow_exchange(user, Right::Configure, name)?;
        spec.validate(exchange)?;
        if let Some(current) = vhost.exchanges.get(name) {
            return spec.expect_same(&current.spec, exchange);
        }
        refuse_reserved_name(exchange)?;
        if let Some(alternate) = spec.alternate() {
            vhost.allow_exchange(user, Right::Read, name)?;
            vhost.allow_exchange(user, Right::Write, alternate)?;
        }
        let has_alternate = spec.alternate().is_some();
        self.edit.define(Definition::Exchange {
            vhost: self.actor.vhost.clone(),
            name: name.into(),
            spec,
        });
        if has_alternate {
            self.note_declarer(Target::Exchange(name.into()));
        }
        Ok(())
    }

    pub fn delete_exchange(&mut self, name: &str, if_unused: bool) -> Result<(), Refusal> {
        let vhost = self.vhost()?;
        let exchange = Resource::exchange(&vhost.name, name);
        refuse_default_exchange(name)?;
        vhost.allow_exchange(&self.actor.principal, Right::Configure, name)?;
        if name.starts_with(RESERVED_PREFIX) {
            return Err(RefusalKind::AccessRefused
                .because(format_args!("deletion of system {exchange} not allowed")));
        }
        if if_unused && vhost.exchanges.get(name).is_some_and(|it| it.bindings > 0) {
            return Err(RefusalKind::PreconditionFailed.because(format_args!("{exchange} in use")));
        }
        self.edit.delete_exchange(&self.actor.vhost, name);
        Ok(())
    }

    pub fn has_queue(&self, name: &str) -> bool {
        self.vhost().is_ok_and(|vhost| vhost.queues.contains_key(name))
    }

    /// A passive declaration. The counts are zero for a queue that runs on another node.
    pub fn check_queue(&self, name: &str) -> Result<QueueCounts, Refusal> {
        // A responder may ask whether its requester is still there.
        if name.starts_with(DIRECT_REPLY_TO) && (name == DIRECT_REPLY_TO || self.has_queue(name)) {
            return Ok(QueueCounts { messages: 0, consumers: 1 });
        }
        Ok(self.actor.unlocked(self.vhost()?.queue(name)?)?.renew())
    }

    /// The broker names the queue if `name` is empty. Returns the name.
    pub fn declare_queue(
        &mut self,
        name: &str,
        mut spec: QueueSpec,
    ) -> Result<(Arc<str>, QueueCounts), Refusal> {
        let generated =
            name.is_empty().then(|| format!("amq.gen-{}", self.actor.broker.unique_name()));
        let (vhost, name) = (self.vhost()?, generated.as_deref().unwrap_or(name));
        let resource = Resource::queue(&vhost.name, name);
        vhost.allow_queue(&self.actor.principal, Right::Configure, name)?;
        // A classic queue that is older than the default can still be declared as it always was.
        if vhost.queues.get(name).is_none_or(|it| it.spec.queue_type() != QueueType::Classic) {
            let default = (self.built_in_queue_type(name))
                .or(vhost.spec.default_queue_type)
                .unwrap_or(self.actor.broker.settings.default_queue_type);
            spec.default_to(default, name);
        }
        spec.validate(resource)?;
        self.actor.broker.note_churn(Churn::QueueDeclared, 1);
        if let Some(queue) = vhost.queues.get(name) {
            if queue.owner != spec.exclusive.then_some(self.actor.id) {
                return Err(locked(queue));
            }
            spec.expect_same(&queue.spec, resource)?;
            return Ok((queue.name.clone(), queue.renew()));
        }
        if generated.is_none() {
            refuse_reserved_name(resource)?;
        }
        if let Some(exchange) = spec.get(&DEAD_LETTER_EXCHANGE).and_then(Value::as_str) {
            vhost.allow_queue(&self.actor.principal, Right::Read, name)?;
            vhost.allow_exchange(&self.actor.principal, Right::Write, exchange)?;
            if let Some(key) = spec.get(&DEAD_LETTER_KEY).and_then(Value::as_str) {
                vhost.allow_key(self.actor.caller(), Right::Write, exchange, key)?;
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
            self.note_declarer(Target::Queue(queue.clone()));
        }
        Ok((queue.name.clone(), QueueCounts::default()))
    }

    /// Declares the queue that `binding` leads to, and binds it. If the user could not then
    /// consume from it, nothing is made. The binding replaces one that has another selector.
    pub fn declare_bound_queue(
        &mut self,
        spec: QueueSpec,
        binding: BindingSpec,
    ) -> Result<(), Refusal> {
        let (Destination::Queue(name) | Destination::Exchange(name)) = binding.destination;
        self.allow_binding(binding)?;
        self.vhost()?.allow_queue(&self.actor.principal, Right::Read, name)?;
        self.validate_binding(binding)?;
        self.declare_queue(name, spec)?;
        self.bind(binding)?;
        // Only then can there be one, and an MQTT session's queue may have very many bindings.
        if binding.arguments.iter().all(|(name, _)| name == SELECTOR.as_bytes()) {
            let current = self.resolve(binding)?;
            let mut outdated = self.vhost()?.bindings_to(current.target.clone());
            outdated.retain(|it| it.differs_only_in_selector(&current));
            self.edit.unbind(&self.actor.vhost, outdated);
        }
        Ok(())
    }

    pub fn bind(&mut self, spec: BindingSpec) -> Result<(), Refusal> {
        let binding = self.resolve(spec)?;
        self.validate_binding(spec)?;
        let makers = self.actor.join_makers(self.vhost()?, &binding);
        self.edit.set_makers(&self.actor.vhost, &binding, makers);
        Ok(())
    }

    /// What is not bound, or not there at all, is no error.
    pub fn unbind(&mut self, spec: BindingSpec) -> Result<(), Refusal> {
        match self.resolve(spec) {
            Ok(binding) => self.edit.unbind(&self.actor.vhost, vec![binding]),
            Err(refusal) if refusal.kind == RefusalKind::NotFound => {}
            Err(refusal) => return Err(refusal),
        }
        Ok(())
    }

    /// Adds a policy, or replaces the one of its kind and name. It takes effect at once.
    /// Returns whether there was one.
    pub fn set_policy(&mut self, policy: Policy) -> Result<bool, Refusal> {
        self.allow_policies(policy.kind)?;
        let was_there = self.vhost()?.policies.get(policy.kind, &policy.name).is_some();
        self.edit.define(Definition::Policy {
            vhost: self.actor.vhost.clone(),
            policy: Arc::new(policy),
        });
        Ok(was_there)
    }

    /// Returns whether there was such a policy.
    pub fn clear_policy(&mut self, kind: PolicyKind, name: &str) -> Result<bool, Refusal> {
        self.allow_policies(kind)?;
        let (vhost, policy) =
            (self.actor.vhost.clone(), self.vhost()?.policies.get(kind, name).cloned());
        Ok(policy.is_some_and(|policy| self.edit.undefine(&Definition::Policy { vhost, policy })))
    }

    pub(super) fn create_queue(&mut self, name: &str, spec: QueueSpec) -> QueueHandle {
        let Actor { broker, vhost, id, .. } = self.actor;
        *self.owns_queues |= spec.exclusive;
        let owner = spec.exclusive.then_some(*id);
        let identity =
            Identity { id: broker.new_id(), vhost: vhost.clone(), name: name.into(), spec, owner };
        let home = broker.cluster().map(|cluster| cluster.home_for(&identity));
        let queue = broker.new_queue(identity, home, Stored::default());
        self.edit.define(Definition::Queue(queue.clone()));
        queue
    }

    fn note_declarer(&mut self, target: Target) {
        if let Some(declarer) = self.actor.as_declarer() {
            let vhost = self.actor.vhost.clone();
            self.edit.define(Definition::Declarer { vhost, target, declarer });
        }
    }

    fn allow_policies(&self, kind: PolicyKind) -> Result<(), Refusal> {
        let role =
            if kind == PolicyKind::Ordinary { Role::Policymaker } else { Role::Administrator };
        self.edit.definitions.allow_role(&self.actor.principal, role)
    }

    fn validate_binding(&self, spec: BindingSpec) -> Result<(), Refusal> {
        let source = Resource::exchange(&self.actor.vhost, spec.source);
        self.vhost()?.exchange(spec.source)?.spec.validate_binding(
            spec.key,
            spec.arguments,
            source,
        )?;
        Selector::among(spec.arguments, source, self.actor.broker.limits().nesting).map(drop)
    }

    fn allow_binding(&self, spec: BindingSpec) -> Result<(), Refusal> {
        let (vhost, user) = (self.vhost()?, &self.actor.principal);
        refuse_default_exchange(spec.source)?;
        match spec.destination {
            Destination::Queue(name) => vhost.allow_queue(user, Right::Write, name)?,
            Destination::Exchange(name) => {
                refuse_default_exchange(name)?;
                vhost.allow_exchange(user, Right::Write, name)?;
            }
        }
        vhost.allow_exchange(user, Right::Read, spec.source)?;
        let subject = Binding::subject_of(spec.key, spec.arguments);
        vhost.allow_key(self.actor.caller(), Right::Read, spec.source, subject)
    }

    fn resolve(&self, spec: BindingSpec) -> Result<Arc<Binding>, Refusal> {
        self.allow_binding(spec)?;
        let vhost = self.vhost()?;
        let source = vhost.exchange(spec.source)?.name.clone();
        let target = match spec.destination {
            Destination::Queue(name) => {
                Target::Queue(self.actor.unlocked(vhost.queue(name)?)?.clone())
            }
            Destination::Exchange(name) => Target::Exchange(vhost.exchange(name)?.name.clone()),
        };
        let selector =
            Selector::of_binding(spec.arguments, Resource::exchange(&vhost.name, spec.source))?;
        Ok(Arc::new(Binding::new(source, target, spec.key, spec.arguments, selector)))
    }

    pub(super) fn vhost(&self) -> Result<&Vhost, Refusal> {
        self.edit.definitions.vhost(&self.actor.vhost)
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
