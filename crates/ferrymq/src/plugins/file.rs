//! `enabled_plugins`: one Erlang list of names.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use rustix::fs::{Access, access};

use super::Plugins;
use super::known::{Kind, OPEN_MQ, PLUGINS, Plugin};
use crate::config::{ConfigFile, Environment};
use crate::text::{self, MAX_SETTINGS_BYTES};

const NAME: &str = "enabled_plugins";
/// This link in the data folder leads to the file of the last start, for commands that come without the
/// broker's arguments and environment.
const LINK: &str = "enabled_plugins.link";
pub(super) const VARIABLE: &str = "RABBITMQ_ENABLED_PLUGINS";
const FILE_VARIABLE: &str = "RABBITMQ_ENABLED_PLUGINS_FILE";
/// Starts the comment that keeps a first change from counting as a request for all the rest. It is
/// a comment so that RabbitMQ can still read the file.
const BY_DEFAULT: &str = "% On by default, so their plain listeners follow AMQP's:";

pub(crate) struct PluginFile {
    pub path: PathBuf,
    if_missing: Plugins,
    /// The value of [`VARIABLE`], which a start takes in place of the file.
    variable: Option<String>,
}

impl PluginFile {
    /// Finds the file that a start reads, or where it would be made.
    pub(crate) fn find(config: &ConfigFile, environment: &Environment, data_dir: &Path) -> Self {
        // An empty list is a list: in RabbitMQ it turns every plugin off.
        let variable = environment.get_or_empty(VARIABLE).map(str::to_owned);
        if let Some(named) = environment.get(FILE_VARIABLE) {
            return Self { path: named.into(), if_missing: Plugins::requested([]), variable };
        }
        let own = data_dir.join(NAME);
        if config.is_mosquitto() {
            return Self { path: own, if_missing: Plugins::requested([]), variable };
        }
        let beside = config.folder(environment).map(|folder| folder.join(NAME));
        let is_writable =
            |file: &PathBuf| access(file.with_file_name("."), Access::WRITE_OK).is_ok();
        let existing = beside.iter().chain([&own]).find(|file| file.exists()).cloned();
        let path = existing
            .or_else(|| ConfigFile::in_system_folder(NAME, environment))
            .or_else(|| beside.filter(is_writable))
            .unwrap_or(own);
        Self { path, if_missing: Plugins::default(), variable }
    }

    /// Where nothing names a place, this finds the file of the last start.
    pub(super) fn recall(config: &ConfigFile, environment: &Environment, data_dir: &Path) -> Self {
        let is_named =
            config.folder(environment).is_some() || environment.get(FILE_VARIABLE).is_some();
        let found = Self::find(config, environment, data_dir);
        match fs::read_link(data_dir.join(LINK)) {
            Ok(path) if !is_named && path.exists() => Self { path, ..found },
            _ => found,
        }
    }

    pub(crate) fn remember(&self, data_dir: &Path) -> io::Result<()> {
        _ = fs::remove_file(data_dir.join(LINK));
        symlink(std::path::absolute(&self.path)?, data_dir.join(LINK))
    }

    /// The plugins that a start enables.
    pub(crate) fn at_start(&self) -> Result<Plugins> {
        match self.variable.as_deref() {
            None => self.read(),
            Some("ALL") => {
                let is_wanted =
                    |it: &&Plugin| matches!(it.kind, Kind::Optional(_)) && it.name != OPEN_MQ;
                Ok(Plugins::requested(PLUGINS.iter().filter(is_wanted).map(|it| it.name.into())))
            }
            Some(list) => parse_names(list).map(Plugins::requested).with_context(|| {
                format!("{VARIABLE} must be names with commas between, such as rabbitmq_mqtt")
            }),
        }
    }

    /// Where [those](Self::at_start) come from, unless they are the default ones.
    pub(crate) fn source(&self) -> Option<String> {
        match self.variable {
            Some(_) => Some(VARIABLE.to_owned()),
            None => self.path.exists().then(|| self.path.display().to_string()),
        }
    }

    pub(super) fn is_overridden(&self) -> bool {
        self.variable.is_some()
    }

    pub(super) fn read(&self) -> Result<Plugins> {
        self.read_or(self.if_missing.clone())
    }

    pub(crate) fn read_or(&self, if_missing: Plugins) -> Result<Plugins> {
        if !self.path.try_exists().unwrap_or(true) {
            return Ok(if_missing);
        }
        parse(&text::read(&self.path, MAX_SETTINGS_BYTES)?).ok_or_else(|| {
            anyhow!(
                "{} must be one list, such as [rabbitmq_management,rabbitmq_mqtt].",
                self.path.display()
            )
        })
    }

    /// Writes in place, since the file may be mounted by itself, or be all that is writable in its folder.
    pub(crate) fn write(&self, plugins: &Plugins) -> Result<()> {
        let write = || {
            let is_new = !self.path.exists();
            // A new file is never made through a link, since root would then give it away.
            let mut file =
                if is_new { File::create_new(&self.path) } else { File::create(&self.path) }?;
            file.write_all(format(plugins).as_bytes())?;
            // A file that root makes with sudo must stay the broker's to change.
            if is_new && let Some(folder) = self.path.parent().and_then(|it| it.metadata().ok()) {
                _ = fchown(&file, Some(folder.uid()), Some(folder.gid()));
            }
            file.sync_all()
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

fn format(plugins: &Plugins) -> String {
    let list = |names: &BTreeSet<String>| names.iter().cloned().collect::<Vec<_>>().join(",");
    let mut text = format!("[{}].\n", list(&plugins.names));
    if !plugins.by_default.is_empty() {
        text += &format!("{BY_DEFAULT} {}\n", list(&plugins.by_default));
    }
    text
}

fn parse(text: &str) -> Option<Plugins> {
    let code = text::lines(text).filter_map(|(_, line)| line.split(['%', '#']).next());
    let code = code.collect::<Vec<_>>().join(" ");
    if code.trim().is_empty() {
        return Some(Plugins::requested([]));
    }
    let list = code.trim().trim_end_matches('.').trim_end().strip_prefix('[')?.strip_suffix(']')?;
    let comment = text::lines(text).find_map(|(_, line)| line.trim().strip_prefix(BY_DEFAULT));
    let names = parse_names(list)?;
    let by_default = parse_names(comment.unwrap_or_default())?;
    Some(Plugins { by_default: &by_default & &names, names })
}

fn parse_names(list: &str) -> Option<BTreeSet<String>> {
    let names = list.split(',').map(|name| name.trim().trim_matches(['\'', '"']));
    let is_name = |name: &str| name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    let names = names.filter(|name| !name.is_empty());
    names.map(|name| is_name(name).then(|| name.to_ascii_lowercase())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_as_people_write_it() {
        let both = Plugins::requested(["rabbitmq_mqtt", "rabbitmq_stomp"].map(str::to_owned));
        for text in [
            "[rabbitmq_mqtt,rabbitmq_stomp].",
            "%% ours\r\n[\r\n\t'rabbitmq_mqtt', % sensors\r\n\tRabbitMQ_STOMP,\r\n] .\r\n\r\n",
            "[rabbitmq_stomp, rabbitmq_mqtt, rabbitmq_mqtt]",
        ] {
            assert_eq!(parse(text).as_ref(), Some(&both), "{text:?}");
        }
        for text in ["", "[].", "% none\n"] {
            assert_eq!(parse(text), Some(Plugins::requested([])), "{text:?}");
        }
        for text in ["rabbitmq_mqtt", "[rabbitmq_mqtt", "[a b].", "[a].\n[b].", "[a;b]."] {
            assert_eq!(parse(text), None, "{text:?}");
        }
    }
}
