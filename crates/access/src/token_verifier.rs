//! Logging in with a token.

use std::fmt;
use std::sync::Arc;

use ferrymq_message::Timestamp;
use ferrymq_task::Pending;

use crate::principal::Token;

/// A back end that vouches for tokens.
pub trait TokenVerifier: fmt::Debug + Send + Sync {
    /// The error says why the token is refused, and does not quote it.
    fn verify(&self, token: &str, now: Timestamp) -> Pending<Result<Arc<dyn Token>, String>>;
}

/// A JSON Web Token has three parts, and the first is a JSON object in base64.
pub fn is_token(password: &[u8]) -> bool {
    password.starts_with(b"ey")
        && password.len() >= 40
        && password.iter().filter(|byte| **byte == b'.').count() == 2
}
