//! Queues.

use std::cmp::Ordering;
use std::sync::Arc;

use ferrymq_api::{
    self as api, Listing, Object, QueueDefinition, QueueDetails, QueuePlacement, QueueReplicas,
    QueueSetting, QueueSettings, QueueSizes, QueueState, QueueSummary, QuorumQueueFigures,
};
use ferrymq_broker::{Broker, Topology};
use ferrymq_message::{Timestamp, Value as Field};
use ferrymq_queue::{
    DeleteConditions, PolicyKind, QueueHandle, QueueInfo, QueueSpec, QueueType, Setting, Stat,
};
use ferrymq_replication::Cluster;
use ferrymq_replication::remote_stats::{self, QueueStatus, RemoteQueueStats};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::nodes::known_nodes;
use super::{connections, stats};
use crate::answer::{Answer, Error, deleted, done, stored};
use crate::call::ApiCall;
use crate::json::{Fields, date, from_bytes, from_table, from_value, lenient};
use crate::listing::{Handle, Item, Listed, list_with_stats, narrowed};
use crate::names::checked_name;

/// What the nodes of its clients know of a queue.
pub(crate) const SUMMED: &[&str] = &["consumer_details", "owner_pid_details"];
const QUEUE_TYPE: &str = "x-queue-type";

#[derive(Clone, Deserialize, JsonSchema)]
pub(crate) struct Queue {
    /// By default false, but true in an import, as in RabbitMQ.
    #[serde(default, deserialize_with = "lenient")]
    durable: Option<bool>,
    #[serde(default, deserialize_with = "lenient")]
    auto_delete: bool,
    #[serde(default)]
    #[schemars(with = "Option<Fields>")]
    arguments: Fields,
    /// The same as the argument `x-queue-type`.
    #[serde(rename = "type")]
    kind: Option<String>,
}

impl Queue {
    pub(crate) fn assume_durable(&mut self) {
        self.durable.get_or_insert(true);
    }

    /// The virtual host's default type then has no say. A type that the queue names still has.
    pub(crate) fn assume_classic(&mut self) {
        self.kind.get_or_insert_with(|| "classic".to_owned());
    }

    pub(crate) fn into_plain_classic(self) -> Self {
        Self { arguments: Fields::default(), kind: Some("classic".to_owned()), ..self }
    }

    pub(crate) fn declare(self, topology: &mut Topology, name: &str) -> Result<(), Error> {
        topology.declare_queue(name, self.into_spec(name)?)?;
        Ok(())
    }

    fn into_spec(self, name: &str) -> Result<QueueSpec, Error> {
        let Self { durable, auto_delete, arguments: Fields(mut arguments), kind } = self;
        if let Some(kind) = kind.filter(|_| arguments.as_table().get(QUEUE_TYPE).is_none()) {
            arguments.push(QUEUE_TYPE, Field::text(&kind));
        }
        if name.is_empty() {
            return Err(Error::bad_request("a queue needs a name"));
        }
        let durable = durable.unwrap_or(false);
        checked_name("a queue's name", name)?;
        Ok(QueueSpec { durable, exclusive: false, auto_delete, arguments })
    }
}

pub(crate) async fn all(call: &ApiCall) -> Answer<Listing<api::QueueInfo>> {
    list_with_stats::<QueueHandle>(call, |call, found| {
        for vhost in call.vhosts()? {
            call.broker().catalog.listed_queues(&vhost).for_each(&mut *found);
        }
        Ok(())
    })
    .await
}

pub(crate) async fn one(call: &ApiCall) -> Answer<QueueDetails> {
    let broker = call.broker();
    let queue =
        broker.catalog.queue(call.vhost()?, call.part("name")).ok_or_else(Error::not_found)?;
    let owner_pid_details =
        broker.connections.owner_of(&queue).as_deref().map(connections::summary);
    let queue =
        if call.is_relayed { None } else { remote_stats::queues(broker, [queue]).await.pop() };
    call.on_blocking_pool(move |call| {
        let consumers = call.broker().catalog.consumers(call.part("vhost"), call.part("name"));
        let consumers = consumers.iter().filter(|it| it.is_active);
        let details = QueueDetails {
            queue: queue.map(|it| it.describe(call)),
            consumer_details: consumers.map(|it| it.describe(call)).collect(),
            owner_pid_details,
        };
        narrowed(call, details)
    })
    .await
}

pub(crate) async fn put(call: &ApiCall) -> Answer {
    let mut gateway = call.gateway()?;
    let name = call.part("name");
    let spec = call.json::<Queue>().await?.into_spec(name)?;
    stored(gateway.declare_named_queue(name, spec).await?)
}

pub(crate) async fn delete(call: &ApiCall) -> Answer {
    let conditions = DeleteConditions {
        if_unused: call.safeguard("if-unused"),
        if_empty: call.safeguard("if-empty"),
        if_expired: false,
    };
    deleted(call.gateway()?.delete_queue(call.part("name"), conditions).await?.is_some())
}

pub(crate) async fn purge(call: &ApiCall) -> Answer {
    call.gateway()?.purge(call.part("name")).await?;
    done()
}

/// The type is always named, since another broker may have another default.
pub(crate) fn definition(queue: &QueueInfo) -> QueueDefinition {
    let mut arguments = from_table(queue.spec.arguments.as_table());
    arguments.insert(QUEUE_TYPE.to_owned(), queue.spec.queue_type().name().into());
    QueueDefinition {
        name: queue.name.clone(),
        vhost: Some(queue.vhost.clone()),
        durable: queue.spec.durable,
        auto_delete: queue.spec.auto_delete,
        arguments,
    }
}

impl Listed for QueueHandle {
    fn name(&self) -> String {
        self.name.to_string()
    }

    fn quick_column(&self, _: &ApiCall, column: &str) -> Option<Value> {
        (column == "vhost").then(|| (*self.vhost).into())
    }

    fn compare(&self, other: &Self) -> Ordering {
        (&self.vhost, &self.name).cmp(&(&other.vhost, &other.name))
    }
}

impl Handle for QueueHandle {
    type Item = QueueStatus;

    fn queues(&self, _: &Broker) -> Vec<QueueHandle> {
        vec![self.clone()]
    }

    fn load(self, _: &Broker, remote: &RemoteQueueStats) -> QueueStatus {
        remote.status_of(self.operations().info())
    }
}

impl Listed for QueueStatus {
    fn name(&self) -> String {
        self.info.name.to_string()
    }

    fn compare(&self, other: &Self) -> Ordering {
        (&self.info.vhost, &self.info.name).cmp(&(&other.info.vhost, &other.info.name))
    }

    fn quick_column(&self, call: &ApiCall, column: &str) -> Option<Value> {
        let queue = &self.info;
        let stats = &queue.stats;
        Some(match column {
            "vhost" => (*queue.vhost).into(),
            "node" => (**node_of(queue, call)?).into(),
            "consumers" => queue.figures.consumers.into(),
            "messages" => stats.depth().value.into(),
            "memory" => queue.figures.memory.into(),
            "messages_ready" => stats[Stat::Ready].value.into(),
            "messages_unacknowledged" => stats[Stat::Unacked].value.into(),
            "message_stats.publish_details.rate" => stats[Stat::Published].rate.into(),
            "message_stats.deliver_get_details.rate" => stats.deliver_get().rate.into(),
            _ => return None,
        })
    }
}

impl Item for QueueStatus {
    type Info = api::QueueInfo;

    fn describe(&self, call: &ApiCall) -> api::QueueInfo {
        let Self { info: queue, is_up } = self;
        let policy = queue.rules.policies.ordinary.as_ref().map(|it| it.name.clone());
        let operator_policy = queue.rules.policies.operator.as_ref().map(|it| it.name.clone());
        let figures = &queue.figures;
        let capacity = if queue.has_consumer_capacity() { 1.0 } else { 0.0 };
        let is_clustered = Cluster::of(call.broker()).is_some();
        let queue_type = queue.spec.queue_type();
        let is_measured = !figures.is_unmeasured;
        let node = node_of(queue, call).cloned();
        api::QueueInfo {
            summary: QueueSummary {
                settings: QueueSettings {
                    definition: definition(queue),
                    effective_policy_definition: effective_definition(queue),
                },
                depths: stats::depths(&queue.stats),
                kind: queue_type.name().to_owned(),
                state: if *is_up { QueueState::Running } else { QueueState::Down },
                message_bytes_ready: is_measured.then_some(figures.ready_bytes),
            },
            exclusive: queue.spec.exclusive,
            node: node.clone(),
            placement: is_clustered.then_some(QueuePlacement { shard: queue.shard }),
            policy,
            operator_policy,
            effective_settings: queue.settings().map(|it| (it.key, describe_setting(it))).collect(),
            consumers: figures.consumers,
            consumer_capacity: capacity,
            consumer_utilisation: capacity,
            memory: figures.memory,
            exclusive_consumer_tag: figures.exclusive_consumer_tag.as_deref().map(from_bytes),
            single_active_consumer_tag: figures
                .single_active_consumer_tag
                .as_deref()
                .map(from_bytes),
            head_message_timestamp: figures.head_timestamp,
            idle_since: figures.idle_since.map(Timestamp).and_then(date),
            messages_persistent: queue.persistent().messages,
            messages_ram: queue.in_memory().messages,
            messages_ready_ram: figures.ready_in_memory.messages,
            messages_unacknowledged_ram: queue.stats[Stat::Unacked].value,
            messages_paged_out: queue.paged_out().messages,
            message_bytes_unacknowledged: figures.unacked_bytes,
            message_bytes_ram: queue.in_memory().bytes,
            sizes: is_measured.then(|| QueueSizes {
                message_bytes: queue.volume().bytes,
                message_bytes_persistent: queue.persistent().bytes,
                message_bytes_paged_out: queue.paged_out().bytes,
            }),
            replicas: (queue_type != QueueType::Classic).then(|| replicas(call, node)),
            quorum: (queue_type == QueueType::Quorum).then(|| QuorumQueueFigures {
                delivery_limit: queue.rules.delivery_limit(),
                messages_delayed: queue.stats[Stat::Delayed].value,
                messages_dlx: figures.waiting_dead_letters.messages,
                message_bytes_dlx: figures.waiting_dead_letters.bytes,
            }),
            message_stats: stats::of_queue(&queue.stats),
        }
    }
}

/// It is `None` while no node of a cluster runs the queue.
fn node_of<'a>(queue: &'a QueueInfo, call: &'a ApiCall) -> Option<&'a Arc<str>> {
    if queue.is_here { Some(call.node_name()) } else { queue.node.as_ref() }
}

/// Any node can take a replicated queue over.
fn replicas(call: &ApiCall, leader: Option<Arc<str>>) -> QueueReplicas {
    let nodes = known_nodes(call);
    let running = nodes.iter().filter(|(_, is_running)| *is_running);
    let online = running.map(|(name, _)| name.clone()).collect();
    QueueReplicas { leader, members: nodes.into_iter().map(|(name, _)| name).collect(), online }
}

fn describe_setting(setting: Setting) -> QueueSetting {
    let source = match setting.policy.map(|it| it.kind) {
        None => "argument",
        Some(PolicyKind::Ordinary) => "policy",
        Some(PolicyKind::Operator) => "operator_policy",
    };
    QueueSetting { value: from_value(setting.value), source }
}

fn effective_definition(queue: &QueueInfo) -> Object {
    let definition = queue.rules.policies.definition().into_iter();
    definition.map(|(key, value)| (from_bytes(key), from_value(value))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_summed_is_in_the_answer() {
        for field in SUMMED {
            assert!(ferrymq_api::has_field::<QueueDetails>(field), "{field}");
        }
    }
}
