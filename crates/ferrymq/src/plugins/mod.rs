//! RabbitMQ's plugins, as switches for the services that are built in here.

mod command;
mod file;
mod known;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

pub(crate) use self::command::Command;
pub(crate) use self::file::PluginFile;
pub(crate) use self::known::why_unavailable;
use self::known::{Kind, OPEN_MQ, PLUGINS};
use crate::config::Config;
use crate::service::{Enabled, Service};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Plugins {
    /// The names in `enabled_plugins`. Those that mean nothing here are kept, so that the file still
    /// serves RabbitMQ.
    names: BTreeSet<String>,
    /// Those of them that nobody has asked for.
    by_default: BTreeSet<String>,
}

impl Default for Plugins {
    fn default() -> Self {
        let is_usual = |kind| matches!(kind, Kind::Optional(it) if it != Service::Examples);
        let serving = PLUGINS.iter().filter(|it| is_usual(it.kind));
        let names: BTreeSet<_> = serving.map(|plugin| plugin.name.to_owned()).collect();
        Self { by_default: names.clone(), names }
    }
}

impl Plugins {
    fn requested(names: impl IntoIterator<Item = String>) -> Self {
        Self { names: names.into_iter().collect(), by_default: BTreeSet::new() }
    }

    pub(crate) fn services(&self, config: &Config) -> BTreeMap<Service, Enabled> {
        let mut services = BTreeMap::from([(Service::Amqp, Enabled::OnRequest)]);
        for plugin in PLUGINS {
            if let (Kind::Optional(service), Some(enabled)) =
                (plugin.kind, self.enabled(plugin.name))
            {
                services.insert(service, enabled);
            }
        }
        // Beside Mosquitto's settings no plugin is on by default, so a setting alone has to do.
        for service in Service::ALL.iter().copied().filter(|it| config.mentions(*it)) {
            if config.mosquitto.is_on && !service.is_open_mq() {
                services.entry(service).or_insert(Enabled::ByDefault);
            }
        }
        for service in Service::ALL.iter().copied().filter(|it| it.is_open_mq()) {
            let by_settings = config.mentions(service).then_some(Enabled::ByDefault);
            services.extend(self.enabled(OPEN_MQ).or(by_settings).map(|it| (service, it)));
        }
        services
    }

    /// Each plugin that can be switched, and whether it is on.
    pub(crate) fn switches(&self) -> Vec<(String, bool)> {
        let optional = PLUGINS.iter().filter(|it| matches!(it.kind, Kind::Optional(_)));
        optional
            .map(|plugin| (plugin.name.to_owned(), self.enabled(plugin.name).is_some()))
            .collect()
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        let reasons = self.names.iter().filter_map(|name| known::why_unavailable(name));
        reasons.map(|reason| format!("enabled_plugins: {reason}"))
    }

    /// Disabling a plugin disables those that need it too.
    pub(crate) fn changed(&self, names: &[String], enabled: bool) -> Result<Self> {
        let mut changed = self.clone();
        for name in names.iter().map(|name| name.to_ascii_lowercase()) {
            let is_removable = self.names.contains(&name) || known::find(&name).is_some();
            match known::why_unavailable(&name) {
                Some(reason) if enabled || !is_removable => bail!(reason),
                _ if enabled => {
                    changed.by_default.remove(&name);
                    changed.names.insert(name);
                }
                _ => changed.names.retain(|kept| known::with_needs(kept).all(|it| it != name)),
            }
        }
        changed.by_default.retain(|name| changed.names.contains(name));
        Ok(changed)
    }

    fn enabled(&self, name: &str) -> Option<Enabled> {
        let brings_it = |listed: &String| known::with_needs(listed).any(|it| it == name);
        if self.names.difference(&self.by_default).any(brings_it) {
            return Some(Enabled::OnRequest);
        }
        self.names.iter().any(brings_it).then_some(Enabled::ByDefault)
    }
}
