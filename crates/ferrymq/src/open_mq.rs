//! Open MQ's services, which have names of the operator's choosing, and a listener each.

use std::path::PathBuf;

use anyhow::Result;
use ferrymq_net::{ClientCertificates, TlsFiles, TlsSettings};
use ferrymq_openmq::{ClientType, Offer};

use crate::service::{Address, BindOptions, Endpoint, Service};

#[derive(Debug, Default)]
pub(crate) struct OpenMq {
    pub settings: ferrymq_openmq::Settings,
    /// Whether GlassFish has started the broker.
    pub is_managed: bool,
    pub listeners: Vec<Listener>,
    pub key_store: PathBuf,
    pub key_store_password: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Transport {
    Tcp,
    Tls,
    Ws,
    Wss,
}

impl Transport {
    pub(crate) const ALL: [Self; 4] = [Self::Tcp, Self::Tls, Self::Ws, Self::Wss];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Tls => "tls",
            Self::Ws => "ws",
            Self::Wss => "wss",
        }
    }

    pub(crate) fn is_secure(self) -> bool {
        matches!(self, Self::Tls | Self::Wss)
    }

    pub(crate) fn service(self) -> Service {
        match self {
            Self::Tcp | Self::Tls => Service::Jms,
            Self::Ws | Self::Wss => Service::WebJms,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Listener {
    pub service: Service,
    /// The path of a WebSocket starts with this name.
    pub name: String,
    pub transport: Transport,
    /// With no port, or 0, it takes a free one.
    pub address: Address,
    /// The setting that moves it.
    pub port_key: String,
    /// Whether a setting lists it, or gives it a port or an address.
    pub is_named: bool,
    pub is_optional: bool,
    pub offer: Offer,
    pub client_types: Vec<ClientType>,
    pub allowed_origins: Vec<String>,
    pub needs_certificate: bool,
    /// The services that share the listener, as the port mapper lists them.
    pub listed_as: Vec<ListedService>,
}

#[derive(Debug)]
pub(crate) struct ListedService {
    pub name: String,
    pub is_admin: bool,
}

impl OpenMq {
    pub(crate) fn endpoints(
        &self,
        service: Service,
        bind_options: BindOptions,
    ) -> Result<Vec<Endpoint>> {
        let place = |(index, listener): (usize, &Listener)| {
            let endpoint = bind_options.endpoint(
                service,
                listener.transport.is_secure(),
                listener.address,
                0,
            )?;
            let Listener { is_named, is_optional, .. } = *listener;
            Ok(Endpoint { is_named, is_optional, open_mq: Some(index), ..endpoint })
        };
        let listeners = self.listeners.iter().enumerate();
        listeners.filter(|(_, it)| it.service == service).map(place).collect()
    }

    pub(crate) fn listener(&self, endpoint: &Endpoint) -> Option<&Listener> {
        self.listeners.get(endpoint.open_mq?)
    }

    pub(crate) fn tls(&self, listener: &Listener) -> Result<TlsSettings, String> {
        let password = self.key_store_password.clone().ok_or_else(|| {
            let store = self.key_store.display();
            format!("the key store {store} needs imq.keystore.password; put it in a -passfile")
        })?;
        let client_certificates = match listener.needs_certificate {
            true => ClientCertificates::Required,
            false => ClientCertificates::NotAsked,
        };
        let files = TlsFiles::KeyStore(self.key_store.clone());
        Ok(TlsSettings { client_certificates, ..TlsSettings::new(files, Some(password)) })
    }
}
