//! What an operator can set about logins.

use std::sync::Arc;

use ferrymq_access::{CertificateName, HashAlgorithm, TokenVerifier};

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
    /// Whether the catalogue's users can log in.
    pub uses_accounts: bool,
    pub tokens: Option<Arc<dyn TokenVerifier>>,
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
            uses_accounts: true,
            tokens: None,
        }
    }
}
