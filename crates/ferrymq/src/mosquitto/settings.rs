//! What `mosquitto.conf` says that has no place among the other settings.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use ferrymq_access::Realms;
use ferrymq_mqtt::RealmSettings;
use tracing::level_filters::LevelFilter;

use super::listener::{Listener, Security};

#[derive(Debug, Default)]
pub(crate) struct Mosquitto {
    /// Whether the main file of settings is Mosquitto's.
    pub is_on: bool,
    /// While the lines are read, the first is Mosquitto's default listener, which takes what stands
    /// before any `listener`. Afterwards these are the ones to open.
    pub listeners: Vec<Listener>,
    /// The listener of the line that is being read.
    pub current: usize,
    /// The ports of `-p`.
    pub local_ports: Vec<u16>,
    /// No listener is named, so only this machine can connect.
    pub is_local_only: bool,
    pub is_per_listener: bool,
    pub shared: Security,
    pub has_persistence: bool,
    pub persistence_location: Option<PathBuf>,
    pub persistence_file: Option<PathBuf>,
    /// The name of the bridge that is being read.
    pub current_bridge: Option<String>,
    pub max_queued_messages: Option<u32>,
    pub max_queued_bytes: Option<u32>,
    pub pid_file: Option<PathBuf>,
    pub user: Option<String>,
    pub has_log_dest: bool,
    pub log_level: Option<LevelFilter>,
    pub is_verbose: bool,
}

impl Mosquitto {
    pub(crate) fn listener(&mut self) -> &mut Listener {
        self.listener_at(self.current)
    }

    pub(crate) fn listener_at(&mut self, index: usize) -> &mut Listener {
        if self.listeners.len() <= index {
            self.listeners.resize_with(index + 1, Listener::default);
        }
        &mut self.listeners[index]
    }

    /// Where a key of security goes that is being read.
    pub(crate) fn security(&mut self) -> &mut Security {
        if self.is_per_listener { &mut self.listener().security } else { &mut self.shared }
    }

    /// The name of a listener's realm.
    pub(crate) fn realm_of(&self, listener: &Listener) -> Arc<str> {
        let has_own = self.is_per_listener || listener.allow_anonymous.is_some();
        if has_own { listener.name().into() } else { Realms::SHARED.into() }
    }

    /// What each realm is made from, with the defaults filled in.
    pub(crate) fn realms(&self) -> BTreeMap<Arc<str>, Security> {
        let complete = |security: &Security, own: Option<bool>| Security {
            allow_anonymous: own.or(security.allow_anonymous).or(Some(self.is_local_only)),
            ..security.clone()
        };
        let of_listeners = (self.listeners.iter())
            .map(|it| (self.realm_of(it), complete(self.security_of(it), it.allow_anonymous)));
        let shared = (Realms::SHARED.into(), complete(&self.shared, None));
        of_listeners.chain((!self.is_per_listener).then_some(shared)).collect()
    }

    /// The settings of `listener`'s clients, from those that all have.
    pub(crate) fn mqtt_settings(
        &self,
        listener: &Listener,
        common: &ferrymq_mqtt::Settings,
    ) -> ferrymq_mqtt::Settings {
        let security = self.security_of(listener);
        let prefix = listener.assigned_id_prefix.as_ref().or(security.assigned_id_prefix.as_ref());
        ferrymq_mqtt::Settings {
            disconnects_on_refusal: false,
            max_qos: listener.max_qos.unwrap_or(common.max_qos),
            max_aliases: listener.max_aliases.unwrap_or(common.max_aliases),
            assigns_client_ids: !security.needs_client_id,
            assigned_id_prefix: prefix.map_or("auto-", String::as_str).to_owned(),
            realm: Some(RealmSettings {
                name: self.realm_of(listener),
                certificate_name: listener.tls.certificate_name(),
                user_is_client_id: listener.user_is_client_id,
            }),
            ..common.clone()
        }
    }

    /// The file in which Mosquitto has kept its data, if it has kept any.
    pub(crate) fn database(&self) -> Option<PathBuf> {
        let name = self.persistence_file.clone().unwrap_or_else(|| "mosquitto.db".into());
        let folder = self.persistence_location.clone().unwrap_or_default();
        self.has_persistence.then(|| folder.join(name))
    }

    fn security_of<'a>(&'a self, listener: &'a Listener) -> &'a Security {
        if self.is_per_listener { &listener.security } else { &self.shared }
    }
}
