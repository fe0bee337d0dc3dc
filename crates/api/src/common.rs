//! What the answers of many routes share.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Fields that users choose, such as a queue's arguments.
pub type Object = serde_json::Map<String, serde_json::Value>;

/// Why a request was refused.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ErrorBody {
    /// The kind of refusal, such as `not_found`.
    #[serde(default)]
    pub error: String,
    pub reason: String,
}

/// All the items, or one page of them if the query has `page`.
#[derive(JsonSchema)]
#[schemars(untagged, rename = "{T}List")]
pub enum Listing<T> {
    All(Vec<T>),
    Page {
        items: Vec<T>,
        #[schemars(flatten)]
        counts: PageCounts,
    },
}

#[derive(Serialize, JsonSchema)]
pub struct PageCounts {
    /// The items on this page.
    pub item_count: usize,
    /// The items that match the query.
    pub filtered_count: usize,
    pub total_count: usize,
    pub page: usize,
    pub page_count: usize,
    pub page_size: usize,
}

/// The cluster's name, or an item of a list that was asked for with `columns=name`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Name {
    pub name: String,
}

/// A check that fails has the HTTP status 503.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Health {
    pub status: HealthStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The port that was asked about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// Those that have a listener, if one was asked about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocols: Option<BTreeSet<String>>,
}

#[derive(Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HealthStatus {
    #[default]
    Ok,
    Failed,
}
