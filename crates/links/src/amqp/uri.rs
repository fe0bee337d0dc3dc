//! AMQP's URIs, with RabbitMQ's query. No error quotes one, since it may hold a password.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use ferrymq_message::MAX_NAME_LEN;
use ferrymq_net::{ClientTls, Endpoint, Verification};
use percent_encoding::percent_decode_str;
use serde_json::Value;

/// What a user sees in the place of a password that is not theirs.
pub(crate) const HIDDEN: &str = "****";
const MAX_URIS: usize = 32;
const USUAL_HEARTBEAT_SECONDS: u16 = 10;
const GUEST: &str = "guest";

#[derive(Clone, PartialEq)]
pub(crate) struct AmqpUri {
    /// This is `None` for this broker.
    pub remote: Option<Remote>,
    pub user: Option<String>,
    pub vhost: String,
    /// Whether the query names a file of this machine.
    pub names_files: bool,
    /// The URI without its login and its query.
    shown: String,
    whole: String,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Remote {
    pub endpoint: Endpoint,
    pub heartbeat: u16,
    password: Option<String>,
    logs_in_by_certificate: bool,
}

/// A URI, taken apart and not yet decoded.
struct Parts<'a> {
    scheme: &'a str,
    login: Option<&'a str>,
    address: &'a str,
    /// The path starts with its slash.
    path: &'a str,
    query: &'a str,
}

impl<'a> Parts<'a> {
    fn of(uri: &'a str) -> Result<Self, &'static str> {
        let (scheme, rest) = uri.trim().split_once("://").ok_or(NO_SCHEME)?;
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        // Either reading could take a part of the password for a host, and dial or show that.
        if rest.contains('@') {
            return Err(
                "write a / or a ? in the password as %2F or %3F, and an @ after the host as %40",
            );
        }
        let (login, address) =
            authority.rsplit_once('@').map_or((None, authority), |(a, b)| (Some(a), b));
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        Ok(Self { scheme, login, address, path, query })
    }

    fn options(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.query.split('&').filter_map(|it| it.split_once('='))
    }
}

const NO_SCHEME: &str = "it must start with amqp:// or amqps://";

impl AmqpUri {
    pub(crate) fn here(vhost: &str) -> Self {
        let (shown, whole) = ("amqp://".to_owned(), "amqp://".to_owned());
        Self { remote: None, user: None, vhost: vhost.to_owned(), names_files: false, shown, whole }
    }

    /// Reads the value of `key`, which is one URI or a list. `tls` is what the query starts from.
    pub(crate) fn parse_all(
        key: &str,
        value: Option<Value>,
        usual_vhost: &str,
        tls: &ClientTls,
    ) -> Result<Vec<Self>, String> {
        let all = match value.ok_or_else(|| format!("{key} is missing"))? {
            Value::Array(all) => all,
            one => vec![one],
        };
        if !(1..=MAX_URIS).contains(&all.len()) {
            return Err(format!("{key} must have 1 to {MAX_URIS} URIs"));
        }
        let parse = |uri: &Value| Self::parse(uri.as_str().ok_or(NO_SCHEME)?, usual_vhost, tls);
        all.iter().map(|it| parse(it).map_err(|cause| format!("{key}: {cause}"))).collect()
    }

    pub(super) fn parse(uri: &str, usual_vhost: &str, tls: &ClientTls) -> Result<Self, String> {
        let parts = Parts::of(uri)?;
        let scheme = parts.scheme.to_ascii_lowercase();
        let (usual_port, tls) = match &*scheme {
            "amqp" => (5672, None),
            "amqps" => (5671, Some(tls.clone())),
            _ => return Err(NO_SCHEME.to_owned()),
        };
        let vhost = match parts.path.strip_prefix('/').unwrap_or_default() {
            "" => usual_vhost.to_owned(),
            name if name.contains('/') => return Err("write a / in the vhost as %2F".to_owned()),
            name => decode(name)?,
        };
        if vhost.len() > MAX_NAME_LEN {
            return Err(format!("the vhost may have {MAX_NAME_LEN} bytes"));
        }
        let mut login = parts.login.into_iter().flat_map(|it| it.splitn(2, ':')).map(decode);
        let (user, password) = (login.next().transpose()?, login.next().transpose()?);
        let mut secrets = password.as_deref().into_iter().chain(parts.options().map(|it| it.1));
        if secrets.any(|it| it == HIDDEN) {
            return Err("its password has been hidden from you; give the real one".to_owned());
        }
        let shown = format!("{scheme}://{}{}", parts.address, parts.path);
        let mut this =
            Self { remote: None, user, vhost, names_files: false, shown, whole: uri.to_owned() };
        if !parts.address.is_empty() {
            let mut remote = Remote {
                endpoint: Endpoint { tls, ..Endpoint::parse(parts.address, usual_port)? },
                heartbeat: USUAL_HEARTBEAT_SECONDS,
                password,
                logs_in_by_certificate: false,
            };
            for (key, value) in parts.options() {
                remote.set(key, decode(value)?)?;
                this.names_files |= ["cacertfile", "certfile", "keyfile"].contains(&key);
            }
            this.remote = Some(remote);
        }
        Ok(this)
    }

    /// The URI as it was given, which is not to be shown.
    pub(super) fn with_login(&self) -> &str {
        &self.whole
    }

    /// `None` if the client's certificate is the login.
    pub(crate) fn user_and_password(&self) -> Option<(&str, &str)> {
        let remote = self.remote.as_ref();
        let password = remote.and_then(|it| it.password.as_deref());
        let login = (self.user.as_deref().unwrap_or(GUEST), password.unwrap_or(GUEST));
        remote.is_none_or(|it| !it.logs_in_by_certificate).then_some(login)
    }

    /// Whether both lead to one virtual host of one broker, as far as their text tells.
    pub(super) fn is_same_place(&self, other: &Self) -> bool {
        let host = |it: &Self| it.remote.as_ref().map(|it| it.endpoint.host.clone());
        let port = |it: &Self| it.remote.as_ref().map(|it| it.endpoint.port);
        let is_tls = |it: &Self| it.remote.as_ref().is_some_and(|it| it.endpoint.tls.is_some());
        // A broker has another port for TLS.
        let has_same_port = port(self) == port(other) || is_tls(self) != is_tls(other);
        self.vhost == other.vhost && host(self) == host(other) && has_same_port
    }
}

impl Remote {
    /// As in RabbitMQ, a key that means nothing is passed over.
    fn set(&mut self, key: &str, value: String) -> Result<(), String> {
        fn number<T: FromStr>(key: &str, value: &str) -> Result<T, String> {
            value.parse().map_err(|_| format!("{key} must be a whole number"))
        }
        let Endpoint { tls, server_name, timeout, .. } = &mut self.endpoint;
        match (key, tls) {
            ("heartbeat", _) => self.heartbeat = number(key, &value)?,
            ("connection_timeout", _) => {
                *timeout = Duration::from_millis(number::<u32>(key, &value)?.into());
            }
            ("auth_mechanism", _) => {
                self.logs_in_by_certificate |= value.eq_ignore_ascii_case("external");
            }
            ("cacertfile", Some(tls)) => tls.authority_file = Some(value.into()),
            ("certfile", Some(tls)) => tls.certificate_file = Some(value.into()),
            ("keyfile", Some(tls)) => tls.key_file = Some(value.into()),
            ("password", Some(tls)) => tls.key_password = Some(value),
            ("verify", Some(tls)) => {
                tls.verification = match &*value {
                    "verify_peer" if tls.verification == Verification::AnyName => return Ok(()),
                    "verify_peer" => Verification::Full,
                    "verify_none" => Verification::Off,
                    _ => return Err("verify must be verify_peer or verify_none".to_owned()),
                };
            }
            ("server_name_indication", Some(_)) if value != "disable" => *server_name = Some(value),
            ("server_name_indication", Some(tls)) if tls.verification == Verification::Full => {
                tls.verification = Verification::AnyName;
            }
            _ => {}
        }
        Ok(())
    }
}

impl fmt::Display for AmqpUri {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

/// The same URI, with no password in its login or its query.
pub(crate) fn with_hidden_passwords(uri: &str) -> String {
    let Ok(parts) = Parts::of(uri) else { return HIDDEN.to_owned() };
    let login = parts.login.map(|login| match login.split_once(':') {
        Some((user, _)) => format!("{user}:{HIDDEN}@"),
        None => format!("{login}@"),
    });
    let show = |(key, value)| format!("{key}={}", if key == "password" { HIDDEN } else { value });
    let query = parts.options().map(show).collect::<Vec<_>>().join("&");
    let Parts { scheme, address, path, .. } = parts;
    let mark = if query.is_empty() { "" } else { "?" };
    format!("{scheme}://{}{address}{path}{mark}{query}", login.unwrap_or_default())
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| "a part of it is not UTF-8".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(uri: &str) -> Result<AmqpUri, String> {
        AmqpUri::parse(uri, "usual", &ClientTls::default())
    }

    #[test]
    fn a_uri_with_no_host_is_this_broker() {
        for (uri, vhost) in [("amqp://", "usual"), ("amqp:///%2F", "/"), ("AMQP://ann@/a", "a")] {
            let parsed = parse(uri).unwrap();
            assert!(parsed.remote.is_none());
            assert_eq!(parsed.vhost, vhost);
        }
    }

    #[test]
    fn the_login_and_the_query_are_read_and_not_shown() {
        let uri = "amqps://ann:p%2F@ss@[::1]/v?heartbeat=3&password=key&server_name_indication=far";
        let parsed = parse(uri).unwrap();
        assert_eq!(parsed.user_and_password(), Some(("ann", "p/@ss")));
        assert_eq!(parsed.to_string(), "amqps://[::1]/v");
        let Remote { endpoint, heartbeat, .. } = parsed.remote.unwrap();
        assert_eq!((&*endpoint.host, endpoint.port, heartbeat), ("[::1]", 5671, 3));
        assert_eq!(endpoint.server_name.as_deref(), Some("far"));
        assert_eq!(endpoint.tls.unwrap().verification, Verification::Full);
        assert_eq!(
            with_hidden_passwords(uri),
            "amqps://ann:****@[::1]/v?heartbeat=3&password=****&server_name_indication=far"
        );
    }

    #[test]
    fn no_part_of_a_password_is_taken_for_a_host_or_quoted() {
        for uri in ["amqp://ann:12/secret@far", "amqp://ann:12?secret@far", "amqp://ann:secret"] {
            let error = parse(uri).err().unwrap();
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
