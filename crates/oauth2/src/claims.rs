//! From the claims of a signed token to a user with rights.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ferrymq_message::{MAX_NAME_LEN, Timestamp};
use serde_json::{Map, Value};

use crate::Settings;
use crate::scope::{Bearer, parse_scope};

pub(crate) type Claims = Map<String, Value>;

/// Providers set `nbf` to their own present, which may be ahead of ours.
const CLOCK_SKEW: Duration = Duration::from_secs(60);
const USER_CLAIMS: [&str; 2] = ["sub", "client_id"];
/// RabbitMQ's name for the bearer of a token that names nobody.
const NAMELESS: &str = "unknown";
/// Where Keycloak's authorization services put scopes.
const PERMISSIONS_PATH: &str = "authorization.permissions.scopes";

/// The broker, as the provider knows it.
#[derive(Debug)]
pub(crate) struct ResourceServer {
    id: String,
    issuer: Option<String>,
    scope_prefix: String,
    scope_paths: Vec<String>,
    aliases: BTreeMap<String, String>,
    user_claims: Vec<String>,
    verifies_audience: bool,
    requires_expiry: bool,
}

impl ResourceServer {
    pub(crate) fn new(settings: &Settings) -> Result<Self, String> {
        let id = settings.resource_server_id.clone();
        if id.is_empty() {
            return Err("login by token needs auth_oauth2.resource_server_id".into());
        }
        let additional = settings.additional_scopes_key.split_ascii_whitespace();
        let preferred = settings.preferred_username_claims.iter().cloned();
        Ok(Self {
            issuer: settings.issuer.as_deref().map(issuer_id).map(Into::into),
            scope_prefix: settings.scope_prefix.clone().unwrap_or_else(|| format!("{id}.")),
            scope_paths: additional.chain(["scope", PERMISSIONS_PATH]).map(Into::into).collect(),
            aliases: settings.scope_aliases.clone(),
            user_claims: preferred.chain(USER_CLAIMS.map(Into::into)).collect(),
            verifies_audience: settings.verify_aud,
            requires_expiry: settings.require_exp,
            id,
        })
    }

    pub(crate) fn accept(&self, claims: &Claims, now: Timestamp) -> Result<Bearer, String> {
        let expires = self.check_times(claims, now)?;
        self.check_issuer(claims)?;
        let mut audiences = claims.get("aud").into_iter().flat_map(words);
        if self.verifies_audience && !audiences.any(|audience| audience == self.id) {
            return Err(format!("the token's audience (aud) does not include '{}'", self.id));
        }

        let text = |name: &str| claims.get(name)?.as_str().filter(|text| !text.is_empty());
        let user = self.user_claims.iter().find_map(|name| text(name)).unwrap_or(NAMELESS);
        if user.len() > MAX_NAME_LEN {
            return Err(format!("the token's user name has more than {MAX_NAME_LEN} bytes"));
        }

        // The limit keeps what variables expand to in proportion to the token.
        let variable = |name: &str| text(name).filter(|value| value.len() <= MAX_NAME_LEN);
        let scopes = self.scopes(claims);
        let ours = scopes.iter().filter_map(|scope| scope.strip_prefix(&self.scope_prefix));
        Ok(Bearer {
            user: user.into(),
            tags: ours.clone().filter_map(|s| s.strip_prefix("tag:")).map(Into::into).collect(),
            scopes: ours.filter_map(|scope| parse_scope(scope, variable)).collect(),
            expires,
        })
    }

    /// A provider may sign for all its tenants with one key, so the key alone does not tell.
    fn check_issuer(&self, claims: &Claims) -> Result<(), String> {
        let Some(expected) = &self.issuer else { return Ok(()) };
        match claims.get("iss").and_then(Value::as_str) {
            Some(issuer) if issuer.trim_end_matches('/') == expected => Ok(()),
            Some(_) => Err("the token's issuer (iss) is not auth_oauth2.issuer".into()),
            None => Err("the token names no issuer (iss), and auth_oauth2.issuer is set".into()),
        }
    }

    /// Returns when the token ends.
    fn check_times(&self, claims: &Claims, now: Timestamp) -> Result<Option<Timestamp>, String> {
        if time(claims, "nbf")?.is_some_and(|start| start > now + CLOCK_SKEW) {
            return Err("the token is not valid yet (nbf)".into());
        }
        match time(claims, "exp")? {
            Some(end) if end <= now => {
                Err(format!("the token expired {} s ago", now.since(end).as_secs()))
            }
            None if self.requires_expiry => {
                Err("the token has no expiry (exp), and auth_oauth2.require_exp is true".into())
            }
            end => Ok(end),
        }
    }

    /// Those of every service, with their prefixes. An alias's scopes are not aliases in turn.
    fn scopes<'a>(&'a self, claims: &'a Claims) -> BTreeSet<Cow<'a, str>> {
        let mut values = Vec::new();
        for path in &self.scope_paths {
            follow(claims, path, &mut values);
        }
        let mut scopes = BTreeSet::new();
        for value in values {
            // An object holds each resource server's scopes under its id, without their prefix.
            match value.get(&self.id) {
                Some(ours) => scopes.extend(words(ours).map(|s| format!("{}.{s}", self.id).into())),
                None => scopes.extend(words(value).map(Cow::Borrowed)),
            }
        }
        let meanings: Vec<_> = scopes.iter().filter_map(|s| self.aliases.get(&**s)).collect();
        scopes.extend(meanings.iter().flat_map(|s| s.split_ascii_whitespace()).map(Cow::Borrowed));
        scopes
    }
}

/// The setting may also have a query, for discovery. Providers differ on the final slash.
fn issuer_id(setting: &str) -> &str {
    setting.split_once('?').map_or(setting, |(id, _)| id).trim_end_matches('/')
}

/// Gathers what a dotted path leads to, through objects and lists of objects. The parser bounds
/// their depth. A claim's own name may have dots too, as `https://example.com/roles` has.
fn follow<'a>(object: &'a Claims, path: &str, found: &mut Vec<&'a Value>) {
    if let Some(value) = object.get(path) {
        found.push(value);
    } else if let Some((name, rest)) = path.split_once('.')
        && let Some(value) = object.get(name)
    {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        for inner in items.iter().filter_map(Value::as_object) {
            follow(inner, rest, found);
        }
    }
}

/// The words of a string, or the strings of a list. Those stay whole: a group may have a space in
/// its name, and must not pass for two others.
fn words(value: &Value) -> impl Iterator<Item = &str> {
    let spaced = value.as_str().into_iter().flat_map(|text| text.split(' '));
    spaced.chain(value.as_array().into_iter().flatten().filter_map(Value::as_str))
}

fn time(claims: &Claims, name: &str) -> Result<Option<Timestamp>, String> {
    let Some(value) = claims.get(name) else { return Ok(None) };
    let seconds = value.as_f64().ok_or_else(|| format!("the token's {name} is not a number"))?;
    Ok(Some(Timestamp((seconds * 1000.0) as u64)))
}
