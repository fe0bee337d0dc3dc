//! Giving up what a connection holds, which in a cluster has to wait for other nodes.

use std::ops::{Deref, DerefMut};

use ferrymq_task::Timers;

pub(crate) trait ShutDown: Send + 'static {
    /// A further call finishes what an interrupted one has left, and otherwise does nothing.
    fn shut_down(&mut self) -> impl Future<Output = ()> + Send;

    fn timers(&self) -> &Timers;
}

/// Dropping this shuts its value down: at once if nothing has to wait, or else in the background.
pub(crate) struct ShutDownOnDrop<T: ShutDown>(Option<Box<T>>);

const PRESENT: &str = "the value is taken only by `drop`";

impl<T: ShutDown> ShutDownOnDrop<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Some(Box::new(value)))
    }
}

impl<T: ShutDown> Deref for ShutDownOnDrop<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect(PRESENT)
    }
}

impl<T: ShutDown> DerefMut for ShutDownOnDrop<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect(PRESENT)
    }
}

impl<T: ShutDown> Drop for ShutDownOnDrop<T> {
    fn drop(&mut self) {
        if let Some(mut value) = self.0.take() {
            value.timers().clone().spawn(async move { value.shut_down().await });
        }
    }
}
