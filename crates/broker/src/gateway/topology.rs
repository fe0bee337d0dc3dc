//! Declaring, binding and deleting, as parts of an edit.

use std::sync::Arc;

use ferrymq_access::{Right, Role};
use ferrymq_catalog::{
    Binding, Definition, Destination, DestinationName, ExchangeSpec, Partition, Vhost,
};
use ferrymq_message::{Refusal, RefusalKind, Resource};
use ferrymq_queue::arguments::DEAD_LETTER_EXCHANGE;
use ferrymq_queue::{Churn, Policy, PolicyKind, QueueHandle, QueueSpec};

use crate::audit::audit;
use crate::edit::Edit;
use crate::gateway::requester::Requester;
use crate::gateway::topology_view::{ANY_KEY, BindingSpec, TopologyView, refuse_default_exchange};
use crate::replication::WriteLease;
use crate::sharded::not_loaded;

const RESERVED_PREFIX: &str = "amq.";

/// The catalogue, locked, as one gateway may change it.
pub struct Topology<'a, 'b> {
    pub(crate) edit: &'a mut Edit<'b>,
    pub(super) requester: &'a Requester,
    pub(super) owns_queues: &'a mut bool,
    pub(crate) lease: &'a WriteLease,
    /// What has to be loaded before a change that has failed is tried again.
    pub(super) missing: Option<Partition>,
}

impl Topology<'_, '_> {
    pub fn view(&self) -> TopologyView<'_> {
        TopologyView { definitions: &self.edit.definitions, requester: self.requester }
    }

    pub fn has_queue(&self, name: &str) -> bool {
        self.view().has_queue(name)
    }

    pub fn declare_exchange(&mut self, name: &str, spec: ExchangeSpec) -> Result<(), Refusal> {
        if self.view().check_exchange_declaration(name, &spec)? {
            return Ok(());
        }
        let vhost = self.vhost()?;
        let user = &self.requester.principal;
        let exchange = Resource::exchange(&vhost.name, name);
        refuse_reserved_name(exchange)?;
        if let Some(alternate) = spec.alternate() {
            vhost.authorize_exchange(user, Right::Read, name)?;
            vhost.authorize_exchange(user, Right::Write, alternate)?;
            vhost.authorize_route_into(user, alternate, ANY_KEY)?;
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
        if vhost.has_sharded_bindings(name)
            || (if_unused && vhost.exchanges.get(name).is_some_and(|it| it.bindings > 0))
        {
            return Err(RefusalKind::PreconditionFailed.because(format_args!("{exchange} in use")));
        }
        self.edit.delete_exchange(&self.requester.vhost, name);
        Ok(())
    }

    /// Declares a queue, and returns its name.
    pub fn declare_queue(&mut self, name: &str, spec: QueueSpec) -> Result<Arc<str>, Refusal> {
        if name.is_empty() {
            return Err(RefusalKind::PreconditionFailed.because("a queue needs a name"));
        }
        let is_generated = false;
        self.find_or_create_queue(name, is_generated, spec)
    }

    /// Declares the queue that `binding` leads to, and binds it. If the user could not then
    /// consume from it, nothing is made. The binding replaces one that has another selector.
    pub fn declare_bound_queue(
        &mut self,
        spec: QueueSpec,
        binding: BindingSpec,
    ) -> Result<(), Refusal> {
        let name = binding.destination.as_str();
        self.view().authorize_subscription(binding)?;
        let selector = self.view().validate_binding(binding)?;
        self.declare_queue(name, spec)?;
        let new = self.view().resolve(binding)?.with_selector(selector);
        let replaced = self.view().replaced_by(&new, binding);
        self.add_binding(new)?;
        self.edit.unbind(&self.requester.vhost, replaced);
        Ok(())
    }

    /// Has the binding of an MQTT subscription keep these options.
    pub(crate) fn set_subscription_options(
        &mut self,
        spec: BindingSpec,
        bits: u32,
    ) -> Result<(), Refusal> {
        let current = self.vhost()?.bindings.get(&self.view().resolve(spec)?);
        if let Some(current) = current.filter(|it| it.subscription_options() != bits) {
            let binding = Arc::new(Binding::clone(current).with_subscription_options(bits));
            self.edit.define(Definition::Binding { vhost: self.requester.vhost.clone(), binding });
        }
        Ok(())
    }

    pub fn bind(&mut self, spec: BindingSpec) -> Result<(), Refusal> {
        self.require_destination(spec)?;
        let view = self.view();
        view.authorize_binding(spec)?;
        let binding = view.resolve(spec)?.with_selector(view.validate_binding(spec)?);
        self.add_binding(binding)
    }

    /// Removes a binding. It is no error if that is not bound, or not there at all.
    pub fn unbind(&mut self, spec: BindingSpec) -> Result<(), Refusal> {
        self.require_destination(spec)?;
        let view = self.view();
        match view.authorize_binding(spec).and_then(|()| view.resolve(spec)) {
            Ok(binding) => self.edit.unbind(&self.requester.vhost, vec![Arc::new(binding)]),
            Err(refusal) if refusal.kind == RefusalKind::NotFound => {}
            Err(refusal) => return Err(refusal),
        }
        Ok(())
    }

    /// Adds a policy, or replaces the one of its kind and name. It takes effect at once.
    /// Returns whether there was one.
    pub fn set_policy(&mut self, policy: Policy) -> Result<bool, Refusal> {
        self.authorize_policies(policy.kind)?;
        let current = self.vhost()?.policies.get(policy.kind, &policy.name);
        let was_there = current.is_some();
        if current.is_none_or(|it| **it != policy) {
            let Requester { principal, vhost, .. } = self.requester;
            let Policy { kind, name, priority, definition, .. } = &policy;
            let pattern = policy.pattern();
            let entries = definition.as_table().iter();
            let definition: Vec<_> =
                entries.map(|(key, value)| format!("{}={value}", key.escape_ascii())).collect();
            audit!(
                principal,
                ?vhost,
                ?kind,
                ?name,
                ?pattern,
                priority,
                ?definition,
                "set a policy"
            );
        }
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
        let Some(policy) = policy else { return Ok(false) };
        audit!(self.requester.principal, ?vhost, ?kind, ?name, "cleared a policy");
        Ok(self.edit.undefine(&Definition::Policy { vhost, policy }))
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

    pub(super) fn find_or_create_queue(
        &mut self,
        name: &str,
        is_generated: bool,
        mut spec: QueueSpec,
    ) -> Result<Arc<str>, Refusal> {
        self.require_queue(name)?;
        let core = &self.requester.core;
        let current = self.view().check_queue_declaration(name, &mut spec)?;
        core.connections.note_churn(Churn::QueueDeclared, 1);
        if let Some(queue) = current {
            queue.operations().touch();
            return Ok(queue.name.clone());
        }
        if !is_generated {
            refuse_reserved_name(Resource::queue(&self.requester.vhost, name))?;
        }
        self.require_all_for_new_queue()?;
        self.view().check_new_queue(name, &spec)?;
        let queue = self.create_queue(name, spec);
        if queue.spec.get(&DEAD_LETTER_EXCHANGE).is_some() {
            self.note_declarer(Destination::Queue(queue.clone()));
        }
        Ok(queue.name.clone())
    }

    /// Defines a binding that has been checked, with the requester among its creators.
    pub(super) fn add_binding(&mut self, binding: Binding) -> Result<(), Refusal> {
        if matches!(&binding.destination, Destination::Queue(it) if it.is_sharded)
            && !self.vhost()?.has_sharded_bindings(&binding.source)
        {
            return Err(RefusalKind::PreconditionFailed.because(format_args!(
                "in a virtual host this large, the queue of an MQTT session can be bound only to '{}'",
                self.vhost()?.mqtt_exchange
            )));
        }
        let creators = self.requester.creators_including(self.vhost()?, &binding);
        self.edit.set_creators(&self.requester.vhost, binding, creators);
        Ok(())
    }

    /// Fails if this node cannot tell yet whether there is a queue of that name.
    pub(super) fn require_queue(&mut self, name: &str) -> Result<(), Refusal> {
        self.missing = self.vhost()?.missing_for_queue(name);
        if self.missing.is_some() { Err(not_loaded()) } else { Ok(()) }
    }

    fn require_destination(&mut self, spec: BindingSpec) -> Result<(), Refusal> {
        let DestinationName::Queue(name) = spec.destination else { return Ok(()) };
        self.require_queue(name)
    }

    /// A limit of queues has to count those of all sessions.
    fn require_all_for_new_queue(&mut self) -> Result<(), Refusal> {
        let vhost = self.vhost()?;
        match &vhost.sharded {
            // The virtual host has been deleted and made again since the lease was chosen.
            None if self.lease.is_for_shards_only => Err(not_loaded()),
            Some(sharded)
                if vhost.spec.max_queues.is_some() && !sharded.has(&Partition::AllSessions) =>
            {
                self.missing = Some(Partition::AllSessions);
                Err(not_loaded())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn vhost(&self) -> Result<&Vhost, Refusal> {
        self.edit.definitions.vhost(&self.requester.vhost)
    }
}

fn refuse_reserved_name(Resource { kind, name, .. }: Resource) -> Result<(), Refusal> {
    if name.starts_with(RESERVED_PREFIX) {
        return Err(RefusalKind::AccessRefused.because(format_args!(
            "{kind} name '{name}' contains reserved prefix '{RESERVED_PREFIX}*'"
        )));
    }
    Ok(())
}
