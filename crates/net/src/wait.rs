//! Waiting for the broker, for code that is a future and no [`Session`](crate::Session).

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use ferrymq_broker::{Broker, Closure, Credentials, Inbox, LoginError, Peer, Principal};

/// Waits until the inbox is closed, and takes all its nudges meanwhile.
pub async fn closed(inbox: &Inbox) -> Closure {
    poll_fn(|cx| {
        loop {
            match inbox.poll(cx.waker(), false) {
                Ok(true) => {}
                Ok(false) => return Poll::Pending,
                Err(closure) => return Poll::Ready(closure),
            }
        }
    })
    .await
}

pub async fn log_in(
    broker: &Arc<Broker>,
    credentials: Credentials<'_>,
    peer: &Peer,
) -> Result<Principal, LoginError> {
    // The connection's own inbox is being watched for its end.
    let peer = Peer { inbox: Arc::default(), ..peer.clone() };
    let login = broker.login(credentials, &peer);
    poll_fn(|cx| {
        while peer.inbox.poll(cx.waker(), false) == Ok(true) {}
        login.verdict().map_or(Poll::Pending, Poll::Ready)
    })
    .await
}
