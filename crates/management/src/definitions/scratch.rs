//! A broker that stores nothing, for the dry run of an import. The same code then checks a file as
//! imports it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferrymq_access::{Principal, Role};
use ferrymq_broker::{BindingSpec, Broker, BrokerSetup, Gateway, Settings};
use ferrymq_catalog::{BindingInfo, DestinationName, PARAMETER_VALUE, VhostSpec};
use ferrymq_message::{Refusal, Value};
use ferrymq_queue::QueueHandle;
use ferrymq_queue::arguments::QUEUE_TYPE;
use ferrymq_store::{
    Appended, EntryRead, LocalLog, Log, OnCommit, Page, Position, Read, Records, Replay,
};
use ferrymq_task::SystemClock;
use tokio::task::coop::consume_budget;

use super::format::{Definitions, DestinationType};
use crate::answer::Error;
use crate::call::PROTOCOL;
use crate::handlers::parameters::VHOST_LIMITS;

pub(super) struct ScratchBroker {
    /// The owners of the copies of exclusive queues. They are dropped before the broker.
    gateways: Vec<Gateway>,
    pub broker: Arc<Broker>,
}

/// What a file names in one virtual host.
#[derive(Default)]
struct Mentioned<'a> {
    exchanges: BTreeSet<&'a str>,
    queues: BTreeSet<&'a str>,
    /// Where its bindings lead.
    destinations: BTreeSet<DestinationName<'a>>,
    sets_limits: bool,
}

impl ScratchBroker {
    pub(super) fn new(settings: Settings) -> Result<Self, Error> {
        // Nothing that follows from the secret leaves this broker.
        let secret = [0; 32];
        let log = Arc::new(DiscardingLog);
        let setup = BrokerSetup { settings, log, clock: Arc::new(SystemClock), secret };
        let (broker, _) = Broker::open(setup, Replay::default()).map_err(Error::unavailable)?;
        Ok(Self { gateways: Vec::new(), broker })
    }

    /// A broker with copies of what `real` has of all that `file` names. If `into` is given, the
    /// file is for that virtual host.
    pub(super) async fn like(
        real: &Broker,
        file: &Definitions,
        into: Option<&str>,
    ) -> Result<Self, Error> {
        let mut this = Self::new(Settings { seeds_defaults: false, ..(*real.settings).clone() })?;
        let admin = this.broker.administer(&Principal::operator())?;
        let with_permissions = file.permissions.iter().flatten().map(|it| &*it.user);
        let with_topics = file.topic_permissions.iter().flatten().map(|it| &*it.user);
        let users = file.users.iter().flatten().map(|it| &*it.name);
        let named: BTreeSet<_> = users.chain(with_permissions).chain(with_topics).collect();
        // The file must not take the tag from the last administrator.
        for (name, user) in real.catalog.users() {
            if named.contains(&*name) || Role::Administrator.is_among(&user.tags) {
                admin.put_user(&name, |_| Ok(user)).await?;
            }
        }
        for name in file.global_parameters.iter().flatten().map(|it| &it.name) {
            let current = real.catalog.read().parameters.get(name.as_str()).cloned();
            if let Some(current) = current {
                admin.set_parameter(name, current.as_table().get(PARAMETER_VALUE)).await?;
            }
        }
        for (vhost, mentioned) in mentioned_by(file, into) {
            this.copy_vhost(real, vhost, mentioned).await?;
        }
        Ok(this)
    }

    async fn copy_vhost(
        &mut self,
        real: &Broker,
        vhost: &str,
        mentioned: Mentioned<'_>,
    ) -> Result<(), Error> {
        let Some(spec) = real.catalog.vhost(vhost).map(|it| it.spec) else { return Ok(()) };
        let operator = Principal::operator();
        let admin = self.broker.administer(&operator)?;
        // The limit comes last, since it may be below the number of queues.
        admin.put_vhost(vhost, |_| Ok(VhostSpec::default())).await?;
        let mut gateway =
            Gateway::for_request(&self.broker, operator, vhost, PROTOCOL, Arc::default())?;
        for name in mentioned.exchanges.into_iter().filter(|it| !it.is_empty()) {
            if let Some(exchange) = real.catalog.exchange(vhost, name) {
                gateway.topology(|it| it.declare_exchange(name, exchange.spec)).await?;
            }
        }
        let queues: Vec<_> = if mentioned.sets_limits || spec.max_queues.is_some() {
            real.catalog.queue_handles(vhost).collect()
        } else {
            mentioned.queues.iter().filter_map(|it| real.catalog.queue_handle(vhost, it)).collect()
        };
        for queue in queues {
            copy_queue(&queue, &mut gateway).await?;
            consume_budget().await;
        }
        for destination in mentioned.destinations {
            copy_bindings(real, vhost, destination, &mut gateway).await;
        }
        for policy in real.catalog.policies(vhost) {
            gateway.topology(|it| it.set_policy((*policy).clone())).await?;
        }
        for it in real.catalog.link_parameters(vhost) {
            let place = [vhost, &it.component, &it.name];
            self.broker.change_link_parameter(None, place, |_| Some((*it).clone())).await?;
        }
        let is_copied = |user: &str| self.broker.catalog.user(user).is_some();
        for it in real.catalog.permissions(vhost).into_iter().filter(|it| is_copied(&it.user)) {
            admin.set_permissions(vhost, &it.user, Some(it.permissions)).await?;
        }
        for it in real.catalog.topic_permissions(vhost).into_iter().filter(|it| is_copied(&it.user))
        {
            admin
                .set_topic_permissions(vhost, &it.user, &it.exchange, Some(it.permissions))
                .await?;
        }
        admin.put_vhost(vhost, |_| Ok(spec)).await?;
        self.gateways.push(gateway);
        Ok(())
    }
}

async fn copy_queue(queue: &QueueHandle, gateway: &mut Gateway) -> Result<(), Refusal> {
    let mut spec = queue.spec.clone();
    if spec.get(&QUEUE_TYPE).is_none() {
        spec.arguments.push(QUEUE_TYPE.name, Value::text(queue.spec.queue_type().name()));
    }
    // Nobody can declare the name of a queue that the broker has named. It counts towards the limit.
    let name =
        &queue.name.strip_prefix("amq.").map_or(queue.name.to_string(), |it| format!("amq-{it}"));
    gateway.topology(|it| it.declare_queue(name, spec)).await.map(drop)
}

/// One whose source has not been copied is left out, and the file does not have it either.
async fn copy_bindings(
    real: &Broker,
    vhost: &str,
    destination: DestinationName<'_>,
    gateway: &mut Gateway,
) {
    for BindingInfo { source, key, arguments, .. } in real.catalog.bindings_to(vhost, destination) {
        let spec = BindingSpec {
            source: &source,
            destination,
            key: &key,
            arguments: arguments.as_table(),
        };
        _ = gateway.topology(|it| it.bind(spec)).await;
        consume_budget().await;
    }
}

fn mentioned_by<'a>(
    file: &'a Definitions,
    into: Option<&'a str>,
) -> BTreeMap<&'a str, Mentioned<'a>> {
    let mut all = BTreeMap::<_, Mentioned>::new();
    let place = |named: &'a Option<String>| into.or(named.as_deref()).unwrap_or_default();
    let of_permissions = file.permissions.iter().flatten().map(|it| &*it.vhost);
    let of_topics = file.topic_permissions.iter().flatten().map(|it| &*it.vhost);
    let of_policies = file.policies.iter().flatten().map(|it| place(&it.vhost));
    let named = file.vhosts.iter().flatten().map(|it| &*it.name);
    for vhost in named.chain(of_permissions).chain(of_topics).chain(of_policies) {
        all.entry(vhost).or_default();
    }
    for parameter in file.parameters.iter().flatten() {
        let is_limits = parameter.it.component == VHOST_LIMITS;
        all.entry(place(&parameter.vhost)).or_default().sets_limits |= is_limits;
    }
    for exchange in file.exchanges.iter().flatten() {
        all.entry(place(&exchange.vhost)).or_default().exchanges.insert(&exchange.name);
    }
    for queue in file.queues.iter().flatten() {
        all.entry(place(&queue.vhost)).or_default().queues.insert(&queue.name);
    }
    for binding in file.bindings.iter().flatten() {
        let Mentioned { exchanges, queues, destinations, .. } =
            all.entry(place(&binding.vhost)).or_default();
        exchanges.insert(&binding.source);
        let name = &*binding.destination;
        let (names, destination) = match binding.destination_type {
            DestinationType::Queue => (queues, DestinationName::Queue(name)),
            DestinationType::Exchange => (exchanges, DestinationName::Exchange(name)),
        };
        names.insert(name);
        destinations.insert(destination);
    }
    all
}

struct DiscardingLog;

impl Log for DiscardingLog {
    fn append(&self, _: &Records) -> Appended {
        Appended { position: Position::default(), congested: false }
    }

    fn committed(&self) -> Position {
        Position::default()
    }

    fn on_commit(&self, _: Position, done: OnCommit) {
        done(Ok(()));
    }

    fn read(&self, read: Read) {
        (read.done)(Page { messages: Vec::new(), next: read.seqs.end });
    }
}

impl LocalLog for DiscardingLog {
    fn read_entries(&self, read: EntryRead) {
        (read.done)(vec![None; read.keys.len()]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::import_definitions;

    #[tokio::test]
    async fn nothing_of_it_stays_in_memory() {
        let broker = ScratchBroker::new(Settings::default()).unwrap().broker;
        let json = r#"{
            "queues": [{"vhost": "/", "name": "q", "arguments": {"x-expires": 60000}}],
            "bindings": [
                {"vhost": "/", "source": "amq.topic", "destination": "q", "destination_type": "queue"}
            ]
        }"#;
        import_definitions(&broker, json.into()).await.unwrap();
        assert!(broker.catalog.has_queue("/", "q"));
        let parts = (Arc::downgrade(&broker.catalog), Arc::downgrade(&broker.context));
        drop(broker);
        assert!(parts.0.upgrade().is_none() && parts.1.upgrade().is_none());
    }
}
