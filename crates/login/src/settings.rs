//! What an operator can set about logins.

use std::sync::Arc;

use ferrymq_access::{CertificateName, HashAlgorithm, LoginBackend, TokenVerifier};

/// The name and the password of the login that everybody knows.
pub const GUEST: &str = "guest";

#[derive(Debug, Clone)]
pub struct LoginSettings {
    /// Users who may log in only from the broker's own machine.
    pub loopback_users: Vec<String>,
    /// That machine's name, which a request may give in place of `localhost`.
    pub host_name: Option<String>,
    /// The user name and password of a client that gives none.
    pub anonymous_login: Option<(String, String)>,
    /// The name and password of an application server that has started the broker. That login has
    /// every right, but only from this machine and where a listener admits it.
    pub local_administrator: Option<(String, String)>,
    /// The algorithm for passwords that are set from now on.
    pub password_hashing: HashAlgorithm,
    /// Which name in a client's certificate is its user.
    pub certificate_name: CertificateName,
    /// Who checks a password or a certificate's name. They are tried in this order.
    pub chain: Vec<BackendPair>,
    pub tokens: Option<Arc<dyn TokenVerifier>>,
}

#[derive(Debug, Clone)]
pub struct BackendPair {
    /// It checks the login.
    pub authn: Backend,
    /// It says what the user may do.
    pub authz: Backend,
}

#[derive(Debug, Clone)]
pub enum Backend {
    /// The catalogue's users.
    Internal,
    External(Arc<dyn LoginBackend>),
}

impl BackendPair {
    pub(crate) fn takes_accounts(&self) -> bool {
        matches!(self.authn, Backend::Internal)
    }
}

impl LoginSettings {
    /// Whether the catalogue's users can log in with their passwords.
    pub fn uses_accounts(&self) -> bool {
        self.chain.iter().any(BackendPair::takes_accounts)
    }

    pub(crate) fn has_external_logins(&self) -> bool {
        !self.chain.iter().all(BackendPair::takes_accounts)
    }
}

impl Default for LoginSettings {
    fn default() -> Self {
        Self {
            loopback_users: vec![GUEST.to_owned()],
            host_name: None,
            anonymous_login: Some((GUEST.to_owned(), GUEST.to_owned())),
            local_administrator: None,
            password_hashing: HashAlgorithm::default(),
            certificate_name: CertificateName::default(),
            chain: vec![BackendPair { authn: Backend::Internal, authz: Backend::Internal }],
            tokens: None,
        }
    }
}
