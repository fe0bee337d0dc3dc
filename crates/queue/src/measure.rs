//! Learning the size of the bodies in a recovered backlog, which the log does not know.
//!
//! That takes one read of the backlog.

use ferrymq_task::{Promise, Resolver};

/// The queues that are measured together share one. Its promise succeeds when the last drops it.
#[derive(Default)]
pub struct SizeScan(Option<Resolver>);

impl SizeScan {
    pub fn new() -> (Self, Promise) {
        let (promise, resolver) = Promise::pending();
        (Self(Some(resolver)), promise)
    }
}

impl Drop for SizeScan {
    fn drop(&mut self) {
        if let Some(resolver) = self.0.take() {
            resolver.succeed();
        }
    }
}
