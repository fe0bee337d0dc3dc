//! How a handler waits for the broker, and for how long.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use ferrymq_broker::{Core, Gateway};
use ferrymq_queue::Inbox;
use ferrymq_replication::Cluster;
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

use crate::answer::Error;

/// After this long, a disk counts as having stopped.
pub(crate) const DISK_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) fn too_slow(limit: Duration) -> Error {
    Error::unavailable(format_args!("the disk has not answered for {} seconds", limit.as_secs()))
}

/// Tries `attempt` now and whenever `inbox` has news, until it gives something.
pub(crate) async fn until<T>(
    inbox: &Inbox,
    mut attempt: impl FnMut() -> Option<T>,
) -> Result<T, Error> {
    // A caller that goes through a whole queue must let other tasks run.
    consume_budget().await;
    let outcome = poll_fn(|cx| {
        loop {
            while inbox.next_ready().is_some() {}
            if let Some(result) = attempt() {
                return Poll::Ready(Ok(result));
            }
            match inbox.poll_with_deliveries(cx.waker()) {
                Ok(true) => {}
                Ok(false) => return Poll::Pending,
                Err(_) => return Poll::Ready(Err(cannot_write())),
            }
        }
    });
    timeout(DISK_TIMEOUT, outcome).await.map_err(|_| too_slow(DISK_TIMEOUT))?
}

/// Waits until all that has been done so far is on the disk.
pub(crate) async fn synced(broker: &Core, limit: Duration) -> Result<(), Error> {
    committed(broker, limit, broker.sync()).await
}

/// Ends a gateway's work, and waits until that is stored, also where its queues run on other nodes.
pub(crate) async fn finish(gateway: &mut Gateway) -> Result<(), Error> {
    let core = gateway.core().clone();
    let outcome = async {
        gateway.shut_down().await;
        gateway.sync().await
    };
    committed(&core, DISK_TIMEOUT, outcome).await
}

async fn committed(
    broker: &Core,
    limit: Duration,
    outcome: impl Future<Output = bool>,
) -> Result<(), Error> {
    match timeout(limit, outcome).await {
        Ok(true) => Ok(()),
        Ok(false) => Err(cannot_write()),
        Err(_) => check_quorum(broker).and(Err(too_slow(limit))),
    }
}

pub(crate) fn check_quorum(broker: &Core) -> Result<(), Error> {
    if Cluster::of(broker).is_some_and(|it| !it.has_quorum()) {
        return Err(Error::unavailable(
            "no quorum: this node cannot reach most of the NATS servers",
        ));
    }
    Ok(())
}

fn cannot_write() -> Error {
    Error::unavailable("the broker cannot write to its storage")
}
