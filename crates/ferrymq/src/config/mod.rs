//! Settings, from RabbitMQ's files and environment variables, and from Open MQ's properties.

mod command;
mod files;
mod keys;
mod open_mq_sources;
mod pattern;
mod properties;
mod reference;
mod sources;
mod syntax;
#[cfg(test)]
mod tests;
mod tls;
mod unread;
mod value;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use ferrymq_net::Proxies;

pub(crate) use self::command::Command;
pub(crate) use self::files::ConfigFile;
use self::keys::{Fault, Table};
pub(crate) use self::open_mq_sources::OpenMqSources;
pub(crate) use self::sources::Environment;
use self::syntax::Line;
pub(crate) use self::tls::TlsOptions;
use crate::definitions::DefinitionsSettings;
use crate::logging::LogSettings;
use crate::open_mq::OpenMq;
use crate::plugins::PluginFile;
use crate::service::{Enabled, Endpoint, Placement, Service, Services};

/// Past this many, the file is probably something else altogether.
const MAX_PROBLEMS: usize = 20;
const QUOTES: &str =
    "has double quotes, which are part of the value, as in RabbitMQ; single quotes are not";
const JAVA_QUOTES: &str = "has double quotes, which are part of the value, as in Java";

#[derive(Debug, Default)]
pub(crate) struct Config {
    pub broker: ferrymq_broker::Settings,
    pub cluster: ferrymq_cluster::Settings,
    pub amqp: ferrymq_amqp::Settings,
    pub mqtt: ferrymq_mqtt::Settings,
    pub stomp: ferrymq_stomp::Settings,
    pub ums: ferrymq_openmq::UmsSettings,
    pub management: ferrymq_management::Settings,
    pub open_mq: OpenMq,
    pub services: Services,
    pub proxies: Proxies,
    pub log: LogSettings,
    pub definitions: DefinitionsSettings,
    /// The files that the settings came from, in the order in which they were read.
    pub files: Vec<PathBuf>,
    /// The first words of the keys that are set.
    families: BTreeSet<String>,
    // What follows means something only in combination, once all lines are read.
    access: keys::access::Parts,
    alarms: keys::operation::AlarmLimits,
    imq: keys::open_mq::Parts,
    oauth2: keys::oauth2::Parts,
    old_management: keys::listeners::OldManagement,
}

/// What reading the settings has found. Each warning and problem starts with its place, and never
/// quotes a value, since any line may hold a secret.
#[derive(Debug, Default)]
pub(crate) struct Findings {
    pub warnings: Vec<String>,
    problems: Vec<String>,
    files: Vec<PathBuf>,
}

impl Config {
    /// Fails with all problems, one on each line. Returns the warnings too.
    pub(crate) fn load(
        file: &ConfigFile,
        open_mq: &OpenMqSources,
        environment: &Environment,
    ) -> Result<(Self, Vec<String>)> {
        let mut findings = Findings::default();
        let mut lines = sources::read(file, environment, &mut findings)?;
        let folder = file.folder(environment).unwrap_or_default();
        open_mq.read(&mut lines, &folder, environment, &mut findings)?;
        Self::from_lines(&lines, &folder, findings)
    }

    /// Where `services` listen.
    pub(crate) fn endpoints(
        &self,
        services: &BTreeMap<Service, Enabled>,
        placement: Placement,
    ) -> Result<Vec<Endpoint>> {
        let mut all = Vec::new();
        for (&service, &enabled) in services {
            let endpoints = match service {
                Service::PortMapper | Service::Jms | Service::WebJms => {
                    self.open_mq.endpoints(service, placement)?
                }
                _ => self.services.endpoints(service, placement)?,
            };
            for endpoint in endpoints {
                if endpoint.is_named || enabled == Enabled::OnRequest {
                    all.push(endpoint);
                } else {
                    all.extend(self.services.follow_amqp(endpoint));
                }
            }
        }
        Ok(all)
    }

    /// Whether any key is set that starts as those of `service` do.
    pub(crate) fn mentions(&self, service: Service) -> bool {
        service.facts().prefix.split('.').next().is_some_and(|it| self.families.contains(it))
    }

    fn from_lines(
        lines: &[Line],
        folder: &Path,
        mut findings: Findings,
    ) -> Result<(Self, Vec<String>)> {
        let (mut config, table) = (Self::default(), Table::new());
        let mut found = Vec::new();
        for line in lines {
            match table.find(&line.key) {
                Some(key) => found.push((line, key)),
                None if findings.problems.len() > MAX_PROBLEMS => {}
                None => {
                    findings.problems.push(format!("{}: {}", line.place, table.advise(&line.key)))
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
                Err(Fault::Expected(_)) if is_quoted => (&mut findings.problems, quotes.to_owned()),
                Ok(()) => continue,
                Err(Fault::Ignored(why)) => {
                    (&mut findings.warnings, format!("has no effect: {why}"))
                }
                Err(Fault::Partly(why)) => {
                    (&mut findings.warnings, format!("counts in part: {why}"))
                }
                Err(Fault::Refused(why)) => {
                    (&mut findings.problems, format!("cannot be honoured: {why}"))
                }
                Err(Fault::Expected(what)) => (&mut findings.problems, format!("must be {what}")),
            };
            list.push(format!("{place}: {name} {finding}"));
        }
        let Findings { mut warnings, mut problems, files } = findings;
        config.files = files;
        if problems.is_empty() {
            let mut late = Vec::new();
            problems.extend(keys::settle(&mut config, &mut late).err().map(|it| locate(it, lines)));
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

/// Reads `rabbitmq.conf`, `enabled_plugins`, `config.properties` and `passfile` in `folder`.
pub fn read_settings(folder: &Path) -> Result<()> {
    let (file, environment) =
        (ConfigFile { chosen: Some(folder.join("rabbitmq.conf")) }, Environment::default());
    let [properties, passfile] = ["config.properties", "passfile"].map(|it| Some(folder.join(it)));
    Config::load(
        &file,
        &OpenMqSources { properties, passfile, definitions: Vec::new() },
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
