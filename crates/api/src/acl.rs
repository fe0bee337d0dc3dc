//! The passwords and access rules that come from Mosquitto's files.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

/// The files of some listeners.
#[derive(Serialize, JsonSchema)]
pub struct RealmInfo {
    /// The listener's port and address, or empty for the realm that all listeners share.
    pub name: Arc<str>,
    pub vhost: Arc<str>,
    pub allow_anonymous: bool,
    pub password_file: Option<String>,
    /// How many users that file has.
    pub users: usize,
    /// With none, every topic may be read and written.
    pub acl_file: Option<String>,
    pub rules: usize,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct AclRuleInfo {
    /// Its line in the file.
    pub line: u32,
    /// `anonymous`, `user` or `pattern`.
    pub section: &'static str,
    pub user: Option<Arc<str>>,
    /// `read`, `write`, `readwrite` or `deny`.
    pub access: &'static str,
    pub topic: Arc<str>,
}

#[derive(Serialize, JsonSchema)]
pub struct AclCheck {
    pub read: AclAnswer,
    pub write: AclAnswer,
}

#[derive(Serialize, JsonSchema)]
pub struct AclAnswer {
    pub allowed: bool,
    pub reason: String,
    /// The line of the rule that has decided, if one has.
    pub line: Option<u32>,
}
