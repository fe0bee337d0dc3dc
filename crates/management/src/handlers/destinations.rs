//! Queues and topics as Open MQ's tools see them, in the virtual host of its clients.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferrymq_api::{DestinationInfo, DestinationKind};
use ferrymq_broker::{Broker, TOPIC_EXCHANGE, TopicLifetime};
use ferrymq_queue::{QueueInfo, Stat};
use ferrymq_replication::remote_stats::{self, QueueStatus};

use crate::answer::{Answer, document};
use crate::call::ApiCall;

/// How the names start of the queues that stand for Open MQ's subscriptions to a topic.
const SUBSCRIPTIONS: [&str; 3] = ["jms-subscription-", "jms-durable-", "jms-shared-"];

pub(crate) async fn all(call: &ApiCall) -> Answer<Vec<DestinationInfo>> {
    let find =
        |call: &ApiCall| Ok(call.broker().catalog.queues(&call.broker().settings.default_vhost));
    let queues = remote_stats::queues(call.broker(), call.on_blocking_pool(find).await?).await;
    call.on_blocking_pool(|call| document(destinations(call.broker(), queues))).await
}

fn destinations(broker: &Broker, queues: Vec<QueueStatus>) -> Vec<DestinationInfo> {
    let vhost = &broker.settings.default_vhost;
    let queues: BTreeMap<_, _> =
        queues.into_iter().map(|it| (it.info.name.clone(), it.info)).collect();
    let bindings = broker.catalog.bindings_from(vhost, TOPIC_EXCHANGE);
    let mut bound = BTreeMap::<_, BTreeSet<_>>::new();
    for binding in bindings.iter().filter(|it| it.is_to_queue) {
        bound.entry(&*binding.key).or_default().insert(&binding.destination);
    }
    let mut all = BTreeMap::new();
    for (name, queue) in &queues {
        if !SUBSCRIPTIONS.iter().any(|start| name.starts_with(start)) {
            let info = describe(name, DestinationKind::Queue, &[queue], queue.spec.exclusive);
            all.insert((name.clone(), info.kind), info);
        }
    }
    for (name, tenure) in broker.catalog.topics(vhost) {
        let subscriptions = bound.get(&*name).into_iter().flatten();
        let subscriptions: Vec<_> = subscriptions.filter_map(|it| queues.get(*it)).collect();
        let is_temporary = tenure == TopicLifetime::Temporary;
        let info = describe(&name, DestinationKind::Topic, &subscriptions, is_temporary);
        all.insert((name, info.kind), info);
    }
    all.into_values().collect()
}

/// A destination's stats are the sums of its queues'.
fn describe(
    name: &Arc<str>,
    kind: DestinationKind,
    queues: &[&QueueInfo],
    is_temporary: bool,
) -> DestinationInfo {
    let sum = |figure: fn(&QueueInfo) -> u64| queues.iter().map(|it| figure(it)).sum::<u64>();
    let unacknowledged = sum(|it| it.stats[Stat::Unacked].value);
    DestinationInfo {
        name: name.clone(),
        kind,
        temporary: is_temporary,
        consumers: sum(|it| it.consumers.into()),
        messages: sum(|it| it.stats[Stat::Ready].value) + unacknowledged,
        unacknowledged,
        bytes: sum(|it| it.ready_bytes + it.unacked_bytes),
    }
}
