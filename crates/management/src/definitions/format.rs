//! A file of definitions, as it is read.

use std::collections::BTreeMap;

use bytes::Bytes;
use ferrymq_message::Nesting;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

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
    /// The error says what is wrong with the file, and where.
    pub(super) async fn read(json: Bytes, nesting: Nesting) -> Result<Self, Error> {
        if json.trim_ascii().is_empty() {
            return Err(Error::bad_request("the file is empty"));
        }
        json::parse::<IgnoredAny>(json.clone(), nesting).await.map_err(|error| {
            Error::bad_request(format_args!(
                "definitions are JSON, as an export writes it, and this is something else or is damaged ({})",
                error.reason
            ))
        })?;
        // Other JSON would pass for empty definitions.
        let keys = json::parse::<BTreeMap<String, IgnoredAny>>(json.clone(), nesting).await;
        if !keys.is_ok_and(|keys| keys.is_empty() || LISTS.iter().any(|it| keys.contains_key(*it)))
        {
            return Err(Error::bad_request(format_args!(
                "this JSON holds no definitions, which are an object with any of the lists {}",
                LISTS.join(", ")
            )));
        }
        match json::parse(json.clone(), nesting).await {
            Err(error) => {
                let whole = json::parse(json, nesting).await?;
                Err(spawn_blocking(move || find_fault(&whole))
                    .await?
                    .map_or(error, Error::bad_request))
            }
            read => read,
        }
    }

    pub(super) fn release(&self) -> Option<Release> {
        let version = self.rabbitmq_version.as_ref().or(self.rabbit_version.as_ref());
        version.and_then(Value::as_str).and_then(Release::parse)
    }
}

/// Names the first list or entry that cannot be read.
fn find_fault(whole: &Value) -> Option<String> {
    LISTS.into_iter().find_map(|list| {
        let entries = match &whole[list] {
            Value::Null => return None,
            Value::Array(entries) => entries,
            _ => return Some(format!("'{list}' must be a list, in square brackets")),
        };
        entries.iter().zip(1..).find_map(|(entry, number)| {
            let error = Definitions::deserialize(json!({ list: [entry] })).err()?.to_string();
            let fault = match error.strip_prefix("missing field ") {
                _ if !entry.is_object() => "must be an object, in curly brackets".to_owned(),
                Some(field) => format!("lacks the field {}", field.replace('`', "'")),
                None => format!("has a wrong value ({error})"),
            };
            let name = entry["name"].as_str().map(|it| format!(", '{it}',")).unwrap_or_default();
            Some(format!("entry {number} of '{list}'{name} {fault}"))
        })
    })
}
