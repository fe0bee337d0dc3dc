//! Finds the key that a token names, and checks the token's signature with it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::Algorithm;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::Settings;
use crate::claims::Claims;
use crate::key::Key;
use crate::key_set::KeySet;
use crate::provider::Provider;

/// The longest password that MQTT can carry.
const MAX_TOKEN_LEN: usize = 65_535;
const MALFORMED: &str = "the token is not a signed JSON Web Token";

/// A header may also bring a key or its address (`jwk`, `jku`, `x5c`, `x5u`). Those are never read.
#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<IgnoredAny>,
}

/// The keys whose tokens count.
#[derive(Debug)]
pub(crate) struct Signers {
    files: BTreeMap<String, Arc<Key>>,
    published: Option<Arc<KeySet<Provider>>>,
    default_key: Option<String>,
    algorithms: Vec<Algorithm>,
}

impl Signers {
    pub(crate) fn new(settings: &Settings) -> Result<Self, String> {
        let mut files = BTreeMap::new();
        for (id, path) in &settings.signing_keys {
            let key = Key::read(path).map_err(|cause| {
                format!("auth_oauth2.signing_keys.{id}: {}: {cause}", path.display())
            })?;
            files.insert(id.clone(), Arc::new(key));
        }
        let published = Provider::new(settings)?.map(KeySet::new);
        let default_key = settings.default_key.clone();
        if published.is_none() {
            if files.is_empty() {
                return Err("login by token needs auth_oauth2.issuer, auth_oauth2.jwks_uri \
                            or auth_oauth2.signing_keys"
                    .into());
            }
            if let Some(id) = default_key.as_ref().filter(|id| !files.contains_key(*id)) {
                return Err(format!("auth_oauth2.default_key: no signing key is named '{id}'"));
            }
        }
        Ok(Self { files, published, default_key, algorithms: settings.algorithms.clone() })
    }

    pub(crate) async fn signed_claims(&self, token: &str) -> Result<Claims, String> {
        if token.len() > MAX_TOKEN_LEN {
            return Err(format!("the token has more than {MAX_TOKEN_LEN} bytes"));
        }
        let (message, signature) = token.rsplit_once('.').ok_or(MALFORMED)?;
        let (header, claims) = message.split_once('.').ok_or(MALFORMED)?;
        let header: Header = decode(header)?;
        if header.crit.is_some() {
            return Err("the token depends on an extension (crit)".into());
        }
        let algorithm = header.alg.parse().or(Err("the token's algorithm is not supported"))?;
        if !self.algorithms.is_empty() && !self.algorithms.contains(&algorithm) {
            return Err(format!("auth_oauth2.algorithms does not list the token's {algorithm:?}"));
        }
        let key = self.key(header.kid.as_deref().or(self.default_key.as_deref())).await?;
        key.check(algorithm, message, signature)?;
        decode(claims)
    }

    async fn key(&self, id: Option<&str>) -> Result<Arc<Key>, String> {
        let key = match (id.and_then(|id| self.files.get(id)), &self.published) {
            (None, Some(published)) => published.find(id, Instant::now()).await?,
            (key, _) => key.cloned(),
        };
        key.ok_or_else(|| match id {
            Some(_) => "the token's key (kid) is not known".into(),
            None => "the token names no key (kid), and auth_oauth2.default_key is not set".into(),
        })
    }
}

fn decode<T: DeserializeOwned>(part: &str) -> Result<T, String> {
    let json = URL_SAFE_NO_PAD.decode(part).or(Err(MALFORMED))?;
    serde_json::from_slice(&json).map_err(|_| MALFORMED.into())
}
