//! Keeps long-lived tasks and threads from dying unnoticed. Each has a name and one of two policies.
//!
//! - Work that can start afresh, such as an accept loop, is [restarted](keep_running).
//! - Work whose state dies with it, such as the journal's, [stops the process](spawn_critical).

use std::any::Any;
use std::fmt::Display;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::OnceLock;
use std::task::Poll;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, process};

/// The pause keeps a task that fails at once from taking a core.
const RESTART_PAUSE: Duration = Duration::from_millis(100);

static BEFORE_EXIT: OnceLock<fn()> = OnceLock::new();

/// Has `hook` called before a [critical thread](spawn_critical) ends the process, which runs no
/// destructor. Only the first hook counts.
pub fn before_exit(hook: fn()) {
    BEFORE_EXIT.get_or_init(|| hook);
}

/// Runs the task that `start` makes. If it panics or ends, that is logged and it is made again.
/// Only dropping this future stops it.
pub async fn keep_running<T: Future<Output = ()>>(name: &str, mut start: impl FnMut() -> T) {
    loop {
        let outcome = catch_panic(async { start().await }).await;
        let cause = outcome.err().unwrap_or_else(|| "it has ended".to_owned());
        tracing::error!(task = name, ?cause, "restarting a task");
        tokio::time::sleep(RESTART_PAUSE).await;
    }
}

/// Starts a thread that the broker cannot do without. If `work` panics or fails, that is logged and
/// the process exits with status 1. `work` returns `Ok` only once it has been asked to end.
pub fn spawn_critical<E: Display>(
    name: &'static str,
    work: impl FnOnce() -> Result<(), E> + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.to_owned()).spawn(move || {
        match catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(())) => return,
            Ok(Err(error)) => tracing::error!(thread = name, "{error}"),
            Err(panic) => {
                tracing::error!(thread = name, cause = ?describe(&*panic), "stopping the broker");
            }
        }
        if let Some(hook) = BEFORE_EXIT.get() {
            hook();
        }
        process::exit(1);
    })
}

/// The error describes the panic.
pub async fn catch_panic<T>(task: impl Future<Output = T>) -> Result<T, String> {
    let mut task = pin!(task);
    poll_fn(|cx| match catch_unwind(AssertUnwindSafe(|| task.as_mut().poll(cx))) {
        Ok(progress) => progress.map(Ok),
        Err(panic) => Poll::Ready(Err(describe(&*panic))),
    })
    .await
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let message = formatted.or(panic.downcast_ref::<&str>().copied());
    format!("it has panicked: {}", message.unwrap_or("there is no message"))
}
