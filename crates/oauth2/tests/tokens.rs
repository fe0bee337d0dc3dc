//! Tokens under a shared secret, on a set clock. `tests/system/test_token_keys.py` has the other
//! kinds of key, and the provider.

use std::io::Write;
use std::sync::Arc;
use std::task::Waker;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ferrymq_access::Right::{Configure, Read, Write as Publish};
use ferrymq_access::{Scope, Token, TokenVerifier, TopicKey};
use ferrymq_message::Timestamp;
use ferrymq_oauth2::{Algorithm, Settings};
use ferrymq_task::poll_once;
use jsonwebtoken::EncodingKey;
use serde_json::{Value, json};

const SECRET: &[u8] = b"a secret that has more than 32 bytes";
const NOW: u64 = 1_800_000_000;

type Verdict = Result<Arc<dyn Token>, String>;

fn with_key(file: &str, settings: Settings) -> Result<Arc<dyn TokenVerifier>, String> {
    let mut key = tempfile::NamedTempFile::new().unwrap();
    key.write_all(file.as_bytes()).unwrap();
    let signing_keys = [("k".into(), key.path().into())].into();
    ferrymq_oauth2::verifier(Settings { signing_keys, ..settings })
}

fn secret_key() -> String {
    json!({"kty": "oct", "k": URL_SAFE_NO_PAD.encode(SECRET)}).to_string()
}

fn usual() -> Settings {
    Settings { resource_server_id: "mq".into(), ..Settings::default() }
}

fn verify(settings: Settings, token: &str) -> Verdict {
    let verifier = with_key(&secret_key(), settings).unwrap();
    let mut verdict = verifier.verify(token, Timestamp(NOW * 1000));
    poll_once(&mut verdict, Waker::noop()).expect("a key in a file needs no wait")
}

/// A null in `changes` takes that claim away.
fn sign(header: Value, changes: Value) -> String {
    let mut claims = json!({"sub": "ann", "aud": "mq", "exp": NOW + 60});
    let map = claims.as_object_mut().unwrap();
    map.extend(changes.as_object().unwrap().clone());
    map.retain(|_, value| !value.is_null());
    let message = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let key = EncodingKey::from_secret(SECRET).unwrap();
    let signature = jsonwebtoken::crypto::sign(message.as_bytes(), &key, Algorithm::HS256);
    format!("{message}.{}", signature.unwrap())
}

fn token(changes: Value) -> String {
    sign(json!({"alg": "HS256", "kid": "k"}), changes)
}

fn admit(settings: Settings, changes: Value) -> Arc<dyn Token> {
    verify(settings, &token(changes)).unwrap()
}

#[test]
fn a_token_must_be_from_the_issuer_that_is_set() {
    let verdict = |issuer: &str, iss: Value| {
        let settings = Settings { issuer: Some(issuer.into()), https_verify: false, ..usual() };
        verify(settings, &token(json!({"iss": iss})))
    };
    let shop = "https://login.example/shop";
    for issuer in [shop, "https://login.example/shop/", "https://login.example/shop?app=1"] {
        assert!(verdict(issuer, json!(shop)).is_ok(), "{issuer}");
        assert!(verdict(issuer, json!(format!("{shop}/"))).is_ok(), "{issuer}");
    }
    for iss in [json!("https://login.example/shop2"), json!(""), json!([shop]), json!(null)] {
        assert!(verdict(shop, iss).unwrap_err().contains("auth_oauth2.issuer"));
    }
    assert!(verify(usual(), &token(json!({"iss": "anybody"}))).is_ok());
}

#[test]
fn each_refusal_names_its_cause_and_quotes_nothing() {
    let good = token(json!({}));
    let (message, signature) = good.rsplit_once('.').unwrap();
    let other = token(json!({"sub": "bob"}));
    let headed = |header| sign(header, json!({}));
    let deep = format!("{{\"alg\":{}", "[".repeat(40_000));
    for (token, cause) in [
        (token(json!({"exp": NOW})), "expired 0 s ago"),
        (token(json!({"exp": -1})), "expired"),
        (token(json!({"exp": null})), "require_exp"),
        (token(json!({"exp": "never"})), "exp is not a number"),
        (token(json!({"nbf": NOW + 61})), "not valid yet"),
        (token(json!({"aud": null})), "audience"),
        (token(json!({"aud": ["mq2", "other mq"]})), "audience"),
        (token(json!({"sub": "n".repeat(256)})), "more than 255 bytes"),
        (token(json!({"padding": "p".repeat(50_000)})), "more than 65535 bytes"),
        (format!("{}.{signature}", other.rsplit_once('.').unwrap().0), "signature is wrong"),
        (format!("{message}."), "signature is wrong"),
        (format!("{message}.é"), "signature is wrong"),
        (headed(json!({"alg": "none", "kid": "k"})), "algorithm is not supported"),
        (headed(json!({"alg": "RS256", "kid": "k"})), "not one for RS256"),
        (headed(json!({"alg": "HS256", "kid": "other"})), "not known"),
        (headed(json!({"alg": "HS256"})), "default_key"),
        (headed(json!({"alg": "HS256", "kid": "k", "crit": ["b64"]})), "extension"),
        (headed(json!({"kid": "k"})), "not a signed"),
        (format!("{}.e30.", URL_SAFE_NO_PAD.encode(deep)), "not a signed"),
        (message.into(), "not a signed"),
        (String::new(), "not a signed"),
    ] {
        let error = verify(usual(), &token).unwrap_err();
        assert!(error.contains(cause), "{error}, not {cause}");
        assert!(token.split('.').all(|part| part.is_empty() || !error.contains(part)), "{error}");
    }
}

#[test]
fn what_is_just_within_the_rules_gets_in() {
    for (changes, end) in [
        (json!({"exp": NOW as f64 + 0.5}), NOW * 1000 + 500),
        (json!({"exp": 1e300}), u64::MAX),
        (json!({"nbf": NOW + 60}), (NOW + 60) * 1000),
        (json!({"aud": "account mq"}), (NOW + 60) * 1000),
        (json!({"aud": [7, "mq"]}), (NOW + 60) * 1000),
    ] {
        assert_eq!(admit(usual(), changes).expires(), Some(Timestamp(end)));
    }
}

#[test]
fn settings_loosen_and_tighten_the_rules() {
    let loose = Settings {
        verify_aud: false,
        require_exp: false,
        default_key: Some("k".into()),
        ..usual()
    };
    let bare = sign(json!({"alg": "HS256"}), json!({"aud": null, "exp": null}));
    assert_eq!(verify(loose.clone(), &bare).unwrap().expires(), None);
    assert!(verify(loose, &token(json!({"exp": NOW}))).unwrap_err().contains("expired"));

    let only = |algorithm| Settings { algorithms: vec![algorithm], ..usual() };
    assert_eq!(admit(only(Algorithm::HS256), json!({})).user(), "ann");
    let error = verify(only(Algorithm::HS512), &token(json!({}))).unwrap_err();
    assert!(error.contains("auth_oauth2.algorithms"), "{error}");
}

#[test]
fn the_user_is_the_first_claim_that_has_a_name() {
    let preferred_username_claims = vec!["user_name".into(), "email".into()];
    let settings = Settings { preferred_username_claims, ..usual() };
    for (changes, user) in [
        (json!({"email": "a@example.com", "user_name": "Ann"}), "Ann"),
        (json!({"email": "a@example.com", "user_name": 7}), "a@example.com"),
        (json!({"email": "", "client_id": "app"}), "ann"),
        (json!({"sub": null, "client_id": "app"}), "app"),
        (json!({"sub": null}), "unknown"),
    ] {
        assert_eq!(admit(settings.clone(), changes).user(), user);
    }
}

#[test]
fn scopes_grant_what_they_name_and_no_more() {
    let scope = "openid mq.read:%2F/q-{sub}-* mq.write:*/amq.topic/{vhost}.{sub}.* \
                 other.configure:*/* configure:*/* mq.configure:* mq.configure:*/*/*/* \
                 mq.configure:*/{team}* mq.write:%2F/wide mq.delete:*/*";
    let token = admit(usual(), json!({"scope": scope}));
    for (right, vhost, name, key, expected) in [
        (Read, "/", "q-ann-1", None, true),
        (Read, "/", "q-bob-1", None, false),
        (Read, "prod", "q-ann-1", None, false),
        (Publish, "/", "q-ann-1", None, false),
        (Configure, "/", "team", None, false),
        (Publish, "prod", "amq.topic", None, true),
        (Publish, "prod", "amq.topic", Some("prod.ann.x"), true),
        (Publish, "prod", "amq.topic", Some("test.ann.x"), false),
        (Publish, "/", "wide", None, true),
        (Publish, "/", "wide", Some("/.ann.x"), false),
    ] {
        let allows_key = |scope: &Scope, key| {
            scope.key.as_ref().is_some_and(|it| it.matches_key(&TopicKey::of_key(key), vhost))
        };
        let mut scopes = token.scopes().iter().filter(|it| it.allows(right, vhost, name));
        let is_allowed = scopes.any(|scope| key.is_none_or(|key| allows_key(scope, key)));
        assert_eq!(is_allowed, expected, "{right} {name} {key:?}");
    }
}

#[test]
fn any_grant_opens_its_virtual_host_but_a_tag_opens_none() {
    let token = admit(usual(), json!({"scope": ["mq.read:prod*/q", "mq.tag:monitoring"]}));
    assert!(token.scopes().iter().any(|it| it.is_for("prod-eu")));
    assert!(!token.scopes().iter().any(|it| it.is_for("/")));
    assert_eq!(token.tags(), ["monitoring"]);
}

#[test]
fn scopes_are_found_where_providers_put_them() {
    let settings = Settings {
        additional_scopes_key: "roles realm_access.roles https://example.com/roles".into(),
        scope_aliases: [("admin".into(), "mq.tag:a  mq.tag:b staff".into())]
            .into_iter()
            .chain([("staff".into(), "mq.tag:c".into())])
            .collect(),
        ..usual()
    };
    let permissions = json!([{"scopes": ["mq.tag:a"]}, 7, {"scopes": "mq.tag:b"}]);
    for (changes, tags) in [
        (json!({"scope": "mq.tag:a  mq.tag:b", "roles": ["mq.tag:a"]}), &["a", "b"][..]),
        (json!({"roles": {"mq": ["tag:a"], "other": ["tag:b"]}}), &["a"]),
        (json!({"realm_access": {"roles": ["admin", null]}}), &["a", "b"]),
        (json!({"https://example.com/roles": "staff"}), &["c"]),
        (json!({"authorization": {"permissions": permissions}}), &["a", "b"]),
        (json!({"roles": ["not admin"], "groups": ["admin"], "scope": 7}), &[]),
    ] {
        assert_eq!(admit(settings.clone(), changes.clone()).tags(), tags, "{changes}");
    }
}

#[test]
fn the_prefix_may_be_another_or_none() {
    for (prefix, tag) in [("api://", "b"), ("", "c")] {
        let settings = Settings { scope_prefix: Some(prefix.into()), ..usual() };
        assert_eq!(admit(settings, json!({"scope": "mq.tag:a api://tag:b tag:c"})).tags(), [tag]);
    }
}

#[test]
fn faulty_settings_are_named_and_no_secret_is_shown() {
    let key = secret_key();
    let http = Some("http://localhost/keys".to_owned());
    let no_authority = Settings {
        jwks_uri: Some("https://localhost/keys".into()),
        https_cacertfile: Some("/dev/null".into()),
        ..usual()
    };
    for (file, settings, cause) in [
        (&*key, Settings::default(), "resource_server_id"),
        (&key, Settings { default_key: Some("x".into()), ..usual() }, "no signing key is named"),
        (&key, Settings { jwks_uri: http.clone(), ..usual() }, "jwks_uri must"),
        (&key, Settings { issuer: http, ..usual() }, "issuer must"),
        (&key, no_authority, "cacertfile: /dev/null"),
        ("hunter2", usual(), "neither a PEM block nor"),
        (r#"{"kty": "oct", "k": "hunter2A"}"#, usual(), "at least 32 bytes"),
        (r#"{"kty": "oct", "k": ["hunter2"]}"#, usual(), "line 1"),
        (r#"{"kty": "EC", "crv": "P-521"}"#, usual(), "not of the kind"),
        (&key.replace('{', r#"{"alg": "RS256","#), usual(), "alg is not"),
        (&key.replace('{', r#"{"use": "enc","#), usual(), "not for signatures"),
        ("-----BEGIN PUBLIC KEY-----\nAAAA\n-----END PUBLIC KEY-----", usual(), "damaged"),
    ] {
        let error = with_key(file, settings).unwrap_err();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}, not {cause}");
    }
    assert!(ferrymq_oauth2::verifier(usual()).unwrap_err().contains("signing_keys"));
}
