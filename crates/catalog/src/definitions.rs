//! What is defined now. Edits and recovery both build it with [`Definitions::insert`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ferrymq_access::{Grantee, Permissions, Principal, Realms, TopicPermissions};
use ferrymq_message::{Refusal, RefusalKind, TableBuf, Timestamp};
use ferrymq_queue::{Policy, QueueHandle};
use ferrymq_store::Position;
use hashbrown::HashMap;

use crate::binding::{Binding, Destination};
use crate::exchange::Exchange;
use crate::exchange_spec::ExchangeSpec;
use crate::ids::NodeId;
use crate::link_parameter::LinkParameter;
use crate::queue_tables::QueuesById;
use crate::user::User;
use crate::vhost::{TopicLifetime, Vhost, VhostSpec};

pub enum Definition {
    Claim {
        key: Vec<u8>,
        node: Option<NodeId>,
    },
    Parameter {
        name: Arc<str>,
        value: TableBuf,
    },
    User {
        name: Arc<str>,
        user: User,
    },
    Vhost {
        name: Arc<str>,
        spec: VhostSpec,
        created: Timestamp,
    },
    Permissions {
        vhost: Arc<str>,
        user: Arc<str>,
        permissions: Permissions,
    },
    TopicPermissions {
        vhost: Arc<str>,
        user: Arc<str>,
        exchange: Arc<str>,
        permissions: TopicPermissions,
    },
    Policy {
        vhost: Arc<str>,
        policy: Arc<Policy>,
    },
    LinkParameter {
        vhost: Arc<str>,
        parameter: Arc<LinkParameter>,
    },
    Exchange {
        vhost: Arc<str>,
        name: Arc<str>,
        spec: ExchangeSpec,
    },
    Topic {
        vhost: Arc<str>,
        name: Arc<str>,
        lifetime: TopicLifetime,
    },
    Queue(QueueHandle),
    /// The queue does not expire while this is defined.
    ExpiryHold(QueueHandle),
    Declarer {
        vhost: Arc<str>,
        destination: Destination,
        declarer: Grantee,
    },
    Binding {
        vhost: Arc<str>,
        binding: Arc<Binding>,
    },
}

impl Definition {
    pub fn survives_restart(&self) -> bool {
        let is_lasting = |destination: &Destination| match destination {
            Destination::Queue(queue) => queue.survives_restart(),
            Destination::Exchange(_) => true,
        };
        match self {
            Self::Claim { .. } => false,
            Self::Topic { lifetime, .. } => *lifetime == TopicLifetime::Durable,
            Self::Queue(queue) | Self::ExpiryHold(queue) => queue.survives_restart(),
            Self::Declarer { destination, .. } => is_lasting(destination),
            Self::Binding { binding, .. } => is_lasting(&binding.destination),
            Self::Parameter { .. }
            | Self::User { .. }
            | Self::Vhost { .. }
            | Self::Permissions { .. }
            | Self::TopicPermissions { .. }
            | Self::Policy { .. }
            | Self::LinkParameter { .. }
            | Self::Exchange { .. } => true,
        }
    }

    /// The queue that the definition is or belongs to, if a shard keeps it.
    pub fn sharded_queue(&self) -> Option<&QueueHandle> {
        let destination = match self {
            Self::Queue(queue) | Self::ExpiryHold(queue) => {
                return queue.is_sharded.then_some(queue);
            }
            Self::Declarer { destination, .. } => destination,
            Self::Binding { binding, .. } => &binding.destination,
            _ => return None,
        };
        match destination {
            Destination::Queue(queue) if queue.is_sharded => Some(queue),
            Destination::Queue(_) | Destination::Exchange(_) => None,
        }
    }

    pub fn affects_routes(&self) -> bool {
        !matches!(self, Self::Claim { .. } | Self::LinkParameter { .. })
    }
}

#[derive(Default)]
pub struct Definitions {
    pub parameters: BTreeMap<Arc<str>, TableBuf>,
    pub users: BTreeMap<Arc<str>, User>,
    /// Only administrators name these, so the hash may be a fast one.
    pub vhosts: HashMap<Arc<str>, Vhost>,
    /// The claims, each with the run of a node that it ends with, if there is one.
    pub claims: BTreeMap<Vec<u8>, Option<NodeId>>,
    /// The queues of all virtual hosts.
    pub queues: QueuesById,
    /// The last edit that was logged. No definition may be reported to a client before this
    /// commits.
    pub logged: Position,
    pub(crate) write_locks: u64,
    /// Whether any virtual host has ever had them. Publishers read this without the lock.
    pub(crate) has_sharded_sessions: Arc<AtomicBool>,
    /// The timeout of queues that set none of their own.
    pub(crate) consumer_timeout: Option<Duration>,
    pub(crate) mqtt_exchange: Arc<str>,
    /// These come from this node's files, and are not stored.
    pub(crate) realms: Option<Arc<Realms>>,
}

impl Definitions {
    pub fn realms(&self) -> Option<&Arc<Realms>> {
        self.realms.as_ref()
    }

    pub fn set_realms(&mut self, realms: Arc<Realms>) {
        for vhost in self.vhosts.values_mut() {
            vhost.realms = (vhost.name == realms.vhost).then(|| realms.clone());
        }
        self.realms = Some(realms);
    }

    pub fn vhost(&self, name: &str) -> Result<&Vhost, Refusal> {
        let not_found = || RefusalKind::NotFound.because(format_args!("no vhost '{name}'"));
        self.vhosts.get(name).ok_or_else(not_found)
    }

    pub fn user(&self, name: &str) -> Result<&User, Refusal> {
        let not_found = || RefusalKind::NotFound.because(format_args!("no user '{name}'"));
        self.users.get(name).ok_or_else(not_found)
    }

    /// The catalogue's own copy of an account's name, for all that keep it to share.
    pub fn with_shared_name(&self, principal: Principal) -> Principal {
        match self.users.get_key_value(&principal.name) {
            Some((name, _)) => Principal { name: name.clone(), ..principal },
            None => principal,
        }
    }

    /// The account of `principal`. The bearer of a token has none, whatever its name.
    pub fn account(&self, principal: &Principal) -> Option<&User> {
        self.users.get(&principal.name).filter(|_| principal.has_account())
    }

    /// Applies the policies to the queue of a [route](crate::ShardedSessions::routes), unless that is defined here.
    pub fn set_rules_of_route(&self, vhost: &str, route: &Binding) {
        if let (Some(vhost), Destination::Queue(queue)) =
            (self.vhosts.get(vhost), &route.destination)
            && self
                .queues
                .get(&queue.id)
                .is_none_or(|it| !std::ptr::addr_eq(it.operations(), queue.operations()))
        {
            vhost.set_rules(queue, self.consumer_timeout);
        }
    }

    /// Adds or replaces a definition. `None` if something that it refers to is missing. A policy
    /// reaches the queues that are there only through an edit. Recovery brings it before them.
    pub fn insert(&mut self, definition: Definition) -> Option<()> {
        match definition {
            Definition::Claim { key, node } => _ = self.claims.insert(key, node),
            Definition::User { name, user } => _ = self.users.insert(name, user),
            Definition::Parameter { name, value } => _ = self.parameters.insert(name, value),
            Definition::Vhost { name, spec, created } => {
                let (exchange, realms) = (self.mqtt_exchange.clone(), self.realms.clone());
                let new =
                    || Vhost::new(name.clone(), VhostSpec::default(), created, exchange, realms);
                let vhost = self.vhosts.entry(name.clone()).or_insert_with(new);
                if spec.has_sharded_sessions {
                    vhost.sharded.get_or_insert_default();
                    self.has_sharded_sessions.store(true, Ordering::Relaxed);
                }
                vhost.spec = VhostSpec { has_sharded_sessions: vhost.sharded.is_some(), ..spec };
            }
            Definition::TopicPermissions { vhost, user, exchange, permissions } => {
                let by_user = &mut self.vhosts.get_mut(&vhost)?.topic_permissions;
                by_user.entry(user).or_default().insert(exchange, permissions);
            }
            Definition::Permissions { vhost, user, permissions } => {
                self.vhosts.get_mut(&vhost)?.permissions.insert(user, permissions);
            }
            Definition::Policy { vhost, policy } => {
                let vhost = self.vhosts.get_mut(&vhost)?;
                let replaced = vhost.policies.insert(policy.clone());
                let changed: Vec<_> = replaced.into_iter().chain([policy]).collect();
                vhost.apply_policies_to_exchanges(&changed);
            }
            Definition::LinkParameter { vhost, parameter } => {
                self.vhosts.get_mut(&vhost)?.link_parameters.insert(parameter);
            }
            Definition::Exchange { vhost, name, spec } => {
                let vhost = self.vhosts.get_mut(&vhost)?;
                vhost.exchanges.insert(name.clone(), Exchange::new(name, spec, &vhost.policies));
            }
            Definition::Topic { vhost, name, lifetime } => {
                _ = self.vhosts.get_mut(&vhost)?.topics.insert(name, lifetime)
            }
            Definition::Queue(queue) => {
                let vhost = self.vhosts.get_mut(&queue.vhost)?;
                vhost.set_rules(&queue, self.consumer_timeout);
                self.queues.insert(queue.clone());
                vhost.queues.insert(queue);
            }
            Definition::ExpiryHold(queue) => {
                let vhost = self.vhosts.get_mut(&queue.vhost)?;
                vhost.expiry_holds.insert(queue.id);
                vhost.set_rules(&queue, self.consumer_timeout);
            }
            Definition::Binding { vhost, binding } => {
                let vhost = self.vhosts.get_mut(&vhost)?;
                let source = vhost.exchanges.get_mut(&binding.source)?;
                match vhost.bindings.replace(binding.clone()) {
                    Some(replaced) => source.router.remove(&replaced),
                    None => source.bindings += 1,
                }
                source.router.insert(&binding);
            }
            Definition::Declarer { vhost, destination, declarer } => {
                let vhost = self.vhosts.get_mut(&vhost)?;
                if let Destination::Exchange(name) = &destination {
                    vhost.exchanges.get(name)?;
                }
                vhost.declarers.insert(destination, declarer);
            }
        }
        Some(())
    }

    /// Removes a definition. `None` if it was not there.
    pub fn remove(&mut self, definition: &Definition) -> Option<()> {
        match definition {
            Definition::Claim { key, .. } => _ = self.claims.remove(key)?,
            Definition::User { name, .. } => _ = self.users.remove(name)?,
            Definition::Parameter { name, .. } => _ = self.parameters.remove(name)?,
            Definition::Vhost { name, .. } => _ = self.vhosts.remove(name)?,
            Definition::TopicPermissions { vhost, user, exchange, .. } => {
                let by_user = &mut self.vhosts.get_mut(vhost)?.topic_permissions;
                let of_user = by_user.get_mut(user)?;
                of_user.remove(exchange)?;
                if of_user.is_empty() {
                    by_user.remove(user);
                }
            }
            Definition::Permissions { vhost, user, .. } => {
                self.vhosts.get_mut(vhost)?.permissions.remove(user)?;
            }
            Definition::Policy { vhost, policy } => {
                let vhost = self.vhosts.get_mut(vhost)?;
                let removed = vhost.policies.remove(policy)?;
                vhost.apply_policies_to_exchanges(&[removed]);
            }
            Definition::LinkParameter { vhost, parameter } => {
                self.vhosts.get_mut(vhost)?.link_parameters.remove(parameter)?;
            }
            Definition::Exchange { vhost, name, .. } => {
                self.vhosts.get_mut(vhost)?.exchanges.remove(name)?;
            }
            Definition::Topic { vhost, name, .. } => {
                _ = self.vhosts.get_mut(vhost)?.topics.remove(name)?
            }
            Definition::Queue(queue) => {
                let vhost = self.vhosts.get_mut(&queue.vhost)?;
                vhost.queues.remove(&queue.name)?;
                self.queues.remove(&queue.id);
            }
            Definition::ExpiryHold(queue) => {
                let vhost = self.vhosts.get_mut(&queue.vhost)?;
                vhost.expiry_holds.take(&queue.id)?;
                vhost.set_rules(queue, self.consumer_timeout);
            }
            Definition::Binding { vhost, binding } => {
                let vhost = self.vhosts.get_mut(vhost)?;
                let binding = &vhost.bindings.take(binding)?;
                let source = vhost.exchanges.get_mut(&binding.source)?;
                source.bindings -= 1;
                source.router.remove(binding);
            }
            Definition::Declarer { vhost, destination, .. } => {
                self.vhosts.get_mut(vhost)?.declarers.remove(destination)?;
            }
        }
        Some(())
    }
}
