//! `rabbitmq-server`, which is `ferrymq serve` with that script's one option.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};

use anyhow::{Context, Result};
use ferrymq_ctl::DataDir;

use crate::{detach, serve};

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
        if !self.detached || detach::is_detached() {
            return self.serve.run(&self.data_dir);
        }
        let folder = self.data_dir.to_serve()?.join("log");
        let path = folder.join("console.log");
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        let output = made
            .and_then(|()| File::options().append(true).create(true).mode(0o640).open(&path))
            .with_context(|| format!("cannot write {}", path.display()))?;
        detach::start_again(Some(output))?;
        eprintln!("The broker is starting, and prints to {}", path.display());
        Ok(())
    }
}
