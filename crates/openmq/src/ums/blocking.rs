//! Long computations, which must not run among the connections.

use crate::error::{OpenMqError, Status};

/// This is for work that grows with a message or with the catalogue, so that it delays no other client.
pub(super) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, OpenMqError> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|_| Status::Error.because("an internal error; see the broker's log"))
}
