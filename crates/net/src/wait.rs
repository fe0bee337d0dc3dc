//! Waiting for the end of a connection, for code that is a future and no [`Session`](crate::Session).

use std::future::poll_fn;

use std::task::Poll;

use ferrymq_queue::{CloseReason, Inbox};

/// Waits until the inbox is closed, and takes all its wakes meanwhile.
pub async fn closed(inbox: &Inbox) -> CloseReason {
    poll_fn(|cx| {
        loop {
            match inbox.poll_without_deliveries(cx.waker()) {
                Ok(true) => {}
                Ok(false) => return Poll::Pending,
                Err(close_reason) => return Poll::Ready(close_reason),
            }
        }
    })
    .await
}
