//! Raising a cluster's streams from format 1.
//!
//! The records stay as they are. But a node of format 1 confirms frames and passes over entries
//! that it cannot read, so none may run beside a later one. It checks the format only as it starts.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::connection::{Nats, Reminder, RequestError, Retry};
use crate::metadata::{FORMAT, FORMAT_KEY, OLD_FORMAT};
use crate::stream::JetStream;
use crate::subjects::HEARTBEAT_SUBJECT;

/// A node of format 1 that is cut off from NATS looks like one that has ended. It gives up after
/// 30 s, and then checks the format anew. No setting changes that, so none changes this.
const MIN_ABSENCE: Duration = Duration::from_secs(32);
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// Returns once the format is no longer 1, whichever node has raised it.
pub(crate) async fn raise_format(nats: &Nats) {
    tracing::info!(
        "the cluster's streams have format {OLD_FORMAT}; this node raises it to {FORMAT} once no \
         older node has been connected for {MIN_ABSENCE:?}"
    );
    let mut retry = Retry::new();
    while let Err(error) = try_raise_format(nats).await {
        retry.pause("raise the streams' format", error).await;
    }
}

/// Each attempt counts the absence anew, since no node can be seen while NATS is in error.
async fn try_raise_format(nats: &Nats) -> Result<(), RequestError> {
    let catalog = JetStream::catalog(nats);
    let mut reminder = Reminder::first_after(Duration::ZERO);
    let mut absent_since = Instant::now();
    loop {
        // Every node that has passed its check of the format listens here, even a frozen one.
        let is_absent = nats.has_no_subscriber(HEARTBEAT_SUBJECT.to_owned(), PROBE_TIMEOUT).await;
        // The format is read second, since the subscriber may be a node that has just raised it.
        let mut config = catalog.try_info().await?.config;
        if config["metadata"][FORMAT_KEY] != OLD_FORMAT {
            return Ok(());
        }
        if !is_absent {
            absent_since = Instant::now();
            if reminder.is_due() {
                tracing::warn!(
                    "a node of an older FerryMQ is still connected to NATS, and this one cannot \
                     run beside it; stop all older nodes first, and this one then joins"
                );
            }
        } else if absent_since.elapsed() >= MIN_ABSENCE {
            config["metadata"][FORMAT_KEY] = FORMAT.into();
            catalog.try_update(&config).await?;
            tracing::info!("raised the cluster's streams to format {FORMAT}");
            return Ok(());
        }
        sleep(PROBE_INTERVAL).await;
    }
}
