//! Whose rights a binding, a dead-letter route or a will goes by, long after the connection is gone.

use std::sync::Arc;

use bytes::BufMut;

use super::rule::{AccountPatterns, Caller};
use super::{Principal, Scope, Token, TopicPermissions, Warrant};
use crate::Timestamp;
use crate::catalog::Vhost;
use crate::codec::{Cursor, Malformed, Put, utf8};

const ACCOUNT: u8 = 0;
const FROZEN_ACCOUNT: u8 = 1;
const TOKEN: u8 = 2;
const UNLIMITED: u8 = 3;

/// An account goes by its permissions as they are at each check, and a token by the scopes it had.
#[derive(Clone)]
pub(crate) struct Grantee {
    pub(super) principal: Principal,
    client_id: Option<Arc<str>>,
    /// Set for an account whose topic permissions are no longer looked up in the catalogue.
    frozen: Option<Arc<AccountPatterns>>,
}

/// What is kept of a token. It is no proof of a login.
#[derive(Debug)]
struct KeptScopes {
    user: Arc<str>,
    scopes: Vec<Scope>,
}

impl Token for KeptScopes {
    fn user(&self) -> &str {
        &self.user
    }

    fn tags(&self) -> &[String] {
        &[]
    }

    fn expires(&self) -> Option<Timestamp> {
        None
    }

    fn scopes(&self) -> &[Scope] {
        &self.scopes
    }
}

impl Grantee {
    /// Of a token it keeps the scopes that `is_needed` picks.
    pub(crate) fn new(
        principal: &Principal,
        client_id: Option<Arc<str>>,
        is_needed: impl Fn(&Scope) -> bool,
    ) -> Self {
        let Warrant::Token(token) = &principal.warrant else {
            return Self { principal: principal.clone(), client_id, frozen: None };
        };
        let scopes = token.scopes().iter().filter(|it| is_needed(it)).cloned().collect();
        Self { client_id, ..Self::with_scopes(principal.name.clone(), scopes) }
    }

    pub(crate) fn with_scopes(user: Arc<str>, scopes: Vec<Scope>) -> Self {
        let warrant = Warrant::Token(Arc::new(KeptScopes { user: user.clone(), scopes }));
        Self { principal: Principal { name: user, warrant }, client_id: None, frozen: None }
    }

    pub(crate) fn principal(&self) -> &Principal {
        &self.principal
    }

    pub(crate) fn client_id(&self) -> Option<&str> {
        self.client_id.as_deref()
    }

    /// Whether it follows the permissions of the account of that name.
    pub(crate) fn follows_account(&self, user: &str) -> bool {
        self.principal.is_account() && self.frozen.is_none() && self.principal.name() == user
    }

    /// Whether it is the same MQTT session, under whichever user, or else the same user.
    pub(crate) fn is_same_holder(&self, other: &Self) -> bool {
        let (one, another) = (&self.principal, &other.principal);
        let is_same_user = one.name == another.name && one.has_token() == another.has_token();
        self.client_id == other.client_id && (self.client_id.is_some() || is_same_user)
    }

    /// A copy that keeps the topic permissions that its account has now.
    pub(crate) fn frozen(&self, vhost: &Vhost) -> Self {
        Self { frozen: self.caller(vhost).patterns.cloned().map(Arc::new), ..self.clone() }
    }

    pub(crate) fn caller<'a>(&'a self, vhost: &'a Vhost) -> Caller<'a> {
        match self.frozen {
            Some(_) => self.frozen_caller(&vhost.name),
            None => vhost.caller((&self.principal, self.client_id())),
        }
    }

    /// For one that is [frozen](Self::frozen), and so needs no catalogue.
    pub(super) fn frozen_caller<'a>(&'a self, vhost: &'a str) -> Caller<'a> {
        let (principal, patterns) = (&self.principal, self.frozen.as_deref());
        Caller { principal, client_id: self.client_id(), patterns, vhost }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_varbytes(self.principal.name.as_bytes());
        out.put_varbytes(self.client_id().unwrap_or_default().as_bytes());
        match (&self.principal.warrant, &self.frozen) {
            (Warrant::Account, None) => out.put_u8(ACCOUNT),
            (Warrant::Account, Some(patterns)) => {
                out.put_u8(FROZEN_ACCOUNT);
                out.put_varint(patterns.len() as u64);
                for (exchange, permissions) in patterns.iter() {
                    out.put_varbytes(exchange.as_bytes());
                    permissions.patterns().iter().for_each(|it| out.put_varbytes(it.as_bytes()));
                }
            }
            (Warrant::Token(token), _) => {
                out.put_u8(TOKEN);
                out.put_varint(token.scopes().len() as u64);
                token.scopes().iter().for_each(|scope| scope.encode(out));
            }
            (Warrant::Unlimited, _) => out.put_u8(UNLIMITED),
        }
    }

    pub(crate) fn decode(input: &mut Cursor) -> Result<Self, Malformed> {
        let name: Arc<str> = utf8(input.bytes()?)?.into();
        let client_id = Some(utf8(input.bytes()?)?).filter(|it| !it.is_empty()).map(Into::into);
        let (warrant, frozen) = match input.u8()? {
            ACCOUNT => (Warrant::Account, None),
            FROZEN_ACCOUNT => (Warrant::Account, Some(Arc::new(decode_patterns(input)?))),
            TOKEN => {
                let scopes = (0..input.varint()?).map(|_| Scope::decode(input));
                let scopes = scopes.collect::<Result<_, _>>()?;
                return Ok(Self { client_id, ..Self::with_scopes(name, scopes) });
            }
            UNLIMITED => (Warrant::Unlimited, None),
            _ => return Err(Malformed),
        };
        Ok(Self { principal: Principal { name, warrant }, client_id, frozen })
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.encode(&mut out);
        out
    }
}

impl PartialEq for Grantee {
    fn eq(&self, other: &Self) -> bool {
        self.is_same_holder(other) && self.to_bytes() == other.to_bytes()
    }
}

fn decode_patterns(input: &mut Cursor) -> Result<AccountPatterns, Malformed> {
    let entries = (0..input.varint()?).map(|_| {
        let exchange = utf8(input.bytes()?)?.into();
        let patterns = [utf8(input.bytes()?)?, utf8(input.bytes()?)?];
        Ok((exchange, TopicPermissions::new(patterns).map_err(|_| Malformed)?))
    });
    entries.collect()
}
