//! The caller's own account: who they are, where they may connect, and their password.

use std::sync::Arc;

use ferrymq_access::{Credentials, LoginError};
use ferrymq_api::{Access, CurrentUser, VhostAccess};
use ferrymq_login::LoginContext;
use schemars::JsonSchema;
use serde::Deserialize;

use super::overview;
use crate::answer::{Answer, Error, document, done};
use crate::call::{ApiCall, PROTOCOL};
use crate::json::secret;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct PasswordChange {
    #[serde(default, deserialize_with = "secret")]
    current_password: Option<String>,
    #[serde(default, deserialize_with = "secret")]
    password: Option<String>,
}

pub(crate) async fn whoami(call: &ApiCall) -> Answer<CurrentUser> {
    let principal = &call.principal;
    document(CurrentUser {
        name: principal.name().to_owned(),
        tags: call.broker().catalog.tags(principal),
        is_internal_user: !(principal.has_token() || principal.is_external()),
    })
}

pub(crate) async fn access(call: &ApiCall) -> Answer<Access> {
    let (catalog, principal) = (&call.broker().catalog, &call.principal);
    let may_enter = |name: &str| catalog.may_access_vhost(principal, name);
    principal.prefetch(|| catalog.vhosts().iter().for_each(|it| _ = may_enter(&it.name))).await;
    call.check_backend()?;
    call.on_blocking_pool(|call| {
        let (broker, principal) = (call.broker(), &call.principal);
        let describe = |name: Arc<str>| {
            let limits = broker.catalog.reading_limits(principal, &name)?;
            Some(VhostAccess {
                name,
                reads_nothing: limits.nothing,
                has_topic_limits: limits.topics,
            })
        };
        document(Access {
            vhosts: broker
                .catalog
                .vhosts()
                .into_iter()
                .filter_map(|it| describe(it.name))
                .collect(),
            default_vhost: broker.settings.default_vhost.clone(),
            listeners: overview::listeners(call),
            may_change_password: principal.is_plain_account(),
        })
    })
    .await
}

/// The present password is asked for, since a console may have been left open.
pub(crate) async fn change_password(call: &ApiCall) -> Answer {
    let (logins, user) = (&call.broker().logins, call.principal.name());
    let fingerprint =
        logins.password_fingerprint(user).filter(|_| call.principal.is_plain_account());
    let (Some(fingerprint), Some(peer)) = (fingerprint, &call.peer) else {
        return Err(Error::bad_request("the broker does not keep the password of this login"));
    };
    let PasswordChange { current_password, password } = call.json().await?;
    let (Some(current), Some(new)) = (current_password, password.filter(|it| !it.is_empty()))
    else {
        return Err(Error::bad_request(
            "give the current_password, and a password that is not empty",
        ));
    };
    let credentials = Credentials::Password { user, password: current.as_bytes() };
    match logins.login(credentials, peer, LoginContext::new(PROTOCOL)).await {
        Ok(it) if it.is_plain_account() => {}
        Err(error @ (LoginError::Busy | LoginError::BackendDown)) => {
            return Err(Error::unavailable(error));
        }
        _ => return Err(Error::bad_request("the current password is wrong")),
    }
    // The hash may be slow by design.
    let hash =
        call.on_blocking_pool(move |call| Ok(call.broker().logins.hash_password(new.as_bytes())));
    call.broker().change_own_password(&call.principal, fingerprint, hash.await?).await?;
    done()
}
