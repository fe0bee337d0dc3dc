//! Who is acting: an account, the holder of a token, or the operator.

use std::fmt;
use std::sync::Arc;

use ferrymq_message::Timestamp;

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
    Account,
    Token(Arc<dyn Token>),
    Unlimited,
}

impl Principal {
    /// Whoever may open the data folder, and so could do anything anyway.
    pub fn operator() -> Self {
        Self { name: "operator".into(), permission_source: PermissionSource::Unlimited }
    }

    /// An account whose password or certificate has been checked.
    pub fn account(name: Arc<str>) -> Self {
        Self { name, permission_source: PermissionSource::Account }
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
        matches!(self.permission_source, PermissionSource::Account)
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
