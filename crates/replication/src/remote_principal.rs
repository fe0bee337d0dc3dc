//! A login that one node has checked, as it tells another of it.

use std::sync::Arc;

use ferrymq_access::{Principal, Scope, Token};
use ferrymq_broker::Core;
use ferrymq_message::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct RemotePrincipal(Login);

#[derive(Serialize, Deserialize)]
enum Login {
    Operator,
    Account(String),
    Token(TokenPermissions),
}

#[derive(Debug, Serialize, Deserialize)]
struct TokenPermissions {
    user: String,
    tags: Vec<String>,
    scopes: Vec<Scope>,
}

impl RemotePrincipal {
    pub fn new(core: &Core, principal: &Principal) -> Self {
        let user = principal.name().to_owned();
        Self(if principal.is_account() {
            Login::Account(user)
        } else if principal.has_token() {
            let scopes = principal.scopes().to_vec();
            Login::Token(TokenPermissions { user, tags: core.catalog.tags(principal), scopes })
        } else {
            Login::Operator
        })
    }

    pub fn into_principal(self) -> Principal {
        match self.0 {
            Login::Operator => Principal::operator(),
            Login::Account(user) => Principal::account(user.into()),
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
