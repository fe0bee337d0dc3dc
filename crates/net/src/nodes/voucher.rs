//! A login that one node has checked, as it tells another of it.

use std::sync::Arc;

use ferrymq_broker::{Broker, Principal, Right, Timestamp, Token};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Voucher(Holder);

#[derive(Serialize, Deserialize)]
enum Holder {
    Operator,
    Account(String),
    Token(Scope),
}

/// Of a token, only its tags and virtual hosts travel. So the node that vouches must have
/// checked any permission on a queue or exchange itself.
#[derive(Debug, Serialize, Deserialize)]
struct Scope {
    user: String,
    tags: Vec<String>,
    vhosts: Vec<Arc<str>>,
}

impl Voucher {
    pub fn new(broker: &Broker, principal: &Principal) -> Self {
        let user = principal.name().to_owned();
        Self(if principal.is_account() {
            Holder::Account(user)
        } else if principal.has_token() {
            let vhosts = broker.vhosts().into_iter().map(|it| it.name);
            let vhosts = vhosts.filter(|it| broker.admits(principal, it)).collect();
            Holder::Token(Scope { user, tags: broker.tags(principal), vhosts })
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

impl Token for Scope {
    fn user(&self) -> &str {
        &self.user
    }

    fn tags(&self) -> &[String] {
        &self.tags
    }

    fn expires(&self) -> Option<Timestamp> {
        None
    }

    fn allows_vhost(&self, vhost: &str) -> bool {
        self.vhosts.iter().any(|it| **it == *vhost)
    }

    fn allows(&self, _: Right, vhost: &str, _: &str, _: Option<&str>) -> bool {
        self.allows_vhost(vhost)
    }
}
