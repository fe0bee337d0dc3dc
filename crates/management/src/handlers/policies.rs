//! Policies and operator policies.

use std::sync::Arc;

use ferrymq_api::{Listing, PolicyInfo, PolicyRule};
use ferrymq_catalog::Catalog;
use ferrymq_queue::{ApplyTo, Policy, PolicyKind};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::answer::{Answer, Error, deleted, found, stored};
use crate::call::ApiCall;
use crate::json::{Fields, from_table, lenient};
use crate::listing::{Item, Listed, list};
use crate::names::checked_name;

// The handlers' parameter, which cannot be a `PolicyKind`.
pub(crate) const ORDINARY: bool = false;
pub(crate) const OPERATOR: bool = true;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Rule {
    /// A regular expression for names.
    pattern: String,
    pub definition: Fields,
    #[serde(default, deserialize_with = "lenient")]
    priority: i64,
    #[serde(rename = "apply-to")]
    apply_to: Option<String>,
}

impl Rule {
    pub(crate) fn to_policy(&self, kind: PolicyKind, name: &str) -> Result<Policy, Error> {
        let apply_to = self.apply_to.as_deref().map_or(Ok(ApplyTo::All), ApplyTo::from_name)?;
        let name = checked_name("a policy's name", name)?;
        let definition = self.definition.0.as_table();
        Ok(Policy::new(kind, name, &self.pattern, apply_to, self.priority, definition)?)
    }
}

const fn kind(is_operator: bool) -> PolicyKind {
    if is_operator { PolicyKind::Operator } else { PolicyKind::Ordinary }
}

pub(crate) async fn all<const KIND: bool>(call: &ApiCall) -> Answer<Listing<PolicyInfo>> {
    list(call, |call| of_kind(call, kind(KIND))).await
}

pub(crate) async fn one<const KIND: bool>(call: &ApiCall) -> Answer<PolicyInfo> {
    let policies = of_kind(call, kind(KIND))?;
    let policy = policies.iter().find(|(_, it)| *it.name == *call.part("name"));
    found(policy.map(|it| it.describe(call)))
}

pub(crate) async fn put<const KIND: bool>(call: &ApiCall) -> Answer {
    let mut gateway = call.elevated_gateway()?;
    let policy = call.json::<Rule>().await?.to_policy(kind(KIND), call.part("name"))?;
    stored(gateway.topology(|topology| topology.set_policy(policy)).await?)
}

pub(crate) async fn delete<const KIND: bool>(call: &ApiCall) -> Answer {
    let mut gateway = call.elevated_gateway()?;
    deleted(
        gateway.topology(|topology| topology.clear_policy(kind(KIND), call.part("name"))).await?,
    )
}

type VhostPolicy = (Arc<str>, Arc<Policy>);

pub(crate) fn of_kind(call: &ApiCall, kind: PolicyKind) -> Result<Vec<VhostPolicy>, Error> {
    let mut policies = call.across(Catalog::policies)?;
    policies.retain(|(_, policy)| policy.kind == kind);
    Ok(policies)
}

pub(crate) fn rule(policy: &Policy) -> PolicyRule {
    PolicyRule {
        pattern: policy.pattern().to_owned(),
        definition: from_table(policy.definition.as_table()),
        priority: policy.priority,
        apply_to: policy.apply_to.name(),
    }
}

impl Listed for VhostPolicy {
    fn name(&self) -> String {
        self.1.name.to_string()
    }
}

impl Item for VhostPolicy {
    type Info = PolicyInfo;

    fn describe(&self, _: &ApiCall) -> PolicyInfo {
        let (vhost, policy) = self;
        PolicyInfo { vhost: Some(vhost.clone()), name: policy.name.clone(), rule: rule(policy) }
    }
}
