//! Ctrl-C and SIGTERM. The first lets the messages in hand be finished, and a second does not.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::signal::unix::{SignalKind, signal};

use crate::wait::RUNTIME;

static IS_REQUESTED: AtomicBool = AtomicBool::new(false);

pub(super) fn listen() -> io::Result<()> {
    static IS_LISTENING: AtomicBool = AtomicBool::new(false);
    if IS_LISTENING.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    let _entered = RUNTIME.enter();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let mut signals = signal(kind)?;
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                if IS_REQUESTED.swap(true, Ordering::Relaxed) {
                    std::process::exit(128 + kind.as_raw_value());
                }
            }
        });
    }
    Ok(())
}

pub(super) fn is_requested() -> bool {
    IS_REQUESTED.load(Ordering::Relaxed)
}

/// The request has been met, and the next one counts as a first.
pub(super) fn forget() {
    IS_REQUESTED.store(false, Ordering::Relaxed);
}
