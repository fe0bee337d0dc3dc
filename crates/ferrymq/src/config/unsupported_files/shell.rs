//! Finds the assignments in `rabbitmq-env.conf`, without running it.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::{Contents, erlang};
use crate::config::files::{identity, with_conf_ending};
use crate::config::{ConfigFile, Environment};

/// A comment, the command that runs another file, `${NAME:=default}`, an assignment, or any other word.
static ITEM: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?x)
        \#.*
        | (?<source> (?:\.|source) [\ \t] )
        | "? \$\{ (?<unset> \w+ ) :?= (?<default> [^}]* ) \} "?
        | (?<name> \w+ ) = (?<value> (?: "(?:\\(?s:.)|[^"\\])*" | '[^']*' | \\(?s:.) | [^\s;] )* )
        | [^\s;]+"#;
    Regex::new(pattern).expect("the pattern is valid")
});

pub(super) fn examine(text: &str, file: &ConfigFile, environment: &Environment) -> Contents {
    let mut contents = Contents::Nothing;
    for item in ITEM.captures_iter(text).filter(|item| !item[0].starts_with('#')) {
        let restriction = |what| Contents::Restriction { what, offset: item.get_match().start() };
        contents = Contents::Harmless;
        if item.name("source").is_some() {
            return restriction("what it takes from another file".to_owned());
        }
        let pair = |name, value| item.name(name).zip(item.name(value));
        let Some((name, value)) = pair("name", "value").or(pair("unset", "default")) else {
            continue;
        };
        let name = name.as_str();
        let value = unquoted(value.as_str());
        if let Contents::Restriction { what, .. } = erlang::examine_arguments(value) {
            return restriction(what);
        }
        if restricts(name.trim_start_matches("RABBITMQ_"), value, file, environment) {
            return restriction(name.to_owned());
        }
    }
    contents
}

fn unquoted(value: &str) -> &str {
    let within = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or_else(|| within('\'')).unwrap_or(value)
}

fn restricts(name: &str, value: &str, file: &ConfigFile, environment: &Environment) -> bool {
    let is_beside = |usual_name| {
        let usual = file.folder(environment).map(|folder| identity(&folder.join(usual_name)));
        usual == Some(identity(Path::new(value)))
    };
    let is_overridden = environment.get(&format!("RABBITMQ_{name}")).is_some();
    match name {
        "ENABLED_PLUGINS" => !is_overridden && value != "ALL",
        _ if value.is_empty() => false,
        // The package sets this variable itself, so that says nothing of the operator's wish.
        "CONFIG_FILE" => {
            file.path(environment).map(|it| identity(&it))
                != Some(identity(&with_conf_ending(value)))
        }
        _ if is_overridden => false,
        "CONFIG_FILES" => !is_beside("conf.d/*.conf"),
        "ADVANCED_CONFIG_FILE" => !is_beside("advanced.config"),
        "ENABLED_PLUGINS_FILE" => !is_beside("enabled_plugins"),
        "NODE_IP_ADDRESS" => !["0.0.0.0", "::"].contains(&value),
        "DEFAULT_USER" | "DEFAULT_PASS" => value != "guest",
        _ => false,
    }
}
