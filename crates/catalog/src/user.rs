//! A user's account.

use ferrymq_access::PasswordHash;

#[derive(Debug, Clone, Default)]
pub struct User {
    pub password: PasswordHash,
    pub tags: Vec<String>,
    pub max_connections: Option<u32>,
    /// The limit on the channels of all the user's connections together.
    pub max_channels: Option<u32>,
}
