//! The way back to the node that has made a typed call.

use std::sync::Arc;

use crate::wire::Response;

/// Starts to answer an encoded request. It must not wait.
pub(crate) type RpcHandler = Arc<dyn Fn(Vec<u8>, Responder) + Send + Sync>;

/// If this is dropped unused, as by a handler that panics, the caller hears at once that there is
/// no response.
pub(crate) struct Responder(Option<Box<dyn FnOnce(Response) + Send>>);

impl Responder {
    pub(crate) fn new(send: impl FnOnce(Response) + Send + 'static) -> Self {
        Self(Some(Box::new(send)))
    }

    pub(crate) fn respond(mut self, response: Option<Vec<u8>>) {
        self.send(response.map_or(Response::No, Response::Bytes));
    }

    fn send(&mut self, response: Response) {
        if let Some(send) = self.0.take() {
            send(response);
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.send(Response::No);
    }
}
