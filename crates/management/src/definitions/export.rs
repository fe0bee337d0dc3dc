//! Everything that another broker needs to be set up like this one.

use std::collections::HashSet;

use ferrymq_broker::{Broker, PolicyKind, RABBITMQ_VERSION};
use serde_json::{Value, json};

use crate::VERSION;
use crate::answer::{Answer, document};
use crate::api::{bindings, exchanges, parameters, permissions, policies, queues, users, vhosts};
use crate::call::Call;
use crate::json::merged;

pub(crate) fn export(call: &Call) -> Answer {
    let broker = call.broker();
    let mut queues = call.across(Broker::queues)?;
    queues.retain(|(_, queue)| !queue.spec.exclusive && !queue.name.starts_with("amq."));
    let exported: HashSet<_> = queues.iter().map(|(vhost, queue)| (vhost, &queue.name)).collect();
    let mut exchanges = call.across(Broker::exchanges)?;
    exchanges
        .retain(|(_, exchange)| !exchange.name.is_empty() && !exchange.name.starts_with("amq."));
    let mut bindings = call.across(Broker::bindings)?;
    bindings.retain(|(vhost, it)| !it.is_to_queue || exported.contains(&(vhost, &it.destination)));
    let policies = policies::of_kind(call, PolicyKind::Ordinary)?;

    let is_one_vhost = call.part_if_any("vhost").is_some();
    let section = |mut items: Vec<Value>| {
        for item in items.iter_mut().filter_map(Value::as_object_mut).filter(|_| is_one_vhost) {
            item.remove("vhost");
        }
        items
    };
    let definitions = json!({
        "rabbit_version": RABBITMQ_VERSION,
        "rabbitmq_version": RABBITMQ_VERSION,
        "product_name": "FerryMQ",
        "product_version": VERSION,
        "parameters": section(parameters::of_vhosts(call)?),
        "policies": section(policies.iter().map(|(vhost, it)| policies::definition(vhost, it)).collect()),
        "queues": section(queues.iter().map(|(_, queue)| queues::definition(queue)).collect()),
        "exchanges": section(exchanges.iter().map(|(vhost, it)| exchanges::definition(vhost, it)).collect()),
        "bindings": section(bindings.iter().map(|(vhost, it)| bindings::definition(vhost, it)).collect()),
    });
    if is_one_vhost {
        return document(definitions);
    }
    document(merged(
        definitions,
        json!({
            "users": broker.users().iter().map(|(name, user)| users::definition(name, user)).collect::<Value>(),
            "vhosts": broker.vhosts().iter().map(|vhost| vhosts::definition(broker, vhost)).collect::<Value>(),
            "permissions": permissions::grants(call)?,
            "topic_permissions": permissions::topic_grants(call)?,
            "global_parameters": parameters::globals(broker),
        }),
    ))
}
