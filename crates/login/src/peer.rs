//! Who is at the other end of a connection, as far as the transport can tell.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use ferrymq_access::{Certificate, NonLocalRequest, Principal, WebRequest};
use ferrymq_catalog::VhostError;
use ferrymq_queue::Inbox;

#[derive(Debug, Clone)]
pub struct Peer {
    /// The client's own address, also behind a proxy that passes it on.
    pub address: SocketAddr,
    /// The listener's address.
    pub local: SocketAddr,
    /// Whether the client, and any proxy between, is on the broker's machine.
    pub is_loopback: bool,
    pub is_websocket: bool,
    /// The HTTP request that is being served, or that opened its WebSocket.
    pub request: Option<Arc<WebRequest>>,
    pub tls: Option<Arc<Tls>>,
    pub inbox: Arc<Inbox>,
    /// When the client has to have logged in, or on HTTP to have made a request.
    pub login_deadline: Option<Instant>,
    /// The limit of connections, if its service had reached that. The client is served only to be
    /// told so.
    pub exceeded_limit: Option<u32>,
    /// A client within the broker is this user, whatever login it gives.
    pub principal: Option<Arc<Principal>>,
}

impl Peer {
    /// A client that came over plain TCP.
    pub fn direct(address: SocketAddr, local: SocketAddr) -> Self {
        let canonical = |it: SocketAddr| SocketAddr::new(it.ip().to_canonical(), it.port());
        Self {
            address: canonical(address),
            local: canonical(local),
            is_loopback: canonical(address).ip().is_loopback(),
            is_websocket: false,
            request: None,
            tls: None,
            inbox: Arc::default(),
            login_deadline: None,
            exceeded_limit: None,
            principal: None,
        }
    }

    pub fn check_limit(&self) -> Result<(), VhostError> {
        self.exceeded_limit
            .map_or(Ok(()), |limit| Err(VhostError::Full { whose: "service", limit }))
    }

    /// Whether the peer is on this machine, and acts for no page or client from elsewhere.
    /// `host_name` is the machine's own.
    pub fn is_local(&self, host_name: Option<&str>) -> bool {
        self.is_loopback && self.check_request(host_name).is_ok()
    }

    /// Whether `host`, which may have a port, is how the peer could know the broker's machine.
    /// `host_name` is the machine's own. No name is resolved, and a client may give any.
    pub fn is_name_of_broker(&self, host: &str, host_name: Option<&str>) -> bool {
        let is_address = host.parse::<SocketAddr>().is_ok()
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        let with_port = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
        let name = with_port.map_or(host, |(name, _)| name);
        let is_this_machine = |own: &str| first_label(own).eq_ignore_ascii_case(first_label(name));
        let in_request = self.request.as_ref().and_then(|it| it.host.as_ref());
        is_address
            || is_this_machine("localhost")
            || host_name.is_some_and(is_this_machine)
            || in_request.is_some_and(|it| it.host.eq_ignore_ascii_case(name))
    }

    pub(crate) fn check_request(&self, host_name: Option<&str>) -> Result<(), NonLocalRequest> {
        self.request.as_ref().map_or(Ok(()), |request| request.check_is_local(host_name))
    }

    pub fn certificate(&self) -> Option<&Certificate> {
        self.tls.as_ref()?.certificate.as_ref()
    }
}

fn first_label(name: &str) -> &str {
    name.split_once('.').map_or(name, |(label, _)| label)
}

#[derive(Debug)]
pub struct Tls {
    /// The version, such as `tlsv1.3`.
    pub version: &'static str,
    pub cipher: String,
    /// The client's certificate, once it has been verified.
    pub certificate: Option<Certificate>,
}
