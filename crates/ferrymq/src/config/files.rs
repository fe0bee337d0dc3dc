//! Which files of settings there are, and where.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::keys::Table;
use super::{Environment, mosquitto_syntax};
use crate::text::{self, is_there};

pub(super) const VARIABLE: &str = "RABBITMQ_CONFIG_FILE";

#[derive(clap::Args, Debug, Default, Clone)]
pub(crate) struct ConfigFile {
    /// A rabbitmq.conf, with conf.d and enabled_plugins beside it, or a mosquitto.conf [default: $RABBITMQ_CONFIG_FILE]
    #[arg(long = "config", value_name = "FILE", global = true)]
    pub chosen: Option<PathBuf>,
    /// The options of the command `mosquitto`, whose file is Mosquitto's whatever it holds.
    #[arg(skip)]
    pub mosquitto: Option<MosquittoOptions>,
}

#[derive(Debug, Default, Clone)]
pub(crate) struct MosquittoOptions {
    pub ports: Vec<u16>,
    pub is_verbose: bool,
}

impl From<Option<PathBuf>> for ConfigFile {
    fn from(chosen: Option<PathBuf>) -> Self {
        Self { chosen, mosquitto: None }
    }
}

impl ConfigFile {
    /// If so, none of RabbitMQ's files and variables count.
    pub(crate) fn is_mosquitto(&self) -> bool {
        let is_key = |key: &str| Table::of_mosquitto().find(key).is_some() || key == "include_dir";
        self.mosquitto.is_some()
            || self.chosen.as_deref().is_some_and(|it| mosquitto_syntax::is_mosquitto(it, is_key))
    }

    pub(super) fn path(&self, environment: &Environment) -> Option<PathBuf> {
        self.chosen.clone().or_else(|| environment.get(VARIABLE).map(with_conf_ending))
    }

    pub(crate) fn folder(&self, environment: &Environment) -> Option<PathBuf> {
        self.path(environment)?.parent().map(Path::to_owned)
    }

    /// Where `name` is in RabbitMQ's own folder. RabbitMQ looks there wherever the variable puts
    /// the main file. Without the variable the folder may be that of a RabbitMQ which still runs.
    pub(crate) fn in_system_folder(name: &str, environment: &Environment) -> Option<PathBuf> {
        environment.get(VARIABLE)?;
        Some(system_folder(environment).join(name)).filter(|path| is_there(path))
    }

    /// The files in the syntax of `rabbitmq.conf`, in the order in which they are read.
    pub(super) fn conf_files(&self, environment: &Environment) -> Result<Vec<PathBuf>> {
        if self.is_mosquitto() {
            let own = self.chosen.as_ref().map(|it| it.with_file_name(mosquitto_syntax::OWN_FILE));
            return Ok(Vec::from_iter(
                own.filter(|it| is_there(it) && Some(it) != self.chosen.as_ref()),
            ));
        }
        // A package or an image names the usual place, whether or not anything is there.
        let main = self.path(environment).filter(|path| self.chosen.is_some() || is_there(path));
        let mut files = Vec::from_iter(main.filter(|path| !is_erlang(path)));
        match environment.get("RABBITMQ_CONFIG_FILES") {
            Some(named) => files.extend(named_files(named)?),
            None => {
                for folder in self.usual_places("conf.d", environment) {
                    files.extend(text::files_in(&folder, Some("conf"))?);
                }
            }
        }
        Ok(files)
    }

    /// A main file of the old kind, and then `advanced.config`.
    pub(super) fn erlang_files(&self, environment: &Environment) -> Vec<PathBuf> {
        if let Some(chosen) = self.chosen.clone().filter(|it| is_erlang(it) && !is_there(it)) {
            // Reading it then says that it is missing.
            return vec![chosen];
        }
        let main = self.path(environment).map(|main| main.with_extension("config"));
        let advanced = self.find("RABBITMQ_ADVANCED_CONFIG_FILE", "advanced.config", environment);
        distinct(main.into_iter().chain(advanced))
    }

    pub(super) fn shell_files(&self, environment: &Environment) -> Vec<PathBuf> {
        self.find("RABBITMQ_CONF_ENV_FILE", "rabbitmq-env.conf", environment)
    }

    /// Names the files that an operator may believe to be read, and which are not.
    pub(super) fn warnings(&self, environment: &Environment) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        let read = self.conf_files(environment)?;
        let system = system_folder(environment);
        if let Some(main) = self.path(environment)
            && !read.contains(&main)
            && !is_there(&main.with_extension("config"))
            && !is_usual(&main)
        {
            warnings.push(format!("{VARIABLE} names {}, which is not there", main.display()));
        }
        let conf_d = system.join("conf.d");
        let is_beside =
            self.folder(environment).is_some_and(|it| identity(&it) == identity(&system));
        if self.chosen.is_some()
            && !is_beside
            && [VARIABLE, "RABBITMQ_CONFIG_FILES"].iter().all(|it| environment.get(it).is_none())
            && text::files_in(&conf_d, Some("conf")).is_ok_and(|files| !files.is_empty())
        {
            warnings.push(format!(
                "{} is not read with --config; to have it read, name the main file in {VARIABLE}",
                conf_d.display()
            ));
        }
        Ok(warnings)
    }

    fn find(&self, variable: &str, name: &str, environment: &Environment) -> Vec<PathBuf> {
        match environment.get(variable) {
            Some(named) => distinct([named.into()]),
            None => self.usual_places(name, environment),
        }
    }

    fn usual_places(&self, name: &str, environment: &Environment) -> Vec<PathBuf> {
        let beside = self.folder(environment).map(|folder| folder.join(name));
        distinct(Self::in_system_folder(name, environment).into_iter().chain(beside))
    }
}

/// RabbitMQ lets the variable leave out `.conf`, also after a name that has a dot.
pub(super) fn with_conf_ending(name: &str) -> PathBuf {
    let path = PathBuf::from(name);
    let longer = path.with_added_extension("conf");
    let is_whole = path.is_file() || (name.ends_with(".conf") && !longer.is_file());
    if is_whole { path } else { longer }
}

pub(super) fn is_usual(main: &Path) -> bool {
    main.ends_with("etc/rabbitmq/rabbitmq.conf")
}

fn is_erlang(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "config")
}

fn system_folder(environment: &Environment) -> PathBuf {
    format!("{}/etc/rabbitmq", environment.get("SYS_PREFIX").unwrap_or_default()).into()
}

/// As in RabbitMQ, a folder alone stands for all its files, whatever their endings.
fn named_files(named: &str) -> Result<Vec<PathBuf>> {
    match named.strip_suffix("*.conf") {
        Some(folder) => text::files_in(Path::new(folder), Some("conf")),
        None if Path::new(named).is_file() => Ok(vec![named.into()]),
        None => text::files_in(Path::new(named.trim_end_matches('*')), None),
    }
}

pub(super) fn identity(path: &Path) -> PathBuf {
    Path::new(".").join(path).canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// Those that are there, each once.
fn distinct(paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut seen = HashSet::new();
    paths.into_iter().filter(|path| is_there(path) && seen.insert(identity(path))).collect()
}
