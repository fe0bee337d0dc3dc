//! Queues.

use ferrymq_broker::{Figure, QueueFacts, QueueSpec, QueueType, Topology, Value as Field};
use ferrymq_net::nodes::census;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{connections, stats};
use crate::answer::{Answer, Error, deleted, document, done, stored};
use crate::call::{Call, short};
use crate::json::{Fields, from_table, lenient, merged};
use crate::listing::{counted_list, narrowed};

/// What the nodes of its clients know of a queue.
pub(crate) const SUMMED: &[&str] = &["consumer_details", "owner_pid_details"];
const QUEUE_TYPE: &str = "x-queue-type";

#[derive(Deserialize, JsonSchema)]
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
        let Self { durable, auto_delete, arguments: Fields(mut arguments), kind } = self;
        if let Some(kind) = kind.filter(|_| arguments.as_table().get(QUEUE_TYPE).is_none()) {
            arguments.push(QUEUE_TYPE, Field::text(&kind));
        }
        if name.is_empty() {
            return Err(Error::bad_request("a queue needs a name"));
        }
        let durable = durable.unwrap_or(false);
        let spec = QueueSpec { durable, exclusive: false, auto_delete, arguments };
        topology.declare_queue(short("a queue's name", name)?, spec)?;
        Ok(())
    }
}

pub(crate) fn all(call: &Call) -> Answer {
    let queues = call.across(|broker, vhost| broker.queues(vhost))?;
    counted_list(
        call,
        queues.into_iter().map(|(_, queue)| (queue, false)).collect(),
        |queues| census::count(call.broker(), queues),
        |(queue, _)| queue.name.to_string(),
        &[],
        |(queue, _), column| peek(queue, column),
        |(queue, is_up)| describe(call, queue, *is_up),
    )
}

fn peek(queue: &QueueFacts, column: &str) -> Option<Value> {
    let figures = &queue.figures;
    Some(match column {
        "vhost" => json!(queue.vhost),
        "node" => json!(queue.node.as_ref()?),
        "consumers" => queue.consumers.into(),
        "messages_ready" => figures[Figure::Ready].value.into(),
        "messages_unacknowledged" => figures[Figure::Unacknowledged].value.into(),
        "message_stats.publish_details.rate" => figures[Figure::Published].rate.into(),
        "message_stats.deliver_get_details.rate" => figures.handed_out().rate.into(),
        _ => return None,
    })
}

pub(crate) fn one(call: &Call) -> Answer {
    let broker = call.broker();
    let queue = broker.queue(call.vhost()?, call.part("name")).ok_or_else(Error::not_found)?;
    let consumers =
        broker.consumers(&queue.vhost, Some(&queue.name)).into_iter().filter(|it| it.is_supplied);
    let consumers = consumers.map(|it| connections::describe_consumer(call, &it));
    let mut whole = json!({"consumer_details": consumers.collect::<Value>()});
    if let Some(owner) = broker.owner(&queue) {
        whole["owner_pid_details"] = connections::summary(&owner);
    }
    if !call.is_relayed
        && let Some((queue, is_up)) = census::queues(broker, [queue]).pop()
    {
        whole = merged(describe(call, &queue, is_up), whole);
    }
    document(narrowed(call, whole))
}

pub(crate) fn put(call: &Call) -> Answer {
    let (mut link, name, queue) = (call.link()?, call.part("name"), call.json::<Queue>()?);
    link.topology(|topology| {
        let was_there = topology.has_queue(name);
        queue.declare(topology, name)?;
        stored(was_there)
    })
}

pub(crate) fn delete(call: &Call) -> Answer {
    let (if_unused, if_empty) = (call.flag("if-unused"), call.flag("if-empty"));
    deleted(call.link()?.delete_queue(call.part("name"), if_unused, if_empty)?.is_some())
}

pub(crate) fn purge(call: &Call) -> Answer {
    call.link()?.purge(call.part("name"))?;
    done()
}

/// As it is exported. The type is always named, since another broker may have another default.
pub(crate) fn definition(queue: &QueueFacts) -> Value {
    let mut arguments = from_table(queue.spec.arguments.as_table());
    arguments[QUEUE_TYPE] = queue.spec.queue_type().name().into();
    json!({
        "name": queue.name,
        "vhost": queue.vhost,
        "durable": queue.spec.durable,
        "auto_delete": queue.spec.auto_delete,
        "arguments": arguments,
    })
}

fn describe(call: &Call, queue: &QueueFacts, is_up: bool) -> Value {
    let [policy, operator_policy] =
        queue.policies.each_ref().map(|it| it.as_ref().map(|it| &it.name));
    let can_take_more = queue.hungry_consumers > 0
        || (queue.consumers > 0 && queue.figures[Figure::Ready].value == 0);
    let capacity = f64::from(u8::from(can_take_more));
    let mut facts = json!({
        "type": queue.spec.queue_type().name(),
        "exclusive": queue.spec.exclusive,
        "node": call.management.machine.node_name,
        "state": if is_up { "running" } else { "down" },
        "policy": policy,
        "operator_policy": operator_policy,
        "effective_policy_definition": effective_definition(queue),
        "consumers": queue.consumers,
        "consumer_capacity": capacity,
        "consumer_utilisation": capacity,
        "memory": queue.memory,
        "message_bytes_unacknowledged": queue.unacknowledged_bytes,
        "message_stats": stats::of_queue(&queue.figures),
    });
    if queue.is_measured {
        facts["message_bytes"] = json!(queue.ready_bytes + queue.unacknowledged_bytes);
        facts["message_bytes_ready"] = json!(queue.ready_bytes);
    }
    if queue.spec.queue_type() == QueueType::Quorum {
        facts["messages_dlx"] = json!(queue.waiting_dead_letters);
    }
    if call.broker().cluster().is_some() {
        (facts["node"], facts["shard"]) = (json!(queue.node), json!(queue.shard));
    }
    merged(merged(facts, definition(queue)), stats::depths(&queue.figures))
}

/// The policy's keys, with the operator policy's limits where those are lower.
fn effective_definition(queue: &QueueFacts) -> Value {
    let mut effective = json!({});
    for policy in queue.policies.iter().flatten() {
        let Value::Object(definition) = from_table(policy.definition.as_table()) else { continue };
        for (key, value) in definition {
            // A negative number is no limit.
            let [known, new] = [&effective[&key], &value].map(Value::as_u64);
            if known.is_none_or(|known| new.is_some_and(|new| new < known)) {
                effective[key] = value;
            }
        }
    }
    effective
}
