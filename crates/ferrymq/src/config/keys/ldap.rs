//! Login by LDAP.

use std::time::Duration;

use ferrymq_ldap::{Bind, Identity, LdapBackend, Security, Settings, Template};

use super::{Key, ignored_unless, key, some, store};
use crate::config::erlang::ldap_query::{attribute, parse_query, parse_tag_queries};
use crate::config::partial::{BindKeys, LdapKeys};
use crate::config::value::{Value, expected};

/// What `infinity` stands for, since every wait has a limit.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) const KEYS: &[Key] = &[
    key(
        "auth_ldap.servers.<n>",
        "",
        "A server of [the directory](logins.md#ldap). The next is used when one fails",
        |it, value| {
            let is_host = |it: char| it.is_ascii_alphanumeric() || ".-_".contains(it);
            if value.text.is_empty() || !(value.text.chars().all(is_host) || value.ip().is_ok()) {
                return Err(expected("a host's name or address, with no scheme and no port"));
            }
            it.ldap.servers.insert(value.rank(), value.text.to_owned());
            Ok(())
        },
    ),
    key("auth_ldap.servers", "", "`none`, as if there were no such line", |_, value| value.none()),
    key("auth_ldap.port", "389", "Their port", |it, value| {
        store(&mut it.ldap.settings.port, value.port())
    }),
    key("auth_ldap.use_ssl", "false", "Whether that port has TLS", |it, value| {
        store(&mut it.ldap.uses_tls, value.flag())
    }),
    key(
        "auth_ldap.use_starttls",
        "false",
        "Whether TLS is started on a plain port",
        |it, value| store(&mut it.ldap.starts_tls, value.flag()),
    ),
    key(
        "auth_ldap.timeout",
        "5000",
        "How many milliseconds a login or a check may take. `infinity` is a minute",
        |it, value| {
            let timeout = value.timeout().map(|it| it.unwrap_or(LONGEST_TIMEOUT));
            store(&mut it.ldap.settings.timeout, timeout)
        },
    ),
    key(
        "auth_ldap.idle_timeout",
        "300000",
        "After how many idle milliseconds a connection is not used again",
        |it, value| {
            let otherwise = if value.is("0") { Duration::ZERO } else { Duration::MAX };
            let timeout = value.timeout().map(|it| it.unwrap_or(otherwise));
            store(&mut it.ldap.settings.idle_timeout, timeout)
        },
    ),
    key(
        "auth_ldap.connection_pool_size",
        "64",
        "How many connections there may be",
        |it, value| store(&mut it.ldap.settings.pool_size, value.number(1..=u16::MAX.into())),
    ),
    key(
        "auth_ldap.user_dn_pattern",
        "${username}",
        "The user's DN, or with a lookup the value to look for",
        |it, value| store(&mut it.ldap.settings.user_dn_pattern, Ok(Template::new(value.text))),
    ),
    key(
        "auth_ldap.user_bind_pattern",
        "",
        "The name that the user binds by, if that is another",
        |it, value| {
            it.ldap.settings.user_bind_pattern = optional(value).as_deref().map(Template::new);
            Ok(())
        },
    ),
    key(
        "auth_ldap.dn_lookup_attribute",
        "",
        "With this, the user's DN is looked up by that attribute",
        |it, value| {
            let name = optional(value).map(|name| attribute(&name)).transpose();
            store(&mut it.ldap.settings.dn_lookup_attribute, name.map_err(expected))
        },
    ),
    key("auth_ldap.dn_lookup_base", "", "Below this DN", |it, value| {
        store(&mut it.ldap.settings.dn_lookup_base, Ok(optional(value)))
    }),
    key(
        "auth_ldap.group_lookup_base",
        "",
        "Where nested groups are looked for. If it is not set, `dn_lookup_base`",
        |it, value| store(&mut it.ldap.settings.group_lookup_base, Ok(optional(value))),
    ),
    key(
        "auth_ldap.{dn_lookup_bind,other_bind}",
        "",
        "Who looks the DN up, and who runs the queries: `as_user`, as with no such line, or `anon` for nobody",
        |it, value| {
            let is_anonymous = value.choice(&[("as_user", false), ("anon", true)]);
            some(&mut bind_keys(&mut it.ldap, value).is_anonymous, is_anonymous)
        },
    ),
    key("auth_ldap.{dn_lookup_bind,other_bind}.user_dn", "", "Or else this user", |it, value| {
        some(&mut bind_keys(&mut it.ldap, value).name, Ok(value.text.to_owned()))
    }),
    key("auth_ldap.{dn_lookup_bind,other_bind}.password", "", "With this password", |it, value| {
        some(&mut bind_keys(&mut it.ldap, value).password, value.password())
    }),
    key(
        "auth_ldap.queries.vhost_access",
        "{constant, true}",
        "The [query](logins.md#queries) for entering a virtual host",
        |it, value| store(&mut it.ldap.settings.queries.vhost_access, parse_query(value.text)),
    ),
    key(
        "auth_ldap.queries.resource_access",
        "{constant, true}",
        "The query for a queue or an exchange",
        |it, value| store(&mut it.ldap.settings.queries.resource_access, parse_query(value.text)),
    ),
    key(
        "auth_ldap.queries.topic_access",
        "{constant, true}",
        "The query for a key on a topic exchange",
        |it, value| store(&mut it.ldap.settings.queries.topic_access, parse_query(value.text)),
    ),
    key("auth_ldap.queries.tags", "[]", "A query for each tag", |it, value| {
        store(&mut it.ldap.settings.queries.tags, parse_tag_queries(value.text))
    }),
    key("auth_ldap.anon_auth", "false", "An anonymous bind needs no such line", |_, value| {
        value.flag().map(drop)
    }),
    ignored_unless("auth_ldap.log", "false", "the log has each failure of LDAP, and no query"),
];

fn optional(value: &Value) -> Option<String> {
    (!value.is("none")).then(|| value.text.to_owned())
}

fn bind_keys<'a>(keys: &'a mut LdapKeys, value: &Value) -> &'a mut BindKeys {
    if value.key.to_ascii_lowercase().contains("other_bind") {
        &mut keys.other_bind
    } else {
        &mut keys.dn_lookup_bind
    }
}

fn bind(keys: BindKeys, key: &str) -> Result<Bind, String> {
    match keys {
        BindKeys { is_anonymous: Some(true), .. } => Ok(Bind::As(Identity::default())),
        BindKeys { is_anonymous: Some(false), .. }
        | BindKeys { name: None, password: None, .. } => Ok(Bind::AsUser),
        BindKeys { name: Some(name), password: Some(password), .. } => {
            Ok(Bind::As(Identity { name, password }))
        }
        _ => Err(format!("auth_ldap.{key}.user_dn and auth_ldap.{key}.password need each other")),
    }
}

pub(super) fn backend(keys: LdapKeys) -> Result<LdapBackend, String> {
    let tls = || keys.tls.config("auth_ldap.ssl_options.cacertfile");
    let security = match (keys.uses_tls, keys.starts_tls) {
        (false, false) => Security::Plain,
        (true, false) => Security::Tls(tls()?),
        (false, true) => Security::StartTls(tls()?),
        (true, true) => return Err("set only one of auth_ldap.use_ssl and use_starttls".to_owned()),
    };
    Ok(LdapBackend::new(Settings {
        servers: keys.servers.into_values().collect(),
        security,
        dn_lookup_bind: bind(keys.dn_lookup_bind, "dn_lookup_bind")?,
        other_bind: bind(keys.other_bind, "other_bind")?,
        ..keys.settings
    })?)
}
