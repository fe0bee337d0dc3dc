//! The environment variables that settings are read from.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::Findings;

#[derive(Debug, Default)]
pub(crate) struct Environment {
    pub variables: BTreeMap<String, String>,
    /// What reading `rabbitmq-env.conf` has found.
    pub findings: Findings,
}

impl Environment {
    pub(super) fn of_process() -> Self {
        let text = |(name, value): (OsString, OsString)| {
            Some((name.into_string().ok()?, value.to_string_lossy().into_owned()))
        };
        Self { variables: std::env::vars_os().filter_map(text).collect(), ..Self::default() }
    }

    /// An empty variable counts as unset, since that is how Compose passes on one that is.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.get_or_empty(name).filter(|value| !value.is_empty())
    }

    pub(crate) fn get_or_empty(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }
}
