//! Giving freed memory back to the operating system.
//!
//! mimalloc has no thread of its own. It purges freed pages after four seconds, but looks for them
//! only once in many allocations, so a broker that falls quiet after a burst would keep them all.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};
use std::time::Duration;

use ferrymq_supervisor::spawn_critical;

/// This is mimalloc's own delay, so a busy broker faults no more pages back in than it would anyway.
const DELAY: Duration = Duration::from_secs(4);
/// The store's threads may still be freeing memory when the first purge after some work is due.
const PURGES_AFTER_WORK: u32 = 3;

/// A thread that purges for a while after the broker has worked, and otherwise sleeps.
pub(crate) struct Reclaimer {
    has_worked: Arc<AtomicBool>,
    thread: Thread,
}

impl Reclaimer {
    pub(crate) fn start() -> io::Result<Self> {
        let has_worked = Arc::<AtomicBool>::default();
        let shared = has_worked.clone();
        let thread =
            spawn_critical("reclaimer", move || purge_after_work(&shared))?.thread().clone();
        Ok(Self { has_worked, thread })
    }

    #[inline]
    pub(crate) fn note_work(&self) {
        if !self.has_worked.load(Ordering::Relaxed) {
            self.has_worked.store(true, Ordering::Relaxed);
            self.thread.unpark();
        }
    }
}

fn purge_after_work(has_worked: &AtomicBool) -> Result<(), Infallible> {
    let mut purges_left = 0;
    loop {
        if has_worked.swap(false, Ordering::Relaxed) {
            purges_left = PURGES_AFTER_WORK;
        }
        if purges_left == 0 {
            thread::park();
        } else {
            thread::sleep(DELAY);
            mimalloc::collect(true);
            purges_left -= 1;
        }
    }
}
