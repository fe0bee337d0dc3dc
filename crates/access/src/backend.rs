//! Login back ends: servers that know users, and say what they may do.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use ferrymq_task::Pending;

use crate::access_request::AccessRequest;

/// A back end limits its own waits.
pub trait LoginBackend: fmt::Debug + Send + Sync {
    /// Gives `None` if the back end refuses the login.
    fn log_in(self: Arc<Self>, request: LoginRequest) -> Pending<BackendResult<Option<Login>>>;

    /// Forgets the answers that it has kept, if it keeps any.
    fn clear_cache(&self) {}
}

/// It answers for the one login that it came with.
pub trait Authorizer: Send + Sync {
    /// `tags` are all of the user's, whichever back end gave them.
    fn allows(
        self: Arc<Self>,
        request: AccessRequest,
        tags: Arc<[String]>,
    ) -> Pending<BackendResult<bool>>;
}

#[derive(Clone)]
pub struct LoginRequest {
    pub user: String,
    /// A client whose certificate names the user has none.
    pub password: Option<Vec<u8>>,
    /// Some protocols name the virtual host only after the login.
    pub vhost: Option<String>,
    /// Only MQTT has one.
    pub client_id: Option<String>,
    pub address: IpAddr,
    /// Whether another back end has accepted the login, and this one is to give the permissions.
    pub is_authenticated: bool,
}

#[derive(Clone)]
pub struct Login {
    pub tags: Vec<String>,
    pub authorizer: Arc<dyn Authorizer>,
}

pub type BackendResult<T> = Result<T, BackendError>;

/// Why a back end gave no answer. The text is for the log alone, and quotes no secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BackendError(pub String);
