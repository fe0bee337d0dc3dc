//! Exchanges.

use std::sync::Arc;

use ferrymq_api::{self as api, ExchangeDefinition, ExchangeStats, Listing};
use ferrymq_catalog::{Catalog, ExchangeInfo, ExchangeKind, ExchangeSpec};
use ferrymq_queue::Stat;
use ferrymq_replication::remote_stats;
use schemars::JsonSchema;
use serde::Deserialize;

use super::stats::rate;
use crate::answer::{Answer, Error, deleted, stored};
use crate::call::ApiCall;
use crate::json::{Fields, from_table, lenient};
use crate::listing::{Item, Listed, list_of, narrowed};
use crate::names::checked_name;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Exchange {
    /// By default, `direct`.
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    durable: bool,
    #[serde(default, deserialize_with = "lenient")]
    auto_delete: bool,
    #[serde(default, deserialize_with = "lenient")]
    internal: bool,
    #[serde(default)]
    #[schemars(with = "Option<Fields>")]
    arguments: Fields,
}

impl Exchange {
    pub(crate) fn into_spec(self, name: &str) -> Result<ExchangeSpec, Error> {
        checked_name("an exchange's name", name)?;
        let Self { kind, durable, auto_delete, internal, arguments: Fields(arguments) } = self;
        Ok(ExchangeSpec {
            kind: kind.as_deref().map_or(Ok(ExchangeKind::Direct), ExchangeKind::from_name)?,
            durable,
            auto_delete,
            internal,
            arguments,
        })
    }
}

pub(crate) async fn all(call: &ApiCall) -> Answer<Listing<api::ExchangeInfo>> {
    let mut exchanges = call.on_blocking_pool(|call| call.across(Catalog::exchanges)).await?;
    remote_stats::exchanges(call.broker(), &mut exchanges).await;
    list_of(call, exchanges).await
}

pub(crate) async fn one(call: &ApiCall) -> Answer<api::ExchangeInfo> {
    let mut found = call.across(|catalog, vhost| catalog.exchange(vhost, call.exchange("name")))?;
    remote_stats::exchanges(call.broker(), &mut found).await;
    narrowed(call, found.first().ok_or_else(Error::not_found)?.describe(call))
}

pub(crate) async fn put(call: &ApiCall) -> Answer {
    let mut gateway = call.gateway()?;
    let name = call.exchange("name");
    let spec = call.json::<Exchange>().await?.into_spec(name)?;
    stored(gateway.declare_exchange(name, spec).await?)
}

pub(crate) async fn delete(call: &ApiCall) -> Answer {
    let name = call.exchange("name");
    call.gateway()?
        .topology(|topology| {
            let was_there = topology.view().check_exchange(name).is_ok();
            topology.delete_exchange(name, call.safeguard("if-unused"))?;
            deleted(was_there)
        })
        .await
}

pub(crate) fn definition(vhost: &Arc<str>, exchange: &ExchangeInfo) -> ExchangeDefinition {
    let ExchangeInfo { name, spec, .. } = exchange;
    ExchangeDefinition {
        name: name.clone(),
        vhost: Some(vhost.clone()),
        kind: spec.kind.name(),
        durable: spec.durable,
        auto_delete: spec.auto_delete,
        internal: spec.internal,
        arguments: from_table(spec.arguments.as_table()),
    }
}

/// An exchange with its virtual host.
impl Listed for (Arc<str>, ExchangeInfo) {
    fn name(&self) -> String {
        self.1.name.to_string()
    }
}

impl Item for (Arc<str>, ExchangeInfo) {
    type Info = api::ExchangeInfo;

    fn describe(&self, _: &ApiCall) -> api::ExchangeInfo {
        let (vhost, exchange) = self;
        api::ExchangeInfo {
            definition: definition(vhost, exchange),
            policy: exchange.policy.as_ref().map(|policy| policy.name.clone()),
            message_stats: ExchangeStats {
                publish_in: exchange.stats[Stat::Published].value,
                publish_in_details: rate(exchange.stats[Stat::Published]),
                publish_out: exchange.stats[Stat::Routed].value,
                publish_out_details: rate(exchange.stats[Stat::Routed]),
            },
        }
    }
}
