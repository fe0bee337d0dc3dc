//! `mosquitto`, which is `ferrymq serve` with that program's options.

use std::path::PathBuf;

use anyhow::Result;
use ferrymq_ctl::DataDir;

use super::realms;
use crate::config::{Config, ConfigFile, MosquittoOptions};
use crate::service::BindOptions;
use crate::{detach, serve};

/// Runs FerryMQ in the place of Mosquitto.
#[derive(clap::Parser)]
#[command(name = "mosquitto", version)]
pub(crate) struct Command {
    /// A mosquitto.conf
    #[arg(short, long, value_name = "FILE")]
    config_file: Option<PathBuf>,
    /// A port for this machine alone, unless the file names a listener [default: 1883]
    #[arg(short, long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Vec<u16>,
    /// Logs everything, to standard error too
    #[arg(short, long)]
    verbose: bool,
    /// Returns at once, and leaves the broker running
    #[arg(short, long)]
    daemon: bool,
    #[command(flatten)]
    bind_options: BindOptions,
    #[command(flatten)]
    data_dir: DataDir,
}

impl Command {
    pub(crate) fn run(self) -> Result<()> {
        let options = MosquittoOptions { ports: self.port, is_verbose: self.verbose };
        let config = ConfigFile { chosen: self.config_file, mosquitto: Some(options) };
        if self.daemon && !detach::is_detached() {
            // Nobody would see what is wrong with the settings later.
            let (settings, _) = Config::load(&config, &Default::default(), &config.environment()?)?;
            realms::read(&settings, None)?;
            return detach::start_again(None);
        }
        serve::Options::new(config, self.bind_options).run(&self.data_dir)
    }
}
