//! What tools ask about logging in.

use base64::prelude::*;
use ferrymq_api::{HashedPassword, LoginAttempts};

use super::nodes;
use crate::answer::{Answer, Error, document, done};
use crate::call::ApiCall;

pub(crate) async fn attempts(call: &ApiCall) -> Answer<Vec<LoginAttempts>> {
    if nodes::named(call)? != *call.node_name() {
        return Err(Error::not_found());
    }
    let attempts =
        call.broker().logins.attempts().into_iter().map(|(protocol, it)| LoginAttempts {
            protocol,
            auth_attempts: it.succeeded + it.failed,
            auth_attempts_failed: it.failed,
            auth_attempts_succeeded: it.succeeded,
        });
    document(attempts.collect())
}

pub(crate) async fn hash_password(call: &ApiCall) -> Answer<HashedPassword> {
    // The hash may be slow by design.
    call.on_blocking_pool(|call| {
        let hash = call.broker().logins.hash_password(call.part("password").as_bytes());
        document(HashedPassword { ok: BASE64_STANDARD.encode(hash.as_bytes()) })
    })
    .await
}

pub(crate) async fn clear_cache(call: &ApiCall) -> Answer {
    call.broker().logins.clear_cache();
    done()
}
