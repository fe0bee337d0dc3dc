//! The login in a request's headers.

use std::sync::Arc;

use base64::prelude::*;
use ferrymq_access::{Credentials, ExternalPermissions, Principal};
use ferrymq_broker::Broker;
use ferrymq_login::Peer;
use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;

use super::check::check_credentials;
use super::form::{TOKEN_HEADER, find_session};
use super::sessions::ConsoleSession;
use crate::answer::Error;
use crate::state::State;

/// If no login is offered, a refusal asks for a password, and a browser then opens its own dialog.
pub(crate) fn is_offered(headers: &HeaderMap) -> bool {
    headers.contains_key(AUTHORIZATION) || headers.contains_key(TOKEN_HEADER)
}

/// A request of the console goes by its session alone, even if the browser adds a password that it
/// remembers.
pub(crate) async fn identify(
    state: &State,
    headers: &HeaderMap,
    peer: &Peer,
) -> Result<(Principal, Option<Arc<ConsoleSession>>), Error> {
    if headers.contains_key(TOKEN_HEADER) {
        let session = find_session(state, headers, peer)?;
        let principal = session.principal.map_external(ExternalPermissions::without_answers);
        return Ok((principal, Some(session)));
    }
    Ok((log_in(&state.broker, headers, peer).await?, None))
}

async fn log_in(
    broker: &Arc<Broker>,
    headers: &HeaderMap,
    peer: &Peer,
) -> Result<Principal, Error> {
    let missing = || Error::unauthorized("log in with Basic authentication, or a Bearer token");
    let header = headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok());
    let (scheme, secret) = header.and_then(|it| it.split_once(' ')).ok_or_else(missing)?;
    let decoded;
    let credentials = if scheme.eq_ignore_ascii_case("Bearer") {
        Credentials::Token(secret.trim().as_bytes())
    } else if scheme.eq_ignore_ascii_case("Basic") {
        decoded = BASE64_STANDARD.decode(secret.trim()).map_err(|_| missing())?;
        let colon = decoded.iter().position(|byte| *byte == b':').ok_or_else(missing)?;
        let user = str::from_utf8(&decoded[..colon]).map_err(|_| missing())?;
        Credentials::Password { user, password: &decoded[colon + 1..] }
    } else {
        return Err(missing());
    };
    check_credentials(broker, credentials, peer).await
}
