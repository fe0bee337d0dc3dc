//! Exchanges.

use std::sync::Arc;

use ferrymq_api::{ExchangeDefinition, ExchangeInfo, ExchangeStats, Listing};
use ferrymq_broker::{Broker, ExchangeFacts, ExchangeKind, ExchangeSpec};
use ferrymq_net::nodes::census;
use schemars::JsonSchema;
use serde::Deserialize;

use super::stats::rate;
use crate::answer::{Answer, Error, deleted, stored};
use crate::call::Call;
use crate::json::{Fields, from_table, lenient};
use crate::listing::{Item, list_of, narrowed};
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

pub(crate) async fn all(call: &Call) -> Answer<Listing<ExchangeInfo>> {
    let mut exchanges = call.on_blocking_pool(|call| call.across(Broker::exchanges)).await?;
    census::exchanges(call.broker(), &mut exchanges).await;
    list_of(call, exchanges).await
}

pub(crate) async fn one(call: &Call) -> Answer<ExchangeInfo> {
    let mut found = call.across(|broker, vhost| broker.exchange(vhost, call.exchange("name")))?;
    census::exchanges(call.broker(), &mut found).await;
    narrowed(call, found.first().ok_or_else(Error::not_found)?.describe(call))
}

pub(crate) async fn put(call: &Call) -> Answer {
    let mut link = call.link()?;
    let name = call.exchange("name");
    let spec = call.json::<Exchange>().await?.into_spec(name)?;
    link.topology(|topology| {
        let was_there = topology.check_exchange(name).is_ok();
        topology.declare_exchange(name, spec)?;
        stored(was_there)
    })
}

pub(crate) async fn delete(call: &Call) -> Answer {
    let name = call.exchange("name");
    call.link()?.topology(|topology| {
        let was_there = topology.check_exchange(name).is_ok();
        topology.delete_exchange(name, call.flag("if-unused"))?;
        deleted(was_there)
    })
}

pub(crate) fn definition(vhost: &Arc<str>, exchange: &ExchangeFacts) -> ExchangeDefinition {
    let ExchangeFacts { name, spec, .. } = exchange;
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
impl Item for (Arc<str>, ExchangeFacts) {
    type Info = ExchangeInfo;

    fn name(&self) -> String {
        self.1.name.to_string()
    }

    fn describe(&self, _: &Call) -> ExchangeInfo {
        let (vhost, exchange) = self;
        ExchangeInfo {
            definition: definition(vhost, exchange),
            policy: exchange.policy.as_ref().map(|policy| policy.name.clone()),
            message_stats: ExchangeStats {
                publish_in: exchange.published.value,
                publish_in_details: rate(exchange.published),
                publish_out: exchange.routed.value,
                publish_out_details: rate(exchange.routed),
            },
        }
    }
}
