//! Open MQ's instances: brokers that a name tells apart, each with a folder of its own.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;

pub const USUAL_INSTANCE: &str = "imqbroker";
/// The data folder lies inside an instance's folder, so that Open MQ's own files there stay as they are.
const DATA: &str = "ferrymq";

pub struct Instance {
    name: String,
    var_home: Option<PathBuf>,
}

impl Instance {
    pub fn new(name: &str, var_home: Option<PathBuf>) -> Result<Self> {
        let is_one_word = Path::new(name).file_name().is_some_and(|it| it == name);
        ensure!(is_one_word, "-name must be letters, digits, _ and -");
        Ok(Self { name: name.to_owned(), var_home: var_home.or_else(named_var_home) })
    }

    /// Its `config.properties`, if it has one.
    pub fn properties(&self) -> Option<PathBuf> {
        let folder = instances(self.var_home.as_deref()).ok()?.join(&self.name);
        Some(folder.join("props/config.properties")).filter(|it| it.try_exists().unwrap_or(true))
    }

    /// Where Open MQ's broker has its log.
    pub fn log_file(&self) -> Result<PathBuf> {
        let folder = instances(self.var_home.as_deref())?.join(&self.name);
        Ok(std::path::absolute(folder.join("log/log.txt"))?)
    }

    /// With nothing to tell it apart, it is the broker that `ferrymq serve` runs.
    pub(crate) fn data_dir(&self) -> Result<PathBuf> {
        match self.var_home.as_deref() {
            None if self.name == USUAL_INSTANCE => user_data_dir(),
            var_home => Ok(instances(var_home)?.join(&self.name).join(DATA)),
        }
    }
}

/// The data folders of all instances that can be found with no argument.
pub(crate) fn data_dirs() -> Vec<PathBuf> {
    let homes = named_var_home().into_iter().map(Some).chain([None]);
    let folders = homes.filter_map(|home| instances(home.as_deref()).ok()?.read_dir().ok());
    folders.flatten().flatten().map(|entry| entry.path().join(DATA)).collect()
}

fn named_var_home() -> Option<PathBuf> {
    std::env::var_os("IMQ_VARHOME").filter(|it| !it.is_empty()).map(PathBuf::from)
}

fn instances(var_home: Option<&Path>) -> Result<PathBuf> {
    match var_home {
        Some(home) => Ok(home.join("instances")),
        None => Ok(user_data_dir()?.with_file_name("ferrymq-instances")),
    }
}

/// The data folder of the usual instance, which is also the default of `ferrymq serve`.
pub(crate) fn user_data_dir() -> Result<PathBuf> {
    let folders = etcetera::choose_base_strategy()
        .context("there is no home folder; choose a place with --data-dir")?;
    Ok(folders.data_dir().join("ferrymq"))
}
