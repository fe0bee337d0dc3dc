//! Logging in. The verdict may have to wait: for a slow check, or because it is a refusal.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::throttle::{Attempt, Throttle};
use super::verifiers::Verifiers;
use super::{PasswordHash, Principal, Warrant};
use crate::{Broker, Foreign, Inbox, Peer};

const REFUSAL_DELAY: Duration = Duration::from_secs(1);
/// The login that everybody knows.
const STOCK_USER: &str = "guest";
const STOCK_PASSWORD: &[u8] = b"guest";

#[derive(Clone, Copy)]
pub enum Credentials<'a> {
    /// A password that has the form of a token is taken for one, whatever the user.
    Password {
        user: &'a str,
        password: &'a [u8],
    },
    /// A protocol's own setting gives these for a client that names no user.
    Configured {
        user: &'a str,
        password: &'a [u8],
    },
    Token(&'a [u8]),
    /// The one that the client showed to TLS.
    Certificate,
    /// The same as [`Settings::anonymous_login`](crate::Settings::anonymous_login).
    Anonymous,
}

impl Credentials<'_> {
    /// The nearest mechanism of SASL.
    pub fn mechanism(self) -> &'static str {
        match self {
            Self::Password { .. } | Self::Configured { .. } | Self::Token(_) => "PLAIN",
            Self::Certificate => "EXTERNAL",
            Self::Anonymous => "ANONYMOUS",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("the user name or password is wrong")]
    BadCredentials,
    #[error("the token was refused: {0}")]
    BadToken(String),
    #[error("the client has shown no certificate with the name that ssl_cert_login_from asks for")]
    NoCertificate,
    #[error("there is no user '{0}', whom the certificate names")]
    UnknownHolder(String),
    #[error(
        "anonymous logins need the user of anonymous_login_user, by default guest/guest; \
         give a user name and password"
    )]
    NoAnonymousUser,
    #[error(
        "user '{0}' can only connect from localhost; use another user, \
         or set loopback_users.{0} = false"
    )]
    LoopbackOnly(String),
    #[error(
        "user '{user}', with its stock password or anonymously, is only for this machine, \
         and this request {cause}"
    )]
    NotLocal { user: String, cause: Foreign },
    #[error("too many logins are waiting to be checked; try again later")]
    Busy,
}

type Verdict = Result<Principal, LoginError>;

/// An attempt to log in. The peer's inbox is nudged if the verdict comes later.
pub struct Login(Arc<OnceLock<Verdict>>);

impl Login {
    pub fn verdict(&self) -> Option<Verdict> {
        self.0.get().cloned()
    }
}

#[derive(Default)]
pub(crate) struct Gate {
    throttle: Mutex<Throttle>,
    verifiers: Verifiers,
}

/// The broker's end of a [`Login`].
#[derive(Clone)]
struct Applicant {
    verdict: Weak<OnceLock<Verdict>>,
    inbox: Arc<Inbox>,
}

impl Applicant {
    fn tell(&self, verdict: Verdict) {
        if self.verdict.upgrade().is_some_and(|slot| slot.set(verdict).is_ok()) {
            self.inbox.nudge();
        }
    }
}

struct PasswordCheck {
    user: Arc<str>,
    password: Box<[u8]>,
    /// `None` for an anonymous login, where nobody is guessing.
    attempt: Option<Attempt>,
}

impl Broker {
    pub fn login(self: &Arc<Self>, credentials: Credentials, peer: &Peer) -> Login {
        let login = Login(Arc::default());
        let applicant = Applicant { verdict: Arc::downgrade(&login.0), inbox: peer.inbox.clone() };
        if let Err(error) = self.begin(credentials, peer, &applicant) {
            applicant.tell(Err(error));
        }
        login
    }

    /// Whether `guest`/`guest`, which everybody knows, would let somebody in.
    pub fn has_stock_login(&self) -> bool {
        self.password_of(STOCK_USER).verify(STOCK_PASSWORD)
    }

    /// Whether other machines, and pages of any site, are kept from using that login.
    pub fn confines_stock_login(&self) -> bool {
        self.is_confined(STOCK_USER)
    }

    /// Stands for the password that an account has now. `None` if there is
    /// no password to log in with.
    pub fn seal(&self, user: &str) -> Option<[u8; 32]> {
        let hash = self.password_of(user);
        (!hash.as_bytes().is_empty()).then(|| Sha256::digest(hash.as_bytes()).into())
    }

    /// Takes up a login that was made under `seal`, unless the password has changed since. The
    /// caller must have kept the seal itself: one that a client brings proves nothing.
    pub fn resume(&self, user: &str, seal: &[u8; 32]) -> Option<Principal> {
        (self.seal(user)? == *seal)
            .then(|| Principal { name: user.into(), warrant: Warrant::Account })
    }

    /// Hashes a new password. With Argon2id that takes tens of milliseconds.
    pub fn hash_password(&self, password: &[u8]) -> PasswordHash {
        PasswordHash::new(self.settings.password_hashing, self.unguessable(), password)
    }

    fn begin(
        self: &Arc<Self>,
        credentials: Credentials,
        peer: &Peer,
        applicant: &Applicant,
    ) -> Result<(), LoginError> {
        let (user, password, attempt) = match credentials {
            Credentials::Password { password: token, .. }
            | Credentials::Configured { password: token, .. }
                if self.settings.tokens.is_some() && is_token(token) =>
            {
                return self.begin(Credentials::Token(token), peer, applicant);
            }
            Credentials::Token(token) => return self.check_token(token, applicant),
            Credentials::Certificate => {
                applicant.tell(self.check_certificate(peer));
                return Ok(());
            }
            Credentials::Anonymous => {
                let login = self.settings.anonymous_login.as_ref();
                let (user, password) = login.ok_or(LoginError::NoAnonymousUser)?;
                (user.as_str(), password.as_bytes(), None)
            }
            Credentials::Password { user, password }
            | Credentials::Configured { user, password } => {
                let throttle = self.gate.throttle.lock();
                (user, password, Some(throttle.identify(peer.address.ip(), user, password)))
            }
        };
        // These come before the password is checked, so that their refusals say nothing of it.
        self.check_address(user, peer)?;
        let has_secret = matches!(credentials, Credentials::Password { .. })
            && (user, password) != (STOCK_USER, STOCK_PASSWORD);
        if !has_secret {
            self.check_login_without_secret(user, peer)?;
        }
        let now = self.uptime();
        let turn = attempt.map_or(Some(now), |it| self.gate.throttle.lock().turn(it, now));
        let check = PasswordCheck { user: user.into(), password: password.into(), attempt };
        let applicant = applicant.clone();
        match turn.ok_or(LoginError::Busy)? {
            turn if turn == now => self.check_password(check, applicant),
            turn => {
                self.shard
                    .timers
                    .set(turn, |broker| broker.check_password(check, applicant))
                    .detach();
            }
        }
        Ok(())
    }

    /// Whether a login that was made earlier, and is kept as a session, may be used by `peer`.
    pub fn check_resumed(&self, principal: &Principal, peer: &Peer) -> Result<(), LoginError> {
        if !principal.is_account() {
            return Ok(());
        }
        let user = principal.name();
        self.check_address(user, peer)?;
        // A slow hash that no login has proven since the start may be the stock password's. One
        // new login settles that.
        if user == STOCK_USER
            && self.password_of(user).verify_quickly(STOCK_PASSWORD) != Some(false)
        {
            self.check_login_without_secret(user, peer)?;
        }
        Ok(())
    }

    fn is_confined(&self, user: &str) -> bool {
        self.settings.loopback_users.iter().any(|it| it == user)
            && self.catalog.read().users.contains_key(user)
    }

    fn check_address(&self, user: &str, peer: &Peer) -> Result<(), LoginError> {
        if !peer.is_loopback && self.is_confined(user) {
            return Err(LoginError::LoopbackOnly(user.to_owned()));
        }
        Ok(())
    }

    /// Only being local guards such a login, and any site can have a browser connect from loopback.
    fn check_login_without_secret(&self, user: &str, peer: &Peer) -> Result<(), LoginError> {
        match self.check_request(peer) {
            Err(cause) if self.is_confined(user) => {
                Err(LoginError::NotLocal { user: user.to_owned(), cause })
            }
            _ => Ok(()),
        }
    }

    fn check_certificate(&self, peer: &Peer) -> Verdict {
        let name = peer.certificate().and_then(|it| it.name(self.settings.certificate_name));
        let name = name.ok_or(LoginError::NoCertificate)?;
        self.check_address(name, peer)?;
        if !(self.settings.uses_accounts && self.catalog.read().users.contains_key(name)) {
            return Err(LoginError::UnknownHolder(name.to_owned()));
        }
        Ok(Principal { name: name.into(), warrant: Warrant::Account })
    }

    fn check_token(
        self: &Arc<Self>,
        token: &[u8],
        applicant: &Applicant,
    ) -> Result<(), LoginError> {
        let unconfigured = || LoginError::BadToken("auth_backends does not have oauth2".to_owned());
        let verifier = self.settings.tokens.clone().ok_or_else(unconfigured)?;
        let token = String::from_utf8_lossy(token).into_owned();
        self.check_slowly(applicant.clone(), move |broker, applicant| {
            match verifier.verify(&token, broker.now()) {
                Ok(token) => applicant.tell(Ok(Principal {
                    name: token.user().into(),
                    warrant: Warrant::Token(token),
                })),
                Err(cause) => broker.refuse_later(applicant, LoginError::BadToken(cause)),
            }
        });
        Ok(())
    }

    fn check_password(self: &Arc<Self>, check: PasswordCheck, applicant: Applicant) {
        let hash = self.password_of(&check.user);
        match hash.verify_quickly(&check.password) {
            Some(is_right) => self.conclude(check, is_right, applicant),
            None => self.check_slowly(applicant, move |broker, applicant| {
                let is_right = hash.verify(&check.password);
                broker.conclude(check, is_right, applicant);
            }),
        }
    }

    fn password_of(&self, user: &str) -> PasswordHash {
        let definitions = self.catalog.read();
        let user = definitions.users.get(user).filter(|_| self.settings.uses_accounts);
        user.map(|user| user.password.clone()).unwrap_or_default()
    }

    fn conclude(&self, check: PasswordCheck, is_right: bool, applicant: Applicant) {
        match (is_right, check.attempt) {
            (true, _) => {
                applicant.tell(Ok(Principal { name: check.user, warrant: Warrant::Account }))
            }
            (false, None) => applicant.tell(Err(LoginError::NoAnonymousUser)),
            (false, Some(attempt)) => {
                self.gate.throttle.lock().note_failure(attempt, self.uptime());
                self.refuse_later(applicant, LoginError::BadCredentials);
            }
        }
    }

    fn check_slowly(
        self: &Arc<Self>,
        applicant: Applicant,
        check: impl FnOnce(&Self, Applicant) + Send + 'static,
    ) {
        let (broker, waiting) = (Arc::downgrade(self), applicant.clone());
        let run = move || {
            // A client that has given up meanwhile costs nothing more.
            if let Some(broker) = broker.upgrade().filter(|_| waiting.verdict.strong_count() > 0) {
                check(&broker, waiting);
            }
        };
        if !self.gate.verifiers.submit(run) {
            applicant.tell(Err(LoginError::Busy));
        }
    }

    fn refuse_later(&self, applicant: Applicant, error: LoginError) {
        self.shard.timers.after(REFUSAL_DELAY, move |_| applicant.tell(Err(error))).detach();
    }
}

/// A JSON Web Token has three parts, and the first is a JSON object in base64.
pub fn is_token(password: &[u8]) -> bool {
    password.starts_with(b"ey")
        && password.len() >= 40
        && password.iter().filter(|byte| **byte == b'.').count() == 2
}
