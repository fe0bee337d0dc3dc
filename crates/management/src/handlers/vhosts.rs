//! Virtual hosts.

use ferrymq_access::Permissions;
use ferrymq_api::{self as api, Listing, VhostDefinition, VhostDescription, VhostMetadata};
use ferrymq_broker::{Administration, Broker};
use ferrymq_catalog::{Catalog, VhostInfo};
use ferrymq_message::{Refusal, RefusalKind};
use ferrymq_queue::QueueType;
use ferrymq_replication::remote_stats;
use hyper::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

use super::limits::change_vhost;
use super::{nodes, stats};
use crate::answer::{Answer, Error, deleted, done, stored};
use crate::call::ApiCall;
use crate::json::Tags;
use crate::listing::{Item, Listed, list_of, narrowed};

/// What is left out stays as it is.
#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct Metadata {
    description: Option<String>,
    tags: Option<Tags>,
    #[serde(alias = "defaultqueuetype")]
    default_queue_type: Option<String>,
    protected_from_deletion: Option<bool>,
}

impl Metadata {
    /// An export has some of it in two places, and "undefined" for a type that it does not know.
    pub(crate) fn or(self, other: Self) -> Self {
        let mut types = [self.default_queue_type, other.default_queue_type].into_iter().flatten();
        Self {
            description: self.description.or(other.description),
            tags: self.tags.or(other.tags),
            default_queue_type: types.find(|name| name != "undefined"),
            protected_from_deletion: self.protected_from_deletion.or(other.protected_from_deletion),
        }
    }

    /// Returns whether the virtual host was there before.
    pub(crate) async fn store(self, admin: &Administration<'_>, name: &str) -> Result<bool, Error> {
        let kind = self.default_queue_type.as_deref().map(|name| match name {
            "" | "undefined" => Ok(None),
            // RabbitMQ also takes, and then exports, the name of the type's Erlang module.
            _ => QueueType::ALL
                .into_iter()
                .find(|it| [it.name(), it.erlang_module()].contains(&name))
                .map(Some)
                .ok_or_else(|| {
                    Error::bad_request("default_queue_type must be classic, quorum or stream")
                }),
        });
        let kind = kind.transpose()?;
        Ok(admin
            .put_vhost(name, |current| {
                let mut spec = current.unwrap_or_default();
                spec.description = self.description.unwrap_or(spec.description);
                spec.tags = self.tags.map_or(spec.tags, Tags::into_list);
                spec.default_queue_type = kind.unwrap_or(spec.default_queue_type);
                spec.is_protected_from_deletion =
                    self.protected_from_deletion.unwrap_or(spec.is_protected_from_deletion);
                Ok(spec)
            })
            .await?)
    }
}

pub(crate) async fn all(call: &ApiCall) -> Answer<Listing<api::VhostInfo>> {
    list_of(call, with_remote_stats(call).await?).await
}

pub(crate) async fn one(call: &ApiCall) -> Answer<api::VhostInfo> {
    let vhost = with_remote_stats(call).await?.pop().ok_or_else(Error::not_found)?;
    call.on_blocking_pool(move |call| narrowed(call, vhost.describe(call))).await
}

async fn with_remote_stats(call: &ApiCall) -> Result<Vec<VhostInfo>, Error> {
    let mut vhosts: Vec<_> = call.across(Catalog::vhost)?.into_iter().map(|(_, it)| it).collect();
    // The console and most commands ask for that first, and should not wait for a frozen node.
    if call.option("columns") != Some("name") {
        remote_stats::vhosts(call.broker(), &mut vhosts).await;
    }
    Ok(vhosts)
}

/// As in RabbitMQ, whoever makes a virtual host gets all permissions in it.
pub(crate) async fn put(call: &ApiCall) -> Answer {
    let admin = call.administer()?;
    let name = call.part("vhost");
    let was_there = call.json::<Metadata>().await?.store(&admin, name).await?;
    if !was_there && call.principal.is_account() {
        admin
            .set_permissions(name, call.principal.name(), Some(Permissions::new([".*"; 3])?))
            .await?;
    }
    stored(was_there)
}

pub(crate) async fn delete(call: &ApiCall) -> Answer {
    match call.administer()?.delete_vhost(call.part("vhost")).await {
        Err(Refusal { kind: RefusalKind::PreconditionFailed, detail, .. }) => {
            Err(Error::new(StatusCode::PRECONDITION_FAILED, "precondition_failed", detail))
        }
        outcome => deleted(outcome?),
    }
}

pub(crate) async fn protect<const IS_PROTECTED: bool>(call: &ApiCall) -> Answer {
    change_vhost(&call.administer()?, call.vhost()?, |spec| {
        spec.is_protected_from_deletion = IS_PROTECTED;
        Ok(())
    })
    .await?;
    done()
}

pub(crate) fn definition(broker: &Broker, vhost: &VhostInfo) -> VhostDefinition {
    let VhostInfo { name, spec, .. } = vhost;
    let queue_type = spec.default_queue_type.unwrap_or(broker.settings.default_queue_type);
    let description = VhostDescription {
        description: spec.description.clone(),
        tags: spec.tags.clone(),
        default_queue_type: queue_type.name(),
    };
    let metadata = VhostMetadata {
        description: description.clone(),
        protected_from_deletion: spec.is_protected_from_deletion,
    };
    VhostDefinition { name: name.clone(), description, metadata }
}

impl Listed for VhostInfo {
    fn name(&self) -> String {
        self.name.to_string()
    }
}

impl Item for VhostInfo {
    type Info = api::VhostInfo;

    fn describe(&self, call: &ApiCall) -> api::VhostInfo {
        let states = nodes::known_nodes(call).into_iter();
        let states = states
            .map(|(name, is_running)| (name, if is_running { "running" } else { "nodedown" }));
        // `remote_stats` has put the depths of the other nodes' queues among the traffic.
        let stats = call.broker().catalog.queue_totals(&self.name).depths + self.traffic;
        api::VhostInfo {
            definition: definition(call.broker(), self),
            depths: stats::depths(&stats),
            protected_from_deletion: self.spec.is_protected_from_deletion,
            tracing: false,
            cluster_state: states.collect(),
            message_stats: stats::of_traffic(&self.traffic),
        }
    }
}
