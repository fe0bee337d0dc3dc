//! Who is acting and what they may do: credentials, principals, passwords, tokens and permission
//! patterns.
//!
//! The broker keeps the accounts, and decides when to check.

mod access_request;
mod acl;
mod backend;
mod certificate;
mod credentials;
mod external;
mod grantee;
mod hashing;
mod key;
mod levels;
mod locality;
mod mosquitto_hash;
mod password;
mod password_file;
mod pattern;
mod pcre;
mod permissions;
mod principal;
mod realm;
mod realm_login;
mod right;
mod rule;
mod scope;
mod throttle;
mod token_verifier;
mod topic_acl;

pub use self::access_request::{AccessRequest, ResourceAccess};
pub use self::acl::{Acl, AclAccess, AclRule, AclRules, AclVerdict, UserAcl};
pub use self::backend::{
    Authorizer, BackendError, BackendResult, Login, LoginBackend, LoginRequest,
};
pub use self::certificate::{AlternativeName, Certificate, CertificateName};
pub use self::credentials::{Credentials, LoginError};
pub use self::external::{Denial, ExternalPermissions, ExternalUser, PermissionSnapshot};
pub use self::grantee::Grantee;
pub use self::hashing::HashingThreads;
pub use self::key::TopicKey;
pub use self::levels::Variables;
pub use self::locality::{HeaderHost, NonLocalRequest, WebRequest};
pub use self::password::{HashAlgorithm, PasswordHash};
pub use self::password_file::PasswordFile;
pub use self::pattern::{KeyPattern, NamePattern};
pub use self::permissions::{Permissions, TopicPermissions};
pub use self::principal::{PermissionSource, Principal, Token, TopicSubject};
pub use self::realm::{Realm, Realms};
pub use self::realm_login::{Proof, RealmLogin};
pub use self::right::{Right, Role};
pub use self::rule::{KeyRule, ScopedKeys, TopicAccess};
pub use self::scope::{Glob, GlobPart, Scope};
pub use self::throttle::{Attempt, Throttle};
pub use self::token_verifier::{TokenVerifier, is_token};
pub use self::topic_acl::TopicAcl;
