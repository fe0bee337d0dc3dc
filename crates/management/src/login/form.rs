//! The console's login form, and the cookie and token that stand for a session.
//!
//! Every request needs both. No script can read the cookie, but a browser sends it to every port of
//! the host and for any page that it counts as the same site. The token stays with the console's
//! own origin, and another page can put it in no request.

use std::sync::Arc;

use ferrymq_broker::{Credentials, Peer, Role};
use hyper::header::{COOKIE, HOST, HeaderValue, ORIGIN, SET_COOKIE};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Method, StatusCode};
use serde_json::json;

use super::sessions::{Secret, Session, no_session};
use super::verdict;
use crate::Management;
use crate::answer::{Answer, Error, document, empty};
use crate::http::is_cross_site;

pub(crate) const SESSION_PATH: &str = "/session";
/// The password may be a token of an identity provider.
pub(crate) const MAX_FORM_BYTES: usize = 64 << 10;
pub(super) const TOKEN_HEADER: &str = "x-csrf-token";

impl Management {
    pub(crate) async fn answer_session(&self, head: &Parts, form: &[u8], peer: &Peer) -> Answer {
        // Also the sites that may call the API.
        if is_cross_site(&head.headers) {
            return Err(Error::unauthorized("a page of another site cannot log in or out"));
        }
        let session = match head.method {
            Method::POST => Some(self.log_in_by_form(form, peer).await?),
            Method::DELETE => None,
            _ => {
                let reason = "this path takes POST, DELETE";
                return Err(Error::new(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "method_not_allowed",
                    reason,
                ));
            }
        };
        let (broker, sessions) = (self.broker.clone(), self.sessions.clone());
        let ended: Vec<_> = secrets(&head.headers).collect();
        let replace = move || sessions.replace(&broker, &ended, session);
        let secret = tokio::task::spawn_blocking(replace).await.map_err(Error::unavailable)??;
        let (mut response, value) = match secret {
            Some((value, token)) => (document(json!({"token": token}))?, Some(value)),
            None => (empty(StatusCode::NO_CONTENT), None),
        };
        response.headers_mut().insert(SET_COOKIE, self.cookie(value, &head.headers, peer)?);
        Ok(response)
    }

    pub(super) fn session(&self, headers: &HeaderMap, peer: &Peer) -> Result<Arc<Session>, Error> {
        let session =
            secrets(headers).find_map(|it| self.sessions.get(&it)).ok_or_else(no_session)?;
        session.check(&self.broker)?;
        self.broker.check_resumed(&session.principal, peer).map_err(|_| no_session())?;
        Ok(session)
    }

    async fn log_in_by_form(&self, form: &[u8], peer: &Peer) -> Result<Session, Error> {
        let field = |name: &str| {
            let value = form_urlencoded::parse(form).find(|(it, _)| it == name);
            value.map(|(_, value)| value).ok_or_else(|| {
                Error::bad_request("the form needs the fields username and password")
            })
        };
        let (broker, user, password) = (&self.broker, field("username")?, field("password")?);
        // Read before the check, so that a change during it ends the session too.
        let seal = broker.seal(&user);
        let credentials = Credentials::Password { user: &user, password: password.as_bytes() };
        let principal = verdict(broker, credentials, peer).await?;
        if !broker.has_role(&principal, Role::Management) {
            return Err(Error::unauthorized(format_args!(
                "user '{}' needs the tag management, or a higher one, to use the console",
                principal.name()
            )));
        }
        let ends = broker.now() + self.settings.session_lifetime;
        Ok(Session::new(principal, seal, ends))
    }

    /// With no value it clears the cookie.
    fn cookie(
        &self,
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
            self.settings.path_prefix,
            if is_secure { "; Secure" } else { "" },
            if value.is_some() { "" } else { "; Max-Age=0" },
        );
        HeaderValue::try_from(cookie).map_err(Error::bad_request)
    }
}

/// It has the port, so that two brokers on one host do not log each other's users out.
fn cookie_name(headers: &HeaderMap) -> String {
    let host = headers.get(HOST).and_then(|it| Authority::try_from(it.as_bytes()).ok());
    let port = host.and_then(|it| it.port_u16());
    port.map_or_else(|| "ferrymq_session".to_owned(), |port| format!("ferrymq_session_{port}"))
}

/// A browser may have several cookies of one name, and those of other programs need not be ASCII.
fn secrets(headers: &HeaderMap) -> impl Iterator<Item = Secret> {
    let (start, token) = (cookie_name(headers) + "=", headers.get(TOKEN_HEADER));
    let cookies =
        headers.get_all(COOKIE).iter().flat_map(|it| it.as_bytes().split(|it| *it == b';'));
    cookies.filter_map(move |cookie| {
        let value = str::from_utf8(cookie).ok()?.trim().strip_prefix(&start)?;
        Some((value.to_owned(), token?.to_str().ok()?.to_owned()))
    })
}
