//! Where settings come from: `rabbitmq.conf`, then `conf.d`, then the environment.

use anyhow::Result;

use super::syntax::{self, Line};
use super::{ConfigFile, Environment, Findings, unsupported_files};
use crate::text::{self, MAX_SETTINGS_BYTES};

/// Variables that stand for a key.
const VARIABLES: [(&str, &str); 3] = [
    ("RABBITMQ_DEFAULT_USER", "default_user"),
    ("RABBITMQ_DEFAULT_PASS", "default_pass"),
    ("RABBITMQ_DEFAULT_VHOST", "default_vhost"),
];

/// How the variables start that RabbitMQ's image once took for logins and TLS, and now refuses too.
const RETIRED_VARIABLES: [&str; 4] = [
    "RABBITMQ_DEFAULT_USER_FILE",
    "RABBITMQ_DEFAULT_PASS_FILE",
    "RABBITMQ_SSL_",
    "RABBITMQ_MANAGEMENT_SSL_",
];

pub(super) fn read(
    file: &ConfigFile,
    environment: &Environment,
    findings: &mut Findings,
) -> Result<Vec<Line>> {
    let mut lines = Vec::new();
    for path in file.conf_files(environment)? {
        let text = text::read(&path, MAX_SETTINGS_BYTES)?;
        lines.extend(syntax::parse(&path.display().to_string(), &text, environment, findings));
        findings.files.push(path);
    }
    findings.warnings.extend(file.warnings(environment)?);
    unsupported_files::report(file, environment, findings)?;
    lines.extend(variables(environment, findings));
    lines.extend(amqp_listener(environment, &lines));
    Ok(lines)
}

fn variables(environment: &Environment, findings: &mut Findings) -> Vec<Line> {
    let is_retired = |name: &&String| {
        RETIRED_VARIABLES.iter().any(|it| name.starts_with(it)) && environment.get(name).is_some()
    };
    findings.problems.extend(environment.0.keys().filter(is_retired).map(|name| {
        format!("{name} is not read, by RabbitMQ's image either; use a key in rabbitmq.conf")
    }));
    for (name, value) in &environment.0 {
        if name.starts_with("RABBITMQ_") && value.contains(char::REPLACEMENT_CHARACTER) {
            findings.problems.push(format!("{name} is not UTF-8 text"));
        }
    }
    let plain = |(name, key)| Some(line(name, key, environment.get(name)?.to_owned()));
    VARIABLES.into_iter().filter_map(plain).collect()
}

/// A port alone keeps the address that `earlier` gives, since the other listeners follow that.
fn amqp_listener(environment: &Environment, earlier: &[Line]) -> Option<Line> {
    const KEY: &str = "listeners.tcp.default";
    const IP: &str = "RABBITMQ_NODE_IP_ADDRESS";
    const PORT: &str = "RABBITMQ_NODE_PORT";
    if let Some(ip) = environment.get(IP) {
        return Some(line(IP, KEY, format!("{ip}:{}", environment.get(PORT).unwrap_or("5672"))));
    }
    let port = environment.get(PORT)?;
    let replaced = earlier.iter().rfind(|it| it.key.eq_ignore_ascii_case(KEY));
    let address = match replaced.and_then(|it| it.value.rsplit_once(':')) {
        Some((ip, _)) => format!("{ip}:{port}"),
        None => port.to_owned(),
    };
    Some(line(PORT, KEY, address))
}

fn line(variable: &str, key: &str, value: String) -> Line {
    Line { place: variable.into(), key: key.into(), value, java_folder: None }
}
