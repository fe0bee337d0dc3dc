//! Starting the broker anew, once it has stopped.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command};

use anyhow::anyhow;

use crate::logging;

/// The status with which Open MQ's broker asks whoever runs it for a restart.
const RESTART_STATUS: i32 = 255;

/// Replaces this process by a new run of it. Returns only if that fails.
pub(crate) fn replace_process() -> anyhow::Error {
    logging::flush();
    let mut arguments = std::env::args_os();
    let called = arguments.next().unwrap_or_default();
    // The binary may have been upgraded since, and then only the name that it was called by leads there.
    let program = std::env::current_exe()
        .ok()
        .filter(|it| it.exists())
        .unwrap_or_else(|| PathBuf::from(&called));
    anyhow!("cannot start over: {}", Command::new(program).arg0(called).args(arguments).exec())
}

/// Leaves the restart to the parent, which alone can write the standard input again.
pub(crate) fn ask_parent() -> ! {
    logging::flush();
    process::exit(RESTART_STATUS)
}
