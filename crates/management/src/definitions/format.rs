//! A file of definitions, as it is read.

use std::collections::BTreeMap;

use bytes::Bytes;
use ferrymq_message::Nesting;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::release::Release;
use crate::answer::Error;
use crate::handlers::bindings::Binding;
use crate::handlers::exchanges::Exchange;
use crate::handlers::parameters::Parameter;
use crate::handlers::permissions::{Rights, TopicRights};
use crate::handlers::policies::Rule;
use crate::handlers::queues::Queue;
use crate::handlers::users::Account;
use crate::handlers::vhosts::Metadata;
use crate::json;

const LISTS: [&str; 10] = [
    "users",
    "vhosts",
    "permissions",
    "topic_permissions",
    "global_parameters",
    "parameters",
    "policies",
    "exchanges",
    "queues",
    "bindings",
];

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Definitions {
    /// The release of RabbitMQ that exported them.
    rabbitmq_version: Option<Value>,
    /// An older name for the same.
    rabbit_version: Option<Value>,
    pub(super) users: Option<Vec<Named<Account>>>,
    pub(super) vhosts: Option<Vec<Named<Vhost>>>,
    pub(super) permissions: Option<Vec<Granted<Rights>>>,
    pub(super) topic_permissions: Option<Vec<Granted<TopicRights>>>,
    pub(super) global_parameters: Option<Vec<Named<Parameter>>>,
    pub(super) parameters: Option<Vec<Named<Component>>>,
    pub(super) policies: Option<Vec<Named<Rule>>>,
    pub(super) exchanges: Option<Vec<Named<Exchange>>>,
    pub(super) queues: Option<Vec<Named<Queue>>>,
    pub(super) bindings: Option<Vec<Bound>>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Named{T}")]
pub(super) struct Named<T> {
    pub(super) name: String,
    pub(super) vhost: Option<String>,
    #[serde(flatten)]
    pub(super) it: T,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Granted{T}")]
pub(super) struct Granted<T> {
    pub(super) user: String,
    pub(super) vhost: String,
    #[serde(flatten)]
    pub(super) it: T,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Vhost {
    pub(super) metadata: Option<Metadata>,
    #[serde(flatten)]
    pub(super) rest: Metadata,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Component {
    pub(super) component: String,
    pub(super) value: Value,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Bound {
    pub(super) vhost: Option<String>,
    pub(super) source: String,
    pub(super) destination: String,
    pub(super) destination_type: DestinationType,
    #[serde(flatten)]
    pub(super) it: Binding,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum DestinationType {
    Queue,
    Exchange,
}

impl Definitions {
    /// Refuses JSON that is something else, which would otherwise pass for empty definitions.
    pub(super) async fn check_is_one(json: Bytes, nesting: Nesting) -> Result<(), Error> {
        let _: IgnoredAny = json::parse(json.clone(), nesting).await?;
        match json::parse::<BTreeMap<String, IgnoredAny>>(json, nesting).await {
            Ok(keys) if keys.is_empty() || LISTS.iter().any(|it| keys.contains_key(*it)) => Ok(()),
            _ => Err(Error::bad_request(format_args!(
                "this JSON holds no definitions, which are an object with any of the lists {}",
                LISTS.join(", ")
            ))),
        }
    }

    pub(super) fn release(&self) -> Option<Release> {
        let version = self.rabbitmq_version.as_ref().or(self.rabbit_version.as_ref());
        version.and_then(Value::as_str).and_then(Release::parse)
    }
}
