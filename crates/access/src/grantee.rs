//! Whose rights a binding, a dead-letter route or a will goes by, long after the connection is
//! gone.

use std::sync::Arc;

use bytes::BufMut;
use ferrymq_message::Timestamp;
use ferrymq_message::codec::{Cursor, Malformed, Put, utf8};

use crate::permissions::TopicPermissions;
use crate::principal::{PermissionSource, Principal, Token, TopicSubject};
use crate::realm_login::{Proof, RealmLogin};
use crate::rule::{AccountPatterns, TopicAccess};
use crate::scope::Scope;

const ACCOUNT: u8 = 0;
const FROZEN_ACCOUNT: u8 = 1;
const TOKEN: u8 = 2;
const UNLIMITED: u8 = 3;
const REALM: u8 = 4;

/// A principal whose rights are kept with something that it has made. An account or the user of a
/// realm goes by the rights that it has at each check, and a token by the scopes that it had. A back end is asked
/// once, as the thing is made.
#[derive(Clone)]
pub struct Grantee {
    pub(super) principal: Principal,
    client_id: Option<Arc<str>>,
    /// The topic permissions of an account for which they are no longer looked up in the catalogue.
    permission_snapshot: Option<Arc<AccountPatterns>>,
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
    /// A grantee for `principal`. Of a token it keeps the scopes that `is_needed` picks.
    pub fn new(
        principal: &Principal,
        client_id: Option<Arc<str>>,
        is_needed: impl Fn(&Scope) -> bool,
    ) -> Self {
        let principal = match &principal.permission_source {
            PermissionSource::Account { .. } => Principal::account(principal.name.clone()),
            PermissionSource::Token(token) => {
                let scopes = token.scopes().iter().filter(|it| is_needed(it)).cloned().collect();
                Self::with_scopes(principal.name.clone(), scopes).principal
            }
            PermissionSource::Realm(login) => stored_login(
                principal.name.clone(),
                login.realm.clone(),
                login.proof.is_anonymous(),
            ),
            PermissionSource::External(_) | PermissionSource::Unlimited => principal.unlimited(),
        };
        Self { principal, client_id, permission_snapshot: None }
    }

    pub fn with_scopes(user: Arc<str>, scopes: Vec<Scope>) -> Self {
        let permission_source =
            PermissionSource::Token(Arc::new(KeptScopes { user: user.clone(), scopes }));
        Self {
            principal: Principal { name: user, permission_source },
            client_id: None,
            permission_snapshot: None,
        }
    }

    pub fn map_principal(self, change: impl FnOnce(Principal) -> Principal) -> Self {
        Self { principal: change(self.principal), ..self }
    }

    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    #[inline]
    pub fn subject(&self) -> TopicSubject<'_> {
        TopicSubject { principal: &self.principal, client_id: self.client_id() }
    }

    pub fn client_id(&self) -> Option<&str> {
        self.client_id.as_deref()
    }

    /// Whether the grantee follows the permissions of the account of that name.
    pub fn follows_account(&self, user: &str) -> bool {
        self.principal.is_account()
            && self.permission_snapshot.is_none()
            && self.principal.name() == user
    }

    /// Whether `other` is the same MQTT session, under whichever user, or else the same user.
    pub fn is_same_holder(&self, other: &Self) -> bool {
        self.client_id == other.client_id
            && (self.client_id.is_some() || self.principal.is_same_user(&other.principal))
    }

    /// A copy that keeps `patterns`, which are the topic permissions that its account has now.
    pub fn with_permission_snapshot(&self, patterns: Option<&AccountPatterns>) -> Self {
        let permission_snapshot =
            self.permission_snapshot.clone().or_else(|| patterns.cloned().map(Arc::new));
        Self { permission_snapshot, ..self.clone() }
    }

    #[inline]
    pub fn has_permission_snapshot(&self) -> bool {
        self.permission_snapshot.is_some()
    }

    /// The access of a grantee that has a [snapshot](Self::with_permission_snapshot), and so needs
    /// no catalogue.
    pub fn snapshot_access<'a>(&'a self, vhost: &'a str) -> TopicAccess<'a> {
        TopicAccess {
            subject: self.subject(),
            patterns: self.permission_snapshot.as_deref(),
            acl: None,
            vhost,
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_varbytes(self.principal.name.as_bytes());
        out.put_varbytes(self.client_id().unwrap_or_default().as_bytes());
        match (&self.principal.permission_source, &self.permission_snapshot) {
            (PermissionSource::Account { .. }, None) => out.put_u8(ACCOUNT),
            (PermissionSource::Account { .. }, Some(patterns)) => {
                out.put_u8(FROZEN_ACCOUNT);
                out.put_varint(patterns.len() as u64);
                for (exchange, permissions) in patterns.iter() {
                    out.put_varbytes(exchange.as_bytes());
                    for pattern in permissions.patterns() {
                        out.put_varbytes(pattern.as_bytes());
                    }
                }
            }
            (PermissionSource::Token(token), _) => {
                out.put_u8(TOKEN);
                out.put_varint(token.scopes().len() as u64);
                for scope in token.scopes() {
                    scope.encode(out);
                }
            }
            (PermissionSource::Realm(login), _) => {
                out.put_u8(REALM);
                out.put_varbytes(login.realm.as_bytes());
                out.put_u8(login.proof.is_anonymous().into());
            }
            (PermissionSource::External(_) | PermissionSource::Unlimited, _) => {
                out.put_u8(UNLIMITED)
            }
        }
    }

    pub fn decode(input: &mut Cursor) -> Result<Self, Malformed> {
        let name: Arc<str> = utf8(input.bytes()?)?.into();
        let client_id = Some(utf8(input.bytes()?)?).filter(|it| !it.is_empty()).map(Into::into);
        let account = PermissionSource::Account { backend_tags: None };
        let (permission_source, permission_snapshot) = match input.u8()? {
            ACCOUNT => (account, None),
            FROZEN_ACCOUNT => (account, Some(Arc::new(decode_patterns(input)?))),
            TOKEN => {
                let scopes = (0..input.varint()?).map(|_| Scope::decode(input));
                let scopes = scopes.collect::<Result<_, _>>()?;
                return Ok(Self { client_id, ..Self::with_scopes(name, scopes) });
            }
            UNLIMITED => (PermissionSource::Unlimited, None),
            REALM => {
                let realm = utf8(input.bytes()?)?.into();
                (stored_login(name.clone(), realm, input.u8()? != 0).permission_source, None)
            }
            _ => return Err(Malformed),
        };
        Ok(Self {
            principal: Principal { name, permission_source },
            client_id,
            permission_snapshot,
        })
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

fn stored_login(name: Arc<str>, realm: Arc<str>, is_anonymous: bool) -> Principal {
    let login = RealmLogin { realm, proof: Proof::Stored { is_anonymous } };
    Principal { name, permission_source: PermissionSource::Realm(Arc::new(login)) }
}

fn decode_patterns(input: &mut Cursor) -> Result<AccountPatterns, Malformed> {
    let entries = (0..input.varint()?).map(|_| {
        let exchange = utf8(input.bytes()?)?.into();
        let patterns = [utf8(input.bytes()?)?, utf8(input.bytes()?)?];
        Ok((exchange, TopicPermissions::new(patterns).map_err(|_| Malformed)?))
    });
    entries.collect()
}
