//! The other tools' names that the binary answers to, and `ferrymq links`, which makes them.

use std::ffi::OsStr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::output::print;

/// Whose arguments the binary takes, and whose output it gives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Ferrymq,
    Rabbitmqctl,
    RabbitmqDiagnostics,
    RabbitmqPlugins,
    RabbitmqServer,
    Imqbrokerd,
    Imqcmd,
    Mosquitto,
}

const LINKS: [(&str, Tool); 7] = [
    ("rabbitmqctl", Tool::Rabbitmqctl),
    ("rabbitmq-diagnostics", Tool::RabbitmqDiagnostics),
    ("rabbitmq-plugins", Tool::RabbitmqPlugins),
    ("rabbitmq-server", Tool::RabbitmqServer),
    ("imqbrokerd", Tool::Imqbrokerd),
    ("imqcmd", Tool::Imqcmd),
    ("mosquitto", Tool::Mosquitto),
];

impl Tool {
    /// Goes by the name that this process was started through.
    pub fn invoked() -> Self {
        let program = PathBuf::from(env::args_os().next().unwrap_or_default());
        let link = LINKS.iter().find(|(name, _)| program.file_name() == Some(OsStr::new(name)));
        link.map_or(Self::Ferrymq, |(_, tool)| *tool)
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// A folder on the PATH, such as ~/.local/bin
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Options {
    pub fn run(&self) -> Result<()> {
        let folder = self.folder.display();
        let binary = env::current_exe()?.canonicalize()?;
        let is_ours = |link: &Path| link.canonicalize().is_ok_and(|target| target == binary);
        let mut links = Vec::new();
        for (name, tool) in LINKS {
            let link = self.folder.join(name);
            if link.symlink_metadata().is_err() || is_ours(&link) {
                links.push(link);
                continue;
            }
            // Mosquitto stays installed for its clients and its `mosquitto_passwd`.
            ensure!(
                tool == Tool::Mosquitto,
                "{} is something else; remove it first",
                link.display()
            );
            eprintln!("{} is something else, and stays", link.display());
        }
        fs::create_dir_all(&self.folder).with_context(|| format!("cannot create {folder}"))?;
        for link in links.iter().filter(|link| !is_ours(link)) {
            symlink(&binary, link).with_context(|| format!("cannot write in {folder}"))?;
        }
        links.iter().try_for_each(|link| print(format_args!("{}", link.display())))
    }
}
