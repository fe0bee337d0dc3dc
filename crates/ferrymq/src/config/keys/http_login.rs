//! Login by an HTTP service.

use ferrymq_http_client::{FormMethod, Url};
use ferrymq_http_login::HttpBackend;

use super::{Key, ignored_unless, key, store};
use crate::config::partial::HttpLoginKeys;
use crate::config::value::{Parsed, Value, expected};

pub(super) const KEYS: &[Key] = &[
    key(
        "auth_http.http_method",
        "get",
        "Or `post`, which keeps passwords out of the service's logs",
        |it, value| {
            let method = value.choice(&[("get", FormMethod::Get), ("post", FormMethod::Post)]);
            store(&mut it.http_login.settings.method, method)
        },
    ),
    key(
        "auth_http.user_path",
        "http://localhost:8000/auth/user",
        "Where [the service](logins.md#an-http-service) is asked about a login",
        |it, value| store(&mut it.http_login.settings.user_path, url(value)),
    ),
    key(
        "auth_http.vhost_path",
        "http://localhost:8000/auth/vhost",
        "And about entering a virtual host",
        |it, value| store(&mut it.http_login.settings.vhost_path, url(value)),
    ),
    key(
        "auth_http.resource_path",
        "http://localhost:8000/auth/resource",
        "And about a queue or an exchange",
        |it, value| store(&mut it.http_login.settings.resource_path, url(value)),
    ),
    key(
        "auth_http.topic_path",
        "http://localhost:8000/auth/topic",
        "And about a key on a topic exchange",
        |it, value| store(&mut it.http_login.settings.topic_path, url(value)),
    ),
    key(
        "auth_http.request_timeout",
        "5000",
        "How many milliseconds a request may take",
        |it, value| store(&mut it.http_login.settings.timeout, value.milliseconds()),
    ),
    key(
        "auth_http.connection_timeout",
        "5000",
        "How many of those connecting may take",
        |it, value| store(&mut it.http_login.settings.connection_timeout, value.milliseconds()),
    ),
    ignored_unless(
        "auth_http.authorization_failure_disclosure",
        "false",
        "a client is not told what the service has said",
    ),
];

fn url(value: &Value) -> Parsed<Url> {
    let url = value.text.parse().ok().filter(|it: &Url| ["http", "https"].contains(&it.scheme()));
    url.ok_or_else(|| expected("an address that starts with http:// or https://"))
}

pub(super) fn backend(
    HttpLoginKeys { settings, tls }: HttpLoginKeys,
) -> Result<HttpBackend, String> {
    let config =
        settings.uses_tls().then(|| tls.config("auth_http.ssl_options.cacertfile")).transpose()?;
    Ok(HttpBackend::new(settings, config.map(Into::into)))
}
