//! A virtual host, and all that is defined in it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ferrymq_access::{Grantee, Permissions, Realms, TopicPermissions};
use ferrymq_message::{HasPattern, Refusal, Resource, Table, Timestamp};
use ferrymq_queue::{Policies, Policy, QueueHandle, QueueRules, QueueType};
use ferrymq_store::Id;

use crate::binding::{Binding, Destination};
use crate::exchange::Exchange;
use crate::link_parameter::LinkParameters;
use crate::mqtt_queues::{SessionQueue, client_of_queue};
use crate::queue_tables::VhostQueues;
use crate::sharded::{Partition, ShardedSessions};
use crate::tap::Tap;
use crate::vhost_meter::VhostMeter;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct VhostSpec {
    pub description: String,
    pub tags: Vec<String>,
    /// The type of queues that are declared with none, and could have any.
    pub default_queue_type: Option<QueueType>,
    pub max_connections: Option<u32>,
    pub max_queues: Option<u32>,
    pub is_protected_from_deletion: bool,
    /// Whether a cluster keeps the definitions of new MQTT sessions in its shards. This is never undone.
    pub has_sharded_sessions: bool,
}

/// How long the entry of a JMS topic lasts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TopicLifetime {
    /// An administrator made the topic, and it survives a restart.
    Durable,
    /// A client's use made the topic, and it lasts until the broker stops.
    Automatic,
    /// The topic goes with the gateway that made it.
    Temporary,
}

pub struct Vhost {
    pub name: Arc<str>,
    pub spec: VhostSpec,
    /// When the virtual host was made. An older delayed message was for a deleted one of the same
    /// name.
    pub created: Timestamp,
    /// The exchange whose keys are MQTT's topics.
    pub mqtt_exchange: Arc<str>,
    /// The permissions by user, and the topic permissions by user and exchange.
    pub permissions: BTreeMap<Arc<str>, Permissions>,
    pub topic_permissions: BTreeMap<Arc<str>, BTreeMap<Arc<str>, TopicPermissions>>,
    /// The realms, if this is their virtual host.
    pub realms: Option<Arc<Realms>>,
    pub policies: Policies,
    pub link_parameters: LinkParameters,
    pub exchanges: HashMap<Arc<str>, Exchange>,
    pub queues: VhostQueues,
    /// The queues that do not expire before their next consumer has come.
    pub expiry_holds: BTreeSet<Id>,
    pub bindings: BTreeSet<Arc<Binding>>,
    /// Who declared each queue that names a dead-letter exchange, and each exchange that names an
    /// alternate. Their topic permissions hold for what goes that way.
    pub declarers: BTreeMap<Destination, Grantee>,
    /// The JMS topics. Routing knows nothing of them. They let a topic be listed, owned or missing.
    pub topics: BTreeMap<Arc<str>, TopicLifetime>,
    /// One copy for all the queues that have no rules of their own.
    plain_rules: OnceLock<Arc<QueueRules>>,
    pub meter: Arc<VhostMeter>,
    pub taps: Vec<Arc<Tap>>,
    /// This is there if the sessions are [sharded](VhostSpec::has_sharded_sessions).
    pub sharded: Option<Box<ShardedSessions>>,
}

impl Vhost {
    pub(crate) fn new(
        name: Arc<str>,
        spec: VhostSpec,
        created: Timestamp,
        mqtt_exchange: Arc<str>,
        realms: Option<Arc<Realms>>,
    ) -> Self {
        Self {
            realms: realms.filter(|it| it.vhost == name),
            name,
            spec,
            created,
            mqtt_exchange,
            permissions: BTreeMap::new(),
            topic_permissions: BTreeMap::new(),
            policies: Policies::default(),
            link_parameters: LinkParameters::default(),
            exchanges: Exchange::standard().map(|it| (it.name.clone(), it)).collect(),
            queues: VhostQueues::default(),
            expiry_holds: BTreeSet::new(),
            bindings: BTreeSet::new(),
            declarers: BTreeMap::new(),
            topics: BTreeMap::new(),
            plain_rules: OnceLock::new(),
            meter: Arc::default(),
            taps: Vec::new(),
            sharded: None,
        }
    }

    pub fn exchange(&self, name: &str) -> Result<&Exchange, Refusal> {
        self.exchanges.get(name).ok_or_else(|| Resource::exchange(&self.name, name).not_found())
    }

    pub fn routes_by_topic(&self, exchange: &str) -> bool {
        self.exchanges.get(exchange).is_some_and(Exchange::routes_by_topic)
    }

    pub fn queue(&self, name: &str) -> Result<&QueueHandle, Refusal> {
        self.queues.get(name).ok_or_else(|| Resource::queue(&self.name, name).not_found())
    }

    /// The partition that has to be loaded to tell whether there is a queue of that name.
    pub fn missing_for_queue(&self, name: &str) -> Option<Partition> {
        let (sharded, client_id) = (self.sharded.as_ref()?, client_of_queue(name)?);
        (!sharded.has_session(client_id)).then(|| Partition::Session(client_id.into()))
    }

    /// The queues of that session whose definitions are in its shard, if they are loaded.
    pub fn sharded_queues(&self, client_id: &str) -> impl Iterator<Item = &QueueHandle> + use<'_> {
        let queues = SessionQueue::BOTH.map(|it| self.queues.get(&it.name(client_id)));
        queues.into_iter().flatten().filter(|it| it.is_sharded)
    }

    /// The [prefixes](Partition::prefix_of) of their bindings.
    pub fn sharded_prefixes(&self, client_id: &str) -> Vec<String> {
        let bindings_of =
            |queue: &QueueHandle| self.iter_bindings_to(Destination::Queue(queue.clone()));
        self.sharded_queues(client_id)
            .flat_map(bindings_of)
            .map(|it| Partition::prefix_of(it.pattern()))
            .collect()
    }

    /// Whether the exchange may have bindings that this node has not loaded.
    pub fn has_sharded_bindings(&self, exchange: &str) -> bool {
        self.sharded.is_some() && *self.mqtt_exchange == *exchange
    }

    /// Applies the policies anew to the exchanges that the `changed` ones match.
    pub(crate) fn apply_policies_to_exchanges(&mut self, changed: &[Arc<Policy>]) {
        let is_touched = |name: &str| changed.iter().any(|it| it.matches(name, None));
        for exchange in self.exchanges.values_mut().filter(|it| is_touched(&it.name)) {
            exchange.apply_policies(&self.policies);
        }
    }

    /// Whether the queue's arguments or policies have it deleted once it goes unused.
    pub fn can_expire(&self, queue: &QueueHandle) -> bool {
        self.rules(queue, None).expires.is_some()
    }

    fn rules(&self, queue: &QueueHandle, consumer_timeout: Option<Duration>) -> QueueRules {
        let policies = self.policies.applying_to_queue(&queue.name, queue.spec.queue_type());
        QueueRules::new(queue, policies, consumer_timeout)
    }

    pub fn set_rules(&self, queue: &QueueHandle, consumer_timeout: Option<Duration>) {
        let mut rules = self.rules(queue, consumer_timeout);
        if self.expiry_holds.contains(&queue.id) {
            rules.expires = None;
        }
        queue.operations().set_rules(if rules.is_plain(consumer_timeout) {
            self.plain_rules.get_or_init(|| rules.into()).clone()
        } else {
            rules.into()
        });
    }

    pub fn bindings_to(&self, destination: Destination) -> Vec<Arc<Binding>> {
        self.iter_bindings_to(destination).cloned().collect()
    }

    pub fn iter_bindings_to(
        &self,
        destination: Destination,
    ) -> impl Iterator<Item = &Arc<Binding>> {
        let lowest = Binding::new(Arc::default(), destination, "", Table::default());
        let from_first = self.bindings.range::<Binding, _>(&lowest..);
        from_first.take_while(move |binding| binding.destination == lowest.destination)
    }
}
