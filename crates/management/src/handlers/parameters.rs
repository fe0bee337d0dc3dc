//! Global parameters, the cluster's name among them, and those of a virtual host: what links are made
//! from, and the view of limits and operator policies that RabbitMQ's exports have.

use ferrymq_api::{GlobalParameter, Listing, Name, VhostParameter, VhostParameterValue};
use ferrymq_broker::{Administration, Broker};
use ferrymq_links::{Component, NewParameter, Parameters};
use ferrymq_message::Table;
use ferrymq_queue::PolicyKind;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::limits::{self, Limited, change_vhost};
use super::policies::{self, OPERATOR, Rule};
use crate::answer::{Answer, Error, deleted, document, done, found, stored};
use crate::call::ApiCall;
use crate::json::{Fields, ValueBuf, from_value};
use crate::listing::{Item, Listed, list};

pub(crate) const VHOST_LIMITS: &str = "vhost-limits";
pub(crate) const OPERATOR_POLICY: &str = "operator_policy";

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Parameter {
    value: Value,
}

impl Parameter {
    /// Returns whether it had a value before.
    pub(crate) async fn store(
        &self,
        admin: &Administration<'_>,
        name: &str,
    ) -> Result<bool, Error> {
        let value = ValueBuf::new(&self.value)?;
        Ok(admin.set_parameter(name, Some(value.as_value())).await?)
    }
}

impl Listed for GlobalParameter {}

impl Item for GlobalParameter {
    type Info = Self;

    fn describe(&self, _: &ApiCall) -> Self {
        self.clone()
    }
}

impl Listed for VhostParameter {}

impl Item for VhostParameter {
    type Info = Self;

    fn describe(&self, _: &ApiCall) -> Self {
        self.clone()
    }
}

pub(crate) async fn all_global(call: &ApiCall) -> Answer<Listing<GlobalParameter>> {
    list(call, |call| Ok(globals(call.broker()))).await
}

pub(crate) async fn one_global(call: &ApiCall) -> Answer<GlobalParameter> {
    found(global(call.broker(), call.part("name")))
}

pub(crate) async fn put_global(call: &ApiCall) -> Answer {
    let parameter: Parameter = call.json().await?;
    stored(parameter.store(&call.administer()?, call.part("name")).await?)
}

pub(crate) async fn delete_global(call: &ApiCall) -> Answer {
    deleted(call.administer()?.set_parameter(call.part("name"), None).await?)
}

pub(crate) async fn cluster_name(call: &ApiCall) -> Answer<Name> {
    document(Name { name: call.broker().catalog.cluster_name() })
}

pub(crate) async fn set_cluster_name(call: &ApiCall) -> Answer {
    let Name { name } = call.json().await?;
    Parameter { value: name.into() }.store(&call.administer()?, "cluster_name").await?;
    done()
}

pub(crate) async fn all(call: &ApiCall) -> Answer<Listing<VhostParameter>> {
    list(call, addressed).await
}

pub(crate) async fn one(call: &ApiCall) -> Answer<VhostParameter> {
    found(addressed(call)?.pop())
}

pub(crate) async fn put(call: &ApiCall) -> Answer {
    let Parameter { value } = call.json().await?;
    if let Some(component) = Component::from_name(call.part("component")) {
        return set_link_parameter(call, component, &value).await;
    }
    let admin = call.administer()?;
    let was_there = !addressed(call)?.is_empty();
    match call.part("component") {
        VHOST_LIMITS => {
            let Fields(limits) = Fields::deserialize(value).map_err(Error::bad_request)?;
            change_vhost(&admin, call.vhost()?, |it| it.replace_limits(limits.as_table())).await?;
        }
        OPERATOR_POLICY => {
            let rule = Rule::deserialize(value).map_err(Error::bad_request)?;
            let policy = rule.to_policy(PolicyKind::Operator, call.part("name"))?;
            call.elevated_gateway()?.topology(|topology| topology.set_policy(policy)).await?;
        }
        other => {
            let of_links = Component::ALL.map(Component::name).join(", ");
            return Err(Error::bad_request(format_args!(
                "FerryMQ has no parameters of the component '{other}', but only of {of_links}, \
                 {VHOST_LIMITS} and {OPERATOR_POLICY}"
            )));
        }
    }
    stored(was_there)
}

pub(crate) async fn delete(call: &ApiCall) -> Answer {
    if let Some(component) = Component::from_name(call.part("component")) {
        return clear_link_parameter(call, component).await;
    }
    let admin = call.administer()?;
    if addressed(call)?.pop().ok_or_else(Error::not_found)?.component == OPERATOR_POLICY {
        return policies::delete::<OPERATOR>(call).await;
    }
    change_vhost(&admin, call.vhost()?, |it| it.replace_limits(Table::default())).await?;
    done()
}

pub(super) fn link_parameters<'a>(call: &'a ApiCall, vhost: &'a str) -> Parameters<'a> {
    Parameters { broker: call.broker(), user: &call.principal, vhost }
}

async fn set_link_parameter(call: &ApiCall, component: Component, value: &Value) -> Answer {
    let (vhost, name) = (call.vhost()?, call.part("name"));
    if component == Component::Bridge && call.state.links.has_bridge_of_file(vhost, name) {
        return Err(Error::bad_request(format_args!("mosquitto.conf has a bridge '{name}'")));
    }
    let new = NewParameter { component, name, value, is_paused: false };
    let was_there = link_parameters(call, vhost).set(new).await?;
    call.state.links.settled().await;
    stored(was_there)
}

pub(super) async fn clear_link_parameter(call: &ApiCall, component: Component) -> Answer {
    let was_there =
        link_parameters(call, call.vhost()?).clear(component, call.part("name")).await?;
    call.state.links.settled().await;
    deleted(was_there)
}

/// The parameters that the path covers.
fn addressed(call: &ApiCall) -> Result<Vec<VhostParameter>, Error> {
    let fits = |part, value: &str| call.part_if_any(part).is_none_or(|it| it == value);
    let mut parameters = of_vhosts(call)?;
    parameters.retain(|it| fits("component", it.component) && fits("name", &it.name));
    Ok(parameters)
}

pub(crate) fn globals(broker: &Broker) -> Vec<GlobalParameter> {
    broker.catalog.parameter_names().iter().filter_map(|name| global(broker, name)).collect()
}

pub(crate) fn of_vhosts(call: &ApiCall) -> Result<Vec<VhostParameter>, Error> {
    let limits = limits::vhost_limits(call)?.into_iter().map(|it| VhostParameter {
        vhost: Some(it.vhost),
        component: VHOST_LIMITS,
        name: "limits".into(),
        value: VhostParameterValue::Limits(it.limits.value),
    });
    let policies = policies::of_kind(call, PolicyKind::Operator)?.into_iter();
    let policies = policies.map(|(vhost, policy)| VhostParameter {
        vhost: Some(vhost),
        component: OPERATOR_POLICY,
        name: policy.name.clone(),
        value: VhostParameterValue::OperatorPolicy(policies::rule(&policy)),
    });
    let of_links = call.across(|_, vhost| link_parameters(call, vhost).all())?.into_iter();
    let of_links = of_links.map(|(vhost, it)| VhostParameter {
        vhost: Some(vhost),
        component: it.component.name(),
        name: it.name,
        value: VhostParameterValue::Link(it.value),
    });
    Ok(limits.chain(policies).chain(of_links).collect())
}

fn global(broker: &Broker, name: &str) -> Option<GlobalParameter> {
    let value = broker.catalog.parameter(name, |value| Some(from_value(value)))?;
    Some(GlobalParameter { name: name.to_owned(), value })
}
