//! Durable subscriptions, which are queues whose names say whose they are.

use ferrymq_api::DurableInfo;
use ferrymq_broker::{Core, Gateway};
use ferrymq_catalog::{DestinationName, JMS_SHARED, TOPIC_EXCHANGE};
use ferrymq_message::{Refusal, RefusalKind};
use ferrymq_queue::{DeleteConditions, Stat};
use ferrymq_replication::remote_stats;

use crate::blocking::run_blocking;
use crate::destination::Destination;
use crate::subscription_queue::{self, DURABLE};

/// The durable subscriptions, to one topic or to all, sorted by client id and name.
pub async fn list_durables(core: &Core, topic: Option<&str>) -> Result<Vec<DurableInfo>, Refusal> {
    let shared = core.shared();
    let find = move || {
        let queues = shared.catalog.iter_queues(&shared.settings.default_vhost);
        queues.filter(|it| it.name.starts_with(DURABLE)).collect::<Vec<_>>()
    };
    let queues = remote_stats::queues(core, run_blocking(find).await?).await;
    let core = core.shared();
    let topic = topic.map(str::to_owned);
    run_blocking(move || {
        let mut durables = Vec::new();
        for queue in queues.into_iter().map(|it| it.info) {
            let bindings =
                core.catalog.bindings_to(&queue.vhost, DestinationName::Queue(&queue.name));
            let binding = bindings.iter().find(|it| *it.source == *TOPIC_EXCHANGE);
            let Some(((client_id, name), binding)) =
                subscription_queue::parse_durable(&queue.name).zip(binding)
            else {
                continue;
            };
            durables.push(DurableInfo {
                client_id,
                name: name.to_owned(),
                topic: Destination::of_binding_key(&binding.key).name,
                is_shared: binding.arguments.as_table().get(JMS_SHARED).is_some(),
                consumers: queue.figures.consumers.into(),
                messages: queue.stats[Stat::Ready].value + queue.stats[Stat::Unacked].value,
            });
        }
        durables.retain(|it| topic.as_ref().is_none_or(|topic| it.topic == *topic));
        durables.sort_by(|one, other| {
            (&one.client_id, &one.name).cmp(&(&other.client_id, &other.name))
        });
        durables
    })
    .await
}

/// Deletes a durable subscription with its messages, unless it has a consumer.
pub async fn destroy_durable(
    gateway: &mut Gateway,
    client_id: &str,
    name: &str,
) -> Result<(), Refusal> {
    let queue = subscription_queue::named(DURABLE, client_id, name);
    let conditions = DeleteConditions { if_unused: true, ..DeleteConditions::default() };
    match gateway.delete_queue(&queue, conditions).await {
        Ok(Some(_)) => Ok(()),
        Ok(None) => Err(missing(client_id, name)),
        Err(refusal) if refusal.kind == RefusalKind::PreconditionFailed => {
            Err(refusal.kind.because(format_args!("the subscription '{name}' has a consumer")))
        }
        Err(refusal) => Err(refusal),
    }
}

pub async fn purge_durable(
    gateway: &mut Gateway,
    client_id: &str,
    name: &str,
) -> Result<(), Refusal> {
    match gateway.purge(&subscription_queue::named(DURABLE, client_id, name)).await {
        Err(refusal) if refusal.kind == RefusalKind::NotFound => Err(missing(client_id, name)),
        purged => purged.map(drop),
    }
}

fn missing(client_id: &str, name: &str) -> Refusal {
    RefusalKind::NotFound.because(format_args!(
        "there is no durable subscription '{name}' of the client id '{client_id}'"
    ))
}
