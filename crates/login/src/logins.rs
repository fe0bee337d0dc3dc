//! Logging in. The answer may have to wait: for a back end, for a slow hash, or because it is a
//! refusal.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{
    Attempt, Credentials, LoginError, PasswordHash, Principal, Proof, Realms, Throttle, is_token,
};
use ferrymq_catalog::{Catalog, IdSource};
use ferrymq_task::Timers;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::accounts::Accounts;
use crate::chain::{ChainLogin, LoginContext};
use crate::history::{ClientHistory, ClientName};
use crate::peer::Peer;
use crate::realm::RealmEntry;
use crate::settings::{Backend, GUEST, LoginSettings};

const REFUSAL_DELAY: Duration = Duration::from_secs(1);
const GUEST_PASSWORD: &[u8] = GUEST.as_bytes();

pub struct Logins {
    settings: LoginSettings,
    accounts: Accounts,
    ids: Arc<IdSource>,
    history: Arc<ClientHistory>,
    timers: Timers,
    throttle: Mutex<Throttle>,
    attempts: Mutex<BTreeMap<&'static str, Attempts>>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Attempts {
    pub succeeded: u64,
    pub failed: u64,
}

impl Logins {
    pub fn new(
        settings: LoginSettings,
        catalog: Arc<Catalog>,
        ids: Arc<IdSource>,
        history: Arc<ClientHistory>,
        timers: Timers,
    ) -> Self {
        Self {
            accounts: Accounts::new(catalog, settings.uses_accounts()),
            settings,
            ids,
            history,
            timers,
            throttle: Mutex::default(),
            attempts: Mutex::default(),
        }
    }

    /// Every protocol logs in here.
    pub async fn login(
        &self,
        credentials: Credentials<'_>,
        peer: &Peer,
        context: LoginContext<'_>,
    ) -> Result<Principal, LoginError> {
        if let Some(principal) = &peer.principal {
            return Ok(Principal::clone(principal));
        }
        let verdict = self.check_credentials(credentials, peer, context).await;
        if let Err(error) = &verdict {
            let client = ClientName {
                user: credentials.user().map(|it| name_for_operators(it).into()),
                is_account: false,
                vhost: context.vhost.map(Into::into),
                client_id: context.client_id.map(Into::into),
            };
            self.history.note_refused_login(client, peer, context.protocol, &error.to_string());
        }
        let mut attempts = self.attempts.lock();
        let Attempts { succeeded, failed } = attempts.entry(context.protocol).or_default();
        *(if verdict.is_ok() { succeeded } else { failed }) += 1;
        verdict
    }

    /// The logins since the start, by protocol.
    pub fn attempts(&self) -> BTreeMap<&'static str, Attempts> {
        self.attempts.lock().clone()
    }

    /// Picks the back end for each kind of credentials.
    async fn check_credentials(
        &self,
        credentials: Credentials<'_>,
        peer: &Peer,
        context: LoginContext<'_>,
    ) -> Result<Principal, LoginError> {
        match credentials {
            Credentials::Password { user, password }
            | Credentials::DefaultUser { user, password }
            | Credentials::PasswordOrLocalAdministrator { user, password }
                if self.takes_for_token(password) =>
            {
                match self.log_in_with_token(password).await {
                    // A back end may take tokens of its own as passwords.
                    Err(error) if self.settings.has_external_logins() => {
                        self.check_address(user, peer)?;
                        match self.log_in_with_password(user, password, peer, context).await {
                            Err(LoginError::BadCredentials) => Err(error),
                            verdict => verdict,
                        }
                    }
                    verdict => verdict,
                }
            }
            Credentials::Token(token) => self.log_in_with_token(token).await,
            Credentials::Certificate => self.log_in_with_certificate(peer, context).await,
            Credentials::Anonymous => self.log_in_anonymously(peer, context).await,
            Credentials::InRealm { realm, user, password } => {
                self.log_in_to_realm(realm, user, password, peer).await
            }
            Credentials::CertifiedInRealm { realm, user } => {
                let realms = self.accounts.realms();
                let entry = RealmEntry::find(realms.as_deref(), realm);
                Ok(entry.ok_or(LoginError::BadCredentials)?.admit(Some(user), Proof::Certificate))
            }
            Credentials::PasswordOrLocalAdministrator { user, password }
                if peer.is_loopback && self.is_local_administrator(user, password) =>
            {
                // The wait keeps a guess from being told sooner that it is right.
                let attempt = self.wait_for_turn(user, password, peer).await?;
                self.throttle.lock().note_success(attempt);
                Ok(Principal::account(user.into()).unlimited())
            }
            Credentials::Password { user, password }
            | Credentials::PasswordOrLocalAdministrator { user, password }
            | Credentials::DefaultUser { user, password } => {
                // These checks come before that of the password, so that their refusals say nothing
                // of it.
                self.check_address(user, peer)?;
                let is_default_user = matches!(credentials, Credentials::DefaultUser { .. });
                if is_default_user || (user, password) == (GUEST, GUEST_PASSWORD) {
                    self.check_login_without_secret(user, peer)?;
                }
                self.log_in_with_password(user, password, peer, context).await
            }
        }
    }

    /// Empties the cache that is in front of the back ends.
    pub fn clear_cache(&self) {
        for backend in self.settings.chain.iter().flat_map(|it| [&it.authn, &it.authz]) {
            if let Backend::External(backend) = backend {
                backend.clear_cache();
            }
        }
    }

    pub fn takes_for_token(&self, password: &[u8]) -> bool {
        self.settings.tokens.is_some() && is_token(password)
    }

    /// Whether `guest`/`guest`, which everybody knows, would let somebody in.
    pub fn has_guest_login(&self) -> bool {
        self.has_login(GUEST, GUEST_PASSWORD)
    }

    /// Whether an account has that password. This takes as long as its hash does.
    pub fn has_login(&self, user: &str, password: &[u8]) -> bool {
        self.accounts.password_of(user).verify(password)
    }

    /// Whether other machines, and pages of any site, are kept from using that login.
    pub fn is_guest_loopback_only(&self) -> bool {
        self.is_loopback_only(GUEST)
    }

    /// A digest that changes when an account's password does. `None` if it has no password.
    pub fn password_fingerprint(&self, user: &str) -> Option<[u8; 32]> {
        self.accounts.password_of(user).fingerprint()
    }

    /// Takes up an earlier login, unless the password has changed since. The caller must have kept
    /// the fingerprint itself: one that a client brings proves nothing.
    pub fn restore_login(&self, user: &str, fingerprint: &[u8; 32]) -> Option<Principal> {
        (self.password_fingerprint(user)? == *fingerprint).then(|| Principal::account(user.into()))
    }

    /// Whether a login that was made earlier, and is kept as a session, may be used by `peer`.
    pub fn check_resumed(&self, principal: &Principal, peer: &Peer) -> Result<(), LoginError> {
        if principal.has_token() {
            return Ok(());
        }
        let user = principal.name();
        self.check_address(user, peer)?;
        // A slow hash that no login has proven since the start may be that of `guest`. One
        // new login settles that.
        if user == GUEST
            && self.accounts.password_of(user).verify_quickly(GUEST_PASSWORD) != Some(false)
        {
            self.check_login_without_secret(user, peer)?;
        }
        Ok(())
    }

    /// Hashes a new password. With Argon2id that takes tens of milliseconds.
    pub fn hash_password(&self, password: &[u8]) -> PasswordHash {
        PasswordHash::new(self.settings.password_hashing, self.ids.random_bytes(), password)
    }

    async fn log_in_with_token(&self, token: &[u8]) -> Result<Principal, LoginError> {
        let Some(verifier) = &self.settings.tokens else {
            return Err(LoginError::BadToken("auth_backends does not have oauth2".to_owned()));
        };
        match verifier.verify(&String::from_utf8_lossy(token), self.timers.now()).await {
            Ok(token) => Ok(Principal::with_token(token)),
            Err(cause) => {
                self.timers.sleep(REFUSAL_DELAY).await;
                Err(LoginError::BadToken(cause))
            }
        }
    }

    async fn log_in_with_certificate(
        &self,
        peer: &Peer,
        context: LoginContext<'_>,
    ) -> Result<Principal, LoginError> {
        let name = peer.certificate().and_then(|it| it.name(self.settings.certificate_name));
        let name = name.ok_or(LoginError::NoCertificate)?;
        self.check_address(name, peer)?;
        let principal = self.try_chain(name, None, peer, context).await?;
        principal.ok_or_else(|| LoginError::UnknownHolder(name.to_owned()))
    }

    /// Nobody is guessing in an anonymous login, so nothing is slowed down.
    async fn log_in_anonymously(
        &self,
        peer: &Peer,
        context: LoginContext<'_>,
    ) -> Result<Principal, LoginError> {
        let (user, password) =
            self.settings.anonymous_login.as_ref().ok_or(LoginError::NoAnonymousUser)?;
        self.check_address(user, peer)?;
        self.check_login_without_secret(user, peer)?;
        let principal = self.try_chain(user, Some(password.as_bytes()), peer, context).await?;
        principal.ok_or(LoginError::NoAnonymousUser)
    }

    async fn log_in_to_realm(
        &self,
        realm: &str,
        user: Option<&str>,
        password: Option<&[u8]>,
        peer: &Peer,
    ) -> Result<Principal, LoginError> {
        let realms = self.accounts.realms();
        let entry = RealmEntry::find(realms.as_deref(), realm).ok_or(LoginError::BadCredentials)?;
        let Some(user) = user.filter(|_| entry.realm.passwords.is_some()) else {
            return entry.without_password(user);
        };
        let password = password.ok_or(LoginError::BadCredentials)?;
        self.throttled(user, password, peer, entry.with_password(user, password, &self.accounts))
            .await
    }

    /// The shared realm's passwords count on every listener, after all of the chain.
    async fn log_in_with_password(
        &self,
        user: &str,
        password: &[u8],
        peer: &Peer,
        context: LoginContext<'_>,
    ) -> Result<Principal, LoginError> {
        let check = async {
            let verdict = self.try_chain(user, Some(password), peer, context).await;
            let realms = self.accounts.realms().filter(|_| matches!(verdict, Ok(None)));
            match RealmEntry::find(realms.as_deref(), Realms::SHARED) {
                Some(entry) => entry.with_password(user, password, &self.accounts).await,
                None => verdict,
            }
        };
        self.throttled(user, password, peer, check).await
    }

    /// Makes a `check` of a password in its turn, and delays a refusal.
    async fn throttled(
        &self,
        user: &str,
        password: &[u8],
        peer: &Peer,
        check: impl Future<Output = Result<Option<Principal>, LoginError>>,
    ) -> Result<Principal, LoginError> {
        let attempt = self.wait_for_turn(user, password, peer).await?;
        let error = match check.await {
            Ok(Some(principal)) => {
                self.throttle.lock().note_success(attempt);
                return Ok(principal);
            }
            Ok(None) => LoginError::BadCredentials,
            // The rest of the chain has refused the password, so this was a guess like any other.
            Err(LoginError::BackendDown) => LoginError::BackendDown,
            Err(error) => return Err(error),
        };
        self.throttle.lock().note_failure(attempt, self.timers.uptime());
        let user = name_for_operators(user);
        tracing::warn!(peer = %peer.address, ?user, "a login has failed");
        self.timers.sleep(REFUSAL_DELAY).await;
        Err(error)
    }

    async fn try_chain(
        &self,
        user: &str,
        password: Option<&[u8]>,
        peer: &Peer,
        context: LoginContext<'_>,
    ) -> Result<Option<Principal>, LoginError> {
        let Self { accounts, timers, settings, .. } = self;
        let address = peer.address.ip();
        ChainLogin { accounts, timers, user, password, context, address }.run(&settings.chain).await
    }

    /// Holds an attempt back for as long as earlier failures call for.
    async fn wait_for_turn(
        &self,
        user: &str,
        password: &[u8],
        peer: &Peer,
    ) -> Result<Attempt, LoginError> {
        let attempt = self.throttle.lock().identify(peer.address.ip(), user, password);
        let allowed_at = self.throttle.lock().next_allowed_at(attempt, self.timers.uptime());
        self.timers.sleep_until(allowed_at.ok_or(LoginError::Busy)?).await;
        Ok(attempt)
    }

    /// Digests are compared, so that the time says nothing of the password.
    fn is_local_administrator(&self, user: &str, password: &[u8]) -> bool {
        self.settings.local_administrator.as_ref().is_some_and(|(name, expected)| {
            name == user && Sha256::digest(expected) == Sha256::digest(password)
        })
    }

    fn is_loopback_only(&self, user: &str) -> bool {
        let users = &self.settings.loopback_users;
        if self.settings.has_external_logins() {
            // A directory takes a name in any letter case.
            return users.iter().any(|it| it.to_lowercase() == user.to_lowercase());
        }
        users.iter().any(|it| it == user) && self.accounts.contains(user)
    }

    fn check_address(&self, user: &str, peer: &Peer) -> Result<(), LoginError> {
        if !peer.is_loopback && self.is_loopback_only(user) {
            return Err(LoginError::LoopbackOnly(user.to_owned()));
        }
        Ok(())
    }

    /// Only being local guards such a login, and any site can have a browser connect from loopback.
    fn check_login_without_secret(&self, user: &str, peer: &Peer) -> Result<(), LoginError> {
        match peer.check_request(self.settings.host_name.as_deref()) {
            Err(cause) if self.is_loopback_only(user) => {
                Err(LoginError::NotLocal { user: user.to_owned(), cause })
            }
            _ => Ok(()),
        }
    }
}

/// A client may have put its token in the wrong field.
fn name_for_operators(user: &str) -> &str {
    if is_token(user.as_bytes()) { "a token" } else { user }
}
