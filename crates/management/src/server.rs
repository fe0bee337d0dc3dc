//! From a request to its handler: the pages, the login, and requests from other sites.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use ferrymq_access::Principal;
use ferrymq_broker::Broker;
use ferrymq_links::Links;
use ferrymq_login::Peer;
use ferrymq_net::Origins;
use ferrymq_net::http::{self, BodyError};
use ferrymq_replication::{Cluster, remote_stats};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::answer::{Error, Response, empty};
use crate::call::ApiCall;
use crate::charts::{Charts, keep_sampling};
use crate::cluster::ClusterMerge;
use crate::cross_site::is_cross_site;
use crate::findings::Stalls;
use crate::login::{self, ConsoleSession, ConsoleSessions};
use crate::routes::{ROUTES, RequiredAccess, Route, Router};
use crate::state::State;
use crate::wait::{self, DISK_TIMEOUT};
use crate::{Node, Settings, cluster, handlers, metrics, pages, relayed};

/// How many handlers that read run at once, and how many that change. Further requests wait. They
/// are counted apart so that changes which wait for a disk or a quorum hold up no health check.
const MAX_HANDLERS: usize = 16;

/// Where a connection came in.
#[derive(Clone)]
pub enum Port {
    Api(Peer),
    Metrics(Peer),
    /// The example pages, which need no login.
    Examples(Peer),
    /// The socket in the data folder. Whoever can open it is the operator.
    Control,
}

pub struct Management {
    state: Arc<State>,
    router: Router,
    read_permits: Arc<Semaphore>,
    change_permits: Arc<Semaphore>,
    /// These are for the users of login back ends, whose handlers may wait for those.
    external_permits: Arc<Semaphore>,
    _feeds: Arc<handlers::tail::Feeds>,
}

impl Management {
    pub fn new(
        broker: Arc<Broker>,
        links: Arc<Links>,
        node: Arc<dyn Node>,
        settings: Settings,
    ) -> Arc<Self> {
        let sessions = ConsoleSessions::load(broker.clone(), node.data_dir());
        let state = Arc::new(State {
            broker,
            links,
            node,
            settings,
            sessions,
            charts: Charts::default(),
            stalls: Stalls::default(),
            started: Instant::now(),
            runtime: Handle::current(),
        });
        remote_stats::register_rpcs(&state.broker);
        relayed::register_rpcs(&state);
        handlers::nodes::register_rpcs(&state);
        state.sessions.register_rpcs();
        tokio::spawn(keep_sampling(Arc::downgrade(&state)));
        Arc::new(Self {
            _feeds: handlers::tail::register_rpcs(&state.broker),
            state,
            router: Router::new(ROUTES),
            read_permits: Arc::new(Semaphore::new(MAX_HANDLERS)),
            change_permits: Arc::new(Semaphore::new(MAX_HANDLERS)),
            external_permits: Arc::new(Semaphore::new(MAX_HANDLERS)),
        })
    }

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
                Origins::new("management.cors.allow_origins", &self.state.settings.allowed_origins);
            peer.request = Some(Arc::new(origins.describe(request.headers())));
        }
        let is_allowed = |origin: &&HeaderValue| {
            self.state.settings.allowed_origins.iter().any(|it| it == "*" || it == *origin)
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
            // Some clients, such as Perl's, send their password only to the realm that they expect.
            set(header::WWW_AUTHENTICATE, "Basic realm=\"RabbitMQ Management\", charset=\"UTF-8\"");
        }
        if let Some(origin) = allowed_origin {
            set(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, HEAD, PUT, POST, DELETE");
            set(header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, content-type, x-reason");
            headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        }
        response
    }

    async fn dispatch(&self, request: Request<Incoming>, port: &Port) -> Result<Response, Error> {
        let State { broker, settings, .. } = &*self.state;
        let (head, body) = request.into_parts();
        let (route, parts) = match port {
            Port::Metrics(peer) => {
                let view = head.uri.path().strip_prefix(&settings.metrics_path);
                let view = view.filter(|_| head.method.is_safe()).ok_or_else(Error::not_found)?;
                let required_access = metrics::required_access(
                    settings,
                    view,
                    peer.is_local(broker.settings.login.host_name.as_deref()),
                );
                let parts = vec![("view".to_owned(), view.to_owned())];
                (Route::unlisted(&metrics::scrape, required_access), parts)
            }
            Port::Examples(_) if head.uri.path() == pages::EXAMPLE_PORTS => {
                (Route::unlisted(&pages::example_ports, RequiredAccess::Anybody), Vec::new())
            }
            Port::Examples(_) => return pages::example(&head),
            Port::Api(peer) => {
                let prefix = &settings.path_prefix;
                let path = head.uri.path().strip_prefix(prefix).ok_or_else(Error::not_found)?;
                if path == login::SESSION_PATH {
                    let form = read_body(body, &head.headers, login::MAX_FORM_BYTES).await?;
                    return login::answer_session(&self.state, &head, &form, peer).await;
                }
                if let Some(page) = pages::console(&head, prefix, path) {
                    return Ok(page);
                }
                self.router.find(&head.method, path)?
            }
            Port::Control => self.router.find(&head.method, head.uri.path())?,
        };
        let required_access = route.required_access;
        let (principal, session) =
            self.authorize(required_access, &head.headers, port.peer()).await?;
        let max_body =
            if required_access == RequiredAccess::Anybody { 0 } else { settings.max_body_size };
        let body = read_body(body, &head.headers, max_body).await?;
        let query = head.uri.query().unwrap_or_default();
        let call = ApiCall {
            state: self.state.clone(),
            cluster_merge: if Cluster::of(broker).is_some() {
                route.cluster_merge
            } else {
                ClusterMerge::Here
            },
            is_relayed: false,
            principal,
            session,
            peer: port.peer().cloned(),
            parts,
            query: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
            body,
            headers: head.headers,
            inbox: Arc::default(),
        };
        // What only the operator may ask, such as to stop, stores nothing and needs no quorum.
        let is_change = !head.method.is_safe() && required_access != RequiredAccess::Operator;
        call.prefetch_vhosts().await?;
        let permits = match is_change {
            _ if call.principal.is_external() => &self.external_permits,
            true => &self.change_permits,
            false => &self.read_permits,
        };
        let permit = permits.clone().acquire_owned().await;
        // As a task of its own, a handler is not cut short if its client hangs up.
        let handler = tokio::spawn(async move {
            let _permit = permit;
            let response = run_with_definitions(&route, &call).await?;
            if is_change && response.status().is_success() {
                wait::synced(call.broker(), DISK_TIMEOUT).await?;
            }
            Ok(response)
        });
        handler.await?
    }

    async fn authorize(
        &self,
        required_access: RequiredAccess,
        headers: &HeaderMap,
        peer: Option<&Peer>,
    ) -> Result<(Principal, Option<Arc<ConsoleSession>>), Error> {
        let (role, peer) = match (required_access, peer) {
            (RequiredAccess::Anybody, _) | (_, None) => return Ok((Principal::operator(), None)),
            (RequiredAccess::Operator, Some(_)) => return Err(Error::not_found()),
            (RequiredAccess::Tagged(role), Some(peer)) => (role, peer),
        };
        let (principal, session) = login::identify(&self.state, headers, peer).await?;
        login::allow_role(&self.state.broker, &principal, role)?;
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

/// Runs a handler once this node has the definitions that it needs, of those that a cluster keeps in shards.
async fn run_with_definitions(route: &Route, call: &ApiCall) -> Result<Response, Error> {
    let broker = call.broker();
    // The handler refuses a caller who may not enter the virtual host.
    let vhosts =
        || call.vhosts().ok().filter(|_| broker.catalog.has_sharded_sessions()).unwrap_or_default();
    if route.needs_all_sessions {
        return broker.with_all_sessions(&vhosts(), cluster::run(route, call)).await?;
    }
    if call.part_if_any("vhost").is_some()
        && let [vhost] = &*vhosts()
    {
        for name in ["name", "destination"].into_iter().filter_map(|it| call.part_if_any(it)) {
            broker.load_queue(vhost, name).await?;
        }
    }
    cluster::run(route, call).await
}

/// The body of a multipart form is its field `file`.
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
