//! Which data folder a command means.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::instance::user_data_dir;
use crate::{Control, Instance, instance};

/// Where the packaged service keeps its data.
const SERVICE_FOLDER: &str = "/var/lib/ferrymq";
/// Where a broker keeps its data on the `mosquitto.conf` of Mosquitto's package, or of its image.
const MOSQUITTO_FOLDERS: [&str; 2] = ["/var/lib/mosquitto/ferrymq", "/mosquitto/data/ferrymq"];

#[derive(clap::Args, Debug, Default, Clone)]
pub struct DataDir {
    /// The broker's data folder [default: $FERRYMQ_DATA_DIR, or ~/.local/share/ferrymq]
    #[arg(long, value_name = "DIR", global = true)]
    data_dir: Option<PathBuf>,
}

impl DataDir {
    /// The folder to serve. It is never the service's unasked, which could not open what another
    /// user wrote there.
    pub fn to_serve(&self) -> Result<PathBuf> {
        self.chosen().map_or_else(user_data_dir, Ok)
    }

    /// The folder of the broker to operate. Unless one is chosen, that is the user's own while a
    /// broker runs there, or else one that runs in Mosquitto's place, or else the service's, if it is
    /// installed.
    pub fn to_operate(&self) -> Result<PathBuf> {
        if let Some(chosen) = self.chosen() {
            return Ok(chosen);
        }
        let service = Path::new(SERVICE_FOLDER);
        let mut usual = user_data_dir().into_iter().chain(MOSQUITTO_FOLDERS.map(PathBuf::from));
        if let Some(folder) = usual.find(|it| Control::new(it).is_listening()) {
            return Ok(folder);
        }
        match user_data_dir() {
            own if !service.is_dir() => own,
            Ok(own) if own.is_dir() && service.read_dir().is_err() => Ok(own),
            _ => Ok(service.to_owned()),
        }
    }

    /// `folder`, unless one is chosen.
    pub fn or(&self, folder: Option<PathBuf>) -> Self {
        Self { data_dir: self.chosen().or(folder) }
    }

    /// The instance's, unless one is chosen.
    pub fn or_of(&self, instance: &Instance) -> Result<Self> {
        Ok(Self { data_dir: Some(self.chosen().map_or_else(|| instance.data_dir(), Ok)?) })
    }

    /// Where a broker may run, for a command that knows it by its port.
    pub(crate) fn candidates(&self) -> Vec<PathBuf> {
        let usual = || user_data_dir().into_iter().chain([SERVICE_FOLDER.into()]);
        self.chosen().map_or_else(|| usual().chain(instance::data_dirs()).collect(), |it| vec![it])
    }

    fn chosen(&self) -> Option<PathBuf> {
        let from_environment = || std::env::var_os("FERRYMQ_DATA_DIR").filter(|it| !it.is_empty());
        self.data_dir.clone().or_else(|| from_environment().map(PathBuf::from))
    }
}
