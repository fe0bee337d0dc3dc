//! From the keys of Open MQ's services to listeners.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::IpAddr;

use ferrymq_openmq::ClientType;

use crate::config::Config;
use crate::config::value::Value;
use crate::open_mq::{Listener, Transport};
use crate::service::{Address, Service};
use crate::text;

const ACTIVE: &str = "imq.service.activelist";
const MAPPER_PORT: &str = "imq.portmapper.port";

/// Open MQ's own: the name, its transport unless that is the HTTP tunnel, whether it is for
/// administration, and its port unless that is a free one.
const USUAL: [(&str, Option<Transport>, bool, Option<u16>); 8] = [
    ("jms", Some(Transport::Tcp), false, None),
    ("ssljms", Some(Transport::Tls), false, None),
    ("wsjms", Some(Transport::Ws), false, Some(7670)),
    ("wssjms", Some(Transport::Wss), false, Some(7671)),
    ("admin", Some(Transport::Tcp), true, None),
    ("ssladmin", Some(Transport::Tls), true, None),
    ("httpjms", None, false, None),
    ("httpsjms", None, false, None),
];

#[derive(Debug, Default)]
pub(in crate::config) struct Parts {
    pub(super) active: Option<Vec<String>>,
    pub(super) listed: Vec<String>,
    pub(super) host: Option<IpAddr>,
    pub(super) mapper: Socket,
    pub(super) lacks_mapper: bool,
    /// By their names in lower case.
    services: BTreeMap<String, Terms>,
}

#[derive(Debug, Default)]
pub(super) struct Terms {
    /// The first that was set, for a complaint to name.
    key: String,
    pub transport: Option<Option<Transport>>,
    pub is_admin: Option<bool>,
    pub client_types: Option<Vec<ClientType>>,
    pub allowed_origins: Vec<String>,
    /// By the name of the transport in their keys.
    sockets: BTreeMap<String, Socket>,
}

#[derive(Debug, Default)]
pub(super) struct Socket {
    key: String,
    pub port: Option<u16>,
    pub host: Option<Option<IpAddr>>,
    pub needs_certificate: bool,
}

impl Parts {
    /// For `imq.<service>.*`.
    pub(super) fn service(&mut self, value: &Value) -> &mut Terms {
        let new = || Terms { key: value.key.to_owned(), ..Terms::default() };
        self.services.entry(value.label().to_lowercase()).or_insert_with(new)
    }

    /// For `imq.<service>.<transport>.*`.
    pub(super) fn transport(&mut self, value: &Value) -> &mut Socket {
        let transport = value.key.rsplit('.').nth(1).unwrap_or_default().to_ascii_lowercase();
        let new = || Socket { key: value.key.to_owned(), ..Socket::default() };
        self.service(value).sockets.entry(transport).or_insert_with(new)
    }

    /// A misspelt name would fit the keys' patterns, and so be lost in silence.
    fn check_names(&self) -> Result<(), String> {
        let declared = self.services.iter().filter(|(_, it)| it.transport.is_some());
        let known: BTreeSet<_> = (USUAL.iter().map(|it| it.0.to_owned()))
            .chain(declared.map(|(name, _)| name.clone()))
            .collect();
        let is_listed = |name: &str| self.listed.iter().any(|it| it.eq_ignore_ascii_case(name));
        let in_keys = self.services.iter().filter(|(name, _)| !is_listed(name));
        let mut used = (in_keys.map(|(name, it)| (&*it.key, name)))
            .chain(self.active.iter().flatten().map(|name| (ACTIVE, name)));
        let Some((key, name)) = used.find(|(_, name)| !known.contains(&name.to_lowercase())) else {
            return Ok(());
        };
        let (nearest, _) = text::nearest(name, known).unwrap_or_default();
        Err(format!(
            "{key} names the service {name}, which has no imq.{name}.protocoltype; \
             the nearest service is {nearest}"
        ))
    }

    /// Whether a setting speaks of the listener that has this socket.
    fn names(&self, socket: &Socket) -> bool {
        self.active.is_some()
            || self.host.is_some()
            || socket.port.is_some()
            || socket.host.is_some()
    }

    /// `None` for a service that opens no port.
    fn listener(
        &mut self,
        name: &str,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Listener>, String> {
        let mut terms = self.services.remove(&name.to_lowercase()).unwrap_or_default();
        let usual = USUAL.into_iter().find(|it| it.0.eq_ignore_ascii_case(name));
        let (name, transport, is_admin, port) = usual.unwrap_or((name, None, false, None));
        if terms.is_admin.unwrap_or(is_admin) {
            return Ok(None);
        }
        let Some(transport) = terms.transport.unwrap_or(transport) else {
            warnings.push(format!("{ACTIVE} names {name}, but FerryMQ has no HTTP tunnel"));
            return Ok(None);
        };
        let (protocol, service) = (transport.name(), transport.service());
        let is_void = |(other, socket): &(&String, &Socket)| {
            socket.needs_certificate && (*other != protocol || !transport.is_secure())
        };
        let mismatch = format!("the protocol of {name} is {protocol}");
        if let Some((other, _)) = terms.sockets.iter().find(is_void) {
            return Err(format!(
                "imq.{name}.{other}.requireClientAuth cannot be honoured: {mismatch}"
            ));
        } else if service == Service::Jms && !terms.allowed_origins.is_empty() {
            warnings.push(format!("imq.{name}.allowedOrigins has no effect: {mismatch}"));
        }
        let socket = terms.sockets.remove(protocol).unwrap_or_default();
        warnings.extend(
            terms.sockets.values().map(|it| format!("{} has no effect: {mismatch}", it.key)),
        );
        Ok(Some(Listener {
            service,
            name: name.to_owned(),
            transport,
            address: Address { ip: socket.host.unwrap_or(self.host), port: socket.port.or(port) },
            port_key: format!("imq.{name}.{protocol}.port"),
            is_named: self.names(&socket),
            is_optional: self.active.is_none() && socket.port.is_none(),
            client_types: terms.client_types.unwrap_or(ClientType::ALL.into()),
            allowed_origins: terms.allowed_origins,
            needs_certificate: socket.needs_certificate,
        }))
    }

    /// A plain JMS listener answers as the port mapper too, so `jms` needs no port of its own.
    fn add_mapper(&self, listeners: &mut Vec<Listener>) {
        let port = self.mapper.port.unwrap_or(Service::PortMapper.facts().ports[0]);
        let address = Address { ip: self.mapper.host.unwrap_or(self.host), port: Some(port) };
        let (port_key, is_optional) = (MAPPER_PORT.to_owned(), self.mapper.port.is_none());
        let can_share = |it: &&mut Listener| {
            (it.transport, it.address.ip) == (Transport::Tcp, address.ip)
                && it.address.port.map_or(it.name == "jms", |own| own == port)
        };
        match listeners.iter_mut().find(can_share) {
            Some(jms) => {
                (jms.address, jms.port_key) = (address, port_key);
                jms.is_named |= self.names(&self.mapper);
                jms.is_optional &= is_optional;
            }
            None => listeners.push(Listener {
                service: Service::PortMapper,
                name: "portmapper".to_owned(),
                transport: Transport::Tcp,
                address,
                port_key,
                is_named: self.names(&self.mapper),
                is_optional,
                client_types: Vec::new(),
                allowed_origins: Vec::new(),
                needs_certificate: false,
            }),
        }
    }
}

pub(in crate::config::keys) fn settle(
    config: &mut Config,
    warnings: &mut Vec<String>,
) -> Result<(), String> {
    let (mut parts, listeners) = (mem::take(&mut config.imq), &mut config.open_mq.listeners);
    parts.check_names()?;
    let mut seen = BTreeSet::new();
    for name in parts.active.clone().unwrap_or(["jms", "wsjms"].map(str::to_owned).into()) {
        if seen.insert(name.to_lowercase()) {
            listeners.extend(parts.listener(&name, warnings)?);
        }
    }
    if !seen.is_empty() && !parts.lacks_mapper {
        parts.add_mapper(listeners);
    }
    Ok(())
}
