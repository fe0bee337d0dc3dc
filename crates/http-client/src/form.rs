//! Submitting many forms to a few servers, on connections that are used again.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::CONTENT_TYPE;
use hyper::{Method, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio_rustls::TlsConnector;
use tower_service::Service;
use url::{Position, Url};

use crate::client::{Error, request_to};
use crate::connect::{Stream, connect};
use crate::exchange::read_body;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FormMethod {
    Get,
    Post,
}

/// It follows no redirect, since a form may hold a password. The caller limits the wait.
pub struct FormClient {
    client: Client<Connector, Full<Bytes>>,
    max_body_bytes: usize,
}

#[derive(Clone)]
struct Connector {
    tls: Option<TlsConnector>,
    timeout: Duration,
}

impl FormClient {
    pub fn new(
        tls: Option<TlsConnector>,
        connect_timeout: Duration,
        max_body_bytes: usize,
    ) -> Self {
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(Connector { tls, timeout: connect_timeout });
        Self { client, max_body_bytes }
    }

    /// The body of a successful response. `form` is encoded already, and submitting it twice must
    /// do no harm: a server may close a connection just as it is used again.
    pub async fn submit(
        &self,
        method: FormMethod,
        url: &Url,
        form: String,
    ) -> Result<Bytes, Error> {
        let origin =
            format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]);
        let request = || match method {
            FormMethod::Get => {
                let mark = if url.query().is_some() { '&' } else { '?' };
                request_to(url).uri(format!("{origin}{mark}{form}")).body(Full::default())
            }
            FormMethod::Post => (request_to(url).uri(&origin).method(Method::POST))
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(form.clone().into()),
        };
        let send = async || Ok(self.client.request(request().map_err(io::Error::other)?).await);
        let sent: io::Result<_> = match send().await {
            Ok(Err(error)) if !error.is_connect() => send().await,
            sent => sent,
        };
        let response = sent?.map_err(|error| {
            io::Error::other(std::error::Error::source(&error).unwrap_or(&error).to_string())
        })?;
        if !response.status().is_success() {
            return Err(Error::Status(response.status()));
        }
        Ok(read_body(response.into_body(), self.max_body_bytes).await?)
    }
}

impl Service<Uri> for Connector {
    type Response = TokioIo<Box<dyn Stream>>;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let Self { tls, timeout } = self.clone();
        Box::pin(async move {
            let (tls, usual_port) = match uri.scheme_str() {
                Some("https") => (Some(tls.ok_or(Error::Scheme("http"))?), 443),
                _ => (None, 80),
            };
            let port = uri.port_u16().unwrap_or(usual_port);
            let connecting = connect(uri.host().unwrap_or_default(), port, tls.as_ref());
            let stream = tokio::time::timeout(timeout, connecting).await.or(Err(Error::Timeout))?;
            Ok(TokioIo::new(stream?))
        })
    }
}

impl Connection for Box<dyn Stream> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
