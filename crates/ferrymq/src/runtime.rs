//! The threads that serve clients, and what they need of the operating system.

use std::io;

use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

use crate::reclaimer::Reclaimer;

/// The table of descriptors starts with room for this many, which takes the kernel 0.5 MiB.
const PREPARED_DESCRIPTORS: u64 = 1 << 16;

/// Call this before the process has a second thread.
pub(crate) fn start() -> io::Result<Runtime> {
    raise_file_limit();
    grow_descriptor_table();
    let reclaimer = Reclaimer::start()?;
    // With one core there is nobody to steal work from.
    let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let mut builder =
        if has_one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.enable_all().on_thread_park(move || {
        reclaimer.note_work();
        ferrymq_net::coalesce_wakeups();
    });
    builder.build()
}

/// Each connection takes a descriptor, and the soft limit is often 1024.
fn raise_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // macOS reports no maximum, yet refuses a limit above 10,240.
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(10_240)), maximum });
}

/// Linux doubles the table when it is full. In a process with several threads, that stops the one
/// that accepts a client for some 10 ms each time.
fn grow_descriptor_table() {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let highest = limit.min(PREPARED_DESCRIPTORS).saturating_sub(1);
    _ = fcntl_dupfd_cloexec(io::stdin(), highest as i32);
}
