//! What a position in a log is for one machine: work elsewhere that an acknowledgement waits for.

use std::mem;
use std::sync::Arc;

use ferrymq_store::{Log, Position};
use parking_lot::Mutex;

#[derive(Clone)]
pub(crate) struct Promise(Arc<Mutex<State>>);

enum State {
    Open(Vec<Box<dyn FnOnce(bool) + Send>>),
    Kept,
    /// The work may or may not have been done.
    Broken,
}

impl Default for Promise {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(State::Open(Vec::new()))))
    }
}

impl Promise {
    pub(crate) fn decided(is_kept: bool) -> Self {
        let promise = Self::default();
        promise.decide(is_kept);
        promise
    }

    pub(crate) fn of_commit(log: &dyn Log, position: Position) -> Self {
        let promise = Self::default();
        let same = promise.clone();
        log.on_commit(position, Box::new(move |outcome| same.decide(outcome.is_ok())));
        promise
    }

    /// Kept when all are, and broken as soon as one is.
    pub(crate) fn all(parts: Vec<Self>) -> Self {
        if parts.is_empty() {
            return Self::decided(true);
        }
        let (whole, open) = (Self::default(), Arc::new(Mutex::new(parts.len())));
        for part in parts {
            let (whole, open) = (whole.clone(), open.clone());
            part.then(move |is_kept| {
                let mut open = open.lock();
                *open -= 1;
                let is_last = *open == 0;
                drop(open);
                if is_last || !is_kept {
                    whole.decide(is_kept);
                }
            });
        }
        whole
    }

    pub(crate) fn is_kept(&self) -> bool {
        matches!(*self.0.lock(), State::Kept)
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(*self.0.lock(), State::Open(_))
    }

    /// Only the first decision counts. Call this with no lock held.
    pub(crate) fn decide(&self, is_kept: bool) {
        let mut state = self.0.lock();
        let State::Open(waiting) = &mut *state else { return };
        let waiting = mem::take(waiting);
        *state = if is_kept { State::Kept } else { State::Broken };
        drop(state);
        waiting.into_iter().for_each(|done| done(is_kept));
    }

    /// Tells `done` whether it is kept, at once or on the thread that decides.
    pub(crate) fn then(&self, done: impl FnOnce(bool) + Send + 'static) {
        let mut state = self.0.lock();
        if let State::Open(waiting) = &mut *state {
            return waiting.push(Box::new(done));
        }
        let is_kept = matches!(*state, State::Kept);
        drop(state);
        done(is_kept);
    }
}
