//! From a request to its handler: the pages, the login, and requests from other sites.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_broker::{Peer, Principal};
use ferrymq_net::Origins;
use ferrymq_net::http::{self, BodyError};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::answer::{Answer, Error, Response, empty};
use crate::call::Call;
use crate::login::{self, Session};
use crate::routes::{Audience, Handler};
use crate::{Management, Port, cluster, metrics, pages, wait};

impl Management {
    /// Serves HTTP/1.1 on one connection, until it ends or its peer's inbox is closed.
    pub async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        port: Port,
    ) {
        let closed = async {
            match port.peer() {
                Some(peer) => ferrymq_net::closed(&peer.inbox).await,
                None => pending().await,
            }
        };
        let deadline = port.peer().and_then(|peer| peer.login_deadline);
        let respond = |request| self.clone().respond(request, port.clone());
        http::serve(stream, deadline, closed, respond).await;
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>, mut port: Port) -> Response {
        if let Port::Api(peer) | Port::Metrics(peer) = &mut port {
            let origins =
                Origins::new("management.cors.allow_origins", &self.settings.allowed_origins);
            peer.request = Some(Arc::new(origins.describe(request.headers())));
        }
        let is_allowed = |origin: &&HeaderValue| {
            self.settings.allowed_origins.iter().any(|it| it == "*" || it == *origin)
        };
        let allowed_origin = request.headers().get(header::ORIGIN).filter(is_allowed).cloned();
        let has_login = login::is_offered(request.headers());
        let answer = match request.method() {
            &Method::OPTIONS => Ok(empty(StatusCode::NO_CONTENT)),
            method
                if !method.is_safe()
                    && allowed_origin.is_none()
                    && is_cross_site(request.headers()) =>
            {
                Err(Error::unauthorized(
                    "a page of another site needs management.cors.allow_origins",
                ))
            }
            _ => self.dispatch(request, &port).await,
        };
        let mut response = answer.unwrap_or_else(Error::into_response);
        let needs_login = response.status() == StatusCode::UNAUTHORIZED && !has_login;
        let headers = response.headers_mut();
        let mut set = |name: HeaderName, value| {
            headers.entry(name).or_insert(HeaderValue::from_static(value));
        };
        set(header::CACHE_CONTROL, "no-store");
        set(header::CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'");
        set(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
        if needs_login {
            set(header::WWW_AUTHENTICATE, "Basic realm=\"FerryMQ\", charset=\"UTF-8\"");
        }
        if let Some(origin) = allowed_origin {
            set(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, HEAD, PUT, POST, DELETE");
            set(header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, content-type, x-reason");
            headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        }
        response
    }

    async fn dispatch(self: Arc<Self>, request: Request<Incoming>, port: &Port) -> Answer {
        let (head, body) = request.into_parts();
        let (handler, audience, route, parts): (Handler, _, _, _) = match port {
            Port::Metrics(peer) => {
                let view = head.uri.path().strip_prefix(&self.settings.metrics_path);
                let view = view.filter(|_| head.method.is_safe()).ok_or_else(Error::not_found)?;
                let audience = metrics::audience(&self.settings, view, self.broker.is_local(peer));
                (metrics::scrape, audience, None, vec![("view".to_owned(), view.to_owned())])
            }
            Port::Examples(_) if head.uri.path() == pages::EXAMPLE_PORTS => {
                (pages::example_ports, Audience::Anybody, None, Vec::new())
            }
            Port::Examples(_) => return pages::example(&head),
            Port::Api(peer) => {
                let prefix = &self.settings.path_prefix;
                let path = head.uri.path().strip_prefix(prefix).ok_or_else(Error::not_found)?;
                if path == login::SESSION_PATH {
                    let form = read_body(body, &head.headers, login::MAX_FORM_BYTES).await?;
                    return self.answer_session(&head, &form, peer).await;
                }
                if let Some(page) = pages::console(&head, prefix, path) {
                    return Ok(page);
                }
                let (route, parts) = self.router.find(&head.method, path)?;
                (route.handler, route.audience, Some(route), parts)
            }
            Port::Control => {
                let (route, parts) = self.router.find(&head.method, head.uri.path())?;
                (route.handler, route.audience, Some(route), parts)
            }
        };
        let (principal, session) = self.admit(audience, &head.headers, port.peer()).await?;
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let max_body = if audience == Audience::Anybody { 0 } else { self.settings.max_body_size };
        let call = Call {
            management: self.clone(),
            route,
            is_relayed: false,
            principal,
            session,
            parts,
            query: query.into_owned().collect(),
            body: read_body(body, &head.headers, max_body).await?,
            headers: head.headers,
            inbox: Arc::default(),
        };
        // What only the operator may ask, such as to stop, stores nothing and needs no quorum.
        let is_change = !head.method.is_safe() && audience != Audience::Operator;
        let permit = self.handlers[usize::from(is_change)].clone().acquire_owned().await;
        let run = move || {
            let _permit = permit;
            let response = cluster::run(handler, &call)?;
            if is_change && response.status().is_success() {
                wait::synced(call.broker(), wait::PATIENCE)?;
            }
            Ok(response)
        };
        tokio::task::spawn_blocking(run).await.map_err(|_| {
            Error::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_error", "see the broker's log")
        })?
    }

    async fn admit(
        &self,
        audience: Audience,
        headers: &HeaderMap,
        peer: Option<&Peer>,
    ) -> Result<(Principal, Option<Arc<Session>>), Error> {
        let (role, peer) = match (audience, peer) {
            (Audience::Anybody, _) | (_, None) => return Ok((Principal::operator(), None)),
            (Audience::Operator, Some(_)) => return Err(Error::not_found()),
            (Audience::Tagged(role), Some(peer)) => (role, peer),
        };
        let (principal, session) = self.identify(headers, peer).await?;
        login::allow_role(&self.broker, &principal, role)?;
        Ok((principal, session))
    }
}

impl Port {
    fn peer(&self) -> Option<&Peer> {
        match self {
            Self::Api(peer) | Self::Metrics(peer) | Self::Examples(peer) => Some(peer),
            Self::Control => None,
        }
    }
}

/// A browser sends the password that it remembers also with a form on another site.
pub(crate) fn is_cross_site(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).map(|it| it.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) != text("host"),
        (None, None) => false,
    }
}

/// Of a form, it is the field `file`.
async fn read_body(body: Incoming, headers: &HeaderMap, max_bytes: usize) -> Result<Bytes, Error> {
    let whole = http::read_body(body, max_bytes).await.map_err(|error| match error {
        BodyError::TooLarge(_) => Error::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", error),
        BodyError::TooSlow => Error::new(StatusCode::REQUEST_TIMEOUT, "timeout", error),
        BodyError::Broken(_) => Error::bad_request(error),
    })?;
    let content_type = headers.get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let Some(boundary) = content_type.and_then(|it| multer::parse_boundary(it).ok()) else {
        return Ok(whole);
    };
    let mut form =
        multer::Multipart::new(futures_util::stream::iter([Ok::<_, Infallible>(whole)]), boundary);
    while let Some(field) = form.next_field().await.map_err(Error::bad_request)? {
        if field.name() == Some("file") {
            return field.bytes().await.map_err(Error::bad_request);
        }
    }
    Err(Error::bad_request("the form has no field named file"))
}
