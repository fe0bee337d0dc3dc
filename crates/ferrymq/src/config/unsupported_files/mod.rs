//! RabbitMQ's settings in Erlang terms and in shell code. FerryMQ takes none of them, so it must not
//! start where one restricts who gets in, or what a client can pass off as the broker's word.

mod contents;
mod erlang;
mod shell;

use std::path::Path;

use anyhow::Result;

use self::contents::Contents;
use super::{ConfigFile, Environment, Findings};
use crate::text::{self, MAX_SETTINGS_BYTES};

/// The variables whose words RabbitMQ's start script, or Erlang itself, adds to the command line.
const ARGUMENT_VARIABLES: [&str; 6] = [
    "RABBITMQ_SERVER_ERL_ARGS",
    "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS",
    "RABBITMQ_SERVER_START_ARGS",
    "ERL_AFLAGS",
    "ERL_FLAGS",
    "ERL_ZFLAGS",
];

pub(super) fn report(
    file: &ConfigFile,
    environment: &Environment,
    findings: &mut Findings,
) -> Result<()> {
    for path in file.erlang_files(environment) {
        report_file(&path, erlang::examine_file, findings)?;
    }
    for path in file.shell_files(environment) {
        report_file(&path, |text| shell::examine(text, file, environment), findings)?;
    }
    for name in ARGUMENT_VARIABLES {
        let why = "FerryMQ takes no arguments of Erlang";
        let advice = "move what you need into rabbitmq.conf";
        match erlang::examine_arguments(environment.get(name).unwrap_or_default()) {
            Contents::Restriction { what, .. } => findings.problems.push(format!(
                "{name}: {why}, and {what} may be a security setting; {advice}, and take it out \
                 of the variable"
            )),
            Contents::Harmless if name.starts_with("RABBITMQ_") => {
                findings.warnings.push(format!("{name} has no effect: {why}; {advice}"));
            }
            Contents::Harmless | Contents::Nothing => {}
        }
    }
    Ok(())
}

fn report_file(
    path: &Path,
    examine: impl FnOnce(&str) -> Contents,
    findings: &mut Findings,
) -> Result<()> {
    let text = text::read(path, MAX_SETTINGS_BYTES)?;
    let text = text::lines(&text).map(|(_, line)| line).collect::<Vec<_>>().join("\n");
    let (file, why) = (path.display(), "FerryMQ cannot read this kind of file");
    let advice = "move what you need into rabbitmq.conf or the environment, and remove the file";
    match examine(&text) {
        Contents::Nothing => {}
        Contents::Harmless => {
            findings.warnings.push(format!("{file} has no effect: {why}; {advice}"));
        }
        Contents::Restriction { what, offset } => {
            let line = text[..offset].matches('\n').count() + 1;
            findings.problems.push(format!(
                "{file}:{line}: {why}, and {what} may be a security setting; {advice}"
            ));
        }
    }
    Ok(())
}
