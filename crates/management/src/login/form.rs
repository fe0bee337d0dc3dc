//! The console's login form, and the cookie and token that stand for a session.
//!
//! Every request needs both. No script can read the cookie, but a browser sends it to every port of
//! the host and for any page that it counts as the same site. The token stays with the console's
//! own origin, and another page can put it in no request.

use std::sync::Arc;

use ferrymq_access::{Credentials, Role};
use ferrymq_api::SessionToken;
use ferrymq_login::Peer;
use hyper::header::{COOKIE, HOST, HeaderValue, ORIGIN, SET_COOKIE};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Method, StatusCode};

use super::check::check_credentials;
use super::sessions::{ConsoleSession, Secret, no_session};
use crate::answer::{Error, Response, empty, respond_json};
use crate::cross_site::is_cross_site;
use crate::state::State;

pub(crate) const SESSION_PATH: &str = "/session";
/// The password may be a token of an identity provider.
pub(crate) const MAX_FORM_BYTES: usize = 64 << 10;
pub(super) const TOKEN_HEADER: &str = "x-csrf-token";

pub(crate) async fn answer_session(
    state: &State,
    head: &Parts,
    form: &[u8],
    peer: &Peer,
) -> Result<Response, Error> {
    // This also refuses the sites that may call the API.
    if is_cross_site(&head.headers) {
        return Err(Error::unauthorized("a page of another site cannot log in or out"));
    }
    let session = match head.method {
        Method::POST => Some(log_in_by_form(state, form, peer).await?),
        Method::DELETE => None,
        _ => {
            let reason = "this path takes POST, DELETE";
            return Err(Error::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", reason));
        }
    };
    let ended: Vec<_> = secrets(&head.headers).collect();
    let (mut response, value) = match state.sessions.replace(&ended, session).await? {
        Some(Secret { cookie, token }) => {
            (respond_json(StatusCode::OK, &SessionToken { token }), Some(cookie))
        }
        None => (empty(StatusCode::NO_CONTENT), None),
    };
    response.headers_mut().insert(SET_COOKIE, cookie(state, value, &head.headers, peer)?);
    Ok(response)
}

pub(super) fn find_session(
    state: &State,
    headers: &HeaderMap,
    peer: &Peer,
) -> Result<Arc<ConsoleSession>, Error> {
    let session = secrets(headers).find_map(|it| state.sessions.get(&it)).ok_or_else(no_session)?;
    session.check(&state.broker)?;
    state.broker.logins.check_resumed(&session.principal, peer).map_err(|_| no_session())?;
    Ok(session)
}

async fn log_in_by_form(state: &State, form: &[u8], peer: &Peer) -> Result<ConsoleSession, Error> {
    let field = |name: &str| {
        let value = form_urlencoded::parse(form).find(|(it, _)| it == name);
        value
            .map(|(_, value)| value)
            .ok_or_else(|| Error::bad_request("the form needs the fields username and password"))
    };
    let broker = &state.broker;
    let user = field("username")?;
    let password = field("password")?;
    // Read before the check, so that a change during it ends the session too.
    let fingerprint = broker.logins.password_fingerprint(&user);
    let credentials = Credentials::Password { user: &user, password: password.as_bytes() };
    let principal = check_credentials(broker, credentials, peer).await?;
    if !broker.catalog.has_role(&principal, Role::Management) {
        return Err(Error::unauthorized(format_args!(
            "user '{}' needs the tag management, or a higher one, to use the console",
            principal.name()
        )));
    }
    tracing::info!(peer = %peer.address, user = ?principal.name, "a user has logged in to the console");
    let ends = broker.now() + state.settings.session_lifetime;
    Ok(ConsoleSession::new(principal, fingerprint, ends))
}

/// The header `Set-Cookie`. With no value it clears the cookie.
fn cookie(
    state: &State,
    value: Option<String>,
    headers: &HeaderMap,
    peer: &Peer,
) -> Result<HeaderValue, Error> {
    // Behind a proxy that ends TLS, only the browser knows of it.
    let is_secure = peer.tls.is_some()
        || headers.get(ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https://"));
    let cookie = format!(
        "{}={}; Path={}/; HttpOnly; SameSite=Strict{}{}",
        cookie_name(headers),
        value.as_deref().unwrap_or_default(),
        state.settings.path_prefix,
        if is_secure { "; Secure" } else { "" },
        if value.is_some() { "" } else { "; Max-Age=0" },
    );
    HeaderValue::try_from(cookie).map_err(Error::bad_request)
}

/// The name has the port, so that two brokers on one host do not log each other's users out.
fn cookie_name(headers: &HeaderMap) -> String {
    let host = headers.get(HOST).and_then(|it| Authority::try_from(it.as_bytes()).ok());
    let port = host.and_then(|it| it.port_u16());
    port.map_or_else(|| "ferrymq_session".to_owned(), |port| format!("ferrymq_session_{port}"))
}

/// A browser may have several cookies of one name, and those of other programs need not be ASCII.
fn secrets(headers: &HeaderMap) -> impl Iterator<Item = Secret> {
    let start = cookie_name(headers) + "=";
    let token = headers.get(TOKEN_HEADER);
    let cookies =
        headers.get_all(COOKIE).iter().flat_map(|it| it.as_bytes().split(|it| *it == b';'));
    cookies.filter_map(move |cookie| {
        let value = str::from_utf8(cookie).ok()?.trim().strip_prefix(&start)?;
        Some(Secret { cookie: value.to_owned(), token: token?.to_str().ok()?.to_owned() })
    })
}
