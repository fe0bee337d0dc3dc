//! The environment variables that settings are read from.

use std::collections::BTreeMap;
use std::ffi::OsString;

#[derive(Debug, Default)]
pub(crate) struct Environment(pub BTreeMap<String, String>);

impl Environment {
    pub(crate) fn of_process() -> Self {
        let text = |(name, value): (OsString, OsString)| {
            Some((name.into_string().ok()?, value.to_string_lossy().into_owned()))
        };
        Self(std::env::vars_os().filter_map(text).collect())
    }

    /// An empty variable counts as unset, since that is how Compose passes on one that is.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.get_or_empty(name).filter(|value| !value.is_empty())
    }

    pub(crate) fn get_or_empty(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }
}
