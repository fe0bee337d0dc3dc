//! Exported definitions. The export of one virtual host leaves out every `vhost`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Limits, Object, PermissionInfo, TopicPermissionInfo, UserInfo};

#[derive(Serialize, JsonSchema)]
pub struct ExportedDefinitions {
    pub rabbit_version: &'static str,
    pub rabbitmq_version: &'static str,
    pub product_name: &'static str,
    pub product_version: &'static str,
    /// `cluster`, or `single_virtual_host`.
    pub rabbitmq_definition_format: &'static str,
    pub explanation: String,
    pub parameters: Vec<VhostParameter>,
    pub policies: Vec<PolicyInfo>,
    pub queues: Vec<QueueDefinition>,
    pub exchanges: Vec<ExchangeDefinition>,
    pub bindings: Vec<BindingDefinition>,
    #[serde(flatten)]
    pub global: Option<GlobalDefinitions>,
    #[serde(flatten)]
    pub origin: Option<OriginalVhost>,
}

/// What the export of one virtual host says of that itself.
#[derive(Serialize, JsonSchema)]
pub struct OriginalVhost {
    pub original_vhost_name: Arc<str>,
    pub description: String,
    pub metadata: VhostMetadata,
    pub limits: Limits,
}

/// What belongs to no virtual host, and so is only in the export of the whole broker.
#[derive(Serialize, JsonSchema)]
pub struct GlobalDefinitions {
    pub original_cluster_name: String,
    pub users: Vec<UserInfo>,
    pub vhosts: Vec<VhostDefinition>,
    pub permissions: Vec<PermissionInfo>,
    pub topic_permissions: Vec<TopicPermissionInfo>,
    pub global_parameters: Vec<GlobalParameter>,
}

/// What an import has done. One with no warning is answered with no body, unless `report` is asked for.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct ImportReport {
    /// How many are new, by the name of their list.
    pub added: BTreeMap<String, u64>,
    /// The first 100 of those.
    pub first_added: Vec<String>,
    /// The users that were there, and now have another password or none.
    pub changed_passwords: Vec<String>,
    /// Each definition that has taken the place of a different one of its name.
    pub replaced: Vec<String>,
    /// What has been left out, and what looks like a slip.
    pub warnings: Vec<String>,
}

/// It names only the first few that were replaced.
impl fmt::Display for ImportReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const MAX_NAMED: usize = 20;
        let added = self.added.iter().map(|(list, count)| format!("{list} {count}"));
        let mut replaced: Vec<_> = self.replaced.iter().take(MAX_NAMED).cloned().collect();
        if self.replaced.len() > MAX_NAMED {
            replaced.push(format!("and {} more", self.replaced.len() - MAX_NAMED));
        }
        let [added, replaced] = [added.collect(), replaced]
            .map(|all| if all.is_empty() { "nothing".to_owned() } else { all.join(", ") });
        write!(f, "Added: {added}. Replaced: {replaced}.")?;
        match self.changed_passwords.len() {
            0 => Ok(()),
            count => write!(f, " Passwords changed: {count}."),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct VhostDefinition {
    pub name: Arc<str>,
    pub metadata: VhostMetadata,
    // RabbitMQ has these fields in both places.
    #[serde(flatten)]
    pub description: VhostDescription,
}

#[derive(Serialize, JsonSchema)]
pub struct VhostMetadata {
    #[serde(flatten)]
    pub description: VhostDescription,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub protected_from_deletion: bool,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct VhostDescription {
    pub description: String,
    pub tags: Vec<String>,
    pub default_queue_type: &'static str,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct QueueDefinition {
    pub name: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<Arc<str>>,
    pub durable: bool,
    pub auto_delete: bool,
    pub arguments: Object,
}

#[derive(Serialize, JsonSchema)]
pub struct ExchangeDefinition {
    pub name: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<Arc<str>>,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Object,
}

#[derive(Serialize, JsonSchema)]
pub struct BindingDefinition {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<Arc<str>>,
    pub source: Arc<str>,
    pub destination: Arc<str>,
    /// `queue` or `exchange`.
    pub destination_type: &'static str,
    pub routing_key: Box<str>,
    pub arguments: Object,
}

#[derive(Serialize, JsonSchema)]
pub struct PolicyInfo {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<Arc<str>>,
    pub name: Arc<str>,
    #[serde(flatten)]
    pub rule: PolicyRule,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct PolicyRule {
    pub pattern: String,
    pub definition: Object,
    pub priority: i64,
    #[serde(rename = "apply-to")]
    pub apply_to: &'static str,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct GlobalParameter {
    pub name: String,
    pub value: Value,
}

/// A virtual host's limits, one of its operator policies, or what a link is made from.
#[derive(Clone, Serialize, JsonSchema)]
pub struct VhostParameter {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<Arc<str>>,
    pub component: &'static str,
    pub name: Arc<str>,
    pub value: VhostParameterValue,
}

#[derive(Clone, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum VhostParameterValue {
    Limits(Limits),
    OperatorPolicy(PolicyRule),
    Link(Value),
}
