//! Opening and closing the listeners of services.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use ferrymq_broker::Broker;
use ferrymq_management::{Management, Port};
use ferrymq_net::{
    HandshakeSettings, Peer, Server, Session, SocketOptions, TlsServer, WebSocketRules,
};
use ferrymq_openmq::{Listing, Ums, jms_session};
use tokio::net::TcpListener;

use crate::config::Config;
use crate::service::{Endpoint, Group, Service, WebSocketOptions};

/// Listeners whose settings and TLS files are in order, and which are yet to be opened.
pub(crate) struct Plan(Vec<(Endpoint, HandshakeSettings)>);

pub(crate) struct RunningService {
    pub server: Server,
    pub endpoints: Vec<Endpoint>,
    pub tls: Vec<Arc<TlsServer>>,
}

impl Plan {
    pub(crate) fn new(config: &Config, endpoints: Vec<Endpoint>) -> Result<Self> {
        let mut planned = Vec::new();
        let mut tls_servers = BTreeMap::new();
        for endpoint in endpoints {
            let service = endpoint.service;
            let settings = &config.services[service];
            let (tls_service, family) = service.tls_keys();
            let named = config.open_mq.listener(&endpoint);
            let of_mosquitto = config.mosquitto_listener(&endpoint);
            let owner = (tls_service, endpoint.open_mq, endpoint.mosquitto);
            if endpoint.is_tls && !tls_servers.contains_key(&owner) {
                let (name, settings) = match (named, of_mosquitto.and_then(|it| it.tls.settings()))
                {
                    (Some(named), _) => (named.name.clone(), config.open_mq.tls(named)),
                    (_, Some(settings)) => {
                        (format!("the listener {}", endpoint.port), Ok(settings))
                    }
                    _ => (family.clone(), config.services[tls_service].tls.settings(&family)),
                };
                let server = settings
                    .and_then(|it| TlsServer::load(it).map_err(|cause| format!("{name}: {cause}")));
                tls_servers.insert(owner, server.map_err(anyhow::Error::msg)?);
            }
            let handshake = HandshakeSettings {
                proxies: of_mosquitto
                    .map_or(settings.is_proxied, |it| it.is_proxied)
                    .then(|| config.proxies.clone()),
                tls: tls_servers.get(&owner).filter(|_| endpoint.is_tls).cloned(),
                login_time: settings.login_time,
            };
            planned.push((endpoint, handshake));
        }
        Ok(Self(planned))
    }

    pub(crate) fn endpoints(&self) -> impl Iterator<Item = Endpoint> {
        self.0.iter().map(|(endpoint, _)| *endpoint)
    }

    /// Takes every port that a setting asked for, or none.
    pub(crate) fn bind(mut self, config: &Config) -> Result<BoundListeners> {
        // An optional listener gives way to one of our own too.
        self.0.sort_by_key(|(endpoint, _)| endpoint.is_optional);
        let mut bound = Vec::new();
        for (endpoint, handshake) in self.0 {
            let is_v6_only = endpoint.mosquitto.is_some() && endpoint.ip.is_some();
            let options = &SocketOptions { is_v6_only, ..config.services[endpoint.service].socket };
            match ferrymq_net::bind(endpoint.ip, endpoint.port, options) {
                Ok(socket) => {
                    let address = socket.local_addr()?;
                    let ip = Some(address.ip());
                    let port = address.port();
                    bound.push((Endpoint { ip, port, ..endpoint }, handshake, socket));
                }
                Err(error) if endpoint.is_optional && error.kind() == io::ErrorKind::AddrInUse => {
                    tracing::warn!(
                        "starting without a listener: {}",
                        explain(&error, endpoint, config)
                    );
                }
                Err(error) => return Err(explain(&error, endpoint, config)),
            }
        }
        Ok(BoundListeners(bound))
    }
}

pub(crate) struct BoundListeners(Vec<(Endpoint, HandshakeSettings, TcpListener)>);

impl BoundListeners {
    /// What Open MQ's port mapper says of these listeners.
    fn listings(&self, config: &Config) -> Vec<Listing> {
        let mut listings = Vec::new();
        for (endpoint, ..) in &self.0 {
            let Some(listener) = config.open_mq.listener(endpoint) else { continue };
            listings.extend(listener.listed_as.iter().map(|service| Listing {
                name: service.name.clone(),
                protocol: listener.transport.name(),
                is_admin: service.is_admin,
                port: endpoint.port,
            }));
        }
        listings
    }

    pub(crate) fn serve(
        self,
        config: &Config,
        broker: &Arc<Broker>,
        management: &Arc<Management>,
        open_mq: &Arc<ferrymq_openmq::Service>,
    ) -> BTreeMap<Group, RunningService> {
        // Open MQ's services open all at once, or none of them is here.
        if self.0.iter().any(|(endpoint, ..)| endpoint.open_mq.is_some()) {
            open_mq.announce(self.listings(config));
        }
        let mut open = BTreeMap::new();
        // A sid works on all of its listeners.
        let ums = Ums::new(open_mq.clone(), config.ums.clone());
        for (endpoint, handshake, socket) in self.0 {
            let service = endpoint.service;
            let broker = broker.clone();
            let management = management.clone();
            let of_mosquitto = config.mosquitto_listener(&endpoint);
            let max_connections = (of_mosquitto.and_then(|it| it.max_connections))
                .unwrap_or(config.services[service].max_connections);
            let RunningService { server, endpoints, tls } =
                open.entry(endpoint.group()).or_insert_with(|| RunningService {
                    server: Server::new(max_connections, broker.client_history.clone()),
                    endpoints: Vec::new(),
                    tls: Vec::new(),
                });
            endpoints.push(endpoint);
            tls.extend(handshake.tls.clone());
            // JSON STOMP needs the most: four times the body that it holds, and its headers.
            let max_frame = 4 * u64::from(config.broker.max_message_size) + (1 << 20);
            let limited = |rules| WebSocketRules { max_frame, ..rules };
            let websocket = &config.services[service].websocket;
            match service {
                Service::Amqp => {
                    let settings = Arc::new(config.amqp.clone());
                    let session = move |peer| {
                        ferrymq_amqp::new_session(broker.clone(), settings.clone(), peer)
                    };
                    server.serve(socket, handshake, session);
                }
                Service::Mqtt | Service::WebMqtt => {
                    let settings = Arc::new(match of_mosquitto {
                        Some(listener) => config.mosquitto.mqtt_settings(listener, &config.mqtt),
                        None => config.mqtt.clone(),
                    });
                    let session = move |peer| {
                        ferrymq_mqtt::new_session(broker.clone(), settings.clone(), peer)
                    };
                    if service == Service::Mqtt {
                        server.serve(socket, handshake, session);
                    } else {
                        let rules = limited(configured(ferrymq_mqtt::websocket_rules(), websocket));
                        let rules = match of_mosquitto {
                            Some(listener) => on_any_path(rules, &listener.allowed_origins),
                            None => ferrymq_mqtt::with_default_paths(rules),
                        };
                        server.serve_websockets(socket, handshake, rules, on_one_path(session));
                    }
                }
                Service::Stomp | Service::WebStomp => {
                    let settings = Arc::new(config.stomp.clone());
                    let session = move |peer| {
                        ferrymq_stomp::new_session(broker.clone(), settings.clone(), peer)
                    };
                    if service == Service::Stomp {
                        server.serve(socket, handshake, session);
                    } else {
                        let rules =
                            limited(configured(ferrymq_stomp::websocket_rules(), websocket));
                        server.serve_websockets(socket, handshake, rules, on_one_path(session));
                    }
                }
                Service::PortMapper | Service::Jms => {
                    let offer =
                        config.open_mq.listener(&endpoint).map(|it| it.offer).unwrap_or_default();
                    let open_mq = open_mq.clone();
                    let session = move |peer| jms_session(open_mq.clone(), offer, peer);
                    server.serve(socket, handshake, session);
                }
                Service::WebJms => {
                    let rules = config.open_mq.listener(&endpoint).and_then(|it| {
                        ferrymq_openmq::websocket_rules(
                            &it.name,
                            &it.client_types,
                            &it.allowed_origins,
                        )
                    });
                    let open_mq = open_mq.clone();
                    let session = move |peer, path: &str| {
                        ferrymq_openmq::websocket_session(open_mq.clone(), peer, path)
                    };
                    if let Some(rules) = rules {
                        server.serve_websockets(socket, handshake, limited(rules), session);
                    }
                }
                Service::Ums => {
                    let ums = ums.clone();
                    let serve = move |stream, peer| ums.clone().serve(stream, peer);
                    server.serve_streams(socket, handshake, serve);
                }
                Service::Examples => {
                    let serve =
                        move |stream, peer| management.clone().serve(stream, Port::Examples(peer));
                    server.serve_streams(socket, handshake, serve);
                }
                Service::Management | Service::Prometheus => {
                    let port =
                        if service == Service::Management { Port::Api } else { Port::Metrics };
                    let serve = move |stream, peer| management.clone().serve(stream, port(peer));
                    server.serve_streams(socket, handshake, serve);
                }
            }
        }
        open
    }
}

fn on_one_path<S: Session>(
    new_session: impl Fn(Peer) -> S,
) -> impl Fn(Peer, &str) -> Box<dyn Session> {
    move |peer, _| Box::new(new_session(peer))
}

fn on_any_path(rules: WebSocketRules, allowed_origins: &[String]) -> WebSocketRules {
    WebSocketRules {
        takes_any_path: true,
        allowed_origins: allowed_origins.to_vec(),
        origins_setting: "websockets_origin".to_owned(),
        ..rules
    }
}

fn configured(usual: WebSocketRules, options: &WebSocketOptions) -> WebSocketRules {
    WebSocketRules {
        path: options.path.clone(),
        allowed_origins: options.allowed_origins.clone(),
        strict_transport: options.strict_transport.clone(),
        sends_text: usual.sends_text && !options.is_binary,
        ..usual
    }
}

impl Endpoint {
    pub(crate) fn address(&self) -> SocketAddr {
        SocketAddr::new(self.ip.unwrap_or(Ipv6Addr::UNSPECIFIED.into()), self.port)
    }

    /// The path of the endpoint's URL, if it has one.
    pub(crate) fn path(&self, config: &Config) -> Option<String> {
        self.service.info().schemes?;
        let path = match self.service {
            Service::Management => config.management.path_prefix.as_str(),
            Service::Prometheus => &config.management.metrics_path,
            Service::Examples => "",
            _ if self.mosquitto.is_some() => "/",
            Service::WebJms => {
                &format!("/{}", config.open_mq.listener(self).map_or("", |it| &it.name))
            }
            Service::Ums => "/ums",
            service => &config.services[service].websocket.path,
        };
        Some(path.to_owned())
    }

    /// The URL or address at which a client finds the endpoint.
    pub(crate) fn location(&self, config: &Config) -> String {
        let address = self.address();
        let path = self.path(config).unwrap_or_default();
        match self.service.info().schemes {
            Some(schemes) => format!("{}://{address}{path}", schemes.get(self.is_tls)),
            None if self.is_tls => format!("{address} (TLS)"),
            None => address.to_string(),
        }
    }
}

pub(crate) fn table(config: &Config, endpoints: impl IntoIterator<Item = Endpoint>) -> String {
    let row = |it: Endpoint| format!("  {:<12}{}\n", it.service.info().name, it.location(config));
    endpoints.into_iter().map(row).collect()
}

fn explain(error: &io::Error, endpoint: Endpoint, config: &Config) -> anyhow::Error {
    let Endpoint { service, is_tls, ip, port, .. } = endpoint;
    let name = service.info().name;
    let named = config.open_mq.listener(&endpoint);
    let setting = match named {
        Some(named) => named.port_key.clone(),
        None if endpoint.mosquitto.is_some() => "another listener".to_owned(),
        None => service.port_key(is_tls),
    };
    match (error.kind(), ip) {
        (io::ErrorKind::AddrInUse, _) => {
            anyhow!(
                "port {port} for {name} is in use; stop what uses it, move all ports with --port-offset, or set {setting}"
            )
        }
        (io::ErrorKind::AddrNotAvailable, Some(ip)) => {
            anyhow!(
                "{ip}, for {name}, is not an address of this machine; change --bind or the settings"
            )
        }
        _ => anyhow!(
            "cannot listen on port {port} for {name}: {error}; use --port-offset, or set {setting}"
        ),
    }
}
