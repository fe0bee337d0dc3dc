//! Settings, from RabbitMQ's files and environment variables, Mosquitto's files, and Open MQ's
//! properties.

mod command;
mod env_conf;
mod environment;
mod erlang;
mod files;
mod findings;
mod keys;
mod load;
mod mosquitto_syntax;
mod open_mq_sources;
mod partial;
mod pattern;
mod properties;
mod reference;
mod shell;
mod sources;
mod syntax;
#[cfg(test)]
mod tests;
mod tls;
mod value;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use ferrymq_net::Proxies;

pub(crate) use self::command::Command;
pub(crate) use self::environment::Environment;
pub(crate) use self::files::{ConfigFile, MosquittoOptions};
pub(crate) use self::findings::Findings;
pub use self::load::read_settings;
pub(crate) use self::open_mq_sources::OpenMqSources;
pub(crate) use self::tls::TlsOptions;
use crate::definitions::DefinitionsSettings;
use crate::logging::LogSettings;
use crate::mosquitto::listener::{Listener, Protocol};
use crate::mosquitto::settings::Mosquitto;
use crate::open_mq::OpenMq;
use crate::resources::ResourceLimits;
use crate::service::{Address, BindOptions, Enabled, Endpoint, Service, Services};

#[derive(Debug, Default)]
pub(crate) struct Config {
    pub broker: ferrymq_broker::Settings,
    pub cluster: ferrymq_nats::Settings,
    pub amqp: ferrymq_amqp::Settings,
    pub mqtt: ferrymq_mqtt::Settings,
    pub stomp: ferrymq_stomp::Settings,
    pub ums: ferrymq_openmq::UmsSettings,
    pub links: ferrymq_links::Settings,
    pub management: ferrymq_management::Settings,
    pub resource_limits: ResourceLimits,
    pub mosquitto: Mosquitto,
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
    access: partial::AccessKeys,
    alarms: partial::AlarmLimits,
    http_login: partial::HttpLoginKeys,
    imq: keys::open_mq::ServiceKeys,
    ldap: partial::LdapKeys,
    oauth2: partial::OAuth2Keys,
    old_management: partial::OldManagement,
}

impl Config {
    /// Where `services` listen.
    pub(crate) fn endpoints(
        &self,
        services: &BTreeMap<Service, Enabled>,
        bind_options: BindOptions,
    ) -> Result<Vec<Endpoint>> {
        let mut all = self.mosquitto_endpoints(bind_options)?;
        for (&service, &enabled) in services {
            let endpoints = match service {
                Service::PortMapper | Service::Jms | Service::WebJms => {
                    self.open_mq.endpoints(service, bind_options)?
                }
                _ => self.services.endpoints(service, bind_options)?,
            };
            // AMQP always counts as requested, and UMS comes with Open MQ's plugin. GlassFish may run
            // several brokers on one machine, so there these two wait for a setting as the rest do.
            let is_managed = self.open_mq.is_managed;
            let is_implied = matches!(service, Service::Amqp | Service::Ums);
            // Beside Mosquitto's listeners, AMQP and MQTT listen only where a setting says.
            let needs_name = (is_managed && is_implied)
                || (self.mosquitto.is_on && matches!(service, Service::Amqp | Service::Mqtt));
            let is_requested = enabled == Enabled::OnRequest && !needs_name;
            for endpoint in endpoints {
                if endpoint.is_named || is_requested {
                    all.push(endpoint);
                } else if !(is_managed || self.mosquitto.is_on) || endpoint.open_mq.is_some() {
                    all.extend(self.services.follow_amqp(endpoint));
                }
            }
        }
        Ok(all)
    }

    /// The listener of `mosquitto.conf` that `endpoint` is one address of.
    pub(crate) fn mosquitto_listener(&self, endpoint: &Endpoint) -> Option<&Listener> {
        self.mosquitto.listeners.get(endpoint.mosquitto?)
    }

    fn mosquitto_endpoints(&self, bind_options: BindOptions) -> Result<Vec<Endpoint>> {
        let mut all = Vec::new();
        for (index, listener) in self.mosquitto.listeners.iter().enumerate() {
            let is_web = listener.protocol == Protocol::WebSockets;
            let service = if is_web { Service::WebMqtt } else { Service::Mqtt };
            let named = |cause| anyhow!("the listener {}: {cause}", listener.name());
            for ip in listener.resolve().map_err(named)? {
                let address = Address { ip, port: None };
                let endpoint = bind_options.endpoint(
                    service,
                    listener.tls.is_on(),
                    address,
                    listener.port(),
                )?;
                all.push(Endpoint { mosquitto: Some(index), ..endpoint });
            }
        }
        Ok(all)
    }

    /// Whether any key is set that starts as those of `service` do.
    pub(crate) fn mentions(&self, service: Service) -> bool {
        service.info().prefix.split('.').next().is_some_and(|it| self.families.contains(it))
    }
}
