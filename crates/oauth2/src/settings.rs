//! The settings under `auth_oauth2`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jsonwebtoken::Algorithm;

/// Each field is the key of that name under `auth_oauth2`.
#[derive(Debug, Clone)]
pub struct Settings {
    pub resource_server_id: String,
    /// `None` stands for the id and a dot.
    pub scope_prefix: Option<String>,
    /// Paths of claims, with spaces between them.
    pub additional_scopes_key: String,
    /// Each alias, and its scopes with spaces between them.
    pub scope_aliases: BTreeMap<String, String>,
    pub preferred_username_claims: Vec<String>,
    pub verify_aud: bool,
    pub require_exp: bool,
    /// Empty allows each key all the algorithms of its kind.
    pub algorithms: Vec<Algorithm>,
    /// The file of each key id.
    pub signing_keys: BTreeMap<String, PathBuf>,
    pub default_key: Option<String>,
    pub jwks_uri: Option<String>,
    pub issuer: Option<String>,
    pub discovery_endpoint_path: String,
    pub discovery_endpoint_params: Vec<(String, String)>,
    /// `None` trusts the system's authorities.
    pub https_cacertfile: Option<PathBuf>,
    pub https_verify: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            resource_server_id: String::new(),
            scope_prefix: None,
            additional_scopes_key: String::new(),
            scope_aliases: BTreeMap::new(),
            preferred_username_claims: Vec::new(),
            verify_aud: true,
            require_exp: true,
            algorithms: Vec::new(),
            signing_keys: BTreeMap::new(),
            default_key: None,
            jwks_uri: None,
            issuer: None,
            discovery_endpoint_path: ".well-known/openid-configuration".into(),
            discovery_endpoint_params: Vec::new(),
            https_cacertfile: None,
            https_verify: true,
        }
    }
}
