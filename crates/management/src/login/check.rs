//! Checking credentials and tags.

use std::sync::Arc;

use ferrymq_access::{Credentials, LoginError, Principal, Role};
use ferrymq_broker::Broker;
use ferrymq_login::{LoginContext, Peer};

use crate::answer::Error;
use crate::call::PROTOCOL;

pub(super) async fn check_credentials(
    broker: &Arc<Broker>,
    credentials: Credentials<'_>,
    peer: &Peer,
) -> Result<Principal, Error> {
    broker.logins.login(credentials, peer, LoginContext::new(PROTOCOL)).await.map_err(|error| {
        tracing::warn!(peer = %peer.address, cause = ?error.to_string(), "refused an HTTP request");
        match error {
            LoginError::BackendDown => Error::unavailable(error),
            _ => Error::unauthorized(error),
        }
    })
}

pub(crate) fn allow_role(broker: &Broker, principal: &Principal, role: Role) -> Result<(), Error> {
    if !broker.catalog.has_role(principal, role) {
        return Err(Error::unauthorized(format_args!("Not {} user", role.tag())));
    }
    Ok(())
}
