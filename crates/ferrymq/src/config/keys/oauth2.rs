//! Login by token.

use std::mem::take;

use ferrymq_oauth2::Algorithm;

use super::client_tls::{check_depth, verifies};
use super::{Key, key, some, store};
use crate::config::Config;
use crate::config::partial::OAuth2Keys;
use crate::config::value::{Parsed, Value};

pub(super) const KEYS: &[Key] = &[
    key(
        "auth_oauth2.resource_server_id",
        "",
        "The broker's name in [tokens](tokens.md). Needed if `auth_backends` has `oauth2`",
        |it, value| store(&mut it.oauth2.settings.resource_server_id, value.name()),
    ),
    key(
        "auth_oauth2.verify_aud",
        "true",
        "Whether a token's audience must include that name",
        |it, value| store(&mut it.oauth2.settings.verify_aud, value.flag()),
    ),
    key("auth_oauth2.require_exp", "true", "Whether a token must have an expiry", |it, value| {
        store(&mut it.oauth2.settings.require_exp, value.flag())
    }),
    key(
        "auth_oauth2.preferred_username_claims.<n>",
        "",
        "Claims that name the user, tried before `sub` and `client_id`",
        |it, value| {
            it.oauth2.user_claims.insert(value.rank(), value.name()?);
            Ok(())
        },
    ),
    key(
        "auth_oauth2.scope_prefix",
        "",
        "What the broker's scopes start with. If it is not set, its name and a dot",
        |it, value| some(&mut it.oauth2.settings.scope_prefix, text(value)),
    ),
    key(
        "auth_oauth2.additional_scopes_key",
        "",
        "More claims with scopes, such as `roles realm_access.roles`",
        |it, value| store(&mut it.oauth2.settings.additional_scopes_key, text(value)),
    ),
    key(
        "auth_oauth2.scope_aliases.<alias>",
        "",
        "The scopes that this one stands for",
        |it, value| {
            it.oauth2.settings.scope_aliases.insert(value.label(), text(value)?);
            Ok(())
        },
    ),
    key("auth_oauth2.scope_aliases.<n>.alias", "", "An alias that may have dots", |it, value| {
        some(&mut it.oauth2.aliases.entry(value.label()).or_default().0, value.name())
    }),
    key("auth_oauth2.scope_aliases.<n>.scope", "", "The scopes that it stands for", |it, value| {
        some(&mut it.oauth2.aliases.entry(value.label()).or_default().1, text(value))
    }),
    key(
        "auth_oauth2.algorithms.<n>",
        "",
        "The [algorithms](tokens.md#keys) that tokens may use. With none, all that fit the key",
        |it, value| {
            let algorithm = value.choice(&[
                ("RS256", Algorithm::RS256),
                ("RS384", Algorithm::RS384),
                ("RS512", Algorithm::RS512),
                ("PS256", Algorithm::PS256),
                ("PS384", Algorithm::PS384),
                ("PS512", Algorithm::PS512),
                ("ES256", Algorithm::ES256),
                ("ES384", Algorithm::ES384),
                ("EdDSA", Algorithm::EdDSA),
                ("HS256", Algorithm::HS256),
                ("HS384", Algorithm::HS384),
                ("HS512", Algorithm::HS512),
            ]);
            algorithm.map(|algorithm| it.oauth2.settings.algorithms.push(algorithm))
        },
    ),
    key(
        "auth_oauth2.signing_keys.<kid>",
        "",
        "A file with that key: a public key or certificate in PEM, or a JSON Web Key",
        |it, value| {
            it.oauth2.settings.signing_keys.insert(value.label(), value.path()?);
            Ok(())
        },
    ),
    key("auth_oauth2.default_key", "", "The key of a token that names none", |it, value| {
        some(&mut it.oauth2.settings.default_key, value.name())
    }),
    key("auth_oauth2.jwks_uri", "", "The address of the provider's key set", |it, value| {
        some(&mut it.oauth2.settings.jwks_uri, text(value))
    }),
    key("auth_oauth2.jwks_url", "", "Its older name, which yields to it", |it, value| {
        it.oauth2.settings.jwks_uri.get_or_insert(text(value)?);
        Ok(())
    }),
    key(
        "auth_oauth2.issuer",
        "",
        "The provider's address, which each token's `iss` must equal. Without `jwks_uri`, it is asked where its keys are",
        |it, value| some(&mut it.oauth2.settings.issuer, text(value)),
    ),
    key(
        "auth_oauth2.discovery_endpoint_path",
        ".well-known/openid-configuration",
        "What follows the issuer in that request",
        |it, value| store(&mut it.oauth2.settings.discovery_endpoint_path, text(value)),
    ),
    key(
        "auth_oauth2.discovery_endpoint_params.<name>",
        "",
        "A parameter of that request",
        |it, value| {
            it.oauth2.settings.discovery_endpoint_params.push((value.label(), text(value)?));
            Ok(())
        },
    ),
    key(
        "auth_oauth2.https.cacertfile",
        "",
        "The authorities that vouch for the provider. With none, the system's",
        |it, value| some(&mut it.oauth2.settings.https_cacertfile, value.path()),
    ),
    key(
        "auth_oauth2.https.verify",
        "verify_peer",
        "With `verify_none`, whoever can pose as the provider can make tokens",
        |it, value| some(&mut it.oauth2.verify, verifies(value)),
    ),
    key(
        "auth_oauth2.https.peer_verification",
        "verify_peer",
        "Its older name, which yields to it",
        |it, value| store(&mut it.oauth2.settings.https_verify, verifies(value)),
    ),
    key(
        "auth_oauth2.https.hostname_verification",
        "wildcard",
        "Or `none`. With either, the host name is checked and wildcards count",
        |_, value| value.choice(&[("wildcard", ()), ("none", ())]),
    ),
    key(
        "auth_oauth2.https.depth",
        "10",
        "The provider's chain may have 6 intermediate certificates. A lower number stops the start",
        |_, value| check_depth(value),
    ),
];

fn text(value: &Value) -> Parsed<String> {
    Ok(value.text.to_owned())
}

pub(super) fn finish(config: &mut Config, is_used: bool) -> Result<(), String> {
    let OAuth2Keys { mut settings, user_claims, aliases, verify } = take(&mut config.oauth2);
    if !is_used {
        return Ok(());
    }
    settings.preferred_username_claims = user_claims.into_values().collect();
    settings.https_verify = verify.unwrap_or(settings.https_verify);
    for (label, pair) in aliases {
        let (Some(alias), Some(scopes)) = pair else {
            let key = format!("auth_oauth2.scope_aliases.{label}");
            return Err(format!("{key}.alias and {key}.scope need each other"));
        };
        settings.scope_aliases.insert(alias, scopes);
    }
    config.broker.login.tokens = Some(ferrymq_oauth2::verifier(settings)?);
    Ok(())
}
