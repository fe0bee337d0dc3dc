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

use std::pin::Pin;
use std::sync::Arc;

use ferrymq_broker::{Timestamp, Token, TokenVerifier};
pub use jsonwebtoken::Algorithm;

use crate::claims::ResourceServer;
pub use crate::settings::Settings;
use crate::signature::Signers;

/// Reads the files that `settings` names. The provider is not asked until a token needs it, so the
/// broker starts while the provider is down.
pub fn verifier(settings: Settings) -> Result<Arc<dyn TokenVerifier>, String> {
    let server = ResourceServer::new(&settings)?;
    Ok(Arc::new(Verifier { server, signers: Signers::new(&settings)? }))
}

#[derive(Debug)]
struct Verifier {
    signers: Signers,
    server: ResourceServer,
}

type Verification<'a> = Pin<Box<dyn Future<Output = Result<Arc<dyn Token>, String>> + Send + 'a>>;

impl Verifier {
    /// Waits only for the provider's keys, and for those no longer than one fetch may take. The
    /// future must be polled within a tokio runtime.
    fn verify<'a>(&'a self, token: &'a str, now: Timestamp) -> Verification<'a> {
        Box::pin(async move {
            let claims = self.signers.signed_claims(token).await?;
            Ok(Arc::new(self.server.accept(&claims, now)?) as Arc<dyn Token>)
        })
    }
}

impl TokenVerifier for Verifier {
    /// The core calls this on a thread that has no runtime.
    fn verify(&self, token: &str, now: Timestamp) -> Result<Arc<dyn Token>, String> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| format!("cannot check the token: {error}"))?;
        let outcome = runtime.block_on(Verifier::verify(self, token, now));
        // A lookup of the provider's name may outlast the fetch's time limit.
        runtime.shutdown_background();
        outcome
    }
}
