//! Leaving the broker running while its command returns.

use std::env;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

const VARIABLE: &str = "FERRYMQ_DETACHED";

/// Whether this process is the one that was left running.
pub(crate) fn is_detached() -> bool {
    env::var_os(VARIABLE).is_some()
}

/// Runs this command again in the background. It prints to `output` or nowhere, since a broker that
/// kept the caller's output open would keep a script waiting.
pub(crate) fn start_again(output: Option<File>) -> Result<()> {
    let stream = || {
        Ok::<_, std::io::Error>(match &output {
            Some(file) => file.try_clone()?.into(),
            None => Stdio::null(),
        })
    };
    let mut arguments = env::args_os();
    Command::new(env::current_exe()?)
        .arg0(arguments.next().unwrap_or_default())
        .args(arguments)
        .env(VARIABLE, "1")
        .stdin(Stdio::null())
        .stdout(stream()?)
        .stderr(stream()?)
        .process_group(0)
        .spawn()
        .context("cannot start the broker")
        .map(drop)
}
