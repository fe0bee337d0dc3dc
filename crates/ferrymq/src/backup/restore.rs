//! `ferrymq restore`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ferrymq_ctl::backup::LOGS_FILE;
use tokio::runtime::Runtime;
use tracing::Level;

use crate::config::{Config, ConfigFile, OpenMqSources};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A folder that `ferrymq backup` has made on a cluster
    #[arg(value_name = "DIR")]
    backup: PathBuf,
    #[command(flatten)]
    config: ConfigFile,
}

impl Options {
    pub(crate) fn run(self) -> Result<()> {
        let (folder, logs) = (self.backup.display(), self.backup.join(LOGS_FILE));
        ensure!(
            logs.try_exists()?,
            "{folder} is no whole backup of a cluster; a single broker's is itself a data folder"
        );
        let environment = self.config.environment()?;
        let (config, _) = Config::load(&self.config, &OpenMqSources::default(), &environment)?;
        ensure!(
            !config.cluster.servers.is_empty(),
            "the settings have no cluster.nats.servers; name those of a node with --config"
        );
        // The warnings say what it waits for.
        tracing_subscriber::fmt().with_max_level(Level::WARN).with_writer(io::stderr).init();
        Runtime::new()?.block_on(ferrymq_nats::restore(&config.cluster, &logs))?;
        // A reader may have gone, and the work is done all the same.
        _ = writeln!(
            io::stdout(),
            "NATS has the cluster's logs. Start each node on a copy of its folder in {folder}."
        );
        Ok(())
    }
}
