//! A login that one node has checked, as it tells another of it.

use std::sync::Arc;

use ferrymq_access::{PermissionSnapshot, PermissionSource, Principal, Proof, Scope, Token};
use ferrymq_message::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct RemotePrincipal(Login);

#[derive(Serialize, Deserialize)]
enum Login {
    Operator,
    /// The tags are those of a back end that has checked the login.
    Account(String, Option<Arc<[String]>>),
    External(String, PermissionSnapshot),
    Token(TokenPermissions),
    /// The realm, and the user unless it is anonymous.
    Realm(String, Option<String>),
}

#[derive(Debug, Serialize, Deserialize)]
struct TokenPermissions {
    user: String,
    tags: Vec<String>,
    scopes: Vec<Scope>,
}

impl RemotePrincipal {
    /// The other node goes by what a back end has allowed so far, and asks it nothing.
    pub fn new(principal: &Principal) -> Self {
        let user = principal.name().to_owned();
        Self(match &principal.permission_source {
            PermissionSource::Account { backend_tags } => {
                Login::Account(user, backend_tags.clone())
            }
            PermissionSource::Token(token) => {
                let (tags, scopes) = (token.tags().to_vec(), token.scopes().to_vec());
                Login::Token(TokenPermissions { user, tags, scopes })
            }
            PermissionSource::External(permissions) => {
                Login::External(user, permissions.snapshot())
            }
            PermissionSource::Realm(login) => {
                Login::Realm(login.realm.to_string(), (!login.proof.is_anonymous()).then_some(user))
            }
            PermissionSource::Unlimited => Login::Operator,
        })
    }

    pub fn into_principal(self) -> Principal {
        match self.0 {
            Login::Operator => Principal::operator(),
            Login::Account(user, None) => Principal::account(user.into()),
            Login::Account(user, Some(tags)) => Principal::account_by_backend(user.into(), tags),
            Login::External(user, snapshot) => Principal::external(user.into(), snapshot.into()),
            Login::Realm(realm, user) => {
                let proof = Proof::Stored { is_anonymous: user.is_none() };
                Principal::in_realm(realm.into(), user.as_deref(), proof)
            }
            Login::Token(it) => Principal::with_token(Arc::new(it)),
        }
    }
}

impl Token for TokenPermissions {
    fn user(&self) -> &str {
        &self.user
    }

    fn tags(&self) -> &[String] {
        &self.tags
    }

    fn expires(&self) -> Option<Timestamp> {
        None
    }

    fn scopes(&self) -> &[Scope] {
        &self.scopes
    }
}
