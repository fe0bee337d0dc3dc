//! Who a request is from.

mod form;
mod sessions;

use std::sync::Arc;

use base64::prelude::*;
use ferrymq_broker::{Broker, Credentials, Peer, Principal, Role};
use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;

pub(crate) use self::form::{MAX_FORM_BYTES, SESSION_PATH};
pub(crate) use self::sessions::{Session, Sessions, offer};
use crate::Management;
use crate::answer::Error;

/// If not, a refusal asks for a password, and a browser then opens a dialog of its own.
pub(crate) fn is_offered(headers: &HeaderMap) -> bool {
    headers.contains_key(AUTHORIZATION) || headers.contains_key(form::TOKEN_HEADER)
}

pub(crate) fn allow_role(broker: &Broker, principal: &Principal, role: Role) -> Result<(), Error> {
    if !broker.has_role(principal, role) {
        return Err(Error::unauthorized(format_args!("Not {} user", role.tag())));
    }
    Ok(())
}

impl Management {
    /// A request of the console goes by its session alone, even if the browser adds a password
    /// that it remembers.
    pub(crate) async fn identify(
        &self,
        headers: &HeaderMap,
        peer: &Peer,
    ) -> Result<(Principal, Option<Arc<Session>>), Error> {
        if headers.contains_key(form::TOKEN_HEADER) {
            let session = self.session(headers, peer)?;
            return Ok((session.principal.clone(), Some(session)));
        }
        Ok((log_in(&self.broker, headers, peer).await?, None))
    }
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
    verdict(broker, credentials, peer).await
}

async fn verdict(
    broker: &Arc<Broker>,
    credentials: Credentials<'_>,
    peer: &Peer,
) -> Result<Principal, Error> {
    ferrymq_net::log_in(broker, credentials, peer).await.map_err(|error| {
        tracing::warn!(peer = %peer.address, cause = ?error.to_string(), "refused an HTTP request");
        Error::unauthorized(error)
    })
}
