//! Bindings. The lists also show each queue's implied binding to the default exchange.

use std::cmp::Ordering;
use std::sync::Arc;

use ferrymq_api::{self as api, BindingDefinition, Listing};
use ferrymq_broker::{BindingSpec, Broker};
use ferrymq_catalog::{BindingInfo, Catalog, DestinationName};
use hyper::StatusCode;
use hyper::header::{HeaderValue, LOCATION};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::answer::{Answer, Error, Typed, document, done, empty};
use crate::call::ApiCall;
use crate::json::{Fields, from_table};
use crate::listing::{Item, Listed, list, list_each};
use crate::names::checked_name;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Binding {
    routing_key: Option<String>,
    #[serde(default)]
    #[schemars(with = "Option<Fields>")]
    arguments: Fields,
}

impl Binding {
    fn key(&self) -> &str {
        self.routing_key.as_deref().unwrap_or_default()
    }

    pub(crate) fn spec<'a>(
        &'a self,
        source: &'a str,
        destination: DestinationName<'a>,
    ) -> Result<BindingSpec<'a>, Error> {
        let key = checked_name("a routing key", self.key())?;
        Ok(BindingSpec { source, destination, key, arguments: self.arguments.0.as_table() })
    }
}

/// A binding with its virtual host.
impl Listed for (Arc<str>, BindingInfo) {
    fn compare(&self, (other_vhost, other): &Self) -> Ordering {
        let (vhost, binding) = self;
        vhost.cmp(other_vhost).then_with(|| binding.compare(other))
    }
}

impl Item for (Arc<str>, BindingInfo) {
    type Info = api::BindingInfo;

    fn describe(&self, _: &ApiCall) -> api::BindingInfo {
        describe(&self.0, &self.1)
    }
}

/// A binding of the queue or exchange in the path. These can be searched by their ends and key.
struct OwnBinding(BindingInfo);

impl Listed for OwnBinding {
    fn name(&self) -> String {
        let BindingInfo { source, key, destination, .. } = &self.0;
        format!("{source} {key} {destination}")
    }

    fn compare(&self, other: &Self) -> Ordering {
        self.0.compare(&other.0)
    }
}

impl Item for OwnBinding {
    type Info = api::BindingInfo;

    fn describe(&self, call: &ApiCall) -> api::BindingInfo {
        describe(call.part("vhost"), &self.0)
    }
}

pub(crate) async fn all(call: &ApiCall) -> Answer<Listing<api::BindingInfo>> {
    list_each(call, |call, found| {
        let catalog = &call.broker().catalog;
        for vhost in call.vhosts()? {
            for binding in all_implied(catalog, &vhost).chain(catalog.iter_bindings(&vhost)) {
                found((vhost.clone(), binding));
            }
        }
        Ok(())
    })
    .await
}

pub(crate) async fn of_queue(call: &ApiCall) -> Answer<Listing<api::BindingInfo>> {
    list_own(call, |call| {
        leading_to(call.broker(), call.vhost()?, DestinationName::Queue(call.part("name")))
    })
    .await
}

pub(crate) async fn to_exchange(call: &ApiCall) -> Answer<Listing<api::BindingInfo>> {
    list_own(call, |call| {
        leading_to(call.broker(), call.vhost()?, DestinationName::Exchange(call.exchange("name")))
    })
    .await
}

pub(crate) async fn from_exchange(call: &ApiCall) -> Answer<Listing<api::BindingInfo>> {
    list_each(call, |call, found| {
        let catalog = &call.broker().catalog;
        let vhost = call.vhost()?;
        let name = call.exchange("name");
        catalog.exchange(vhost, name).ok_or_else(Error::not_found)?;
        if name.is_empty() {
            all_implied(catalog, vhost).map(OwnBinding).for_each(found);
        } else {
            catalog.iter_bindings_from(vhost, name).map(OwnBinding).for_each(found);
        }
        Ok(())
    })
    .await
}

pub(crate) async fn between(call: &ApiCall) -> Answer<Listing<api::BindingInfo>> {
    list_own(call, of_pair).await
}

pub(crate) async fn one(call: &ApiCall) -> Answer<api::BindingInfo> {
    document(describe(call.vhost()?, &call.on_blocking_pool(addressed).await?))
}

pub(crate) async fn create(call: &ApiCall) -> Answer {
    let mut gateway = call.gateway()?;
    let binding: Binding = call.json().await?;
    let destination = destination(call)?;
    gateway.bind(binding.spec(call.exchange("source"), destination)?).await?;
    let key = properties_key(
        binding.key(),
        binding.arguments.0.as_table().canonical().as_table().as_bytes(),
    );
    let location = [call.part("destination"), &key]
        .map(|it| utf8_percent_encode(it, NON_ALPHANUMERIC).to_string());
    let mut response = empty(StatusCode::CREATED);
    if let Ok(location) = HeaderValue::try_from(location.join("/")) {
        response.headers_mut().insert(LOCATION, location);
    }
    Ok(Typed::new(response))
}

pub(crate) async fn delete(call: &ApiCall) -> Answer {
    let mut gateway = call.gateway()?;
    let binding = call.on_blocking_pool(addressed).await?;
    let spec = BindingSpec {
        source: &binding.source,
        destination: destination(call)?,
        key: &binding.key,
        arguments: binding.arguments.as_table(),
    };
    gateway.topology(|topology| topology.unbind(spec)).await?;
    done()
}

pub(crate) fn definition(vhost: &str, binding: &BindingInfo) -> BindingDefinition {
    BindingDefinition {
        vhost: Some(vhost.into()),
        source: binding.source.clone(),
        destination: binding.destination.clone(),
        destination_type: if binding.is_to_queue { "queue" } else { "exchange" },
        routing_key: binding.key.clone(),
        arguments: from_table(binding.arguments.as_table()),
    }
}

fn destination(call: &ApiCall) -> Result<DestinationName<'_>, Error> {
    match call.part("kind") {
        "q" => Ok(DestinationName::Queue(call.part("destination"))),
        "e" => Ok(DestinationName::Exchange(call.exchange("destination"))),
        _ => Err(Error::not_found()),
    }
}

fn leading_to(
    broker: &Broker,
    vhost: &str,
    destination: DestinationName,
) -> Result<Vec<BindingInfo>, Error> {
    let implied = match destination {
        DestinationName::Queue(name) => {
            broker.catalog.queue(vhost, name).map(|queue| Some(implied(queue.name)))
        }
        DestinationName::Exchange(name) => broker.catalog.exchange(vhost, name).map(|_| None),
    };
    Ok(implied
        .ok_or_else(Error::not_found)?
        .into_iter()
        .chain(broker.catalog.bindings_to(vhost, destination))
        .collect())
}

fn of_pair(call: &ApiCall) -> Result<Vec<BindingInfo>, Error> {
    let mut bindings = leading_to(call.broker(), call.vhost()?, destination(call)?)?;
    bindings.retain(|binding| *binding.source == *call.exchange("source"));
    Ok(bindings)
}

fn addressed(call: &ApiCall) -> Result<BindingInfo, Error> {
    // Clients differ on how often they encode the key, so the last of that is undone if need be.
    let is_it = |it: &BindingInfo| {
        let key = call.part("properties_key");
        key_of(it) == key || (it.arguments.is_empty() && *it.key == *key)
    };
    let mut bindings = of_pair(call)?;
    bindings.sort_by_key(|it| key_of(it) != call.part("properties_key"));
    bindings.into_iter().find(is_it).ok_or_else(Error::not_found)
}

fn implied(queue: Arc<str>) -> BindingInfo {
    let (source, filter, arguments) = Default::default();
    BindingInfo {
        source,
        filter,
        key: (*queue).into(),
        destination: queue,
        is_to_queue: true,
        arguments,
    }
}

fn all_implied(catalog: &Catalog, vhost: &str) -> impl Iterator<Item = BindingInfo> {
    catalog.listed_queues(vhost).map(|queue| implied(queue.name.clone()))
}

async fn list_own(
    call: &ApiCall,
    gather: fn(&ApiCall) -> Result<Vec<BindingInfo>, Error>,
) -> Answer<Listing<api::BindingInfo>> {
    list(call, move |call| Ok(gather(call)?.into_iter().map(OwnBinding).collect())).await
}

fn describe(vhost: &str, binding: &BindingInfo) -> api::BindingInfo {
    api::BindingInfo { definition: definition(vhost, binding), properties_key: key_of(binding) }
}

fn key_of(binding: &BindingInfo) -> String {
    properties_key(&binding.key, binding.arguments.as_table().as_bytes())
}

/// Tells apart the bindings between one source and one destination.
fn properties_key(key: &str, arguments: &[u8]) -> String {
    let key =
        String::from_iter(form_urlencoded::byte_serialize(key.as_bytes())).replace('*', "%2A");
    match (&*key, arguments) {
        ("", []) => "~".to_owned(),
        (_, []) => key,
        _ => format!("{key}~{:08x}", crc32fast::hash(arguments)),
    }
}
