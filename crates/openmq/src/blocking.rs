//! Long computations, which must not run among the connections.

use ferrymq_message::{Refusal, RefusalKind};

/// This is for work that grows with a message or with the catalogue, so that it delays no other client.
pub(crate) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Refusal> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|_| RefusalKind::Unavailable.because("an internal error; see the broker's log"))
}
