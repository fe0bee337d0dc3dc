//! Who is acting: an account, the holder of a token, a user of a back end or of a realm, or the
//! operator.

use std::fmt;
use std::sync::Arc;

use ferrymq_message::Timestamp;

use crate::external::ExternalPermissions;
use crate::realm_login::{Proof, RealmLogin};
use crate::scope::Scope;

/// Proof of a login, without which nothing in the broker can be used.
#[derive(Debug, Clone)]
pub struct Principal {
    pub name: Arc<str>,
    pub permission_source: PermissionSource,
}

/// Where a principal's rights are written.
#[derive(Debug, Clone)]
pub enum PermissionSource {
    /// The rights are those that the catalogue has under the principal's name, at each check.
    Account {
        /// The tags from the back end that has checked the login, if one has.
        backend_tags: Option<Arc<[String]>>,
    },
    Token(Arc<dyn Token>),
    External(Arc<ExternalPermissions>),
    /// The user may publish and subscribe on the MQTT exchange, as far as the realm's ACL allows.
    Realm(Arc<RealmLogin>),
    Unlimited,
}

impl Principal {
    /// Whoever may open the data folder, and so could do anything anyway.
    pub fn operator() -> Self {
        Self { name: "operator".into(), permission_source: PermissionSource::Unlimited }
    }

    /// An account whose password or certificate has been checked.
    pub fn account(name: Arc<str>) -> Self {
        Self { name, permission_source: PermissionSource::Account { backend_tags: None } }
    }

    /// An account whose login a back end has checked, and given these tags.
    pub fn account_by_backend(name: Arc<str>, tags: Arc<[String]>) -> Self {
        Self { name, permission_source: PermissionSource::Account { backend_tags: Some(tags) } }
    }

    pub fn external(name: Arc<str>, permissions: ExternalPermissions) -> Self {
        Self { name, permission_source: PermissionSource::External(Arc::new(permissions)) }
    }

    /// A client with no `user` is called `anonymous`.
    pub fn in_realm(realm: Arc<str>, user: Option<&str>, proof: Proof) -> Self {
        Self {
            name: user.unwrap_or("anonymous").into(),
            permission_source: PermissionSource::Realm(Arc::new(RealmLogin { realm, proof })),
        }
    }

    pub fn with_token(token: Arc<dyn Token>) -> Self {
        Self { name: token.user().into(), permission_source: PermissionSource::Token(token) }
    }

    /// The same name, with every right.
    pub fn unlimited(&self) -> Self {
        Self { name: self.name.clone(), permission_source: PermissionSource::Unlimited }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn has_token(&self) -> bool {
        matches!(self.permission_source, PermissionSource::Token(_))
    }

    /// When the principal's token ends.
    pub fn expires(&self) -> Option<Timestamp> {
        if let PermissionSource::Token(token) = &self.permission_source {
            token.expires()
        } else {
            None
        }
    }

    pub fn is_account(&self) -> bool {
        matches!(self.permission_source, PermissionSource::Account { .. })
    }

    /// Whether the name alone stands for the principal, since no back end has had a part.
    pub fn is_plain_account(&self) -> bool {
        matches!(self.permission_source, PermissionSource::Account { backend_tags: None })
    }

    /// Whether the account of the principal's name is its own, whoever gives the permissions.
    pub fn has_account(&self) -> bool {
        self.is_account() || self.external_permissions().is_some_and(|it| it.user().has_account)
    }

    #[inline]
    pub fn external_permissions(&self) -> Option<&Arc<ExternalPermissions>> {
        if let PermissionSource::External(it) = &self.permission_source { Some(it) } else { None }
    }

    #[inline]
    pub fn is_external(&self) -> bool {
        self.external_permissions().is_some()
    }

    pub fn realm_login(&self) -> Option<&RealmLogin> {
        if let PermissionSource::Realm(it) = &self.permission_source { Some(it) } else { None }
    }

    /// An account, the bearer of a token and the user of a back end or a realm may share a name.
    pub fn is_same_user(&self, other: &Self) -> bool {
        self.name == other.name
            && self.has_token() == other.has_token()
            && self.has_account() == other.has_account()
            && self.realm_login().map(|it| &it.realm) == other.realm_login().map(|it| &it.realm)
    }

    /// Whether a back end has left a check of the last operation unanswered.
    pub fn has_backend_failed(&self) -> bool {
        self.external_permissions().is_some_and(|it| it.has_failed())
    }

    /// A copy whose external permissions, if it has such, are what `change` makes of them.
    pub fn map_external(
        &self,
        change: impl FnOnce(&ExternalPermissions) -> ExternalPermissions,
    ) -> Self {
        match self.external_permissions() {
            Some(permissions) => Self::external(self.name.clone(), change(permissions)),
            None => self.clone(),
        }
    }

    /// Asks the principal's back end, if it has one, for all that `checks` would miss. A gateway has a
    /// call of its own for this, which also keeps its routes up to date.
    pub async fn prefetch(&self, mut checks: impl FnMut()) {
        let Some(permissions) = self.external_permissions() else { return };
        loop {
            permissions.begin_attempt();
            checks();
            if !permissions.fetch_missing().await {
                break;
            }
        }
    }

    /// The scopes of the principal's token, if it has one.
    pub fn scopes(&self) -> &[Scope] {
        if let PermissionSource::Token(token) = &self.permission_source {
            token.scopes()
        } else {
            &[]
        }
    }

    pub fn is_unlimited(&self) -> bool {
        matches!(self.permission_source, PermissionSource::Unlimited)
    }
}

/// Whom topic permissions are checked for. Their patterns may name the user and the client id.
#[derive(Clone, Copy)]
pub struct TopicSubject<'a> {
    pub principal: &'a Principal,
    pub client_id: Option<&'a str>,
}

/// A verified token, which stands for an account and its permissions.
pub trait Token: fmt::Debug + Send + Sync {
    fn user(&self) -> &str;

    fn tags(&self) -> &[String];

    fn expires(&self) -> Option<Timestamp>;

    fn scopes(&self) -> &[Scope];
}
