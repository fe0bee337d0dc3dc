//! Who is acting, and what they may do.

mod filter;
mod grantee;
mod key;
mod levels;
mod login;
mod password;
mod pattern;
mod permissions;
mod rule;
mod scope;
mod throttle;
mod verifiers;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::filter::ReadFilter;
pub(crate) use self::grantee::Grantee;
pub use self::key::TopicKey;
pub(crate) use self::login::Gate;
pub use self::login::{Credentials, Login, LoginError, is_token};
pub use self::password::{HashAlgorithm, PasswordHash};
pub(crate) use self::pattern::NamePattern;
pub use self::permissions::{Permissions, TopicPermissions};
pub(crate) use self::rule::Caller;
pub use self::scope::{Glob, GlobPart, Scope};
use crate::{Broker, Timestamp};

/// Proof of a login, and the only way to a [`Link`](crate::Link).
#[derive(Debug, Clone)]
pub struct Principal {
    pub(crate) name: Arc<str>,
    pub(crate) warrant: Warrant,
}

/// Where a principal's rights are written.
#[derive(Debug, Clone)]
pub(crate) enum Warrant {
    /// In the catalogue, under its name, as they are at each check.
    Account,
    Token(Arc<dyn Token>),
    Unlimited,
}

impl Principal {
    /// Whoever may open the data folder, and so could do anything anyway.
    pub fn operator() -> Self {
        Self { name: "operator".into(), warrant: Warrant::Unlimited }
    }

    /// Whose login another node of the cluster has checked: an account, or the holder of `token`.
    pub fn vouched_for(name: Arc<str>, token: Option<Arc<dyn Token>>) -> Self {
        Self { name, warrant: token.map_or(Warrant::Account, Warrant::Token) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn has_token(&self) -> bool {
        matches!(self.warrant, Warrant::Token(_))
    }

    /// When its token ends.
    pub fn expires(&self) -> Option<Timestamp> {
        if let Warrant::Token(token) = &self.warrant { token.expires() } else { None }
    }

    pub fn is_account(&self) -> bool {
        matches!(self.warrant, Warrant::Account)
    }

    /// Those of its token, if it has one.
    pub fn scopes(&self) -> &[Scope] {
        if let Warrant::Token(token) = &self.warrant { token.scopes() } else { &[] }
    }

    pub(crate) fn is_unlimited(&self) -> bool {
        matches!(self.warrant, Warrant::Unlimited)
    }
}

/// Checks the tokens that an identity provider issues.
pub trait TokenVerifier: fmt::Debug + Send + Sync {
    /// Runs on a small pool of threads, and may block. The error says why, without the token.
    fn verify(&self, token: &str, now: Timestamp) -> Result<Arc<dyn Token>, String>;
}

/// A verified token, which stands for an account and its permissions.
pub trait Token: fmt::Debug + Send + Sync {
    fn user(&self) -> &str;

    fn tags(&self) -> &[String];

    fn expires(&self) -> Option<Timestamp>;

    fn scopes(&self) -> &[Scope];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Right {
    Configure,
    Write,
    Read,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(["configure", "write", "read"][*self as usize])
    }
}

/// What a user's tags entitle them to, apart from permissions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Uses the management API within their own virtual hosts.
    Management,
    Policymaker,
    /// Sees everything but messages.
    Monitoring,
    Administrator,
    /// Publishes under any `user_id`.
    Impersonator,
}

impl Role {
    pub fn tag(self) -> &'static str {
        ["management", "policymaker", "monitoring", "administrator", "impersonator"][self as usize]
    }

    pub(crate) fn is_among(self, tags: &[String]) -> bool {
        use Role::{Administrator, Management, Monitoring, Policymaker};
        let sufficient = match self {
            Management => &[Management, Policymaker, Monitoring, Administrator][..],
            Policymaker | Monitoring => &[self, Administrator],
            Administrator | Self::Impersonator => &[self],
        };
        sufficient.iter().any(|role| tags.iter().any(|tag| tag == role.tag()))
    }
}

impl Broker {
    pub fn has_role(&self, principal: &Principal, role: Role) -> bool {
        self.catalog.read().has_role(principal, role)
    }

    pub fn tags(&self, principal: &Principal) -> Vec<String> {
        self.catalog
            .read()
            .tags(principal)
            .map_or_else(|| vec![Role::Administrator.tag().to_owned()], <[String]>::to_vec)
    }

    /// Whether the virtual host is there, and `principal` has permissions in it.
    pub fn admits(&self, principal: &Principal, vhost: &str) -> bool {
        self.catalog.read().vhosts.get(vhost).is_some_and(|vhost| vhost.admits(principal))
    }

    /// An administrator, for work that needs no permissions: they could grant themselves any.
    pub fn elevate(&self, principal: &Principal) -> Option<Principal> {
        self.has_role(principal, Role::Administrator)
            .then(|| Principal { name: principal.name.clone(), warrant: Warrant::Unlimited })
    }
}
