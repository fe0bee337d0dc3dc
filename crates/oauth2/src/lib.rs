//! Login by JSON Web Token, under RabbitMQ's `auth_oauth2.*` settings and scopes.
//!
//! A token's signature is checked with a key from a file or from the provider's key set. Only then
//! are its claims read. No error quotes any part of a token, since errors go to the log.

mod claims;
mod key;
mod key_set;
mod pattern;
mod provider;
mod scope;
mod settings;
mod signature;

use std::sync::Arc;

use ferrymq_access::{Token, TokenVerifier};
use ferrymq_message::Timestamp;
use ferrymq_task::Pending;
pub use jsonwebtoken::Algorithm;

use crate::claims::ResourceServer;
pub use crate::settings::Settings;
use crate::signature::Signers;

/// Reads the files that `settings` names. The provider is not asked until a token needs it, so the
/// broker starts while the provider is down.
pub fn verifier(settings: Settings) -> Result<Arc<dyn TokenVerifier>, String> {
    let server = ResourceServer::new(&settings)?;
    let signers = Signers::new(&settings)?;
    Ok(Arc::new(Verifier { signers: Arc::new(signers), server: Arc::new(server) }))
}

#[derive(Debug)]
struct Verifier {
    signers: Arc<Signers>,
    server: Arc<ResourceServer>,
}

impl TokenVerifier for Verifier {
    /// Waits only for the provider's keys, and for those no longer than one fetch may take. A fetch
    /// needs the tokio runtime of whoever polls the result.
    fn verify(&self, token: &str, now: Timestamp) -> Pending<Result<Arc<dyn Token>, String>> {
        let signers = self.signers.clone();
        let server = self.server.clone();
        let token = token.to_owned();
        Box::pin(async move {
            let claims = signers.signed_claims(&token).await?;
            Ok(Arc::new(server.accept(&claims, now)?) as Arc<dyn Token>)
        })
    }
}
