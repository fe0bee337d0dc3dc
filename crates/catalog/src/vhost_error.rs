//! Why a client that has logged in is not let into a virtual host.

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum VhostError {
    #[error("vhost {vhost} not found")]
    NotFound { vhost: Box<str> },
    #[error("access to vhost '{vhost}' refused for user '{user}'")]
    Forbidden { vhost: Box<str>, user: Box<str> },
    #[error("a login back end has not answered; try again later")]
    BackendDown,
    #[error("connection refused: the {whose}'s connection limit ({limit}) is reached")]
    Full { whose: &'static str, limit: u32 },
}
