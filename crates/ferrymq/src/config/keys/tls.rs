//! The same keys in each family of TLS settings.

use ferrymq_net::{RevocationCheck, TlsVersion};

use super::client_tls::verifies;
use super::{Key, ValueError, key, some, store};
use crate::config::tls::CrlSource;
use crate::config::value::Value;
use crate::config::{Config, TlsOptions};

/// A pattern of `ending` under every family.
macro_rules! tls {
    ($ending:literal) => {
        concat!(
            "{ssl_options,web_mqtt.ssl,web_stomp.ssl,management.ssl,management.listener.ssl_opts,prometheus.ssl,ums.ssl}.",
            $ending
        )
    };
}
pub(super) use tls;

pub(super) const KEYS: &[Key] = &[
    key(
        tls!("certfile"),
        "",
        "The server's certificate and then its intermediates, as PEM",
        |it, value| some(&mut family(it, value).certificate_file, value.path()),
    ),
    key(tls!("keyfile"), "", "Its key, unless that is in `certfile`", |it, value| {
        some(&mut family(it, value).key_file, value.path())
    }),
    key(tls!("password"), "", "Opens a key that is encrypted as PKCS #8", |it, value| {
        some(&mut family(it, value).key_password, value.password())
    }),
    key(
        tls!("cacertfile"),
        "",
        "The authorities that vouch for clients. Intermediates that `certfile` lacks are taken from here too",
        |it, value| some(&mut family(it, value).authority_file, value.path()),
    ),
    key(
        tls!("verify"),
        "verify_none",
        "`verify_peer` asks clients for a certificate",
        |it, value| store(&mut family(it, value).verifies_clients, verifies(value)),
    ),
    key(
        tls!("fail_if_no_peer_cert"),
        "",
        "With `verify_peer` a client must show a certificate, unless this is `false`",
        |it, value| some(&mut family(it, value).needs_certificate, value.flag()),
    ),
    key(
        tls!("depth"),
        "",
        "How many intermediates a client may show. A chain never has more than 6",
        |it, value| some(&mut family(it, value).depth, value.number(0..=255)),
    ),
    key(
        tls!("crl_check"),
        "false",
        "`true` refuses a client with a [revoked certificate](tls.md#revoking-a-certificate) in its chain, or with one that no current list covers. `peer` checks only its own, and `best_effort` passes one with no list",
        |it, value| {
            let check = value.choice(&[
                ("false", None),
                ("true", Some(RevocationCheck::WholeChain)),
                ("peer", Some(RevocationCheck::Peer)),
                ("best_effort", Some(RevocationCheck::BestEffort)),
            ]);
            store(&mut family(it, value).crl_check, check)
        },
    ),
    key(
        tls!("crl_sources.<n>"),
        "",
        "Where the lists are: `dir`, or `http` for the addresses in the certificates. With none, `http`",
        |it, value| {
            some(
                &mut crl_source(it, value).is_http,
                value.choice(&[("http", true), ("dir", false)]),
            )
        },
    ),
    key(tls!("crl_sources.<n>.path"), "", "The folder of a `dir`", |it, value| {
        some(&mut crl_source(it, value).path, value.path())
    }),
    key(
        tls!("crl_sources.<n>.timeout"),
        "",
        "How many milliseconds `http` waits for a list, if not 5000",
        |it, value| some(&mut crl_source(it, value).timeout, value.milliseconds()),
    ),
    key(
        tls!("versions.<n>"),
        "",
        "`tlsv1.3` or `tlsv1.2`. With none, both. An older one gets a warning, and is not offered",
        |it, value| {
            let version = value.choice(&[
                ("tlsv1.3", Some(TlsVersion::V1_3)),
                ("tlsv1.2", Some(TlsVersion::V1_2)),
                ("tlsv1.1", None),
                ("tlsv1", None),
            ])?;
            let versions = family(it, value).versions.get_or_insert_default();
            versions.push(
                version.ok_or(ValueError::Ignored("FerryMQ offers nothing older than TLS 1.2"))?,
            );
            Ok(())
        },
    ),
    key(
        tls!("ciphers.<n>"),
        "",
        "A cipher suite by OpenSSL's or IANA's name. Of those listed, the [ones that FerryMQ has](tls.md#versions-and-ciphers) are offered",
        |it, value| {
            family(it, value).ciphers.insert(value.rank(), value.name()?);
            Ok(())
        },
    ),
    key(
        tls!("honor_cipher_order"),
        "false",
        "Whether the server's order of ciphers counts, and not the client's",
        |it, value| store(&mut family(it, value).prefers_own_ciphers, value.flag()),
    ),
    key(
        tls!("reuse_sessions"),
        "true",
        "Whether a client may resume a TLS session. Its ticket lasts at least 6 hours, or until a restart or new TLS files",
        |it, value| {
            store(&mut family(it, value).forgets_sessions, value.flag().map(|reuses| !reuses))
        },
    ),
];

fn family<'a>(config: &'a mut Config, value: &Value) -> &'a mut TlsOptions {
    &mut config.services[value.service].tls
}

fn crl_source<'a>(config: &'a mut Config, value: &Value) -> &'a mut CrlSource {
    family(config, value).crl_sources.entry(value.label()).or_default()
}
