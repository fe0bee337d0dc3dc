//! The store's workers, run on threads or stepped by a simulation.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crate::checkpointer::Checkpointer;
use crate::reader::Reader;
use crate::worker::{SHORTAGE_PAUSE, Worker};
use crate::writer::Writer;
use crate::{Result, Store};

/// On threads there is a reader for each core, up to this many.
const MAX_READERS: usize = 4;

/// Each step does one piece of work and says whether there was any. They may come in any order.
/// As on threads, the store commits nothing more after a failure that is not a shortage.
pub struct Workers {
    pub(crate) store: Arc<Store>,
    pub(crate) writer: Writer,
    pub(crate) reader: Reader,
    pub(crate) checkpointer: Checkpointer,
}

impl Workers {
    pub fn step_journal(&mut self) -> Result<bool> {
        step(&mut self.writer, &self.store)
    }

    pub fn step_read(&mut self) -> Result<bool> {
        step(&mut self.reader, &self.store)
    }

    pub fn step_checkpoint(&mut self) -> Result<bool> {
        step(&mut self.checkpointer, &self.store)
    }

    pub fn run_until_idle(&mut self) -> Result<()> {
        while self.step_journal()? | self.step_read()? | self.step_checkpoint()? {}
        Ok(())
    }

    /// Whether the store has closed or failed.
    pub fn have_ended(&self) -> bool {
        self.store.work.lock().closed
    }

    /// Has `start_thread` give each worker a named thread. If a worker fails or panics, the store
    /// commits nothing more, and that thread should end the process.
    pub fn spawn(
        self,
        start_thread: impl Fn(&'static str, WorkerLoop) -> io::Result<JoinHandle<()>>,
    ) -> io::Result<Threads> {
        let checkpoint = self.reader.checkpoint.clone();
        let mut handles = vec![
            start_thread(Writer::NAME, worker_loop(self.writer, &self.store))?,
            start_thread(Reader::NAME, worker_loop(self.reader, &self.store))?,
            start_thread(Checkpointer::NAME, worker_loop(self.checkpointer, &self.store))?,
        ];
        for _ in 1..thread::available_parallelism()?.get().min(MAX_READERS) {
            let reader = Reader::new(self.store.clone(), checkpoint.clone());
            handles.push(start_thread(Reader::NAME, worker_loop(reader, &self.store))?);
        }
        Ok(Threads { store: self.store, handles })
    }
}

/// Runs a worker until the store has closed.
pub type WorkerLoop = Box<dyn FnOnce() -> Result<()> + Send>;

fn step(worker: &mut impl Worker, store: &Store) -> Result<bool> {
    worker.step().inspect_err(|error| {
        if !error.is_shortage() {
            store.fence();
        }
    })
}

pub struct Threads {
    store: Arc<Store>,
    handles: Vec<JoinHandle<()>>,
}

impl Threads {
    /// Returns once all that was appended is synced.
    pub fn close(self) {
        self.store.close();
        for handle in self.handles {
            // The thread has dealt with its own failure.
            let _ = handle.join();
        }
    }
}

fn worker_loop(mut worker: impl Worker, store: &Arc<Store>) -> WorkerLoop {
    let store = store.clone();
    Box::new(move || {
        let outcome = catch_unwind(AssertUnwindSafe(|| run(&mut worker, &store)));
        if !matches!(outcome, Ok(Ok(()))) {
            store.fence();
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    })
}

fn run<W: Worker>(worker: &mut W, store: &Store) -> Result<()> {
    // The others' work can wait for the next start.
    let must_finish = || W::NAME == Writer::NAME && store.work.lock().closing;
    loop {
        match worker.step() {
            Ok(true) => worker.gather(),
            Ok(false) if worker.wait() => {}
            Ok(false) => return Ok(()),
            Err(error) if error.is_shortage() && store.work.lock().closed => return Ok(()),
            Err(error) if error.is_shortage() && !must_finish() => {
                tracing::error!("{error}; trying again in a second");
                thread::sleep(SHORTAGE_PAUSE);
            }
            Err(error) => return Err(error),
        }
    }
}
