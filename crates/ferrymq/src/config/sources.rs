//! Where settings come from: `rabbitmq.conf`, `conf.d`, Erlang's terms, and the environment.

use anyhow::Result;

use super::erlang::{self, ARGUMENT_VARIABLES};
use super::syntax::{self, Line};
use super::{ConfigFile, Environment, Findings};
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
    let mut lines = Vec::from_iter(guest_in_image(environment));
    for path in file.conf_files(environment)? {
        let text = text::read(&path, MAX_SETTINGS_BYTES)?;
        lines.extend(syntax::parse(&path.display().to_string(), &text, environment, findings));
        findings.files.push(path);
    }
    if file.is_mosquitto() {
        return Ok(lines);
    }
    findings.warnings.extend(file.warnings(environment)?);
    let mut terms = erlang::Reader::new(&mut lines, findings);
    for path in file.erlang_files(environment) {
        terms.read_file(&path)?;
    }
    for name in ARGUMENT_VARIABLES {
        terms.read_arguments(name, environment.get(name).unwrap_or_default());
    }
    lines.extend(variables(environment, findings));
    lines.extend(amqp_listener(environment, &lines));
    Ok(lines)
}

/// No client of a container is on its loopback, so whoever names `guest` there means it to get in.
fn guest_in_image(environment: &Environment) -> Option<Line> {
    const USER: &str = "RABBITMQ_DEFAULT_USER";
    environment.get("FERRYMQ_IMAGE")?;
    (environment.get(USER)? == "guest").then(|| line(USER, "loopback_users.guest", "false".into()))
}

fn variables(environment: &Environment, findings: &mut Findings) -> Vec<Line> {
    let is_retired = |name: &&String| {
        RETIRED_VARIABLES.iter().any(|it| name.starts_with(it)) && environment.get(name).is_some()
    };
    findings.problems.extend(environment.variables.keys().filter(is_retired).map(|name| {
        format!("{name} is not read, by RabbitMQ's image either; use a key in rabbitmq.conf")
    }));
    for (name, value) in &environment.variables {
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
