//! `rabbitmq-server`, which is `ferrymq serve` with that script's one option.

use std::env;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use ferrymq_ctl::DataDir;

use crate::serve;

/// Runs FerryMQ, as RabbitMQ's script runs RabbitMQ.
#[derive(clap::Parser)]
#[command(name = "rabbitmq-server", version)]
pub(crate) struct RabbitmqServer {
    /// Returns at once, and leaves the broker running. It takes one dash or two
    #[arg(long)]
    detached: bool,
    #[command(flatten)]
    serve: serve::Options,
    #[command(flatten)]
    data_dir: DataDir,
}

impl RabbitmqServer {
    pub(crate) fn run(self) -> Result<()> {
        if !self.detached {
            return self.serve.run(&self.data_dir);
        }
        // A broker that kept the caller's output open would keep a script waiting.
        let folder = self.data_dir.to_serve()?.join("log");
        let path = folder.join("console.log");
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        let output = made
            .and_then(|()| File::options().append(true).create(true).mode(0o640).open(&path))
            .with_context(|| format!("cannot write {}", path.display()))?;
        let arguments = env::args_os().skip(1).filter(|it| it != "-detached" && it != "--detached");
        Command::new(env::current_exe()?)
            .arg0("ferrymq")
            .arg("serve")
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .process_group(0)
            .spawn()
            .context("cannot start the broker")?;
        eprintln!("The broker is starting, and prints to {}", path.display());
        Ok(())
    }
}
