//! The services that listen, and where the settings put them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use anyhow::{Context, Result};
use ferrymq_net::SocketOptions;
use strum::VariantArray;

use crate::config::TlsOptions;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub(crate) enum Service {
    Amqp,
    Mqtt,
    Stomp,
    WebMqtt,
    WebStomp,
    Examples,
    PortMapper,
    Jms,
    WebJms,
    Ums,
    Management,
    Prometheus,
}

/// A value for a plain listener, and another for one with TLS.
#[derive(Clone, Copy)]
pub(crate) struct ByTransport<T> {
    pub plain: T,
    pub tls: T,
}

impl<T: Copy> ByTransport<T> {
    fn new([plain, tls]: [T; 2]) -> Self {
        Self { plain, tls }
    }

    pub(crate) fn get(self, is_tls: bool) -> T {
        if is_tls { self.tls } else { self.plain }
    }
}

pub(crate) struct ServiceInfo {
    pub name: &'static str,
    /// How its settings start.
    pub prefix: &'static str,
    pub port: ByTransport<u16>,
    /// What RabbitMQ's API calls its listeners.
    pub protocol: ByTransport<&'static str>,
    /// A service that has a URL has only one listener of each kind.
    pub schemes: Option<ByTransport<&'static str>>,
}

impl Service {
    pub(crate) const ALL: &[Self] = Self::VARIANTS;

    #[rustfmt::skip]
    pub(crate) fn info(self) -> ServiceInfo {
let ws = Some(["ws", "wss"]);
let http = Some(["http", "https"]);
        let (name, prefix, ports, protocols, schemes) = match self {
            Self::Amqp => ("AMQP 0-9-1", "", [5672, 5671], ["amqp", "amqp/ssl"], None),
            Self::Mqtt => ("MQTT", "mqtt.", [1883, 8883], ["mqtt", "mqtt/ssl"], None),
            Self::Stomp => ("STOMP", "stomp.", [61613, 61614], ["stomp", "stomp/ssl"], None),
            Self::WebMqtt => ("Web MQTT", "web_mqtt.", [15675, 15676], ["http/web-mqtt", "https/web-mqtt"], ws),
            Self::WebStomp => ("Web STOMP", "web_stomp.", [15674, 15673], ["http/web-stomp", "https/web-stomp"], ws),
            Self::Examples => ("Examples", "web_stomp_examples.", [15670, 0], ["http/web-stomp-examples", "https/web-stomp-examples"], http),
            Self::PortMapper => ("Port mapper", "imq.portmapper.", [7676; 2], ["portmapper"; 2], None),
            Self::Jms => ("JMS", "imq.jms.", [7676; 2], ["jms", "jms/ssl"], None),
            Self::WebJms => ("Web JMS", "imq.wsjms.", [7670, 7671], ["http/wsjms", "https/wssjms"], ws),
            Self::Ums => ("UMS", "ums.", [8888, 8443], ["http/ums", "https/ums"], http),
            Self::Management => ("Management", "management.", [15672, 15671], ["http", "https"], http),
            Self::Prometheus => ("Prometheus", "prometheus.", [15692, 15691], ["http/prometheus", "https/prometheus"], http),
        };
        ServiceInfo {
            name,
            prefix,
            port: ByTransport::new(ports),
            protocol: ByTransport::new(protocols),
            schemes: schemes.map(ByTransport::new),
        }
    }

    /// Whether it is one of Open MQ's, which are switched on together.
    pub(crate) fn is_open_mq(self) -> bool {
        self == Self::Ums || self.info().prefix.starts_with("imq.")
    }

    /// The setting that moves a listener.
    pub(crate) fn port_key(self, is_tls: bool) -> String {
        let ServiceInfo { prefix, schemes, .. } = self.info();
        let kind = if is_tls { "ssl" } else { "tcp" };
        match schemes {
            Some(_) => format!("{prefix}{kind}.port"),
            None => format!("{prefix}listeners.{kind}.default"),
        }
    }

    /// The service whose TLS settings it uses, and how their keys start.
    pub(crate) fn tls_keys(self) -> (Self, String) {
        match self.info() {
            ServiceInfo { schemes: None, .. } => (Self::Amqp, "ssl_options".to_owned()),
            ServiceInfo { prefix, .. } => (self, format!("{prefix}ssl")),
        }
    }
}

/// Why a service is on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Enabled {
    /// Nobody asked for it, so it opens no plain port that AMQP's settings would not.
    ByDefault,
    OnRequest,
}

/// A part that is `None` has its default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Address {
    pub ip: Option<IpAddr>,
    pub port: Option<u16>,
}

impl Address {
    /// A key that gives only a port must not undo another that confines the listener to an address.
    pub(crate) fn update(&mut self, given: Self) {
        *self = Self { ip: given.ip.or(self.ip), port: given.port.or(self.port) };
    }
}

/// A service's listeners of one kind, by the names that the settings give them.
#[derive(Debug, Default)]
pub(crate) struct Addresses {
    pub named: BTreeMap<String, Address>,
    pub is_off: bool,
}

impl Addresses {
    /// The listener of a service that has only one.
    pub(crate) fn sole(&mut self) -> &mut Address {
        self.named.entry(String::new()).or_default()
    }
}

#[derive(Debug)]
pub(crate) struct ServiceSettings {
    /// With none named, there is one on the usual port.
    pub plain: Addresses,
    pub secure: Addresses,
    pub tls: TlsOptions,
    pub socket: SocketOptions,
    pub is_proxied: bool,
    pub login_time: Duration,
    pub max_connections: usize,
    pub websocket: WebSocketOptions,
}

#[derive(Debug)]
pub(crate) struct WebSocketOptions {
    pub path: String,
    pub allowed_origins: Vec<String>,
    pub is_binary: bool,
    pub strict_transport: Option<String>,
}

impl Default for ServiceSettings {
    fn default() -> Self {
        Self {
            plain: Addresses::default(),
            secure: Addresses::default(),
            tls: TlsOptions::default(),
            socket: SocketOptions::default(),
            is_proxied: false,
            login_time: Duration::from_secs(10),
            max_connections: usize::MAX,
            websocket: WebSocketOptions {
                path: "/ws".to_owned(),
                allowed_origins: Vec::new(),
                is_binary: false,
                strict_transport: None,
            },
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Services([ServiceSettings; Service::ALL.len()]);

impl Index<Service> for Services {
    type Output = ServiceSettings;

    fn index(&self, service: Service) -> &ServiceSettings {
        &self.0[service as usize]
    }
}

impl IndexMut<Service> for Services {
    fn index_mut(&mut self, service: Service) -> &mut ServiceSettings {
        &mut self.0[service as usize]
    }
}

/// What the command line says of every listener.
#[derive(clap::Args, Debug, Default, Clone, Copy)]
pub(crate) struct BindOptions {
    /// Added to every listening port, to run beside another broker
    #[arg(long, value_name = "N", default_value_t = 0)]
    port_offset: u16,
    /// The address of every listener that names none [default: all addresses]
    #[arg(long, value_name = "ADDRESS")]
    bind: Option<IpAddr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub service: Service,
    pub is_tls: bool,
    /// With none, it listens on all the machine's addresses.
    pub ip: Option<IpAddr>,
    pub port: u16,
    /// Whether a setting speaks of this very listener.
    pub is_named: bool,
    /// No setting asked for it, so the broker starts without it if its port is taken.
    pub is_optional: bool,
    /// Which of Open MQ's named services it is.
    pub open_mq: Option<usize>,
    /// Which of Mosquitto's listeners it belongs to.
    pub mosquitto: Option<usize>,
}

/// Endpoints that share a limit of connections, and open and close together.
pub(crate) type Group = (Service, Option<usize>);

impl Endpoint {
    pub(crate) fn group(&self) -> Group {
        (self.service, self.mosquitto)
    }
}

impl BindOptions {
    /// Port 0, which stands for a free one, is not moved.
    pub(crate) fn endpoint(
        self,
        service: Service,
        is_tls: bool,
        address: Address,
        usual_port: u16,
    ) -> Result<Endpoint> {
        let port = address.port.unwrap_or(usual_port);
        let offset = if port == 0 { 0 } else { self.port_offset };
        let port = port.checked_add(offset).with_context(|| {
            let name = service.info().name;
            let most = u16::MAX - port;
            format!("--port-offset {offset} moves {name} past port 65535; use at most {most}")
        })?;
        let ip = address.ip.or(self.bind);
        Ok(Endpoint {
            service,
            is_tls,
            ip,
            port,
            is_named: true,
            is_optional: false,
            open_mq: None,
            mosquitto: None,
        })
    }
}

impl Services {
    pub(crate) fn endpoints(
        &self,
        service: Service,
        bind_options: BindOptions,
    ) -> Result<Vec<Endpoint>> {
        let settings = &self[service];
        let mut endpoints = Vec::new();
        for (is_tls, addresses) in [(false, &settings.plain), (true, &settings.secure)] {
            let usual = (!is_tls && addresses.named.is_empty()).then(Address::default);
            for address in addresses.named.values().chain(&usual).filter(|_| !addresses.is_off) {
                let endpoint = Endpoint {
                    is_named: usual.is_none(),
                    is_optional: service.is_open_mq() && usual.is_some(),
                    ..bind_options.endpoint(
                        service,
                        is_tls,
                        *address,
                        service.info().port.get(is_tls),
                    )?
                };
                if !endpoints.contains(&endpoint) {
                    endpoints.push(endpoint);
                }
            }
        }
        Ok(endpoints)
    }

    /// Whether AMQP takes no connections without TLS.
    pub(crate) fn is_plain_amqp_off(&self) -> bool {
        self[Service::Amqp].plain.is_off
    }

    /// What becomes of a plain listener that nobody asked for: it is off if AMQP's are, and
    /// otherwise on their addresses, unless `--bind` has given it one.
    pub(crate) fn follow_amqp(&self, endpoint: Endpoint) -> Vec<Endpoint> {
        if self.is_plain_amqp_off() {
            return Vec::new();
        }
        // If one of them names no address, AMQP is on all.
        let named = self[Service::Amqp].plain.named.values().map(|address| address.ip);
        let ips = named.collect::<Option<BTreeSet<_>>>().unwrap_or_default();
        if ips.is_empty() || endpoint.ip.is_some() {
            return vec![endpoint];
        }
        // One port cannot be bound both on a wildcard and on an address that the wildcard covers.
        let is_covered = |ip: &IpAddr| {
            ips.iter().any(|it| it != ip && it.is_unspecified() && (it.is_ipv6() || ip.is_ipv4()))
        };
        // A free port would differ on each address, and the port mapper can tell of only one.
        let most = if endpoint.port == 0 { 1 } else { ips.len() };
        let own = ips.iter().filter(|ip| !is_covered(ip)).take(most);
        own.map(|ip| Endpoint { ip: Some(*ip), ..endpoint }).collect()
    }
}
