//! Who may log in, and how.

use ferrymq_access::{AlternativeName, CertificateName, HashAlgorithm, Permissions};
use ferrymq_amqp::Mechanism;

use super::{Key, ValueError, key, some, store, store_membership};
use crate::config::Config;
use crate::config::partial::Alternative;
use crate::config::value::{Parsed, Value, expected};
use crate::service::Service;

pub(super) const KEYS: &[Key] = &[
    key("default_user", "guest", "The user that a new data folder starts with", |it, value| {
        store(&mut it.broker.default_user, value.name())
    }),
    key("default_pass", "guest", "Its password", |it, value| {
        store(&mut it.broker.default_password, value.password())
    }),
    key(
        "default_user_tags.<tag>",
        "",
        "Whether it has this tag. It is an `administrator` unless that is `false`, or other tags are given",
        |it, value| store_membership(it.access.default_tags.get_or_insert_default(), value),
    ),
    key(
        "default_permissions.configure",
        ".*",
        "The names that it may declare and delete",
        |it, value| store(&mut it.broker.default_permissions[0], permission(value)),
    ),
    key("default_permissions.write", ".*", "The names that it may publish to", |it, value| {
        store(&mut it.broker.default_permissions[1], permission(value))
    }),
    key("default_permissions.read", ".*", "The names that it may consume from", |it, value| {
        store(&mut it.broker.default_permissions[2], permission(value))
    }),
    key(
        "default_vhost",
        "/",
        "The virtual host that a new data folder starts with",
        |it, value| store(&mut it.broker.default_vhost, value.name()),
    ),
    key(
        "loopback_users.<user>",
        "",
        "Whether the user may connect only from the broker's machine, as `guest` may",
        |it, value| {
            store_membership(&mut it.broker.login.loopback_users, value)
                .map_err(|_| ValueError::Ignored("as in RabbitMQ, only `true` limits a user"))
        },
    ),
    key("loopback_users", "", "`none` lets every user connect from anywhere", |it, value| {
        value.none().map(|()| it.broker.login.loopback_users.clear())
    }),
    key(
        "anonymous_login_user",
        "guest",
        "The user of a client that names none. `none` refuses such clients",
        |it, value| {
            if value.is("none") {
                it.broker.login.anonymous_login = None;
            }
            let login = it.broker.login.anonymous_login.as_mut();
            login.map_or(Ok(()), |(user, _)| store(user, value.name()))
        },
    ),
    key("anonymous_login_pass", "guest", "That user's password", |it, value| {
        let login = it.broker.login.anonymous_login.as_mut();
        login.map_or(Ok(()), |(_, password)| store(password, value.password()))
    }),
    key(
        "password_hashing_module",
        "rabbit_password_hashing_sha256",
        "For passwords set from now on. Or `rabbit_password_hashing_sha512`, `rabbit_password_hashing_md5` or `argon2id`, which RabbitMQ cannot import",
        |it, value| {
            let algorithm = HashAlgorithm::from_name(value.text).ok_or_else(|| {
                expected("rabbit_password_hashing_sha256, _sha512 or _md5, or argon2id")
            });
            store(&mut it.broker.login.password_hashing, algorithm)
        },
    ),
    key(
        "auth_mechanisms.<n>",
        "",
        "What AMQP clients may log in by: `PLAIN`, `AMQPLAIN`, `ANONYMOUS`, or `EXTERNAL` for a certificate. With none, the first three",
        |it, value| {
            let mechanism = value.choice(&[
                ("PLAIN", Mechanism::Plain),
                ("AMQPLAIN", Mechanism::AmqPlain),
                ("ANONYMOUS", Mechanism::Anonymous),
                ("EXTERNAL", Mechanism::External),
            ])?;
            it.access.mechanisms.insert(value.rank(), mechanism);
            Ok(())
        },
    ),
    key(
        "mqtt.ssl_cert_login",
        "false",
        "Whether an MQTT client with no user name [logs in by its certificate](tls.md#logging-in-by-certificate)",
        |it, value| store(&mut it.mqtt.certificate_login, value.flag()),
    ),
    key("stomp.ssl_cert_login", "false", "The same for STOMP", |it, value| {
        store(&mut it.stomp.certificate_login, value.flag())
    }),
    key(
        "ssl_cert_login_from",
        "distinguished_name",
        "Which name in a certificate is the user's. Or `common_name`, or `subject_alternative_name`",
        |it, value| store(&mut it.broker.login.certificate_name, certificate_name(value)),
    ),
    key(
        "mqtt.ssl_cert_client_id_from",
        "",
        "Which name in its certificate the client id of an MQTT client that shows one must equal",
        |it, value| some(&mut it.mqtt.certificate_client_id, certificate_name(value)),
    ),
    key(
        "{,mqtt.}ssl_cert_login_san_type",
        "dns",
        "The kind of alternative name, for the user and for the client id. Or `ip`, `email` or `uri`",
        |it, value| {
            if value.is("other_name") {
                return Err(ValueError::Refused("FerryMQ reads no alternative names of this kind"));
            }
            let kind = value.choice(&[
                ("dns", AlternativeName::Dns),
                ("ip", AlternativeName::Ip),
                ("email", AlternativeName::Email),
                ("uri", AlternativeName::Uri),
            ]);
            store(&mut alternative(it, value).kind, kind)
        },
    ),
    key("{,mqtt.}ssl_cert_login_san_index", "0", "Which one of that kind", |it, value| {
        store(&mut alternative(it, value).index, value.number(0..=u16::MAX.into()))
    }),
];

fn permission(value: &Value) -> Parsed<String> {
    let valid = Permissions::new([value.text; 3]).map(|_| value.text.to_owned());
    valid.map_err(|_| expected("a regular expression"))
}

fn certificate_name(value: &Value) -> Parsed<CertificateName> {
    let alternative = CertificateName::Alternative(AlternativeName::Dns, 0);
    value.choice(&[
        ("distinguished_name", CertificateName::Distinguished),
        ("common_name", CertificateName::Common),
        ("subject_alternative_name", alternative),
        ("subject_alt_name", alternative),
    ])
}

fn alternative<'a>(config: &'a mut Config, value: &Value) -> &'a mut Alternative {
    match value.service {
        Service::Mqtt => &mut config.access.client_id,
        _ => &mut config.access.user_name,
    }
}

pub(super) fn finish(Config { access, broker, amqp, mqtt, .. }: &mut Config) {
    let refine = |name, Alternative { kind, index }| match name {
        CertificateName::Alternative(..) => CertificateName::Alternative(kind, index),
        name => name,
    };
    broker.login.certificate_name = refine(broker.login.certificate_name, access.user_name);
    mqtt.certificate_client_id = mqtt.certificate_client_id.map(|it| refine(it, access.client_id));
    if let Some(tags) = access.default_tags.take() {
        broker.default_tags = tags;
    }
    if !access.mechanisms.is_empty() {
        amqp.mechanisms = access.mechanisms.values().copied().collect();
    }
}
