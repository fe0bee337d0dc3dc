//! From a connection to a command: paths, methods, and pages of other sites.

use std::sync::Arc;

use bytes::Bytes;
use ferrymq_login::Peer;
use ferrymq_net::http::{self, Request, Response};
use ferrymq_net::{Origins, Socket};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Method, StatusCode};

use tokio::sync::watch;

use super::api::Api;
use super::command::{Command, Verb};
use super::response::line;
use super::{Caller, Ums, simple, soap};
use crate::blocking::run_blocking;

use crate::error::{OpenMqError, Status};

const METHODS: &str = "GET, HEAD, POST, OPTIONS";
/// What a request's body may have beyond the largest message, for UMS's own header in XML.
const HEADROOM: usize = 64 << 10;

impl Ums {
    /// Serves one connection, until it ends or its peer's inbox is closed.
    pub async fn serve(self: Arc<Self>, stream: Box<dyn Socket>, peer: Peer) {
        // This waits for a first client, since a change of plugins also makes a `Ums` that never serves.
        self.offered.call_once(|| self.register_rpcs());
        let (listening, listener) = watch::channel(());
        let inbox = peer.inbox.clone();
        let closed = async move {
            ferrymq_net::closed(&inbox).await;
            drop(listening);
        };
        let deadline = peer.login_deadline;
        let caller = Caller { peer, listener };
        http::serve(stream, deadline, closed, move |request| {
            self.clone().respond(request, caller.clone())
        })
        .await;
    }

    async fn respond(self: Arc<Self>, request: Request, mut caller: Caller) -> Response {
        let origins = Origins::new("ums.allow_origins", &self.settings.allowed_origins);
        caller.peer.request = Some(Arc::new(origins.describe(request.headers())));
        let given = |name| request.headers().get(name).cloned();
        let origin = given(header::ORIGIN);
        let asked = given(header::ACCESS_CONTROL_REQUEST_HEADERS);
        // Any page can POST text without asking first, so withholding the answer is not enough.
        let is_refused = origin.as_ref().is_some_and(|it| !origins.admits(it.as_bytes()));
        let mut response = if is_refused {
            tracing::warn!(peer = %caller.peer.address, "refused a UMS request for its origin");
            line(StatusCode::FORBIDDEN, "pages of this origin need ums.allow_origins")
        } else {
            self.route(request, caller).await
        };
        let headers = response.headers_mut();
        let mut set =
            |name: HeaderName, value| _ = headers.insert(name, HeaderValue::from_static(value));
        set(header::CACHE_CONTROL, "no-store");
        // A form can make a browser show a message, and XML can hold a script.
        set(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
        set(header::CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox");
        if let Some(origin) = origin.filter(|_| !is_refused) {
            set(header::ACCESS_CONTROL_ALLOW_METHODS, METHODS);
            set(header::ACCESS_CONTROL_EXPOSE_HEADERS, simple::REPLY_HEADERS);
            headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
            headers.extend(asked.map(|it| (header::ACCESS_CONTROL_ALLOW_HEADERS, it)));
        }
        response
    }

    async fn route(self: Arc<Self>, request: Request, caller: Caller) -> Response {
        let api = match request.uri().path() {
            "/ums/simple" => Api::Simple,
            "/ums/xml" => Api::Soap,
            _ => return line(StatusCode::NOT_FOUND, "UMS is at /ums/simple and /ums/xml"),
        };
        let failure = |error: OpenMqError| line(StatusCode::INTERNAL_SERVER_ERROR, &error.reason);
        match (request.method(), api) {
            (&Method::POST, Api::Simple) => {
                self.post_simple(request, caller).await.unwrap_or_else(failure)
            }
            (&Method::POST, Api::Soap) => {
                self.post_soap(request, caller).await.unwrap_or_else(|it| soap::fault(&it.reason))
            }
            (&Method::GET | &Method::HEAD, _) => {
                self.monitor(simple::fields(&request), &caller.peer).await.unwrap_or_else(failure)
            }
            (method, _) => {
                let is_asking = method == Method::OPTIONS;
                let status =
                    if is_asking { StatusCode::OK } else { StatusCode::METHOD_NOT_ALLOWED };
                let mut response = line(status, "");
                response.headers_mut().insert(header::ALLOW, HeaderValue::from_static(METHODS));
                response
            }
        }
    }

    async fn post_simple(&self, request: Request, caller: Caller) -> Result<Response, OpenMqError> {
        let fields = simple::fields(&request);
        let body = self.read_body(request).await?;
        match Verb::of(&fields) {
            Some(verb) => {
                let command = Command::new(verb, fields, simple::text(body))?;
                self.dispatch(command, Api::Simple, caller).await
            }
            None if fields.get("service") == Some("admin") => {
                self.debug("admin", &fields, &caller.peer).await
            }
            None => Ok(line(
                StatusCode::BAD_REQUEST,
                "the query string is invalid: service must be login, send, receive, commit, rollback or close",
            )),
        }
    }

    async fn post_soap(&self, request: Request, caller: Caller) -> Result<Response, OpenMqError> {
        let content_type =
            request.headers().get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let content_type = content_type.unwrap_or_default().to_owned();
        let body = self.read_body(request).await?;
        let nesting = self.service.broker.limits().nesting;
        match run_blocking(move || soap::read(content_type, body, nesting)).await?? {
            Some(command) => self.dispatch(command, Api::Soap, caller).await,
            None => Ok(line(StatusCode::NO_CONTENT, "")),
        }
    }

    async fn read_body(&self, request: Request) -> Result<Bytes, OpenMqError> {
        let limit = self.service.broker.settings.max_message_size as usize + HEADROOM;
        let body = http::read_body(request.into_body(), limit).await;
        body.map_err(|error| Status::BadRequest.because(error))
    }
}
