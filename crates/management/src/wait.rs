//! How a handler's thread waits for the broker.

use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use ferrymq_broker::{Broker, Inbox};

use crate::answer::Error;

/// For a disk that has stopped answering.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub(crate) fn too_slow(patience: Duration) -> Error {
    Error::unavailable(format_args!("the disk has not answered for {} seconds", patience.as_secs()))
}

/// Tries `attempt` now and whenever `inbox` has news, until it gives something.
pub(crate) fn until<T>(inbox: &Inbox, mut attempt: impl FnMut() -> Option<T>) -> Result<T, Error> {
    let (waker, deadline) =
        (Waker::from(Arc::new(Unpark(thread::current()))), Instant::now() + PATIENCE);
    loop {
        while inbox.next_ready().is_some() {}
        if let Some(result) = attempt() {
            return Ok(result);
        }
        let left =
            deadline.checked_duration_since(Instant::now()).ok_or_else(|| too_slow(PATIENCE))?;
        if !inbox.poll(&waker, true).map_err(|_| cannot_write())? {
            thread::park_timeout(left);
        }
    }
}

/// Until all that has been done so far is on the disk.
pub(crate) fn synced(broker: &Broker, patience: Duration) -> Result<(), Error> {
    let (done, outcome) = mpsc::channel();
    broker.sync(Box::new(move |outcome| _ = done.send(outcome)));
    let Ok(outcome) = outcome.recv_timeout(patience) else {
        return quorum(broker).and(Err(too_slow(patience)));
    };
    outcome.map_err(|_| cannot_write())
}

pub(crate) fn quorum(broker: &Broker) -> Result<(), Error> {
    if broker.cluster().is_some_and(|it| !it.has_quorum()) {
        return Err(Error::unavailable(
            "no quorum: this node cannot reach most of the NATS servers",
        ));
    }
    Ok(())
}

fn cannot_write() -> Error {
    Error::unavailable("the broker cannot write to its storage")
}
