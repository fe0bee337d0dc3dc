//! The chain of login back ends, and the cache in front of them.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use ferrymq_access::LoginBackend;
use ferrymq_login::{Backend, BackendPair, CachedBackend};

use super::{Key, ValueError, http_login, ignored, key, ldap, refused, store};
use crate::config::Config;
use crate::config::partial::{BackendName, BackendNames, CacheKeys};
use crate::config::value::{Parsed, Value};

pub(super) const KEYS: &[Key] = &[
    key(
        "auth_backends.<n>{,.authn,.authz}",
        "",
        "The [back ends](logins.md) in the order in which they are tried: `internal`, `ldap`, `http`, `cache` or `oauth2`. With none, `internal`. `authn` checks the login, and `authz` says what the user may do",
        |it, value| set_name(it.access.backends.entry(value.rank()).or_default(), value),
    ),
    key(
        "auth_cache.cached_backend{,.authn,.authz}",
        "internal",
        "The back end that `cache` stands for",
        |it, value| set_name(&mut it.access.cache.backends, value),
    ),
    key(
        "auth_cache.cache_ttl",
        "15000",
        "For how many milliseconds it keeps an answer",
        |it, value| {
            store(&mut it.access.cache.lifetime, value.timeout().map(Option::unwrap_or_default))
        },
    ),
    key("auth_cache.cache_refusals", "false", "Whether it keeps refusals too", |it, value| {
        store(&mut it.access.cache.keeps_refusals, value.flag())
    }),
    ignored("auth_cache.cache_module{,_args,_args.*}", "FerryMQ has one kind of cache"),
    refused("rabbitmq_auth_backend_amqp.*", NO_SUCH_BACKEND),
];

const NO_SUCH_BACKEND: &str = "FerryMQ's back ends are internal, ldap, http, cache and oauth2";

fn set_name(names: &mut BackendNames, value: &Value) -> Parsed<()> {
    let short = value.text.strip_prefix("rabbit_auth_backend_").unwrap_or(value.text);
    let name = Value { text: short, ..*value }.choice(&[
        ("internal", BackendName::Internal),
        ("ldap", BackendName::Ldap),
        ("http", BackendName::Http),
        ("cache", BackendName::Cache),
        ("oauth", BackendName::Tokens),
        ("oauth2", BackendName::Tokens),
    ]);
    let name = Some(name.map_err(|_| ValueError::Refused(NO_SUCH_BACKEND))?);
    let key = value.key.to_ascii_lowercase();
    if !key.ends_with(".authz") {
        names.authn = name;
    }
    if !key.ends_with(".authn") {
        names.authz = name;
    }
    Ok(())
}

/// A back end, and whether the cache is in front of it.
type Choice = (BackendName, bool);

/// Returns whether the chain has OAuth 2, which takes no place in it.
pub(super) fn finish(config: &mut Config) -> Result<bool, String> {
    let backends = take(&mut config.access.backends);
    let cache = take(&mut config.access.cache);
    let cached = cache.backends.both();
    if cached.contains(&BackendName::Cache) {
        return Err("auth_cache.cached_backend cannot be the cache itself".to_owned());
    }
    let mut built = BTreeMap::new();
    let mut chain = Vec::new();
    let mut has_tokens = false;
    for ((_, label), names) in &backends {
        let [authn, authz] = [0, 1].map(|role| match names.both()[role] {
            BackendName::Cache => (cached[role], true),
            name => (name, false),
        });
        match (authn.0 == BackendName::Tokens, authz.0 == BackendName::Tokens) {
            (true, true) => has_tokens = true,
            (false, false) => chain.push(BackendPair {
                authn: build(authn, config, &cache, &mut built)?,
                authz: build(authz, config, &cache, &mut built)?,
            }),
            _ => {
                return Err(format!(
                    "auth_backends.{label} cannot be honoured: a token says what its user may do, \
                     so oauth2 is both authn and authz"
                ));
            }
        }
    }
    if !backends.is_empty() {
        config.broker.login.chain = chain;
    }
    Ok(has_tokens)
}

/// Each is built once, so that its connections and its cache are shared.
fn build(
    choice: Choice,
    config: &mut Config,
    cache: &CacheKeys,
    built: &mut BTreeMap<Choice, Backend>,
) -> Result<Backend, String> {
    if let Some(backend) = built.get(&choice) {
        return Ok(backend.clone());
    }
    let backend: Arc<dyn LoginBackend> = match choice {
        (name, true) => match build((name, false), config, cache, built)? {
            Backend::External(it) => {
                Arc::new(CachedBackend::new(it, cache.lifetime, cache.keeps_refusals))
            }
            Backend::Internal => return Ok(Backend::Internal),
        },
        (BackendName::Ldap, _) => Arc::new(ldap::backend(take(&mut config.ldap))?),
        (BackendName::Http, _) => Arc::new(http_login::backend(take(&mut config.http_login))?),
        _ => return Ok(Backend::Internal),
    };
    Ok(built.entry(choice).or_insert(Backend::External(backend)).clone())
}
