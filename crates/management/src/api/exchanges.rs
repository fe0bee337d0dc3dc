//! Exchanges.

use ferrymq_broker::{ExchangeFacts, ExchangeKind, ExchangeSpec};
use ferrymq_net::nodes::census;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::answer::{Answer, Error, deleted, found, stored};
use crate::call::{Call, short};
use crate::json::{Fields, from_table, lenient, readings};
use crate::listing::{named_list, narrowed};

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
        short("an exchange's name", name)?;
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

pub(crate) fn all(call: &Call) -> Answer {
    let mut exchanges = call.across(|broker, vhost| broker.exchanges(vhost))?;
    census::exchanges(call.broker(), &mut exchanges);
    named_list(call, exchanges, |(_, it)| it.name.to_string(), |(vhost, it)| describe(vhost, it))
}

pub(crate) fn one(call: &Call) -> Answer {
    let mut exchange =
        call.across(|broker, vhost| broker.exchange(vhost, call.exchange("name")))?;
    census::exchanges(call.broker(), &mut exchange);
    found(exchange.first().map(|(vhost, it)| narrowed(call, describe(vhost, it))))
}

pub(crate) fn put(call: &Call) -> Answer {
    let (mut link, name) = (call.link()?, call.exchange("name"));
    let spec = call.json::<Exchange>()?.into_spec(name)?;
    link.topology(|topology| {
        let was_there = topology.check_exchange(name).is_ok();
        topology.declare_exchange(name, spec)?;
        stored(was_there)
    })
}

pub(crate) fn delete(call: &Call) -> Answer {
    let name = call.exchange("name");
    call.link()?.topology(|topology| {
        let was_there = topology.check_exchange(name).is_ok();
        topology.delete_exchange(name, call.flag("if-unused"))?;
        deleted(was_there)
    })
}

/// As it is exported.
pub(crate) fn definition(vhost: &str, ExchangeFacts { name, spec, .. }: &ExchangeFacts) -> Value {
    json!({
        "name": name,
        "vhost": vhost,
        "type": spec.kind.name(),
        "durable": spec.durable,
        "auto_delete": spec.auto_delete,
        "internal": spec.internal,
        "arguments": from_table(spec.arguments.as_table()),
    })
}

fn describe(vhost: &str, exchange: &ExchangeFacts) -> Value {
    let mut whole = definition(vhost, exchange);
    whole["policy"] = json!(exchange.policy.as_ref().map(|policy| &policy.name));
    whole["message_stats"] =
        readings([("publish_in", exchange.published), ("publish_out", exchange.routed)]);
    whole
}
