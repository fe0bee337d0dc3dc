//! Queues and topics as Open MQ's tools see them, in the virtual host of its clients.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferrymq_api::{DestinationInfo, DestinationKind, DestinationLimits};
use ferrymq_broker::{Core, Gateway, Topology};
use ferrymq_catalog::{TOPIC_EXCHANGE, TopicLifetime};
use ferrymq_message::{Refusal, RefusalKind};
use ferrymq_queue::{DEAD_MESSAGE_QUEUE, DeleteConditions, QueueInfo, QueueSpec, Stat};
use ferrymq_replication::remote_stats::{self, QueueStatus};

use super::attributes::{Attributes, limits_of, queue_arguments};
use crate::blocking::run_blocking;
use crate::client::{RESERVED, queue_spec};
use crate::destination::{Destination, Domain};
use crate::subscription_queue::{DURABLE, SHARED, UNNAMED};

/// All destinations, sorted by name.
pub async fn list_destinations(core: &Core) -> Result<Vec<DestinationInfo>, Refusal> {
    let shared = core.shared();
    let find = move || shared.catalog.queues(&shared.settings.default_vhost);
    let queues = remote_stats::queues(core, run_blocking(find).await?).await;
    let core = core.shared();
    run_blocking(move || describe_all(&core, queues)).await
}

pub async fn find_destination(
    core: &Core,
    kind: DestinationKind,
    name: &str,
) -> Result<DestinationInfo, Refusal> {
    let destination = resolve(kind, name)?;
    let vhost = &core.settings.default_vhost;
    let names = queues_of(core, &destination).await?;
    let queues: Vec<_> = names.iter().filter_map(|it| core.catalog.queue(vhost, it)).collect();
    let queues = remote_stats::queues(core, queues).await;
    let queues: Vec<_> = queues.iter().map(|it| &it.info).collect();
    let name = destination.name.as_str().into();
    match (kind, &queues[..]) {
        (DestinationKind::Queue, [queue]) => Ok(describe_queue(queue)),
        (DestinationKind::Queue, _) => Err(missing(&destination)),
        (DestinationKind::Topic, _) => {
            Ok(describe_topic(name, core.catalog.topic(vhost, &destination.name), &queues))
        }
    }
}

pub async fn create_destination(
    gateway: &mut Gateway,
    kind: DestinationKind,
    name: &str,
    attributes: &Attributes,
) -> Result<(), Refusal> {
    let destination = resolve(kind, name)?;
    let name = &destination.name;
    if destination.is_pattern() || destination.is_temporary() || name.starts_with(RESERVED) {
        return Err(RefusalKind::PreconditionFailed.because(format_args!(
            "{destination} cannot be made: its name is reserved, or has a wildcard"
        )));
    }
    let arguments = queue_arguments(attributes)?;
    if kind == DestinationKind::Topic && !arguments.is_empty() {
        return Err(RefusalKind::PreconditionFailed
            .because("a topic has no limits; set them for its subscriptions, with a policy"));
    }
    let mut spec = QueueSpec { durable: true, ..queue_spec() };
    spec.arguments.extend(arguments.as_table().iter());
    let exists =
        || RefusalKind::PreconditionFailed.because(format_args!("{destination} exists already"));
    let create = |topology: &mut Topology| match kind {
        DestinationKind::Queue if topology.has_queue(name) => Err(exists()),
        DestinationKind::Queue => topology.declare_queue(name, spec).map(drop),
        DestinationKind::Topic if topology.view().topic(name) == Some(TopicLifetime::Durable) => {
            Err(exists())
        }
        DestinationKind::Topic => topology.declare_topic(name, TopicLifetime::Durable).map(drop),
    };
    gateway.topology(create).await
}

/// Of a topic, this purges the durable and the shared subscriptions. The queues of other protocols
/// stay as they are.
pub async fn purge_destination(
    gateway: &mut Gateway,
    kind: DestinationKind,
    name: &str,
) -> Result<(), Refusal> {
    for queue in queues_of(gateway.core(), &resolve(kind, name)?).await? {
        if kind == DestinationKind::Queue || queue.starts_with(DURABLE) || queue.starts_with(SHARED)
        {
            gateway.purge(&queue).await?;
        }
    }
    Ok(())
}

/// A topic takes its durable subscriptions along.
pub async fn destroy_destination(
    gateway: &mut Gateway,
    kind: DestinationKind,
    name: &str,
) -> Result<(), Refusal> {
    let destination = resolve(kind, name)?;
    if destination.is_temporary() || destination.name == DEAD_MESSAGE_QUEUE {
        return Err(RefusalKind::PreconditionFailed
            .because(format_args!("{destination} is a connection's, or the broker's own")));
    }
    for queue in queues_of(gateway.core(), &destination).await? {
        if kind == DestinationKind::Queue || queue.starts_with(DURABLE) {
            gateway.delete_queue(&queue, DeleteConditions::default()).await?;
        }
    }
    if kind == DestinationKind::Topic {
        gateway.topology(|it| it.delete_topic(&destination.name, TopicLifetime::Durable)).await?;
    }
    Ok(())
}

fn resolve(kind: DestinationKind, name: &str) -> Result<Destination, Refusal> {
    let domain = if kind == DestinationKind::Queue { Domain::Queue } else { Domain::Topic };
    Destination::new(domain, name).map_err(|error| RefusalKind::SyntaxError.because(error.reason))
}

/// The queue itself, or the queues that are bound to a topic's exact name. This fails if there is
/// no such destination.
async fn queues_of(core: &Core, destination: &Destination) -> Result<BTreeSet<Arc<str>>, Refusal> {
    let vhost = &core.settings.default_vhost;
    let name = destination.name.clone();
    if destination.domain == Domain::Queue {
        let exists = core.catalog.has_queue(vhost, &name);
        return exists.then(|| [name.into()].into()).ok_or_else(|| missing(destination));
    }
    let shared = core.shared();
    let find = move || {
        let all = shared.catalog.iter_bindings_from(&shared.settings.default_vhost, TOPIC_EXCHANGE);
        let bound = all.filter(|it| it.is_to_queue && *it.key == *name);
        bound.map(|it| it.destination).collect::<BTreeSet<_>>()
    };
    let queues = run_blocking(find).await?;
    let exists = core.catalog.topic(vhost, &destination.name).is_some()
        || (!destination.is_pattern() && queues.iter().any(|it| it.starts_with(DURABLE)));
    exists.then_some(queues).ok_or_else(|| missing(destination))
}

fn missing(destination: &Destination) -> Refusal {
    RefusalKind::NotFound.because(format_args!("there is no {destination}"))
}

fn describe_all(core: &Core, queues: Vec<QueueStatus>) -> Vec<DestinationInfo> {
    let vhost = &core.settings.default_vhost;
    let queues: BTreeMap<_, _> =
        queues.into_iter().map(|it| (it.info.name.clone(), it.info)).collect();
    let mut topics: BTreeMap<_, _> =
        core.catalog.topics(vhost).into_iter().map(|(name, it)| (name, Some(it))).collect();
    let bindings = core.catalog.bindings_from(vhost, TOPIC_EXCHANGE);
    let mut bound = BTreeMap::<_, BTreeSet<_>>::new();
    for binding in bindings.iter().filter(|it| it.is_to_queue) {
        bound.entry(&*binding.key).or_default().insert(&binding.destination);
        // A topic that was made on first use ends at a restart, but its durable subscriptions do not.
        if binding.destination.starts_with(DURABLE)
            && !Destination::of_binding_key(&binding.key).is_pattern()
        {
            topics.entry((*binding.key).into()).or_default();
        }
    }
    let is_subscription =
        |name: &str| [UNNAMED, DURABLE, SHARED].iter().any(|it| name.starts_with(it));
    let plain_queues = queues.values().filter(|it| !is_subscription(&it.name));
    let mut all: Vec<_> = plain_queues.map(describe_queue).collect();
    for (name, lifetime) in topics {
        let subscriptions = bound.get(&*name).into_iter().flatten();
        let subscriptions: Vec<_> = subscriptions.filter_map(|it| queues.get(*it)).collect();
        all.push(describe_topic(name, lifetime, &subscriptions));
    }
    all.sort_by(|one, other| (&one.name, one.kind).cmp(&(&other.name, other.kind)));
    all
}

fn describe_queue(queue: &QueueInfo) -> DestinationInfo {
    DestinationInfo {
        temporary: queue.spec.exclusive,
        durable: queue.spec.durable && !queue.spec.exclusive,
        limits: limits_of(&queue.spec),
        ..sum_up(queue.name.clone(), DestinationKind::Queue, &[queue])
    }
}

fn describe_topic(
    name: Arc<str>,
    lifetime: Option<TopicLifetime>,
    subscriptions: &[&QueueInfo],
) -> DestinationInfo {
    DestinationInfo {
        temporary: lifetime == Some(TopicLifetime::Temporary),
        durable: lifetime == Some(TopicLifetime::Durable),
        ..sum_up(name, DestinationKind::Topic, subscriptions)
    }
}

fn sum_up(name: Arc<str>, kind: DestinationKind, queues: &[&QueueInfo]) -> DestinationInfo {
    let sum = |figure: fn(&QueueInfo) -> u64| queues.iter().map(|it| figure(it)).sum::<u64>();
    let unacknowledged = sum(|it| it.stats[Stat::Unacked].value);
    DestinationInfo {
        name,
        kind,
        temporary: false,
        durable: false,
        limits: DestinationLimits::default(),
        consumers: sum(|it| it.figures.consumers.into()),
        messages: sum(|it| it.stats[Stat::Ready].value) + unacknowledged,
        unacknowledged,
        bytes: sum(|it| it.volume().bytes),
    }
}
