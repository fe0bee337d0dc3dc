//! The result of a call that may have to wait.

use std::future;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

/// A future that borrows nothing, for traits and for results that are kept. It does its work only
/// while it is polled.
pub type Pending<T> = Pin<Box<dyn Future<Output = T> + Send>>;

pub fn ready<T: Send + 'static>(value: T) -> Pending<T> {
    Box::pin(future::ready(value))
}

/// Polls `future` once. If that gives `None`, `waker` hears when to poll again.
pub fn poll_once<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Option<F::Output> {
    match Pin::new(future).poll(&mut Context::from_waker(waker)) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}
