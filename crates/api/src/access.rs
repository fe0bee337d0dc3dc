//! Users, permissions and limits.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ListenerInfo;

/// The limits that are set, by names such as `max-connections`. -1 is no limit.
pub type Limits = BTreeMap<String, i64>;

#[derive(Serialize, JsonSchema)]
pub struct CurrentUser {
    pub name: String,
    pub tags: Vec<String>,
    /// False for a login by token.
    pub is_internal_user: bool,
}

/// Where the caller may connect.
#[derive(Serialize, JsonSchema)]
pub struct Access {
    /// Those that they may enter. The tag `monitoring` lets them look into others too.
    pub vhosts: Vec<VhostAccess>,
    /// Where a client goes that names no virtual host, or cannot.
    pub default_vhost: String,
    /// Those of the node that answers.
    pub listeners: Vec<ListenerInfo>,
    pub may_change_password: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct VhostAccess {
    pub name: Arc<str>,
    /// Whether they may read none of its exchanges and queues.
    pub reads_nothing: bool,
    /// Whether topic permissions keep some keys from them.
    pub has_topic_limits: bool,
}

/// The answer to a login at the console.
#[derive(Serialize)]
pub struct SessionToken {
    pub token: String,
}

#[derive(Serialize, JsonSchema)]
pub struct UserInfo {
    pub name: String,
    /// In base64.
    pub password_hash: String,
    pub hashing_algorithm: &'static str,
    pub tags: Vec<String>,
    pub limits: Limits,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct PermissionInfo {
    pub user: Arc<str>,
    pub vhost: Arc<str>,
    pub configure: String,
    pub write: String,
    pub read: String,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct TopicPermissionInfo {
    pub user: Arc<str>,
    pub vhost: Arc<str>,
    pub exchange: Arc<str>,
    pub write: String,
    pub read: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct LimitValues {
    pub value: Limits,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct VhostLimits {
    pub vhost: Arc<str>,
    #[serde(flatten)]
    pub limits: LimitValues,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct UserLimits {
    pub user: Arc<str>,
    #[serde(flatten)]
    pub limits: LimitValues,
}

/// The logins on one protocol since the start.
#[derive(Serialize, JsonSchema)]
pub struct LoginAttempts {
    pub protocol: &'static str,
    pub auth_attempts: u64,
    pub auth_attempts_failed: u64,
    pub auth_attempts_succeeded: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct HashedPassword {
    /// In base64.
    pub ok: String,
}
