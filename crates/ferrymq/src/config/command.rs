//! `ferrymq config`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use ferrymq_ctl::DataDir;

use super::{Config, ConfigFile, OpenMqSources, reference};
use crate::definitions::Definitions;
use crate::listeners;
use crate::listeners::Plan;
use crate::mosquitto::{process, realms, start};
use crate::plugins::PluginFile;
use crate::service::BindOptions;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Reads the settings as a start would, and says what is wrong with them
    Check(Check),
    /// Prints every key, with its meaning and default
    Reference {
        /// Prints those of mosquitto.conf instead
        #[arg(long)]
        mosquitto: bool,
    },
}

#[derive(clap::Args)]
pub(crate) struct Check {
    /// The same as --config, or as --properties if its name ends in .properties
    #[arg(value_name = "FILE", conflicts_with = "chosen")]
    file: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    open_mq: OpenMqSources,
    #[command(flatten)]
    bind_options: BindOptions,
}

impl Command {
    pub(crate) fn run(self, data_dir: &DataDir) -> Result<()> {
        let report = match self {
            Self::Check(check) => check.run(data_dir)?,
            Self::Reference { mosquitto: false } => reference::page(),
            Self::Reference { mosquitto: true } => reference::mosquitto_page(),
        };
        // A reader may have seen enough.
        _ = io::stdout().write_all(report.as_bytes());
        Ok(())
    }
}

impl Check {
    fn run(mut self, data_dir: &DataDir) -> Result<String> {
        let is_java = |file: &mut PathBuf| file.extension().is_some_and(|it| it == "properties");
        if self.open_mq.properties.is_none() {
            self.open_mq.properties = self.file.take_if(is_java);
        }
        let file = ConfigFile::from(self.file.or(self.config.chosen));
        let environment = file.environment()?;
        let (config, warnings) = Config::load(&file, &self.open_mq, &environment)?;
        let data_dir = process::data_folder(&config.mosquitto, data_dir)?;
        let plugins = PluginFile::find(&file, &environment, &data_dir).at_start()?;
        for warning in warnings.into_iter().chain(plugins.warnings()) {
            eprintln!("warning: {warning}");
        }
        let plan =
            Plan::new(&config, config.endpoints(&plugins.services(&config), self.bind_options)?)?;
        realms::read(&config, None)?;
        // A later start may not read the file any more.
        if let Err(error) = start::check_database(&config.mosquitto) {
            eprintln!("warning: a first start would stop: {error:#}");
        }
        for warning in Definitions::read(&config.definitions)?.check(&config.broker)? {
            eprintln!("warning: {warning}");
        }
        let files: Vec<_> = config.files.iter().map(|it| it.display().to_string()).collect();
        let verdict = match &files[..] {
            [] if !self.open_mq.definitions.is_empty() => {
                "The settings are usable, and give".to_owned()
            }
            [] => "No file of settings was found; name one with --config. The defaults give"
                .to_owned(),
            files => format!("The settings in {} are usable, and give", files.join(", ")),
        };
        Ok(format!("{verdict}:\n\n{}", listeners::table(&config, plan.endpoints())))
    }
}
