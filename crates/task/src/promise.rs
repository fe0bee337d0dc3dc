//! Whether some work has succeeded, for any number of callers who wait to know.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::{fmt, mem};

use parking_lot::Mutex;

/// The outcome of some work. As a future it gives whether the work succeeded. The work goes on
/// whether or not it is polled.
#[derive(Clone)]
pub struct Promise(Arc<Mutex<State>>);

/// The end of a [`Promise`] that whoever does the work holds. Dropping it fails the promise.
pub struct Resolver(Promise);

enum State {
    Pending(Waiters),
    Resolved { has_succeeded: bool },
}

#[derive(Default)]
struct Waiters {
    callbacks: Vec<Box<dyn FnOnce(bool) + Send>>,
    wakers: Vec<Waker>,
}

impl Promise {
    pub fn pending() -> (Self, Resolver) {
        let promise = Self(Arc::new(Mutex::new(State::Pending(Waiters::default()))));
        (promise.clone(), Resolver(promise))
    }

    pub fn succeeded() -> Self {
        Self::resolved(true)
    }

    pub fn failed() -> Self {
        Self::resolved(false)
    }

    fn resolved(has_succeeded: bool) -> Self {
        Self(Arc::new(Mutex::new(State::Resolved { has_succeeded })))
    }

    /// A promise that succeeds when all `parts` have, and fails as soon as one does.
    pub fn all(parts: Vec<Self>) -> Self {
        if parts.is_empty() {
            return Self::succeeded();
        }
        let (whole, resolver) = Self::pending();
        let shared = Arc::new(Mutex::new((parts.len(), Some(resolver))));
        for part in parts {
            let shared = shared.clone();
            part.then(move |has_succeeded| {
                let mut guard = shared.lock();
                let (remaining, resolver) = &mut *guard;
                *remaining -= 1;
                let resolver = resolver.take_if(|_| *remaining == 0 || !has_succeeded);
                drop(guard);
                if let Some(resolver) = resolver {
                    resolver.resolve(has_succeeded);
                }
            });
        }
        whole
    }

    /// A promise that succeeds when this one has its outcome, whichever that is.
    pub fn ended(&self) -> Self {
        let (ended, resolver) = Self::pending();
        self.then(|_| resolver.succeed());
        ended
    }

    /// Whether the work succeeded, once that is known.
    pub fn outcome(&self) -> Option<bool> {
        match *self.0.lock() {
            State::Pending(_) => None,
            State::Resolved { has_succeeded } => Some(has_succeeded),
        }
    }

    pub fn is_pending(&self) -> bool {
        self.outcome().is_none()
    }

    pub fn has_succeeded(&self) -> bool {
        self.outcome() == Some(true)
    }

    /// Gives `callback` the outcome, at once or on the thread that resolves the promise.
    pub fn then(&self, callback: impl FnOnce(bool) + Send + 'static) {
        let mut state = self.0.lock();
        match *state {
            State::Pending(ref mut waiters) => waiters.callbacks.push(Box::new(callback)),
            State::Resolved { has_succeeded } => {
                drop(state);
                callback(has_succeeded);
            }
        }
    }

    /// Only the first outcome counts.
    fn set_outcome(&self, has_succeeded: bool) {
        let mut state = self.0.lock();
        let State::Pending(waiters) = &mut *state else { return };
        let Waiters { callbacks, wakers } = mem::take(waiters);
        *state = State::Resolved { has_succeeded };
        drop(state);
        for callback in callbacks {
            callback(has_succeeded);
        }
        wakers.into_iter().for_each(Waker::wake);
    }
}

/// Clones of one promise are equal.
impl PartialEq for Promise {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Promise {}

impl fmt::Debug for Promise {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("Promise").field(&self.outcome()).finish()
    }
}

impl Future for Promise {
    type Output = bool;

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<bool> {
        match &mut *self.0.lock() {
            State::Resolved { has_succeeded } => Poll::Ready(*has_succeeded),
            State::Pending(Waiters { wakers, .. }) => {
                if !wakers.last().is_some_and(|known| known.will_wake(cx.waker())) {
                    wakers.push(cx.waker().clone());
                }
                Poll::Pending
            }
        }
    }
}

impl Resolver {
    /// This runs the promise's callbacks, so the caller must hold no lock that they take.
    pub fn resolve(self, has_succeeded: bool) {
        self.0.set_outcome(has_succeeded);
    }

    /// See [`resolve`](Self::resolve).
    pub fn succeed(self) {
        self.0.set_outcome(true);
    }

    /// See [`resolve`](Self::resolve).
    pub fn fail(self) {
        self.0.set_outcome(false);
    }
}

impl Drop for Resolver {
    fn drop(&mut self) {
        self.0.set_outcome(false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_waits_for_every_success_but_for_no_second_failure() {
        let [(first, one), (second, other)] = [Promise::pending(), Promise::pending()];
        let whole = Promise::all(vec![first, second]);
        one.succeed();
        assert_eq!(whole.outcome(), None);
        other.succeed();
        assert_eq!(whole.outcome(), Some(true));

        let [(first, _unresolved), (second, dropped)] = [Promise::pending(), Promise::pending()];
        let whole = Promise::all(vec![first, second]);
        drop(dropped);
        assert_eq!(whole.outcome(), Some(false));
    }
}
