//! Warnings of what may happen to every message, at a rate that no load can raise.
//!
//! The first of a kind and place is written at once, and the later ones are summed into a line a
//! minute. A timer writes the lines, so a caller may hold a lock.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::timers::Timers;

const INTERVAL: Duration = Duration::from_secs(60);
/// With this many lines under way for an event, its further places share one. Each event has its
/// own allowance, so that a common one cannot hide where a rare one happened.
const MAX_LINES: usize = 32;
const OTHER_PLACES: &str = "various others";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    event: String,
    /// Where the event happened.
    place: String,
}

#[derive(Clone)]
pub struct BoundedLog {
    /// How often each line's event has happened since it was last written. Each line has a timer.
    counts: Arc<Mutex<BTreeMap<Line, u64>>>,
    timers: Timers,
}

impl BoundedLog {
    pub fn new(timers: Timers) -> Self {
        Self { counts: Arc::default(), timers }
    }

    /// `event` must be one of a fixed few, so whatever a client has chosen belongs in `place`.
    pub fn warn(&self, event: impl Display, count: u64, place: impl Display) {
        let mut line = Line { event: event.to_string(), place: place.to_string() };
        let mut counts = self.counts.lock();
        if !counts.contains_key(&line) && lines_of(&line.event, &counts) >= MAX_LINES {
            line.place = OTHER_PLACES.to_owned();
        }
        if let Some(sum) = counts.get_mut(&line) {
            *sum += count;
        } else {
            counts.insert(line.clone(), count);
            self.write_after(Duration::ZERO, line);
        }
    }

    /// Writes what is waiting for its minute, since the broker is about to stop.
    pub fn flush(&self) {
        let counts = mem::take(&mut *self.counts.lock());
        for (line, count) in counts.iter().filter(|(_, count)| **count > 0) {
            write(line, *count);
        }
    }

    fn write_after(&self, delay: Duration, line: Line) {
        let log = self.clone();
        self.timers.after(delay, move || log.write_or_forget(line)).detach();
    }

    fn write_or_forget(&self, line: Line) {
        let mut counts = self.counts.lock();
        let count = counts.get_mut(&line).map_or(0, mem::take);
        if count == 0 {
            counts.remove(&line);
            return;
        }
        drop(counts);
        write(&line, count);
        self.write_after(INTERVAL, line);
    }
}

fn lines_of(event: &str, counts: &BTreeMap<Line, u64>) -> usize {
    let from_first = counts.range(Line { event: event.to_owned(), place: String::new() }..);
    from_first.take_while(|(line, _)| line.event == event).count()
}

fn write(Line { event, place }: &Line, count: u64) {
    tracing::warn!(count, ?place, "{event}");
}
