//! An import adds and replaces, and never deletes, so it can be repeated. A dry run comes first, so a
//! file with a fault changes nothing. What only RabbitMQ has is left out with a warning.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_access::Principal;
use ferrymq_api::ImportReport;
use ferrymq_broker::{Administration, Broker, Gateway, Settings, Topology};
use ferrymq_catalog::{DestinationName, User};
use ferrymq_links::{NewParameter, Parameters};
use ferrymq_queue::PolicyKind;
use hyper::StatusCode;
use serde::Deserialize;
use serde_json::Value;
use tokio::task::coop::consume_budget;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use super::format::{Bound, Component, Definitions, DestinationType, Granted, Named};
use super::outcome::{Outcome, Stored};
use super::release::Release;
use super::scratch::ScratchBroker;
use super::tags;
use crate::answer::{Answer, Error, Typed, document, done};
use crate::call::{ApiCall, PROTOCOL};
use crate::handlers::exchanges::Exchange;
use crate::handlers::limits::{Limited, change_vhost};
use crate::handlers::parameters::{OPERATOR_POLICY, VHOST_LIMITS};
use crate::handlers::policies::Rule;
use crate::handlers::queues::Queue;
use crate::handlers::users::Account;
use crate::json::Fields;

/// So many of the definitions that are added are named.
const MAX_NAMED: usize = 100;
/// The names that the broker makes, and that nobody can declare.
const RESERVED: &str = "amq.";
const MQTT_SESSION: &str = "mqtt-subscription-";
/// Each broker keeps these global parameters for itself.
const OWN_PARAMETERS: [&str; 2] = ["internal_cluster_id", "imported_definition_hash_value"];
/// Policy keys for mirroring start so.
const FOREIGN_KEYS: [&str; 2] = ["ha-", "queue-master-"];

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    File,
    /// A broker that still runs, and whose clients have yet to move here.
    Migration,
    /// The same, for a dry run in which each fault is a warning.
    MigrationCheck,
}

struct Import<'a> {
    broker: &'a Arc<Broker>,
    admin: Administration<'a>,
    caller: Principal,
    /// The caller, with every right.
    principal: Principal,
    /// If set, everything goes there, and what belongs to no virtual host is passed over.
    vhost: Option<&'a str>,
    origin: Origin,
    release: Option<Release>,
    gateways: HashMap<String, Gateway>,
    report: ImportReport,
}

pub(crate) async fn import(call: &ApiCall) -> Answer<ImportReport> {
    import_from(Origin::File, call).await
}

pub(crate) async fn migrate(call: &ApiCall) -> Answer<ImportReport> {
    let is_check = call.flag("every_fault") && call.safeguard("dry_run");
    import_from(if is_check { Origin::MigrationCheck } else { Origin::Migration }, call).await
}

async fn import_from(origin: Origin, call: &ApiCall) -> Answer<ImportReport> {
    let vhost = call.part_if_any("vhost").map(|_| call.vhost()).transpose()?;
    let import = Import::new(call.broker(), &call.principal, vhost, origin)?;
    if call.safeguard("dry_run") {
        return document(import.dry_run(call.body.clone()).await?);
    }
    let report = import.check_and_apply(call.body.clone()).await?;
    for warning in &report.warnings {
        tracing::warn!(?warning, "while importing definitions");
    }
    if report.warnings.is_empty() && !call.flag("report") {
        return Ok(Typed::new(done()?.response));
    }
    document(report)
}

/// The import is durable after the broker's next [sync](Broker::sync).
pub async fn import_definitions(
    broker: &Arc<Broker>,
    json: Vec<u8>,
) -> Result<ImportReport, String> {
    let import = async {
        let import = Import::new(broker, &Principal::operator(), None, Origin::File)?;
        import.check_and_apply(json.into()).await
    };
    import.await.map_err(|error| error.reason)
}

/// A broker with these settings and a new data folder, which stores nothing.
pub fn broker_for_dry_run(settings: Settings) -> Result<Arc<Broker>, String> {
    Ok(ScratchBroker::new(settings).map_err(|error| error.reason)?.broker)
}

impl<'a> Import<'a> {
    fn new(
        broker: &'a Arc<Broker>,
        caller: &Principal,
        vhost: Option<&'a str>,
        origin: Origin,
    ) -> Result<Self, Error> {
        Ok(Self {
            broker,
            admin: broker.administer(caller)?,
            caller: caller.clone(),
            principal: broker.catalog.elevate(caller).unwrap_or_else(|| caller.clone()),
            vhost,
            origin,
            release: None,
            gateways: HashMap::new(),
            report: ImportReport::default(),
        })
    }

    async fn check_and_apply(self, json: Bytes) -> Result<ImportReport, Error> {
        self.dry_run(json.clone()).await?;
        let all = Definitions::read(json, self.broker.limits().nesting).await?;
        self.apply(all).await
    }

    /// What the import would do.
    async fn dry_run(&self, json: Bytes) -> Result<ImportReport, Error> {
        let all = Definitions::read(json, self.broker.limits().nesting).await?;
        let try_out = async {
            let scratch = ScratchBroker::like(self.broker, &all, self.vhost).await?;
            Import::new(&scratch.broker, &self.caller, self.vhost, self.origin)?.apply(all).await
        };
        // The log must not tell of changes that were only tried.
        try_out.with_subscriber(NoSubscriber::new()).await.map_err(|error| {
            Error::bad_request(format_args!("{}; nothing has been imported", error.reason))
        })
    }

    async fn apply(mut self, mut all: Definitions) -> Result<ImportReport, Error> {
        self.release = all.release();
        if self.vhost.is_none() {
            self.accounts(&mut all).await?;
        }
        // Policies go first, since each has to be tried on every queue that is there.
        for Named { name, vhost, it } in all.policies.into_iter().flatten() {
            let what = format!("policy '{name}'{}", self.in_vhost(&vhost));
            let outcome = self.policy(PolicyKind::Ordinary, &name, vhost, it).await;
            self.note("policies", what, outcome).await?;
        }
        for parameter in all.parameters.into_iter().flatten() {
            let what = match parameter.it.component.as_str() {
                OPERATOR_POLICY => format!("operator policy '{}'", parameter.name),
                VHOST_LIMITS => "the limits".to_owned(),
                _ => format!("parameter '{}'", parameter.name),
            };
            let what = what + &self.in_vhost(&parameter.vhost);
            let outcome = self.parameter(parameter).await;
            self.note("parameters", what, outcome).await?;
        }
        for exchange in all.exchanges.into_iter().flatten() {
            let what = format!("exchange '{}'{}", exchange.name, self.in_vhost(&exchange.vhost));
            let outcome = self.exchange(exchange).await;
            self.note("exchanges", what, outcome).await?;
        }
        for queue in all.queues.into_iter().flatten() {
            let what = format!("queue '{}'{}", queue.name, self.in_vhost(&queue.vhost));
            let outcome = self.queue(queue).await;
            self.note("queues", what, outcome).await?;
        }
        for it in all.bindings.iter().flatten() {
            let place = self.in_vhost(&it.vhost);
            let what = format!("the binding from '{}' to '{}'{place}", it.source, it.destination);
            let outcome = self.binding(it).await;
            self.note("bindings", what, outcome).await?;
        }
        Ok(self.report)
    }

    /// Accounts for one definition of `list`, which an error or the report names as `what`. A long
    /// import lets other tasks run here.
    async fn note(
        &mut self,
        list: &str,
        what: String,
        outcome: Result<Outcome, Error>,
    ) -> Result<(), Error> {
        match outcome.map_err(|it| format!("{what}: {}", it.reason)) {
            Err(fault) if self.origin == Origin::MigrationCheck => self.report.warnings.push(fault),
            Err(fault) => return Err(Error::bad_request(fault)),
            Ok(Outcome::Added) => {
                *self.report.added.entry(list.to_owned()).or_default() += 1;
                if self.report.first_added.len() < MAX_NAMED {
                    self.report.first_added.push(what);
                }
            }
            Ok(Outcome::Replaced) => self.report.replaced.push(what),
            Ok(Outcome::Unchanged) => {}
        }
        consume_budget().await;
        Ok(())
    }

    async fn accounts(&mut self, all: &mut Definitions) -> Result<(), Error> {
        let mut users = all.users.take().unwrap_or_default();
        // A file may hand the tag on, and there has to be an administrator at each step. Entries of
        // one name stay in their order.
        let administrators: HashSet<_> = users
            .iter()
            .filter(|it| it.it.has_administrator_tag())
            .map(|it| it.name.clone())
            .collect();
        users.sort_by_key(|it| !administrators.contains(&it.name));
        for Named { name, it, .. } in users {
            let before = self.broker.catalog.user(&name);
            let outcome = self.user(&name, it, before.as_ref()).await;
            let before = before.as_ref().map(|it| &*it.tags);
            let after = self.broker.catalog.user(&name).unwrap_or_default().tags;
            self.report.warnings.extend(tags::slips(&name, before.unwrap_or_default(), &after));
            let what = format!("user '{name}'{}", tags::change(before, &after));
            self.note("users", what, outcome).await?;
        }
        let stored = self.stored();
        for Named { name, it, .. } in all.vhosts.take().into_iter().flatten() {
            let store = it.metadata.unwrap_or_default().or(it.rest).store(&self.admin, &name);
            let outcome = Outcome::of(|| stored.vhost(&name), store).await;
            self.note("vhosts", format!("vhost '{name}'"), outcome).await?;
        }
        // The narrower kind goes first, so that nobody has the wider without it for a moment.
        for Granted { user, vhost, it } in all.topic_permissions.iter().flatten() {
            let read = || stored.topic_permissions(vhost, user, &it.exchange);
            let outcome = Outcome::of(read, it.store(&self.admin, vhost, user)).await;
            let what = format!("the topic permissions of '{user}' in '{vhost}'");
            self.note("topic_permissions", what, outcome).await?;
        }
        for Granted { user, vhost, it } in all.permissions.iter().flatten() {
            let read = || stored.permissions(vhost, user);
            let outcome = Outcome::of(read, it.store(&self.admin, vhost, user)).await;
            let what = format!("the permissions of '{user}' in '{vhost}'");
            self.note("permissions", what, outcome).await?;
        }
        for Named { name, it, .. } in all.global_parameters.iter().flatten() {
            if !OWN_PARAMETERS.contains(&name.as_str()) {
                let read = || stored.global_parameter(name);
                let outcome = Outcome::of(read, it.store(&self.admin, name)).await;
                self.note("global_parameters", format!("global parameter '{name}'"), outcome)
                    .await?;
            }
        }
        Ok(())
    }

    async fn user(
        &mut self,
        name: &str,
        mut it: Account,
        before: Option<&User>,
    ) -> Result<Outcome, Error> {
        if let Some(algorithm) = self.release.and_then(Release::implied_hash_algorithm) {
            it.assume_algorithm(algorithm);
        }
        if let Some(cause) = it.take_unusable_hash(self.broker) {
            self.report.warnings.push(format!("user '{name}' has no password, since {cause}"));
        }
        let changes_password = match before {
            Some(user) => it.changes_password(user.password.clone()).await?,
            None => false,
        };
        it.store(self.broker, &self.admin, name).await?;
        if changes_password {
            self.report.changed_passwords.push(name.to_owned());
            return Ok(Outcome::Replaced);
        }
        // The same password gets another hash each time, so the hashes are not compared.
        let rest = |it: &User| (it.password.algorithm(), it.tags.clone(), it.describe_limits());
        Ok(Outcome::between(before.map(rest), self.broker.catalog.user(name).as_ref().map(rest)))
    }

    async fn policy(
        &mut self,
        kind: PolicyKind,
        name: &str,
        vhost: Option<String>,
        mut rule: Rule,
    ) -> Result<Outcome, Error> {
        let is_foreign = |key: &[u8]| FOREIGN_KEYS.iter().any(|it| key.starts_with(it.as_bytes()));
        let definition = rule.definition.0.as_table();
        for (key, _) in definition.iter().filter(|(key, _)| is_foreign(key)) {
            let key = String::from_utf8_lossy(key);
            self.report.warnings.push(format!(
                "policy '{name}': {key} is left out, as FerryMQ has nothing like it"
            ));
        }
        // Even an empty policy keeps those of lower priority off its queues.
        rule.definition = Fields(definition.filter(|key| !is_foreign(key)));
        let policy = rule.to_policy(kind, name)?;
        let (stored, vhost) = (self.stored(), self.place(vhost)?);
        let store = self.edit(Some(vhost.clone()), |topology| Ok(topology.set_policy(policy)?));
        Outcome::of(|| stored.policy(&vhost, kind, name), store).await
    }

    async fn parameter(
        &mut self,
        Named { name, vhost, it }: Named<Component>,
    ) -> Result<Outcome, Error> {
        match it.component.as_str() {
            OPERATOR_POLICY => {
                let rule = Rule::deserialize(it.value).map_err(Error::bad_request)?;
                self.policy(PolicyKind::Operator, &name, vhost, rule).await
            }
            VHOST_LIMITS => {
                let limits = Fields::deserialize(it.value).map_err(Error::bad_request)?;
                let (stored, vhost) = (self.stored(), self.place(vhost)?);
                let store =
                    change_vhost(&self.admin, &vhost, |it| it.replace_limits(limits.0.as_table()));
                Outcome::of(|| stored.limits(&vhost), store).await
            }
            other if let Some(component) = ferrymq_links::Component::from_name(other) => {
                self.link_parameter(component, &name, vhost, &it.value).await
            }
            other => {
                self.report
                    .warnings
                    .push(format!("parameter '{name}' is left out, as FerryMQ has no {other}"));
                Ok(Outcome::Unchanged)
            }
        }
    }

    /// Until a migration ends, its links still run on the other broker.
    async fn link_parameter(
        &mut self,
        component: ferrymq_links::Component,
        name: &str,
        vhost: Option<String>,
        value: &Value,
    ) -> Result<Outcome, Error> {
        let (stored, vhost) = (self.stored(), &self.place(vhost)?);
        let parameters = Parameters { broker: self.broker, user: &self.principal, vhost };
        let is_paused = self.origin != Origin::File;
        let store =
            async { Ok(parameters.set(NewParameter { component, name, value, is_paused }).await?) };
        match Outcome::of(|| stored.link_parameter(vhost, component.name(), name), store).await {
            // It may ask for what only RabbitMQ has, such as AMQP 1.0.
            Err(error) if error.status == StatusCode::BAD_REQUEST => {
                let (component, cause) = (component.name(), error.reason);
                self.report.warnings.push(format!("{component} '{name}' is left out: {cause}"));
                Ok(Outcome::Unchanged)
            }
            outcome => outcome,
        }
    }

    async fn exchange(
        &mut self,
        Named { name, vhost, it }: Named<Exchange>,
    ) -> Result<Outcome, Error> {
        if name.is_empty() || name.starts_with(RESERVED) {
            return Ok(Outcome::Unchanged);
        }
        let spec = it.into_spec(&name)?;
        self.declare(
            vhost,
            |it| it.view().check_exchange(&name).is_ok(),
            |it| Ok(it.declare_exchange(&name, spec)?),
        )
        .await
    }

    async fn queue(
        &mut self,
        Named { name, vhost, mut it }: Named<Queue>,
    ) -> Result<Outcome, Error> {
        if name.starts_with(RESERVED) {
            return Ok(Outcome::Unchanged);
        }
        let is_migrated = self.origin != Origin::File;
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
        is_there: impl FnOnce(&Topology) -> bool + Clone,
        declare: impl FnOnce(&mut Topology) -> Result<(), Error> + Clone,
    ) -> Result<Outcome, Error> {
        match self.edit(vhost, |topology| Ok((is_there(topology), declare(topology)))).await? {
            (true, Err(error)) => {
                self.report.warnings.push(format!("left as it is: {}", error.reason));
                Ok(Outcome::Unchanged)
            }
            (true, Ok(())) => Ok(Outcome::Unchanged),
            (false, declared) => declared.map(|()| Outcome::Added),
        }
    }

    async fn binding(
        &mut self,
        Bound { vhost, source, destination, destination_type, it }: &Bound,
    ) -> Result<Outcome, Error> {
        let destination = match destination_type {
            DestinationType::Queue if source.is_empty() => {
                return Ok(Outcome::Unchanged);
            }
            DestinationType::Queue => DestinationName::Queue(destination),
            DestinationType::Exchange => DestinationName::Exchange(destination),
        };
        let outcome = self
            .edit(vhost.clone(), |topology| {
                // Another broker has named that queue, and no import can declare it.
                if matches!(destination, DestinationName::Queue(it) if it.starts_with(RESERVED) && !topology.has_queue(it)) {
                    return Ok(Some(Outcome::Unchanged));
                }
                let is_foreign = source.starts_with("amq.rabbitmq.")
                    && topology.view().check_exchange(source).is_err();
                if is_foreign {
                    return Ok(None);
                }
                let spec = it.spec(source, destination)?;
                let was_there = topology.view().has_binding(spec);
                topology.bind(spec)?;
                Ok(Some(if was_there { Outcome::Unchanged } else { Outcome::Added }))
            })
            .await?;
        if outcome.is_none() {
            self.report.warnings.push(format!("a binding is left out, as FerryMQ has no {source}"));
        }
        Ok(outcome.unwrap_or(Outcome::Unchanged))
    }

    fn stored(&self) -> Stored<'a> {
        Stored(self.broker)
    }

    /// Words to follow a definition's name.
    fn in_vhost(&self, named: &Option<String>) -> String {
        self.vhost.or(named.as_deref()).map(|it| format!(" in '{it}'")).unwrap_or_default()
    }

    fn place(&self, named: Option<String>) -> Result<String, Error> {
        let unnamed =
            || Error::bad_request("it names no vhost; import such a file into one virtual host");
        self.vhost.map(str::to_owned).or(named).ok_or_else(unnamed)
    }

    async fn edit<T>(
        &mut self,
        vhost: Option<String>,
        change: impl FnOnce(&mut Topology) -> Result<T, Error> + Clone,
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
