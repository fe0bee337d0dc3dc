//! Who is at the other end of a connection, as far as the transport can tell.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use ferrymq_queue::Inbox;
use serde::{Deserialize, Serialize};

use crate::vhost_error::VhostError;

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
        }
    }

    pub fn check_limit(&self) -> Result<(), VhostError> {
        self.exceeded_limit
            .map_or(Ok(()), |limit| Err(VhostError::Full { whose: "service", limit }))
    }

    pub fn certificate(&self) -> Option<&Certificate> {
        self.tls.as_ref()?.certificate.as_ref()
    }
}

/// What the headers of an HTTP request say of where it comes from.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct WebRequest {
    /// The page that had a browser send it.
    pub origin: Option<HeaderHost>,
    /// The name by which the client knows the broker.
    pub host: Option<HeaderHost>,
    /// The name of a header that a proxy has added.
    pub forwarding_header: Option<String>,
    /// The key that lists the service's origins.
    pub origins_setting: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HeaderHost {
    /// The header's value, for a refusal to quote.
    pub text: String,
    /// The name or address in it, in lower case. It is empty if there is none.
    pub host: String,
    /// Whether the service's list of origins spells it out.
    pub is_listed: bool,
}

#[derive(Debug)]
pub struct Tls {
    /// The version, such as `tlsv1.3`.
    pub version: &'static str,
    pub cipher: String,
    /// The client's certificate, once it has been verified.
    pub certificate: Option<Certificate>,
}

#[derive(Debug, Default)]
pub struct Certificate {
    /// Distinguished names, as RFC 4514 writes them.
    pub subject: String,
    pub issuer: String,
    pub common_name: Option<String>,
    pub alternative_names: Vec<(AlternativeName, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AlternativeName {
    Dns,
    Ip,
    Email,
    Uri,
}

/// Which of a certificate's names stands for its holder.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum CertificateName {
    #[default]
    Distinguished,
    Common,
    /// The alternative name at this index among those of its kind.
    Alternative(AlternativeName, usize),
}

impl Certificate {
    pub fn name(&self, which: CertificateName) -> Option<&str> {
        let name = match which {
            CertificateName::Distinguished => Some(&self.subject),
            CertificateName::Common => self.common_name.as_ref(),
            CertificateName::Alternative(kind, index) => {
                let of_kind = self.alternative_names.iter().filter(|(it, _)| *it == kind);
                of_kind.map(|(_, name)| name).nth(index)
            }
        };
        name.map(String::as_str).filter(|name| !name.is_empty())
    }
}
