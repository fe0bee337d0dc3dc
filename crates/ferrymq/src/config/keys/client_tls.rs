//! How the broker verifies the server of a login back end or of a link, and what it shows to that.

use ferrymq_net::{ClientTls, Verification};

use super::{Key, ValueError, ignored, ignored_unless, key, refused, refused_unless, some, store};
use crate::config::Config;
use crate::config::value::{Parsed, Value};

/// The most intermediate certificates that rustls follows.
const CHAIN_DEPTH: usize = 6;
pub(super) const NO_SERVER_REVOCATION: &str =
    "FerryMQ checks revocation lists only for its clients";

macro_rules! client_tls {
    ($ending:literal) => {
        concat!("{auth_ldap,auth_http,amqp_client}.ssl_options", $ending)
    };
}

pub(super) const KEYS: &[Key] = &[
    key(
        client_tls!(".cacertfile"),
        "",
        "The authorities that vouch for the server. With none, the system's",
        |it, value| some(&mut family(it, value).authority_file, value.path()),
    ),
    key(
        client_tls!(".verify"),
        "verify_peer",
        "With `verify_none`, whoever can pose as the server gets the passwords",
        |it, value| {
            let verification =
                if verifies(value)? { Verification::Full } else { Verification::Off };
            store(&mut family(it, value).verification, Ok(verification))
        },
    ),
    key(client_tls!(".certfile"), "", "A certificate to show to the server", |it, value| {
        some(&mut family(it, value).certificate_file, value.path())
    }),
    key(client_tls!(".keyfile"), "", "Its key, unless that is in `certfile`", |it, value| {
        some(&mut family(it, value).key_file, value.path())
    }),
    key(client_tls!(".password"), "", "Opens a key that is encrypted as PKCS #8", |it, value| {
        some(&mut family(it, value).key_password, value.password())
    }),
    key(
        client_tls!(".versions.<n>"),
        "",
        "With `tlsv1.3` alone, TLS 1.2 is not offered",
        |it, value| {
            let is_older = value.choice(&[
                ("tlsv1.3", false),
                ("tlsv1.2", true),
                ("tlsv1.1", true),
                ("tlsv1", true),
            ])?;
            *family(it, value).offers_tls_1_2.get_or_insert_default() |= is_older;
            Ok(())
        },
    ),
    key(
        client_tls!(".depth"),
        "10",
        "The server's chain may have 6 intermediate certificates. A lower number stops the start",
        |_, value| check_depth(value),
    ),
    key(
        client_tls!(".hostname_verification"),
        "wildcard",
        "Or `none`. With either, the server's name is checked and wildcards count",
        |_, value| value.choice(&[("wildcard", ()), ("none", ())]),
    ),
    refused_unless(client_tls!(".crl_check"), "false", NO_SERVER_REVOCATION),
    refused(
        client_tls!(".{cert,key.*,psk_identity}"),
        "FerryMQ takes its identity from certfile and keyfile",
    ),
    ignored(client_tls!(".sni"), "a server is asked for the name that it is reached by"),
    ignored(
        client_tls!(
            ".{fail_if_no_peer_cert,client_renegotiation,secure_renegotiate,reuse_sessions,honor_cipher_order,honor_ecc_order,dh,dhfile,log_alert}"
        ),
        "it is for servers, or tunes Erlang's TLS",
    ),
    ignored_unless(client_tls!(""), "none", "TLS is set by the keys below it"),
];

pub(super) fn verifies(value: &Value) -> Parsed<bool> {
    value.choice(&[("verify_peer", true), ("verify_none", false)])
}

pub(super) fn check_depth(value: &Value) -> Parsed<()> {
    if value.limit()? < CHAIN_DEPTH {
        return Err(ValueError::Refused(
            "FerryMQ follows up to 6 intermediate certificates; remove the line",
        ));
    }
    Ok(())
}

fn family<'a>(config: &'a mut Config, value: &Value) -> &'a mut ClientTls {
    let key = value.key.to_ascii_lowercase();
    if key.starts_with("auth_ldap") {
        &mut config.ldap.tls
    } else if key.starts_with("auth_http") {
        &mut config.http_login.tls
    } else {
        &mut config.links.amqp_tls
    }
}
