//! Queues and topics as Open MQ's tools see them, in the virtual host of its clients.

use std::collections::{BTreeMap, BTreeSet};

use ferrymq_broker::{Figure, QueueFacts, TOPIC_EXCHANGE, Tenure};
use ferrymq_net::nodes::census;
use serde_json::{Value, json};

use crate::answer::{Answer, document};
use crate::call::Call;

/// How the names start of the queues that stand for Open MQ's subscriptions to a topic.
const SUBSCRIPTIONS: [&str; 3] = ["jms-subscription-", "jms-durable-", "jms-shared-"];

pub(crate) fn all(call: &Call) -> Answer {
    let (broker, vhost) = (call.broker(), &call.broker().settings().default_vhost);
    let queues = census::queues(broker, broker.queues(vhost)).into_iter();
    let queues: BTreeMap<_, _> = queues.map(|(queue, _)| (queue.name.clone(), queue)).collect();
    let bindings = broker.bindings_from(vhost, TOPIC_EXCHANGE);
    let mut bound = BTreeMap::<_, BTreeSet<_>>::new();
    for binding in bindings.iter().filter(|it| it.is_to_queue) {
        bound.entry(&*binding.key).or_default().insert(&binding.destination);
    }
    let mut all = BTreeMap::new();
    for (name, queue) in &queues {
        if !SUBSCRIPTIONS.iter().any(|start| name.starts_with(start)) {
            all.insert((name.clone(), "queue"), describe(&[queue], queue.spec.exclusive));
        }
    }
    for (name, tenure) in broker.topics(vhost) {
        let subscriptions = bound.get(&*name).into_iter().flatten();
        let subscriptions: Vec<_> = subscriptions.filter_map(|it| queues.get(*it)).collect();
        all.insert((name, "topic"), describe(&subscriptions, tenure == Tenure::Temporary));
    }
    let named = all.into_iter().map(|((name, kind), mut figures)| {
        (figures["name"], figures["type"]) = (json!(name), json!(kind));
        figures
    });
    document(named.collect())
}

/// The sums of a destination's queues.
fn describe(queues: &[&QueueFacts], is_temporary: bool) -> Value {
    let sum = |figure: fn(&QueueFacts) -> u64| queues.iter().map(|it| figure(it)).sum::<u64>();
    let unacknowledged = sum(|it| it.figures[Figure::Unacknowledged].value);
    json!({
        "temporary": is_temporary,
        "consumers": sum(|it| it.consumers.into()),
        "messages": sum(|it| it.figures[Figure::Ready].value) + unacknowledged,
        "unacknowledged": unacknowledged,
        "bytes": sum(|it| it.ready_bytes + it.unacknowledged_bytes),
    })
}
