//! The values of keys that mean something only in combination, kept until all lines are read.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrymq_access::AlternativeName;
use ferrymq_amqp::Mechanism;
use ferrymq_net::ClientTls;

use super::pattern::Rank;
use crate::resources::Limit;
use crate::service::Address;

#[derive(Debug, Default)]
pub(super) struct AccessKeys {
    pub default_tags: Option<Vec<String>>,
    pub backends: BTreeMap<Rank, BackendNames>,
    pub cache: CacheKeys,
    pub mechanisms: BTreeMap<Rank, Mechanism>,
    pub user_name: Alternative,
    pub client_id: Alternative,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum BackendName {
    Internal,
    Ldap,
    Http,
    Cache,
    Tokens,
}

#[derive(Debug, Default)]
pub(super) struct BackendNames {
    pub authn: Option<BackendName>,
    pub authz: Option<BackendName>,
}

impl BackendNames {
    /// `authn` and `authz`. One that is named alone does both.
    pub(super) fn both(&self) -> [BackendName; 2] {
        [self.authn.or(self.authz), self.authz.or(self.authn)]
            .map(|it| it.unwrap_or(BackendName::Internal))
    }
}

#[derive(Debug)]
pub(super) struct CacheKeys {
    pub backends: BackendNames,
    pub lifetime: Duration,
    pub keeps_refusals: bool,
}

impl Default for CacheKeys {
    fn default() -> Self {
        let lifetime = Duration::from_secs(15);
        Self { backends: BackendNames::default(), lifetime, keeps_refusals: false }
    }
}

#[derive(Debug, Default)]
pub(super) struct LdapKeys {
    pub settings: ferrymq_ldap::Settings,
    pub servers: BTreeMap<Rank, String>,
    pub uses_tls: bool,
    pub starts_tls: bool,
    pub tls: ClientTls,
    pub dn_lookup_bind: BindKeys,
    pub other_bind: BindKeys,
}

#[derive(Debug, Default)]
pub(super) struct BindKeys {
    pub is_anonymous: Option<bool>,
    pub name: Option<String>,
    pub password: Option<String>,
}

#[derive(Debug, Default)]
pub(super) struct HttpLoginKeys {
    pub settings: ferrymq_http_login::Settings,
    pub tls: ClientTls,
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
