//! What a client logs in with, and why that may be refused.

use crate::locality::NonLocalRequest;

#[derive(Clone, Copy)]
pub enum Credentials<'a> {
    /// A password that has the form of a token is taken for one, whatever the user.
    Password {
        user: &'a str,
        password: &'a [u8],
    },
    /// What a protocol's own setting gives for a client that names no user.
    DefaultUser {
        user: &'a str,
        password: &'a [u8],
    },
    /// As `Password`, but it may also be the login that an application server has given the broker
    /// for itself.
    PasswordOrLocalAdministrator {
        user: &'a str,
        password: &'a [u8],
    },
    Token(&'a [u8]),
    /// The certificate that the client showed to TLS.
    Certificate,
    /// The login that the broker's settings give a client that names no user.
    Anonymous,
    /// What a client gives on a listener of this realm, where no account counts.
    InRealm {
        realm: &'a str,
        user: Option<&'a str>,
        password: Option<&'a [u8]>,
    },
    /// A name from the certificate that a client has shown on such a listener.
    CertifiedInRealm {
        realm: &'a str,
        user: &'a str,
    },
}

impl Credentials<'_> {
    /// The user that they name.
    pub fn user(&self) -> Option<&str> {
        match self {
            Self::Password { user, .. }
            | Self::DefaultUser { user, .. }
            | Self::PasswordOrLocalAdministrator { user, .. }
            | Self::CertifiedInRealm { user, .. } => Some(user),
            Self::InRealm { user, .. } => *user,
            Self::Token(_) | Self::Certificate | Self::Anonymous => None,
        }
    }

    /// The nearest mechanism of SASL.
    pub fn mechanism(self) -> &'static str {
        match self {
            Self::Password { .. }
            | Self::DefaultUser { .. }
            | Self::PasswordOrLocalAdministrator { .. }
            | Self::InRealm { user: Some(_), .. }
            | Self::Token(_) => "PLAIN",
            Self::Certificate | Self::CertifiedInRealm { .. } => "EXTERNAL",
            Self::Anonymous | Self::InRealm { user: None, .. } => "ANONYMOUS",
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
         give a user name and password, which `ferrymq add_client NAME` makes"
    )]
    NoAnonymousUser,
    #[error("give a user name and password from the password_file, since allow_anonymous is false")]
    AnonymousNotAllowed,
    #[error("nobody can log in, since there is no password_file and allow_anonymous is false")]
    NoPasswordFile,
    #[error(
        "user '{0}' can only connect from localhost; give this client a user of its own, by \
         running on the broker's machine: ferrymq add_client NAME"
    )]
    LoopbackOnly(String),
    #[error(
        "user '{user}', with its stock password or anonymously, is only for this machine, \
         and this request {cause}"
    )]
    NotLocal { user: String, cause: NonLocalRequest },
    #[error("a login back end has not answered; try again later")]
    BackendDown,
    #[error("too many logins are waiting to be checked; try again later")]
    Busy,
}
