//! A login that one node has checked, as it tells another of it.

use std::sync::Arc;

use ferrymq_broker::{Broker, Principal, Scope, Timestamp, Token};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Voucher(Holder);

#[derive(Serialize, Deserialize)]
enum Holder {
    Operator,
    Account(String),
    Token(Bearer),
}

#[derive(Debug, Serialize, Deserialize)]
struct Bearer {
    user: String,
    tags: Vec<String>,
    scopes: Vec<Scope>,
}

impl Voucher {
    pub fn new(broker: &Broker, principal: &Principal) -> Self {
        let user = principal.name().to_owned();
        Self(if principal.is_account() {
            Holder::Account(user)
        } else if principal.has_token() {
            let scopes = principal.scopes().to_vec();
            Holder::Token(Bearer { user, tags: broker.tags(principal), scopes })
        } else {
            Holder::Operator
        })
    }

    pub fn into_principal(self) -> Principal {
        match self.0 {
            Holder::Operator => Principal::operator(),
            Holder::Account(user) => Principal::vouched_for(user.into(), None),
            Holder::Token(it) => Principal::vouched_for((*it.user).into(), Some(Arc::new(it))),
        }
    }
}

impl Token for Bearer {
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
