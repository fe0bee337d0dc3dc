//! From the lines of all sources to a [`Config`], or to a list of what is wrong with them.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, bail};

use super::keys::{self, Table};
use super::syntax::Line;
use super::value::ValueError;
use super::{Config, ConfigFile, Environment, Findings, OpenMqSources, sources};
use crate::plugins::PluginFile;

/// Past this many problems, the file is probably something else altogether.
pub(super) const MAX_PROBLEMS: usize = 20;
pub(super) const QUOTES: &str =
    "has double quotes, which are part of the value, as in RabbitMQ; single quotes are not";
const JAVA_QUOTES: &str = "has double quotes, which are part of the value, as in Java";

impl Config {
    /// Fails with all problems, one on each line. Returns the warnings too.
    pub(crate) fn load(
        file: &ConfigFile,
        open_mq: &OpenMqSources,
        environment: &Environment,
    ) -> Result<(Self, Vec<String>)> {
        let mut findings = environment.findings.clone();
        let mut lines = sources::read(file, environment, &mut findings)?;
        let folder = file.folder(environment).unwrap_or_default();
        open_mq.read(&mut lines, &folder, environment, &mut findings)?;
        Self::from_lines(&lines, &folder, findings)
    }

    /// The defaults, but for one key.
    pub(crate) fn with_one(key: &str, value: &str) -> Result<Self> {
        let [place, key, value] = ["the command", key, value].map(str::to_owned);
        let line = Line { place, key, value, java_folder: None };
        Ok(Self::from_lines(&[line], Path::new(""), Findings::default())?.0)
    }

    pub(super) fn from_lines(
        lines: &[Line],
        folder: &Path,
        mut findings: Findings,
    ) -> Result<(Self, Vec<String>)> {
        let mut config = Self::default();
        let table = Table::new();
        let mut found = Vec::new();
        for line in lines {
            match table.find(&line.key) {
                Some(key) => found.push((line, key)),
                None if findings.problems.len() > MAX_PROBLEMS => {}
                None => {
                    findings.problems.push(format!("{}: {}", line.place, table.suggest(&line.key)))
                }
            }
        }
        // Only the last line of a key counts, so that conf.d can take back what cannot be honoured.
        let mut seen = HashSet::new();
        found.reverse();
        found.retain(|(_, key)| seen.insert(key.identity()));
        for (line @ Line { place, key: name, value, java_folder }, key) in found.into_iter().rev() {
            config.families.insert(line.family());
            let quotes = if java_folder.is_some() { JAVA_QUOTES } else { QUOTES };
            let is_quoted = value.len() > 1 && value.starts_with('"') && value.ends_with('"');
            let (list, finding) = match key.set(&mut config, line, folder) {
                Ok(()) if is_quoted => (&mut findings.warnings, quotes.to_owned()),
                Err(ValueError::Expected(_)) if is_quoted => {
                    (&mut findings.problems, quotes.to_owned())
                }
                Ok(()) => continue,
                Err(ValueError::Ignored(why)) => {
                    (&mut findings.warnings, format!("has no effect: {why}"))
                }
                Err(ValueError::Partly(why)) => {
                    (&mut findings.warnings, format!("counts in part: {why}"))
                }
                Err(ValueError::Refused(why)) => {
                    (&mut findings.problems, format!("cannot be honoured: {why}"))
                }
                Err(ValueError::Expected(what)) => {
                    (&mut findings.problems, format!("must be {what}"))
                }
            };
            list.push(format!("{place}: {name} {finding}"));
        }
        let Findings { mut warnings, mut problems, files } = findings;
        config.files = files;
        if problems.is_empty() {
            let mut late = Vec::new();
            problems.extend(keys::finish(&mut config, &mut late).err().map(|it| locate(it, lines)));
            warnings.extend(late.into_iter().map(|it| locate(it, lines)));
        }
        if problems.len() > MAX_PROBLEMS {
            problems.splice(MAX_PROBLEMS.., ["and more".to_owned()]);
        }
        if !problems.is_empty() {
            bail!(problems.join("\n"));
        }
        Ok((config, warnings))
    }
}

/// Reads RabbitMQ's files, `config.properties` and `passfile` in `folder`.
pub fn read_settings(folder: &Path) -> Result<()> {
    let file = ConfigFile { chosen: Some(folder.join("rabbitmq.conf")) };
    let environment = file.complete(Environment::default())?;
    let [properties, passfile] = ["config.properties", "passfile"].map(|it| Some(folder.join(it)));
    Config::load(
        &file,
        &OpenMqSources { properties, passfile, ..OpenMqSources::default() },
        &environment,
    )?;
    PluginFile::find(&file, &environment, folder).at_start().map(drop)
}

/// Gives a finding the place of the key that it starts with.
fn locate(finding: String, lines: &[Line]) -> String {
    let key = finding.split(' ').next().unwrap_or_default();
    match lines.iter().rfind(|line| line.key.eq_ignore_ascii_case(key)) {
        Some(line) => format!("{}: {finding}", line.place),
        None => finding,
    }
}
