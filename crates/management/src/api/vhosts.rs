//! Virtual hosts.

use ferrymq_broker::{Administration, Broker, Permissions, QueueType, VhostFacts};
use ferrymq_net::nodes::census;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{nodes, stats};
use crate::answer::{Answer, Error, deleted, found, stored};
use crate::call::Call;
use crate::json::{Tags, merged};
use crate::listing::{named_list, narrowed};

/// What is left out stays as it is.
#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct Metadata {
    description: Option<String>,
    tags: Option<Tags>,
    #[serde(alias = "defaultqueuetype")]
    default_queue_type: Option<String>,
}

impl Metadata {
    /// An export has some of it in two places, and "undefined" for a type that it does not know.
    pub(crate) fn or(self, other: Self) -> Self {
        let mut types = [self.default_queue_type, other.default_queue_type].into_iter().flatten();
        Self {
            description: self.description.or(other.description),
            tags: self.tags.or(other.tags),
            default_queue_type: types.find(|name| name != "undefined"),
        }
    }

    /// Returns whether the virtual host was there before.
    pub(crate) fn store(self, admin: &Administration, name: &str) -> Result<bool, Error> {
        let kind = self.default_queue_type.as_deref().map(|name| match name {
            "" | "undefined" => Ok(None),
            // RabbitMQ also takes, and then exports, the name of the type's Erlang module.
            "rabbit_classic_queue" => Ok(Some(QueueType::Classic)),
            "rabbit_quorum_queue" => Ok(Some(QueueType::Quorum)),
            "rabbit_stream_queue" => Ok(Some(QueueType::Stream)),
            _ => QueueType::from_name(name).map(Some).ok_or_else(|| {
                Error::bad_request("default_queue_type must be classic, quorum or stream")
            }),
        });
        let kind = kind.transpose()?;
        Ok(admin.put_vhost(name, |current| {
            let mut spec = current.unwrap_or_default();
            spec.description = self.description.unwrap_or(spec.description);
            spec.tags = self.tags.map_or(spec.tags, Tags::into_list);
            spec.default_queue_type = kind.unwrap_or(spec.default_queue_type);
            Ok(spec)
        })?)
    }
}

pub(crate) fn all(call: &Call) -> Answer {
    named_list(call, counted(call)?, |it| it.name.to_string(), |it| describe(call, it))
}

pub(crate) fn one(call: &Call) -> Answer {
    found(counted(call)?.first().map(|vhost| narrowed(call, describe(call, vhost))))
}

fn counted(call: &Call) -> Result<Vec<VhostFacts>, Error> {
    let mut vhosts: Vec<_> = call.across(Broker::vhost)?.into_iter().map(|(_, it)| it).collect();
    // The console and most commands ask for that first, and should not wait for a frozen node.
    if call.option("columns") != Some("name") {
        census::vhosts(call.broker(), &mut vhosts);
    }
    Ok(vhosts)
}

/// As in RabbitMQ, whoever makes one gets all permissions in it.
pub(crate) fn put(call: &Call) -> Answer {
    let (admin, name) = (call.administer()?, call.part("vhost"));
    let was_there = call.json::<Metadata>()?.store(&admin, name)?;
    if !was_there && call.principal.is_account() {
        admin.set_permissions(name, call.principal.name(), Some(Permissions::new([".*"; 3])?))?;
    }
    stored(was_there)
}

pub(crate) fn delete(call: &Call) -> Answer {
    deleted(call.administer()?.delete_vhost(call.part("vhost")))
}

/// As it is exported.
pub(crate) fn definition(broker: &Broker, VhostFacts { name, spec, .. }: &VhostFacts) -> Value {
    let kind = spec.default_queue_type.unwrap_or(broker.settings().default_queue_type);
    let metadata = json!({"description": spec.description, "tags": spec.tags, "default_queue_type": kind.name()});
    merged(json!({"name": name, "metadata": metadata}), metadata)
}

fn describe(call: &Call, vhost: &VhostFacts) -> Value {
    let states = nodes::roll(call).into_iter().map(|(name, is_running)| {
        (name.to_string(), if is_running { "running" } else { "nodedown" })
    });
    let facts = json!({
        "tracing": false,
        "cluster_state": states.collect::<Value>(),
        "message_stats": stats::of_traffic(&vhost.traffic),
    });
    // The census has put the depths of the other nodes' queues among the traffic.
    let depths = stats::depths(&(stats::sum(&call.broker().queues(&vhost.name)) + vhost.traffic));
    merged(merged(facts, depths), definition(call.broker(), vhost))
}
