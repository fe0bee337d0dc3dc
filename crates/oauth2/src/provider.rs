//! Fetches a provider's key set over HTTPS, from a given address or by OpenID discovery.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_http_client::tls::{self, Trust};
use ferrymq_http_client::{Client, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;

use crate::Settings;
use crate::key::{Jwk, Key};
use crate::key_set::{Keys, Source};

/// Discovery and the key set may take this long together, and so may a client that logs in wait.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_LEN: usize = 1 << 20;
const MAX_REDIRECTS: u32 = 3;

pub(crate) struct Provider {
    client: Client,
    address: Address,
}

enum Address {
    KeySet(Url),
    Discovery(Url),
}

#[derive(Deserialize)]
struct Discovery {
    jwks_uri: String,
}

#[derive(Deserialize)]
struct Published {
    keys: Vec<Value>,
}

impl Provider {
    /// `None` if the settings name no provider.
    pub(crate) fn new(settings: &Settings) -> Result<Option<Self>, String> {
        let address = match (&settings.jwks_uri, &settings.issuer) {
            (Some(uri), _) => Address::KeySet(https(uri, "auth_oauth2.jwks_uri")?),
            (None, Some(issuer)) => {
                Address::Discovery(https(&discovery_uri(issuer, settings), "auth_oauth2.issuer")?)
            }
            (None, None) => return Ok(None),
        };
        let trust = if settings.https_verify {
            Trust::load(settings.https_cacertfile.as_deref(), "auth_oauth2.https.cacertfile")?
        } else {
            Trust::Anybody
        };
        let client = Client {
            tls: Some(tls::connector(trust, None).map_err(|error| error.to_string())?),
            max_redirects: MAX_REDIRECTS,
            max_body_bytes: MAX_DOCUMENT_LEN,
        };
        Ok(Some(Self { client, address }))
    }

    async fn get<T: DeserializeOwned>(
        &self,
        what: &str,
        uri: &Url,
        deadline: Instant,
    ) -> Result<T, String> {
        // The rest of an address may hold a password or an API key.
        let place = format!("the {what} at {}{}", uri.host_str().unwrap_or_default(), uri.path());
        let body = self.client.get(uri, deadline).await;
        let body = body.map_err(|error| format!("cannot fetch {place}: {error}"))?;
        serde_json::from_slice(&body).map_err(|_| format!("{place} is not the expected JSON"))
    }
}

/// It leaves out the address, which may hold a password or an API key.
impl fmt::Debug for Provider {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Provider").finish_non_exhaustive()
    }
}

impl Source for Provider {
    async fn fetch(&self) -> Result<Keys, String> {
        let deadline = Instant::now() + TIMEOUT;
        let uri = match &self.address {
            Address::KeySet(uri) => uri.clone(),
            Address::Discovery(uri) => {
                let found: Discovery = self.get("OpenID configuration", uri, deadline).await?;
                https(&found.jwks_uri, "the jwks_uri of the issuer's OpenID configuration")?
            }
        };
        let published: Published = self.get("key set", &uri, deadline).await?;
        Ok(published.keys.into_iter().filter_map(signing_key).collect())
    }
}

/// A set also holds keys for encryption, and of kinds that we lack. A secret in it is no secret.
fn signing_key(jwk: Value) -> Option<(Option<String>, Arc<Key>)> {
    let jwk: Jwk = serde_json::from_value(jwk).ok()?;
    let key = Key::from_jwk(&jwk).ok().filter(|key| !key.is_secret())?;
    Some((jwk.kid, Arc::new(key)))
}

fn https(address: &str, what: &str) -> Result<Url, String> {
    let uri = address.parse().ok().filter(|uri: &Url| uri.scheme() == "https");
    uri.ok_or_else(|| format!("{what} must be an address that starts with https://"))
}

fn discovery_uri(issuer: &str, settings: &Settings) -> String {
    let (base, query) = issuer.split_once('?').unwrap_or((issuer, ""));
    let query = form_urlencoded::Serializer::new(query.to_owned())
        .extend_pairs(&settings.discovery_endpoint_params)
        .finish();
    let path = settings.discovery_endpoint_path.trim_start_matches('/');
    let mark = if query.is_empty() { "" } else { "?" };
    format!("{}/{path}{mark}{query}", base.trim_end_matches('/'))
}
