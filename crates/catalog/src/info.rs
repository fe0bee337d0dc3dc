//! Copies of what is in the catalogue, for operators to look at. Each list is sorted by name, and
//! empty for a virtual host that is not there. An iterator has no order, and copies little at a time.
//! Whoever asks decides who may see what.

use std::cmp::{Ordering, Reverse};
use std::sync::Arc;

use ferrymq_access::{Permissions, TopicPermissions};
use ferrymq_message::{TableBuf, Value};
use ferrymq_queue::{ConsumerInfo, Policy, QueueHandle, QueueInfo, Stat, Stats};

use crate::binding::{Binding, Destination, DestinationName};
use crate::catalog::Catalog;
use crate::exchange::Exchange;
use crate::exchange_spec::ExchangeSpec;
use crate::link_parameter::LinkParameter;
use crate::names::DIRECT_REPLY_TO;
use crate::user::User;
use crate::vhost::{TopicLifetime, Vhost, VhostSpec};

/// The field of the table in which a parameter's value is kept.
pub const PARAMETER_VALUE: &str = "value";
/// The global parameter that holds [the id](Catalog::cluster_id).
pub const CLUSTER_ID: &str = "internal_cluster_id";
const USUAL_NAME: &str = "ferrymq";

pub struct VhostInfo {
    pub name: Arc<str>,
    pub spec: VhostSpec,
    pub traffic: Stats,
    pub exchanges: usize,
}

/// Sums over queues. Those that run on other nodes add only to the number of queues.
#[derive(Default)]
pub struct QueueTotals {
    /// The queues that every node knows, and the others as far as they run here.
    pub queues: usize,
    pub sharded_here: usize,
    pub consumers: u64,
    /// Only [`Stat::DEPTHS`] are summed.
    pub depths: Stats,
}

pub struct ExchangeInfo {
    pub name: Arc<str>,
    pub spec: ExchangeSpec,
    pub policy: Option<Arc<Policy>>,
    /// What has become of the messages that were published to it.
    pub stats: Stats,
    /// How many bindings start there.
    pub bindings: usize,
}

pub struct BindingInfo {
    pub source: Arc<str>,
    pub destination: Arc<str>,
    pub is_to_queue: bool,
    pub key: Box<str>,
    /// The filter as its client wrote it, if the binding is an MQTT subscription.
    pub filter: Option<Box<str>>,
    pub arguments: TableBuf,
}

pub struct UserPermissions {
    pub user: Arc<str>,
    pub permissions: Permissions,
}

pub struct UserTopicPermissions {
    pub user: Arc<str>,
    pub exchange: Arc<str>,
    pub permissions: TopicPermissions,
}

impl Catalog {
    pub fn users(&self) -> Vec<(Arc<str>, User)> {
        self.read().users.iter().map(|(name, user)| (name.clone(), user.clone())).collect()
    }

    pub fn user(&self, name: &str) -> Option<User> {
        self.read().users.get(name).cloned()
    }

    /// Gives `read` the value of a global parameter.
    pub fn parameter<T>(&self, name: &str, read: impl FnOnce(Value) -> Option<T>) -> Option<T> {
        read(self.read().parameters.get(name)?.as_table().get(PARAMETER_VALUE)?)
    }

    pub fn cluster_name(&self) -> String {
        self.chosen_cluster_name().unwrap_or_else(|| USUAL_NAME.to_owned())
    }

    /// What tells this broker, or its cluster, from every other. It is made at the first start.
    pub fn cluster_id(&self) -> String {
        self.text_parameter(CLUSTER_ID).unwrap_or_default()
    }

    /// The name that AMQP clients are told. Federation knows a broker by it, so two that nobody has
    /// named must differ.
    pub fn announced_name(&self) -> String {
        self.chosen_cluster_name().unwrap_or_else(|| format!("{USUAL_NAME}-{}", self.cluster_id()))
    }

    fn chosen_cluster_name(&self) -> Option<String> {
        self.text_parameter("cluster_name").or_else(|| self.default_cluster_name.clone())
    }

    fn text_parameter(&self, name: &str) -> Option<String> {
        self.parameter(name, |value| value.as_str().map(str::to_owned))
    }

    /// The cluster's id is left out, since no other broker may take it over.
    pub fn parameter_names(&self) -> Vec<Arc<str>> {
        self.read().parameters.keys().filter(|it| ***it != *CLUSTER_ID).cloned().collect()
    }

    pub fn link_parameters(&self, vhost: &str) -> Vec<Arc<LinkParameter>> {
        let all = self.in_vhost(vhost, |it| Some(it.link_parameters.iter().cloned().collect()));
        all.unwrap_or_default()
    }

    pub fn link_parameter(
        &self,
        vhost: &str,
        component: &str,
        name: &str,
    ) -> Option<Arc<LinkParameter>> {
        self.in_vhost(vhost, |it| it.link_parameters.get(component, name).cloned())
    }

    pub fn vhosts(&self) -> Vec<VhostInfo> {
        let mut all: Vec<_> = self.read().vhosts.values().map(|it| self.vhost_info(it)).collect();
        all.sort_by(|one, other| one.name.cmp(&other.name));
        all
    }

    pub fn vhost(&self, name: &str) -> Option<VhostInfo> {
        self.in_vhost(name, |vhost| Some(self.vhost_info(vhost)))
    }

    pub fn permissions(&self, vhost: &str) -> Vec<UserPermissions> {
        self.in_vhost(vhost, |vhost| {
            let entries = vhost.permissions.iter();
            entries
                .map(|(user, it)| UserPermissions { user: user.clone(), permissions: it.clone() })
                .collect()
        })
    }

    pub fn topic_permissions(&self, vhost: &str) -> Vec<UserTopicPermissions> {
        self.in_vhost(vhost, |vhost| {
            let of_users = vhost.topic_permissions.iter().flat_map(|(user, by_exchange)| {
                by_exchange.iter().map(|(exchange, permissions)| UserTopicPermissions {
                    user: user.clone(),
                    exchange: exchange.clone(),
                    permissions: permissions.clone(),
                })
            });
            of_users.collect()
        })
    }

    pub fn policies(&self, vhost: &str) -> Vec<Arc<Policy>> {
        self.in_vhost(vhost, |vhost| vhost.policies.iter().cloned().collect())
    }

    pub fn exchanges(&self, vhost: &str) -> Vec<ExchangeInfo> {
        let mut all: Vec<_> = self
            .in_vhost(vhost, |it| it.exchanges.values().map(|it| self.exchange_info(it)).collect());
        all.sort_by(|one, other| one.name.cmp(&other.name));
        all
    }

    pub fn exchange(&self, vhost: &str, name: &str) -> Option<ExchangeInfo> {
        self.in_vhost(vhost, |vhost| vhost.exchanges.get(name).map(|it| self.exchange_info(it)))
    }

    /// Each exchange whose alternate is not there, with the name of that.
    pub fn missing_alternates(&self, vhost: &str) -> Vec<(Arc<str>, Box<str>)> {
        self.in_vhost(vhost, |vhost| {
            let alternates =
                vhost.exchanges.values().filter_map(|it| Some((it, it.alternate.as_ref()?)));
            let missing = alternates.filter(|(_, name)| !vhost.exchanges.contains_key(&***name));
            missing.map(|(exchange, name)| (exchange.name.clone(), name.clone())).collect()
        })
    }

    pub fn queues(&self, vhost: &str) -> Vec<QueueInfo> {
        let mut all: Vec<_> = self.listed_queues(vhost).collect();
        all.sort_by(|one, other| one.name.cmp(&other.name));
        all.iter().map(|it| it.operations().info()).collect()
    }

    /// The queues that operators are shown. The name of one for direct replies is its secret.
    pub fn listed_queues(&self, vhost: &str) -> impl Iterator<Item = QueueHandle> {
        self.queue_handles(vhost).filter(|queue| !queue.name.starts_with(DIRECT_REPLY_TO))
    }

    pub fn iter_queues(&self, vhost: &str) -> impl Iterator<Item = QueueInfo> {
        self.listed_queues(vhost).map(|it| it.operations().info())
    }

    pub fn queue_totals(&self, vhost: &str) -> QueueTotals {
        let mut totals = QueueTotals::default();
        for handle in self.listed_queues(vhost) {
            let (queue, is_sharded) = (handle.operations().info(), handle.is_sharded);
            totals.queues += usize::from(!is_sharded);
            totals.sharded_here += usize::from(is_sharded && queue.is_here);
            totals.consumers += u64::from(queue.figures.consumers);
            for depth in Stat::DEPTHS {
                totals.depths.0[depth as usize] = totals.depths[depth] + queue.stats[depth];
            }
        }
        totals
    }

    pub fn queue(&self, vhost: &str, name: &str) -> Option<QueueInfo> {
        self.queue_handle(vhost, name).map(|it| it.operations().info())
    }

    pub fn queue_handle(&self, vhost: &str, name: &str) -> Option<QueueHandle> {
        self.in_vhost(vhost, |vhost| vhost.queues.get(name).cloned())
    }

    /// How many queues there are, with those that are not listed.
    pub fn queue_count(&self, vhost: &str) -> usize {
        self.in_vhost(vhost, |vhost| vhost.queues.len())
    }

    pub fn topics(&self, vhost: &str) -> Vec<(Arc<str>, TopicLifetime)> {
        self.in_vhost(vhost, |vhost| {
            vhost.topics.iter().map(|(name, it)| (name.clone(), *it)).collect()
        })
    }

    pub fn topic(&self, vhost: &str, name: &str) -> Option<TopicLifetime> {
        self.in_vhost(vhost, |vhost| vhost.topics.get(name).copied())
    }

    pub fn has_exchange(&self, vhost: &str, name: &str) -> bool {
        self.in_vhost(vhost, |vhost| vhost.exchanges.contains_key(name))
    }

    pub fn has_queue(&self, vhost: &str, name: &str) -> bool {
        self.in_vhost(vhost, |vhost| vhost.queues.contains_key(name))
    }

    /// The consumers of one queue. Gets that hold a message are among them.
    pub fn consumers(&self, vhost: &str, queue: &str) -> Vec<ConsumerInfo> {
        self.queue_handle(vhost, queue).map(|it| it.operations().consumers()).unwrap_or_default()
    }

    pub fn iter_consumers(&self, vhost: &str) -> impl Iterator<Item = ConsumerInfo> {
        self.listed_queues(vhost).flat_map(|it| it.operations().consumers())
    }

    /// All bindings but those of the default exchange, which are implied.
    pub fn bindings(&self, vhost: &str) -> Vec<BindingInfo> {
        sorted(self.iter_bindings(vhost))
    }

    pub fn iter_bindings(&self, vhost: &str) -> impl Iterator<Item = BindingInfo> {
        self.binding_handles(vhost).map(|it| BindingInfo::of(&it))
    }

    pub fn bindings_from(&self, vhost: &str, exchange: &str) -> Vec<BindingInfo> {
        sorted(self.iter_bindings_from(vhost, exchange))
    }

    /// This copies a pointer for each of the bindings at once.
    pub fn iter_bindings_from(
        &self,
        vhost: &str,
        exchange: &str,
    ) -> impl Iterator<Item = BindingInfo> {
        let from = |vhost: &Vhost| vhost.exchanges.get(exchange).map(|it| it.router.bindings());
        self.in_vhost(vhost, from).into_iter().flatten().map(|it| BindingInfo::of(&it))
    }

    pub fn bindings_to(&self, vhost: &str, destination: DestinationName) -> Vec<BindingInfo> {
        let to = |vhost: &Vhost| {
            Some(vhost.bindings_to(match destination {
                DestinationName::Queue(name) => Destination::Queue(vhost.queues.get(name)?.clone()),
                DestinationName::Exchange(name) => Destination::Exchange(name.into()),
            }))
        };
        sorted(self.in_vhost(vhost, to).iter().flatten().map(|it| BindingInfo::of(it)))
    }

    fn in_vhost<T: Default>(&self, vhost: &str, read: impl FnOnce(&Vhost) -> T) -> T {
        self.read().vhosts.get(vhost).map(read).unwrap_or_default()
    }

    fn vhost_info(&self, vhost: &Vhost) -> VhostInfo {
        VhostInfo {
            name: vhost.name.clone(),
            spec: vhost.spec.clone(),
            traffic: Stats(vhost.meter.messages.read(self.timers.now())),
            exchanges: vhost.exchanges.len(),
        }
    }

    fn exchange_info(&self, exchange: &Exchange) -> ExchangeInfo {
        let Exchange { name, spec, policy, .. } = exchange;
        ExchangeInfo {
            name: name.clone(),
            spec: spec.clone(),
            policy: policy.clone(),
            stats: exchange.meter.read(self.timers.now()),
            bindings: exchange.bindings,
        }
    }
}

impl BindingInfo {
    pub fn of(binding: &Binding) -> Self {
        Self {
            source: binding.source.clone(),
            filter: binding.filter().map(Into::into),
            destination: binding.destination.name().clone(),
            is_to_queue: matches!(binding.destination, Destination::Queue(_)),
            key: binding.key().into(),
            arguments: binding.arguments(),
        }
    }

    /// The order of lists.
    pub fn compare(&self, other: &Self) -> Ordering {
        let [one, other] = [self, other].map(|it| {
            (&it.source, &it.destination, &it.key, Reverse(it.is_to_queue), &it.arguments)
        });
        one.cmp(&other)
    }
}

fn sorted(bindings: impl Iterator<Item = BindingInfo>) -> Vec<BindingInfo> {
    let mut infos: Vec<_> = bindings.collect();
    infos.sort_by(BindingInfo::compare);
    infos
}
