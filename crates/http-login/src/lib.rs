//! The login back end that asks an HTTP service, with RabbitMQ's requests and answers.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{
    AccessRequest, Authorizer, BackendError, BackendResult, Login, LoginBackend, LoginRequest,
};
use ferrymq_http_client::tls::TlsConnector;
use ferrymq_http_client::{Error, FormClient, FormMethod, StatusCode, Url};
use ferrymq_task::Pending;
use form_urlencoded::byte_serialize;
use tokio::sync::Semaphore;

/// Further requests wait, within their timeout.
const MAX_REQUESTS: usize = 256;
const MAX_ANSWER_BYTES: usize = 64 << 10;

pub struct Settings {
    pub method: FormMethod,
    pub user_path: Url,
    pub vhost_path: Url,
    pub resource_path: Url,
    pub topic_path: Url,
    /// For one request, with the wait for a connection.
    pub timeout: Duration,
    pub connection_timeout: Duration,
}

pub struct HttpBackend {
    settings: Settings,
    client: FormClient,
    permits: Semaphore,
}

/// It keeps no password.
struct HttpUser {
    backend: Arc<HttpBackend>,
    login: LoginRequest,
}

impl Settings {
    pub fn uses_tls(&self) -> bool {
        self.urls().iter().any(|url| url.scheme() == "https")
    }

    fn urls(&self) -> [&Url; 4] {
        [&self.user_path, &self.vhost_path, &self.resource_path, &self.topic_path]
    }
}

impl Default for Settings {
    fn default() -> Self {
        let url = |path| format!("http://localhost:8000/auth/{path}").parse().expect("it is a URL");
        Self {
            method: FormMethod::Get,
            user_path: url("user"),
            vhost_path: url("vhost"),
            resource_path: url("resource"),
            topic_path: url("topic"),
            timeout: Duration::from_secs(5),
            connection_timeout: Duration::from_secs(5),
        }
    }
}

impl HttpBackend {
    /// Settings that [use TLS](Settings::uses_tls) need `tls`.
    pub fn new(settings: Settings, tls: Option<TlsConnector>) -> Self {
        let client = FormClient::new(tls, settings.connection_timeout, MAX_ANSWER_BYTES);
        Self { settings, client, permits: Semaphore::new(MAX_REQUESTS) }
    }

    /// The words after `allow`, or `None` if the service denies.
    async fn ask(&self, url: &Url, fields: &[(&str, &[u8])]) -> BackendResult<Option<Vec<String>>> {
        let field = |(name, value): &(&str, &[u8])| {
            format!("{name}={}", byte_serialize(value).collect::<String>())
        };
        let form = fields.iter().map(field).collect::<Vec<_>>().join("&");
        let submitting = async {
            let _permit = self.permits.acquire().await;
            self.client.submit(self.settings.method, url, form).await
        };
        let answer = tokio::time::timeout(self.settings.timeout, submitting).await;
        let failure =
            |cause: &dyn fmt::Display| BackendError(format!("{}: {cause}", without_secrets(url)));
        let body = match answer.unwrap_or(Err(Error::Timeout)) {
            Ok(body) => String::from_utf8_lossy(&body).to_lowercase(),
            Err(Error::Status(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) => {
                return Ok(None);
            }
            Err(error) => return Err(failure(&error)),
        };
        let mut words = body.split_whitespace();
        match words.next() {
            Some("allow") => Ok(Some(words.map(str::to_owned).collect())),
            Some("deny") => Ok(None),
            _ => Err(failure(&"the answer starts with neither allow nor deny")),
        }
    }
}

impl LoginBackend for HttpBackend {
    fn log_in(self: Arc<Self>, request: LoginRequest) -> Pending<BackendResult<Option<Login>>> {
        Box::pin(async move {
            let LoginRequest { user, password, vhost, client_id, .. } = &request;
            let mut fields = vec![("username", user.as_bytes())];
            fields.extend(password.as_deref().map(|it| ("password", it)));
            fields.extend(vhost.as_ref().map(|it| ("vhost", it.as_bytes())));
            fields.extend(client_id.as_ref().map(|it| ("client_id", it.as_bytes())));
            let tags = self.ask(&self.settings.user_path, &fields).await?;
            Ok(tags.map(|tags| Login {
                // As in RabbitMQ, a service that only authorises gives no tags.
                tags: if request.is_authenticated { Vec::new() } else { tags },
                authorizer: Arc::new(HttpUser {
                    backend: self,
                    login: LoginRequest { password: None, ..request },
                }),
            }))
        })
    }
}

impl Authorizer for HttpUser {
    fn allows(
        self: Arc<Self>,
        request: AccessRequest,
        tags: Arc<[String]>,
    ) -> Pending<BackendResult<bool>> {
        Box::pin(async move {
            let LoginRequest { user, client_id, address, .. } = &self.login;
            let (address, tags) = (address.to_string(), tags.join(" "));
            let mut fields = vec![("username", user.as_str()), ("tags", &tags)];
            fields.extend(request.parameters_for(user, client_id.as_deref()));
            let settings = &self.backend.settings;
            let url = match request.resource {
                None => {
                    fields.push(("ip", &address));
                    &settings.vhost_path
                }
                Some(_) if request.is_about_topic() => &settings.topic_path,
                Some(_) => &settings.resource_path,
            };
            let fields: Vec<_> = fields.iter().map(|(name, it)| (*name, it.as_bytes())).collect();
            Ok(self.backend.ask(url, &fields).await?.is_some_and(|rest| rest.is_empty()))
        })
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { method, timeout, connection_timeout, .. } = self;
        (method, self.urls().map(without_secrets), timeout, connection_timeout).fmt(out)
    }
}

impl fmt::Debug for HttpBackend {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.settings.fmt(out)
    }
}

/// The rest of an address may hold a password or an API key.
fn without_secrets(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}
