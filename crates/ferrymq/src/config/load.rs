//! From the lines of all sources to a [`Config`], or to a list of what is wrong with them.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, bail};

use super::files::MosquittoOptions;
use super::keys::{self, Found, Table};
use super::mosquitto_syntax::{self, MosquittoLine};
use super::syntax::Line;
use super::value::{Parsed, ValueError};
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
        let mut config = Self::default();
        let folder = file.folder(environment).unwrap_or_default();
        if file.is_mosquitto() {
            config.read_mosquitto(file, &folder, &mut findings)?;
        }
        let mut lines = sources::read(file, environment, &mut findings)?;
        open_mq.read(&mut lines, &folder, environment, &mut findings)?;
        config.with_lines(&lines, &folder, findings)
    }

    /// The defaults, but for one key.
    pub(crate) fn with_one(key: &str, value: &str) -> Result<Self> {
        let [place, key, value] = ["the command", key, value].map(str::to_owned);
        let line = Line { place, key, value, java_folder: None };
        Ok(Self::default().with_lines(&[line], Path::new(""), Findings::default())?.0)
    }

    /// Each of Mosquitto's lines counts, in their order.
    fn read_mosquitto(
        &mut self,
        file: &ConfigFile,
        folder: &Path,
        findings: &mut Findings,
    ) -> Result<()> {
        keys::mosquitto::start(self);
        let MosquittoOptions { ports, is_verbose } = file.mosquitto.clone().unwrap_or_default();
        (self.mosquitto.local_ports, self.mosquitto.is_verbose) = (ports, is_verbose);
        let Some(main) = &file.chosen else { return Ok(()) };
        let table = Table::of_mosquitto();
        for MosquittoLine { line, listener } in mosquitto_syntax::read(main, findings)? {
            self.mosquitto.current = listener;
            if let Some(key) = find(&table, &line, findings) {
                report(key.set(self, &line, folder), &line, findings);
            }
        }
        Ok(())
    }

    pub(super) fn with_lines(
        self,
        lines: &[Line],
        folder: &Path,
        mut findings: Findings,
    ) -> Result<(Self, Vec<String>)> {
        let mut config = self;
        let table = Table::new();
        let known =
            lines.iter().filter_map(|line| Some((line, find(&table, line, &mut findings)?)));
        let mut found: Vec<_> = known.collect();
        // Only the last line of a key counts, so that conf.d can take back what cannot be honoured.
        let mut seen = HashSet::new();
        found.reverse();
        found.retain(|(_, key)| seen.insert(key.identity()));
        for (line, key) in found.into_iter().rev() {
            config.families.insert(line.family());
            report(key.set(&mut config, line, folder), line, &mut findings);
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

fn find<'a>(table: &'a Table, line: &Line, findings: &mut Findings) -> Option<Found<'a>> {
    let found = table.find(&line.key);
    if found.is_none() && findings.problems.len() <= MAX_PROBLEMS {
        findings.problems.push(format!("{}: {}", line.place, table.suggest(&line.key)));
    }
    found
}

/// Notes what has come of setting a line.
fn report(outcome: Parsed<()>, line: &Line, findings: &mut Findings) {
    let Line { place, key, value, java_folder } = line;
    let quotes = if java_folder.is_some() { JAVA_QUOTES } else { QUOTES };
    // Quotes in a bridge's topic line mark words.
    let is_quoted = !key.eq_ignore_ascii_case("topic")
        && value.len() > 1
        && value.starts_with('"')
        && value.ends_with('"');
    let Findings { warnings, problems, .. } = findings;
    let (list, finding) = match outcome {
        Ok(()) if is_quoted => (warnings, quotes.to_owned()),
        Err(ValueError::Expected(_)) if is_quoted => (problems, quotes.to_owned()),
        Ok(()) => return,
        Err(ValueError::Ignored(why)) => (warnings, format!("has no effect: {why}")),
        Err(ValueError::Partly(why)) => (warnings, format!("counts in part: {why}")),
        Err(ValueError::Refused(why)) => (problems, format!("cannot be honoured: {why}")),
        Err(ValueError::NoPlugin(name)) => {
            let why = "may decide who gets in, and FerryMQ loads no plugins";
            (problems, format!("cannot be honoured: the plugin {name:?} {why}"))
        }
        Err(ValueError::Expected(what)) => (problems, format!("must be {what}")),
    };
    list.push(format!("{place}: {key} {finding}"));
}

/// Reads RabbitMQ's files, `config.properties` and `passfile` in `folder`.
pub fn read_settings(folder: &Path) -> Result<()> {
    let file = ConfigFile::from(Some(folder.join("rabbitmq.conf")));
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
