//! Serving several clients for each time that a thread is woken, as a network card coalesces its
//! interrupts.
//!
//! Sleeping and waking cost a thread about as much as a small message does. So while messages come
//! close together, it pauses briefly before it waits for the next, and then finds several. It does
//! that only while all of them are from clients that had been silent. A lone message is not delayed,
//! and neither is a client that waits for each answer before it goes on.

use std::cell::RefCell;
use std::thread;
use std::time::{Duration, Instant};

/// Linux adds up to 50 µs to this.
const PAUSE: Duration = Duration::from_micros(100);
/// A pause is a negligible share of the time of a client that was silent for this long.
const LONG_SILENCE: Duration = Duration::from_millis(10);
/// Reads are timed in groups of this many.
const GROUP: u32 = 64;
/// At a longer average interval between reads, a pause would find too few to be worth its cost.
const MAX_INTERVAL: Duration = Duration::from_micros(60);

thread_local! {
    static READS: RefCell<Reads> = const { RefCell::new(Reads::NONE) };
}

/// A thread's reads since the last one from a client that had not been silent.
struct Reads {
    count: u32,
    group_start: Option<Instant>,
    was_last_group_dense: bool,
    has_any_since_pause: bool,
}

impl Reads {
    const NONE: Self = Self {
        count: 0,
        group_start: None,
        was_last_group_dense: false,
        has_any_since_pause: false,
    };

    fn note(&mut self, silence: Duration, now: impl FnOnce() -> Instant) {
        if silence < LONG_SILENCE {
            *self = Self::NONE;
            return;
        }
        self.has_any_since_pause = true;
        self.count += 1;
        if self.count == GROUP {
            let now = now();
            let start = self.group_start.replace(now);
            self.was_last_group_dense = start.is_some_and(|it| now - it < GROUP * MAX_INTERVAL);
            self.count = 0;
        }
    }

    /// A pause that has found nothing is the last, until another group has been dense.
    fn take_pause(&mut self) -> bool {
        self.was_last_group_dense &= std::mem::take(&mut self.has_any_since_pause);
        self.was_last_group_dense
    }
}

/// The thread has read from a client that had been silent for so long.
pub(crate) fn note_read(silence: Duration) {
    READS.with_borrow_mut(|reads| reads.note(silence, Instant::now));
}

/// A thread of the runtime calls this when it has nothing left to do.
pub fn coalesce_wakeups() {
    if READS.with_borrow_mut(Reads::take_pause) {
        thread::sleep(PAUSE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DENSE: Duration = Duration::from_micros(25);

    /// Returns the state after three groups of reads, and whether any read was followed by a pause.
    fn read_every(interval: Duration, silence: Duration) -> (Reads, bool) {
        let start = Instant::now();
        let mut reads = Reads::NONE;
        let mut has_paused = false;
        for number in 0..3 * GROUP {
            reads.note(silence, || start + number * interval);
            has_paused |= reads.take_pause();
        }
        (reads, has_paused)
    }

    #[test]
    fn only_dense_reads_from_clients_that_were_silent_lead_to_pauses() {
        assert!(read_every(DENSE, LONG_SILENCE).1);
        assert!(!read_every(2 * MAX_INTERVAL, LONG_SILENCE).1);
        assert!(!read_every(DENSE, LONG_SILENCE / 2).1);
    }

    #[test]
    fn one_busy_client_ends_the_pauses() {
        let (mut reads, _) = read_every(DENSE, LONG_SILENCE);
        reads.note(Duration::ZERO, Instant::now);
        reads.note(LONG_SILENCE, Instant::now);
        assert!(!reads.take_pause());
    }

    #[test]
    fn a_message_after_an_empty_pause_is_followed_by_none() {
        let (mut reads, _) = read_every(DENSE, LONG_SILENCE);
        assert!(!reads.take_pause());
        reads.note(LONG_SILENCE, Instant::now);
        assert!(!reads.take_pause());
    }
}
