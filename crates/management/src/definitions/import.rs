//! An import adds and replaces, and never deletes, so it can be repeated. It stops at the first
//! thing that is wrong, and names it. What only RabbitMQ has is left out with a warning.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_access::Principal;
use ferrymq_api::ImportWarnings;
use ferrymq_broker::{Administration, Broker, Gateway, Topology};
use ferrymq_catalog::DestinationName;
use ferrymq_queue::PolicyKind;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tokio::task::coop::consume_budget;

use super::release::Release;
use crate::answer::{Answer, Error, Typed, document, done};
use crate::call::{ApiCall, PROTOCOL};
use crate::handlers::bindings::Binding;
use crate::handlers::exchanges::Exchange;
use crate::handlers::limits::{Limited, change_vhost};
use crate::handlers::parameters::{OPERATOR_POLICY, Parameter, VHOST_LIMITS};
use crate::handlers::permissions::{Rights, TopicRights};
use crate::handlers::policies::Rule;
use crate::handlers::queues::Queue;
use crate::handlers::users::Account;
use crate::handlers::vhosts::Metadata;
use crate::json::{self, Fields};

/// The names that the broker makes, and that nobody can declare.
const RESERVED: &str = "amq.";
const MQTT_SESSION: &str = "mqtt-subscription-";
/// Each broker keeps these global parameters for itself.
const OWN_PARAMETERS: [&str; 2] = ["internal_cluster_id", "imported_definition_hash_value"];
/// Policy keys for mirroring and federation start so.
const FOREIGN_KEYS: [&str; 3] = ["ha-", "federation-", "queue-master-"];

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Definitions {
    /// The release of RabbitMQ that exported them.
    rabbitmq_version: Option<Value>,
    /// An older name for the same.
    rabbit_version: Option<Value>,
    users: Option<Vec<Named<Account>>>,
    vhosts: Option<Vec<Named<Vhost>>>,
    permissions: Option<Vec<Granted<Rights>>>,
    topic_permissions: Option<Vec<Granted<TopicRights>>>,
    global_parameters: Option<Vec<Named<Parameter>>>,
    parameters: Option<Vec<Named<Component>>>,
    policies: Option<Vec<Named<Rule>>>,
    exchanges: Option<Vec<Named<Exchange>>>,
    queues: Option<Vec<Named<Queue>>>,
    bindings: Option<Vec<Bound>>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Named{T}")]
struct Named<T> {
    name: String,
    vhost: Option<String>,
    #[serde(flatten)]
    it: T,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Granted{T}")]
struct Granted<T> {
    user: String,
    vhost: String,
    #[serde(flatten)]
    it: T,
}

#[derive(Deserialize, JsonSchema)]
struct Vhost {
    metadata: Option<VhostFields>,
    #[serde(flatten)]
    rest: VhostFields,
}

#[derive(Default, Deserialize, JsonSchema)]
struct VhostFields {
    protected_from_deletion: Option<bool>,
    #[serde(flatten)]
    kept: Metadata,
}

#[derive(Deserialize, JsonSchema)]
struct Component {
    component: String,
    value: Value,
}

#[derive(Deserialize, JsonSchema)]
struct Bound {
    vhost: Option<String>,
    source: String,
    destination: String,
    destination_type: DestinationType,
    #[serde(flatten)]
    it: Binding,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum DestinationType {
    Queue,
    Exchange,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    File,
    /// A broker that still runs, and whose clients have yet to move here.
    Migration,
}

struct Import<'a> {
    broker: &'a Arc<Broker>,
    admin: Administration<'a>,
    principal: Principal,
    /// If set, everything goes there, and what belongs to no virtual host is passed over.
    vhost: Option<&'a str>,
    origin: Origin,
    release: Option<Release>,
    gateways: HashMap<String, Gateway>,
    warnings: Vec<String>,
}

pub(crate) async fn import(call: &ApiCall) -> Answer<ImportWarnings> {
    import_from(Origin::File, call).await
}

pub(crate) async fn migrate(call: &ApiCall) -> Answer<ImportWarnings> {
    import_from(Origin::Migration, call).await
}

async fn import_from(origin: Origin, call: &ApiCall) -> Answer<ImportWarnings> {
    let vhost = call.part_if_any("vhost").map(|_| call.vhost()).transpose()?;
    let json = call.body.clone();
    let warnings = Import::run(call.broker(), &call.principal, vhost, origin, json).await?;
    if warnings.is_empty() {
        return Ok(Typed::new(done()?.response));
    }
    for warning in &warnings {
        tracing::warn!(?warning, "while importing definitions");
    }
    document(ImportWarnings { warnings })
}

/// Returns the warnings. The import is durable after the broker's next [sync](Broker::sync).
pub async fn import_definitions(
    broker: &Arc<Broker>,
    json: Vec<u8>,
) -> Result<Vec<String>, String> {
    Import::run(broker, &Principal::operator(), None, Origin::File, json.into())
        .await
        .map_err(|error| error.reason)
}

/// Imports one definition, which an error names as `what`. A long import lets other tasks run.
async fn step<T>(what: String, work: impl Future<Output = Result<T, Error>>) -> Result<(), Error> {
    consume_budget().await;
    match work.await {
        Ok(_) => Ok(()),
        Err(error) => Err(Error::bad_request(format_args!("{what}: {}", error.reason))),
    }
}

impl<'a> Import<'a> {
    async fn run(
        broker: &'a Arc<Broker>,
        caller: &Principal,
        vhost: Option<&'a str>,
        origin: Origin,
        json: Bytes,
    ) -> Result<Vec<String>, Error> {
        let admin = broker.administer(caller)?;
        let mut all: Definitions = json::parse(json, broker.limits().nesting).await?;
        let principal = broker.catalog.elevate(caller).unwrap_or_else(|| caller.clone());
        let version = all.rabbitmq_version.as_ref().or(all.rabbit_version.as_ref());
        let release = version.and_then(Value::as_str).and_then(Release::parse);
        let mut import = Self {
            broker,
            admin,
            principal,
            vhost,
            origin,
            release,
            gateways: HashMap::new(),
            warnings: Vec::new(),
        };
        if vhost.is_none() {
            import.accounts(&mut all).await?;
        }
        // Policies go first, since each has to be tried on every queue that is there.
        for Named { name, vhost, it } in all.policies.into_iter().flatten() {
            step(format!("policy '{name}'"), import.policy(PolicyKind::Ordinary, &name, vhost, it))
                .await?;
        }
        for parameter in all.parameters.into_iter().flatten() {
            step(format!("parameter '{}'", parameter.name), import.parameter(parameter)).await?;
        }
        for exchange in all.exchanges.into_iter().flatten() {
            step(format!("exchange '{}'", exchange.name), import.exchange(exchange)).await?;
        }
        for queue in all.queues.into_iter().flatten() {
            step(format!("queue '{}'", queue.name), import.queue(queue)).await?;
        }
        for it in all.bindings.iter().flatten() {
            step(
                format!("the binding from '{}' to '{}'", it.source, it.destination),
                import.binding(it),
            )
            .await?;
        }
        Ok(import.warnings)
    }

    async fn accounts(&mut self, all: &mut Definitions) -> Result<(), Error> {
        let admin = &self.admin;
        for Named { name, mut it, .. } in all.users.take().into_iter().flatten() {
            if let Some(algorithm) = self.release.and_then(Release::implied_hash_algorithm) {
                it.assume_algorithm(algorithm);
            }
            step(format!("user '{name}'"), it.store(self.broker, admin, &name)).await?;
        }
        for Named { name, it, .. } in all.vhosts.take().into_iter().flatten() {
            let inner = it.metadata.unwrap_or_default();
            let outer = it.rest;
            if inner.protected_from_deletion.or(outer.protected_from_deletion) == Some(true) {
                self.warnings.push(format!(
                    "vhost '{name}': protected_from_deletion is left out, so it can be deleted"
                ));
            }
            step(format!("vhost '{name}'"), inner.kept.or(outer.kept).store(admin, &name)).await?;
        }
        // The narrower kind goes first, so that nobody has the wider without it for a moment.
        for Granted { user, vhost, it } in all.topic_permissions.iter().flatten() {
            step(
                format!("the topic permissions of '{user}' in '{vhost}'"),
                it.store(admin, vhost, user),
            )
            .await?;
        }
        for Granted { user, vhost, it } in all.permissions.iter().flatten() {
            step(format!("the permissions of '{user}' in '{vhost}'"), it.store(admin, vhost, user))
                .await?;
        }
        for Named { name, it, .. } in all.global_parameters.iter().flatten() {
            if !OWN_PARAMETERS.contains(&name.as_str()) {
                step(format!("global parameter '{name}'"), it.store(admin, name)).await?;
            }
        }
        Ok(())
    }

    async fn policy(
        &mut self,
        kind: PolicyKind,
        name: &str,
        vhost: Option<String>,
        mut rule: Rule,
    ) -> Result<(), Error> {
        let is_foreign = |key: &[u8]| FOREIGN_KEYS.iter().any(|it| key.starts_with(it.as_bytes()));
        let definition = rule.definition.0.as_table();
        for (key, _) in definition.iter().filter(|(key, _)| is_foreign(key)) {
            let key = String::from_utf8_lossy(key);
            self.warnings.push(format!(
                "policy '{name}': {key} is left out, as FerryMQ has nothing like it"
            ));
        }
        // Even an empty policy keeps those of lower priority off its queues.
        rule.definition = Fields(definition.filter(|key| !is_foreign(key)));
        let policy = rule.to_policy(kind, name)?;
        self.edit(vhost, |topology| Ok(topology.set_policy(policy).map(drop)?)).await
    }

    async fn parameter(
        &mut self,
        Named { name, vhost, it }: Named<Component>,
    ) -> Result<(), Error> {
        match it.component.as_str() {
            OPERATOR_POLICY => {
                let rule = Rule::deserialize(it.value).map_err(Error::bad_request)?;
                self.policy(PolicyKind::Operator, &name, vhost, rule).await
            }
            VHOST_LIMITS => {
                let limits = Fields::deserialize(it.value).map_err(Error::bad_request)?;
                change_vhost(&self.admin, &self.place(vhost)?, |spec| {
                    spec.replace_limits(limits.0.as_table())
                })
                .await
            }
            other => {
                self.warnings
                    .push(format!("parameter '{name}' is left out, as FerryMQ has no {other}"));
                Ok(())
            }
        }
    }

    async fn exchange(&mut self, Named { name, vhost, it }: Named<Exchange>) -> Result<(), Error> {
        if name.is_empty() || name.starts_with(RESERVED) {
            return Ok(());
        }
        let spec = it.into_spec(&name)?;
        self.declare(
            vhost,
            |it| it.view().check_exchange(&name).is_ok(),
            |it| Ok(it.declare_exchange(&name, spec)?),
        )
        .await
    }

    async fn queue(&mut self, Named { name, vhost, mut it }: Named<Queue>) -> Result<(), Error> {
        if name.starts_with(RESERVED) {
            return Ok(());
        }
        let is_migrated = self.origin == Origin::Migration;
        it.assume_durable();
        if is_migrated || self.release.is_some_and(Release::exports_classic_queues_untyped) {
            it.assume_classic();
        }
        // RabbitMQ gives it `x-expires`, and then the session could not declare it to subscribe.
        let is_of_session =
            name.starts_with(MQTT_SESSION) && ["qos0", "qos1"].iter().any(|it| name.ends_with(it));
        let it = if is_of_session { it.into_plain_classic() } else { it };
        self.declare(
            vhost,
            |topology| topology.has_queue(&name),
            |topology| {
                let declared = it.declare(topology, &name);
                // In the same edit, so that even the shortest `x-expires` cannot come first.
                if is_migrated && topology.has_queue(&name) {
                    topology.hold_expiry(&name)?;
                }
                declared
            },
        )
        .await
    }

    /// A queue or an exchange that is there with other settings stays as it is.
    async fn declare(
        &mut self,
        vhost: Option<String>,
        is_there: impl FnOnce(&Topology) -> bool,
        declare: impl FnOnce(&mut Topology) -> Result<(), Error>,
    ) -> Result<(), Error> {
        match self.edit(vhost, |topology| Ok((is_there(topology), declare(topology)))).await? {
            (true, Err(error)) => {
                self.warnings.push(format!("left as it is: {}", error.reason));
                Ok(())
            }
            (_, outcome) => outcome,
        }
    }

    async fn binding(
        &mut self,
        Bound { vhost, source, destination, destination_type, it }: &Bound,
    ) -> Result<(), Error> {
        let destination = match destination_type {
            DestinationType::Queue if source.is_empty() || destination.starts_with(RESERVED) => {
                return Ok(());
            }
            DestinationType::Queue => DestinationName::Queue(destination),
            DestinationType::Exchange => DestinationName::Exchange(destination),
        };
        let is_bound = self
            .edit(vhost.clone(), |topology| {
                let is_foreign = source.starts_with("amq.rabbitmq.")
                    && topology.view().check_exchange(source).is_err();
                if is_foreign {
                    Ok(false)
                } else {
                    topology.bind(it.spec(source, destination)?)?;
                    Ok(true)
                }
            })
            .await?;
        if !is_bound {
            self.warnings.push(format!("a binding is left out, as FerryMQ has no {source}"));
        }
        Ok(())
    }

    fn place(&self, named: Option<String>) -> Result<String, Error> {
        let unnamed =
            || Error::bad_request("it names no vhost; import such a file into one virtual host");
        self.vhost.map(str::to_owned).or(named).ok_or_else(unnamed)
    }

    async fn edit<T>(
        &mut self,
        vhost: Option<String>,
        change: impl FnOnce(&mut Topology) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let vhost = self.place(vhost)?;
        let gateway = match self.gateways.entry(vhost) {
            Entry::Occupied(gateway) => gateway.into_mut(),
            Entry::Vacant(place) => {
                let gateway = Gateway::for_request(
                    self.broker,
                    self.principal.clone(),
                    place.key(),
                    PROTOCOL,
                    Arc::default(),
                )?;
                place.insert(gateway)
            }
        };
        gateway.topology(change).await
    }
}
