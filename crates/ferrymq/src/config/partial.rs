//! The values of keys that mean something only in combination, kept until all lines are read.

use std::collections::BTreeMap;

use ferrymq_access::AlternativeName;
use ferrymq_amqp::Mechanism;

use super::pattern::Rank;
use crate::resources::Limit;
use crate::service::Address;

#[derive(Debug, Default)]
pub(super) struct AccessKeys {
    pub default_tags: Option<Vec<String>>,
    pub backends: BTreeMap<String, Backend>,
    pub mechanisms: BTreeMap<Rank, Mechanism>,
    pub user_name: Alternative,
    pub client_id: Alternative,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Backend {
    Accounts,
    Tokens,
}

/// Which of a certificate's alternative names is meant.
#[derive(Debug, Clone, Copy)]
pub(super) struct Alternative {
    pub kind: AlternativeName,
    pub index: usize,
}

impl Default for Alternative {
    fn default() -> Self {
        Self { kind: AlternativeName::Dns, index: 0 }
    }
}

impl AccessKeys {
    /// Whether `auth_backends` names OAuth 2.
    pub(super) fn uses_tokens(&self) -> bool {
        self.backends.values().any(|it| *it == Backend::Tokens)
    }
}

#[derive(Debug, Default)]
pub(super) struct OAuth2Keys {
    pub settings: ferrymq_oauth2::Settings,
    pub user_claims: BTreeMap<Rank, String>,
    /// An alias and its scopes, which come on lines of their own.
    pub aliases: BTreeMap<String, (Option<String>, Option<String>)>,
    pub verify: Option<bool>,
}

/// `management.listener.*`, where one key decides what the others mean.
#[derive(Debug, Default)]
pub(super) struct OldManagement {
    pub address: Address,
    pub is_tls: bool,
}

/// Each limit has two keys. As in RabbitMQ the absolute one counts, in whichever order they come.
#[derive(Debug, Default)]
pub(super) struct AlarmLimits {
    pub memory: AlarmLimit,
    pub disk: AlarmLimit,
}

#[derive(Debug, Default)]
pub(super) struct AlarmLimit {
    pub absolute: Option<Limit>,
    pub relative: Option<Limit>,
}
