//! The lines of the log on their way to one destination. A thread of their own writes them, so a
//! destination that stalls holds up nobody who logs.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};

/// Beyond this the oldest lines are dropped, since the last ones say why a broker has stopped.
const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct LogQueue {
    state: Mutex<State>,
    has_lines: Condvar,
    is_idle: Condvar,
}

#[derive(Default)]
struct State {
    lines: VecDeque<Vec<u8>>,
    bytes: usize,
    is_writing: bool,
    /// How many lines have been dropped, or could not be written, since the start.
    lost: u64,
}

impl LogQueue {
    /// `report_loss` is told how many lines have been lost in all: when `write` starts to fail,
    /// which another destination can then show, and once it works or keeps up again.
    pub(crate) fn start(
        write: impl FnMut(&[u8]) -> io::Result<()> + Send + 'static,
        report_loss: impl Fn(u64) + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        let queue = Arc::<Self>::default();
        let own = queue.clone();
        thread::Builder::new().name("log".into()).spawn(move || own.run(write, report_loss))?;
        Ok(queue)
    }

    pub(crate) fn push(&self, line: Vec<u8>) {
        let mut state = self.state.lock();
        while state.bytes + line.len() > MAX_BYTES && state.pop().is_some() {
            state.lost += 1;
        }
        state.bytes += line.len();
        state.lines.push_back(line);
        drop(state);
        self.has_lines.notify_one();
    }

    /// Blocks until all lines are written, or until `deadline`.
    pub(crate) fn flush_by(&self, deadline: Instant) {
        let is_busy = |state: &mut State| state.is_writing || !state.lines.is_empty();
        self.is_idle.wait_while_until(&mut self.state.lock(), is_busy, deadline);
    }

    fn run(&self, mut write: impl FnMut(&[u8]) -> io::Result<()>, report_loss: impl Fn(u64)) {
        let mut reported = 0;
        let mut has_failed = false;
        let mut state = self.state.lock();
        loop {
            let Some(line) = state.pop() else {
                state.is_writing = false;
                self.is_idle.notify_all();
                self.has_lines.wait(&mut state);
                continue;
            };
            state.is_writing = true;
            let had_failed = has_failed;
            has_failed = MutexGuard::unlocked(&mut state, || write(&line)).is_err();
            state.lost += u64::from(has_failed);
            // The report is a line too, and in a full queue would cause the next loss.
            let may_report = !(had_failed && has_failed) && state.bytes <= MAX_BYTES / 2;
            if state.lost > reported && may_report {
                reported = state.lost;
                MutexGuard::unlocked(&mut state, || report_loss(reported));
            }
        }
    }
}

impl State {
    fn pop(&mut self) -> Option<Vec<u8>> {
        self.lines.pop_front().inspect(|line| self.bytes -= line.len())
    }
}

/// The formatter hands over each line with one call.
impl Write for &LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_stall_keeps_the_last_lines_and_every_lost_one_is_counted() {
        const REFUSED: u8 = 95;
        let stall = Arc::new(Mutex::new(()));
        let stalled = stall.lock();
        let (note_written, written) = mpsc::channel();
        let (note_loss, losses) = mpsc::channel();
        let destination = stall.clone();
        let write = move |line: &[u8]| {
            drop(destination.lock());
            if line[0] == REFUSED {
                return Err(io::ErrorKind::StorageFull.into());
            }
            note_written.send(line[0]).map_err(io::Error::other)
        };
        let queue = LogQueue::start(write, move |lost| note_loss.send(lost).unwrap()).unwrap();
        for number in 0..100 {
            queue.push(vec![number; MAX_BYTES / 10]);
        }
        drop(stalled);
        queue.flush_by(Instant::now() + Duration::from_secs(30));

        let written: Vec<_> = written.try_iter().collect();
        assert!(written.ends_with(&[90, 91, 92, 93, 94, 96, 97, 98, 99]), "{written:?}");
        assert_eq!(losses.try_iter().last(), Some(100 - written.len() as u64));
    }
}
