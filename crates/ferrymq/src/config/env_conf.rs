//! `rabbitmq-env.conf`: variables of the environment, with or without their `RABBITMQ_`.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;

use super::erlang::ARGUMENT_VARIABLES;
use super::files::{self, identity, with_conf_ending};
use super::shell::{self, Statement, StatementKind};
use super::{ConfigFile, Environment};
use crate::text::{self, MAX_SETTINGS_BYTES};

const PREFIX: &str = "RABBITMQ_";

/// The variables that FerryMQ reads, apart from Erlang's arguments.
const VARIABLES: [&str; 10] = [
    "RABBITMQ_ADVANCED_CONFIG_FILE",
    "RABBITMQ_CONFIG_FILE",
    "RABBITMQ_CONFIG_FILES",
    "RABBITMQ_DEFAULT_PASS",
    "RABBITMQ_DEFAULT_USER",
    "RABBITMQ_DEFAULT_VHOST",
    "RABBITMQ_ENABLED_PLUGINS",
    "RABBITMQ_ENABLED_PLUGINS_FILE",
    "RABBITMQ_NODE_IP_ADDRESS",
    "RABBITMQ_NODE_PORT",
];

/// What the script has given a variable.
struct Assigned {
    place: String,
    /// This is `None` if only running the script would tell.
    value: Option<String>,
}

impl ConfigFile {
    /// The process's environment, with what `rabbitmq-env.conf` adds to it.
    pub(crate) fn environment(&self) -> Result<Environment> {
        let mut environment = Environment::of_process();
        if self.is_mosquitto() {
            environment.variables.retain(|name, _| !name.starts_with(PREFIX));
            return Ok(environment);
        }
        self.complete(environment)
    }

    pub(super) fn complete(&self, mut environment: Environment) -> Result<Environment> {
        for path in self.shell_files(&environment) {
            for (name, Assigned { place, value }) in read(&path, &mut environment)? {
                self.assign(&mut environment, &place, name, value);
            }
            environment.findings.files.push(path);
        }
        Ok(environment)
    }

    /// As in RabbitMQ, the process's own variables come first.
    fn assign(
        &self,
        environment: &mut Environment,
        place: &str,
        name: &str,
        value: Option<String>,
    ) {
        if name == files::VARIABLE {
            let main = self.path(environment);
            let named = value.as_deref().map(|it| identity(&with_conf_ending(it)));
            if value.as_deref() == Some("") || named == main.as_deref().map(identity) {
                return;
            }
            // A package or an image names the usual place, which says nothing of the operator's wish.
            if self.chosen.is_some() || main.is_some_and(|it| !files::is_usual(&it)) {
                return environment.findings.problems.push(format!(
                    "{place}: {name} names another file of settings than the one that is being read"
                ));
            }
        } else if environment.get(name).is_some() {
            return;
        }
        match value {
            Some(value) => _ = environment.variables.insert(name.to_owned(), value),
            None => environment.findings.problems.push(format!(
                "{place}: FerryMQ runs no shell, and so cannot tell the value of {name}; \
                 assign it plainly, or set it in the environment"
            )),
        }
    }
}

/// The last assignment to each variable that FerryMQ reads.
fn read(path: &Path, environment: &mut Environment) -> Result<Vec<(&'static str, Assigned)>> {
    let script = text::read_with_line_feeds(path, MAX_SETTINGS_BYTES)?;
    let mut all = HashMap::<&str, Assigned>::new();
    for Statement { line, kind } in shell::statements(&script) {
        let place = format!("{}:{line}", path.display());
        let StatementKind::Assignment { name, word, is_default, is_conditional } = kind else {
            let problem = "FerryMQ runs no shell, and so takes nothing from another file";
            environment.findings.problems.push(format!("{place}: {problem}"));
            continue;
        };
        let current = |name: &str| match all.get(name) {
            Some(assigned) => assigned.value.clone(),
            None => Some(environment.get(name).unwrap_or_default().to_owned()),
        };
        if is_default && current(name).is_none_or(|it| !it.is_empty()) {
            continue;
        }
        let value = shell::expand(word, current).filter(|_| !is_conditional);
        // Erlang's own flags mean nothing here, whatever their values.
        let is_only_for_erlang = value.is_none()
            && known(name).is_some_and(|it| ARGUMENT_VARIABLES.contains(&it))
            && !script.contains("-rabbit");
        if known(name).is_none() || is_only_for_erlang {
            environment.findings.warnings.push(format!("{place}: {name} has no effect"));
        }
        if !is_only_for_erlang {
            all.insert(name, Assigned { place, value });
        }
    }
    let mut take = |name: &str| all.remove(name).or_else(|| all.remove(name.strip_prefix(PREFIX)?));
    let names = VARIABLES.into_iter().chain(ARGUMENT_VARIABLES);
    Ok(names.filter_map(|name| Some((name, take(name)?))).collect())
}

/// The full name of a variable that FerryMQ reads.
fn known(name: &str) -> Option<&'static str> {
    let mut names = VARIABLES.into_iter().chain(ARGUMENT_VARIABLES);
    names.find(|it| *it == name || it.strip_prefix(PREFIX) == Some(name))
}
