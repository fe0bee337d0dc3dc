//! From the keys of Open MQ's services to listeners.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ferrymq_openmq::{ClientType, Offer};

use crate::config::value::Value;
use crate::open_mq::{ListedService, Listener, Transport};
use crate::service::{Address, Service};
use crate::text;

const ACTIVE: &str = "imq.service.activelist";
const MAPPER_PORT: &str = "imq.portmapper.port";

/// A service that Open MQ has without any setting.
#[derive(Clone, Copy)]
struct BuiltIn<'a> {
    name: &'a str,
    /// The HTTP tunnel has none.
    transport: Option<Transport>,
    is_admin: bool,
    /// With none, the service takes a free port.
    port: Option<u16>,
}

const BUILT_IN: [BuiltIn; 8] = [
    BuiltIn { name: "jms", transport: Some(Transport::Tcp), is_admin: false, port: None },
    BuiltIn { name: "ssljms", transport: Some(Transport::Tls), is_admin: false, port: None },
    BuiltIn { name: "wsjms", transport: Some(Transport::Ws), is_admin: false, port: Some(7670) },
    BuiltIn { name: "wssjms", transport: Some(Transport::Wss), is_admin: false, port: Some(7671) },
    BuiltIn { name: "admin", transport: Some(Transport::Tcp), is_admin: true, port: None },
    BuiltIn { name: "ssladmin", transport: Some(Transport::Tls), is_admin: true, port: None },
    BuiltIn { name: "httpjms", transport: None, is_admin: false, port: None },
    BuiltIn { name: "httpsjms", transport: None, is_admin: false, port: None },
];

#[derive(Debug, Default)]
pub(in crate::config) struct ServiceKeys {
    pub(super) active: Option<Vec<String>>,
    pub(super) listed: Vec<String>,
    pub(super) host: Option<IpAddr>,
    pub(super) mapper: Socket,
    pub(super) lacks_mapper: bool,
    pub(super) administrator: Option<String>,
    pub(super) administrator_password: Option<String>,
    /// The services, by their names in lower case.
    services: BTreeMap<String, NamedService>,
}

#[derive(Debug, Default)]
pub(super) struct NamedService {
    /// The first key that was set, for an error to name.
    key: String,
    pub transport: Option<Option<Transport>>,
    pub is_admin: Option<bool>,
    pub client_types: Option<Vec<ClientType>>,
    pub allowed_origins: Vec<String>,
    /// The sockets, by the name of the transport in their keys.
    sockets: BTreeMap<String, Socket>,
}

#[derive(Debug, Default)]
pub(super) struct Socket {
    key: String,
    pub port: Option<u16>,
    pub host: Option<Option<IpAddr>>,
    pub needs_certificate: bool,
}

impl ServiceKeys {
    pub(super) fn into_listeners(
        mut self,
        is_managed: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Listener>, String> {
        self.check_names()?;
        let mut listeners = Vec::new();
        let mut seen = BTreeSet::new();
        let usual: &[_] = if is_managed { &["jms", "admin"] } else { &["jms", "admin", "wsjms"] };
        let usual = || usual.iter().map(|it| (*it).to_owned()).collect();
        for name in self.active.clone().unwrap_or_else(usual) {
            if seen.insert(name.to_lowercase()) {
                listeners.extend(self.listener(&name, is_managed, warnings)?);
            }
        }
        if !seen.is_empty() && !self.lacks_mapper {
            self.add_mapper(&mut listeners);
        } else if self.active.is_none() {
            // Nobody could find an admin service that has no port of its own.
            listeners.retain(|it| it.offer.messaging || it.address.port.is_some());
        }
        Ok(listeners)
    }

    /// Gives what a key of the form `imq.<service>.*` sets.
    pub(super) fn service(&mut self, value: &Value) -> &mut NamedService {
        let new = || NamedService { key: value.key.to_owned(), ..NamedService::default() };
        self.services.entry(value.label().to_lowercase()).or_insert_with(new)
    }

    /// Gives what a key of the form `imq.<service>.<transport>.*` sets.
    pub(super) fn transport(&mut self, value: &Value) -> &mut Socket {
        let transport = value.key.rsplit('.').nth(1).unwrap_or_default().to_ascii_lowercase();
        let new = || Socket { key: value.key.to_owned(), ..Socket::default() };
        self.service(value).sockets.entry(transport).or_insert_with(new)
    }

    /// A misspelt name would fit the keys' patterns, and so be lost in silence.
    fn check_names(&self) -> Result<(), String> {
        let declared = self.services.iter().filter(|(_, it)| it.transport.is_some());
        let known: BTreeSet<_> = (BUILT_IN.iter().map(|it| it.name.to_owned()))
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
    fn is_named(&self, socket: &Socket) -> bool {
        self.active.is_some()
            || self.host.is_some()
            || socket.port.is_some()
            || socket.host.is_some()
    }

    /// Gives `None` for a service that opens no port.
    fn listener(
        &mut self,
        name: &str,
        is_managed: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Listener>, String> {
        let mut keys = self.services.remove(&name.to_lowercase()).unwrap_or_default();
        let usual = BUILT_IN.into_iter().find(|it| it.name.eq_ignore_ascii_case(name));
        let BuiltIn { name, transport, is_admin, port } =
            usual.unwrap_or(BuiltIn { name, transport: None, is_admin: false, port: None });
        let is_admin = keys.is_admin.unwrap_or(is_admin);
        let Some(transport) = keys.transport.unwrap_or(transport) else {
            warnings.push(format!("{ACTIVE} names {name}, but FerryMQ has no HTTP tunnel"));
            return Ok(None);
        };
        let protocol = transport.name();
        let service = transport.service();
        if is_admin && service != Service::Jms {
            return Err(format!("{name} is an admin service, so its protocol must be tcp or tls"));
        }
        let cannot_apply = |(other, socket): &(&String, &Socket)| {
            socket.needs_certificate && (*other != protocol || !transport.is_secure())
        };
        let mismatch = format!("the protocol of {name} is {protocol}");
        if let Some((other, _)) = keys.sockets.iter().find(cannot_apply) {
            return Err(format!(
                "imq.{name}.{other}.requireClientAuth cannot be honoured: {mismatch}"
            ));
        } else if service == Service::Jms && !keys.allowed_origins.is_empty() {
            warnings.push(format!("imq.{name}.allowedOrigins has no effect: {mismatch}"));
        }
        let socket = keys.sockets.remove(protocol).unwrap_or_default();
        warnings.extend(
            keys.sockets.values().map(|it| format!("{} has no effect: {mismatch}", it.key)),
        );
        Ok(Some(Listener {
            service,
            name: name.to_owned(),
            transport,
            address: Address { ip: socket.host.unwrap_or(self.host), port: socket.port.or(port) },
            port_key: format!("imq.{name}.{protocol}.port"),
            is_named: self.is_named(&socket),
            // GlassFish gives all its instances the same list, and may run several on one machine.
            is_optional: (self.active.is_none() || is_managed) && socket.port.is_none(),
            offer: Offer {
                messaging: !is_admin,
                admin: is_admin,
                admits_local_administrator: ["jms", "admin"].contains(&name),
            },
            client_types: keys.client_types.unwrap_or(ClientType::ALL.into()),
            allowed_origins: keys.allowed_origins,
            needs_certificate: socket.needs_certificate,
            listed_as: vec![ListedService { name: name.to_owned(), is_admin }],
        }))
    }

    /// A plain JMS listener answers as the port mapper too, so `jms` and `admin` need no ports of
    /// their own.
    fn add_mapper(&self, listeners: &mut Vec<Listener>) {
        let port = self.mapper.port.unwrap_or(Service::PortMapper.info().port.plain);
        let address = Address { ip: self.mapper.host.unwrap_or(self.host), port: Some(port) };
        let can_share = |it: &mut Listener| {
            (it.transport, it.address.ip) == (Transport::Tcp, address.ip)
                && it.address.port.map_or(["jms", "admin"].contains(&&*it.name), |own| own == port)
        };
        let mut sharing: Vec<_> = listeners.extract_if(.., can_share).collect();
        // The listener has the name of a service for messages, if one is there.
        sharing.sort_by_key(|it| it.offer.admin);
        let mut sharing = sharing.into_iter();
        let mut mapper = sharing.next().unwrap_or_else(|| Listener {
            service: Service::PortMapper,
            name: "portmapper".to_owned(),
            transport: Transport::Tcp,
            address,
            port_key: String::new(),
            is_named: false,
            is_optional: true,
            offer: Offer::default(),
            client_types: Vec::new(),
            allowed_origins: Vec::new(),
            needs_certificate: false,
            listed_as: Vec::new(),
        });
        for other in sharing {
            mapper.offer.admin |= other.offer.admin;
            mapper.listed_as.extend(other.listed_as);
        }
        if !mapper.offer.messaging {
            mapper.service = Service::PortMapper;
        }
        mapper.address = address;
        mapper.port_key = MAPPER_PORT.to_owned();
        mapper.is_named |= self.is_named(&self.mapper);
        mapper.is_optional &= self.mapper.port.is_none();
        listeners.insert(0, mapper);
    }
}
