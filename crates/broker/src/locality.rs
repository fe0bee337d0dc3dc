//! Whether a request that came over loopback is really from this machine.
//!
//! A browser connects from loopback for whichever site it shows, and so does a proxy for whoever
//! calls it. Only the request's headers tell them from a local program.

use std::net::IpAddr;

use crate::{Broker, Peer, Site};

/// Why a request over loopback does not count as local, and what would make it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Foreign {
    #[error(
        "comes from a page of the origin '{origin}'; serve the page from localhost, \
         list the origin in {setting}, or add a user"
    )]
    Origin { origin: String, setting: String },
    #[error(
        "comes from a page of the origin 'null', which any site can send; \
         serve the page from localhost, or add a user"
    )]
    NullOrigin,
    #[error(
        "is for the host '{host}'; connect to localhost, \
         list an origin with that host in {setting}, or add a user"
    )]
    Host { host: String, setting: String },
    #[error("comes through a proxy, as its header {0} shows; connect directly, or add a user")]
    Forwarded(String),
}

impl Broker {
    /// Whether `peer` is on this machine, and acts for no page or client from elsewhere.
    pub fn is_local(&self, peer: &Peer) -> bool {
        peer.is_loopback && self.check_request(peer).is_ok()
    }

    pub(crate) fn check_request(&self, peer: &Peer) -> Result<(), Foreign> {
        let Some(request) = &peer.request else { return Ok(()) };
        let is_foreign = |site: &&Site| {
            !site.is_listed && !is_this_machine(&site.host, self.settings.host_name.as_deref())
        };
        let setting = || request.origins_setting.clone();
        if request.origin.as_ref().is_some_and(|origin| origin.text == "null") {
            return Err(Foreign::NullOrigin);
        }
        if let Some(origin) = request.origin.as_ref().filter(is_foreign) {
            return Err(Foreign::Origin { origin: origin.text.clone(), setting: setting() });
        }
        if let Some(host) = request.host.as_ref().filter(is_foreign) {
            return Err(Foreign::Host { host: host.text.clone(), setting: setting() });
        }
        match &request.forwarding_header {
            Some(name) => Err(Foreign::Forwarded(name.clone())),
            None => Ok(()),
        }
    }
}

/// No name is resolved, since anybody can point a name of their own at 127.0.0.1.
fn is_this_machine(host: &str, own_name: Option<&str>) -> bool {
    if let Ok(address) = host.parse::<IpAddr>() {
        let address = address.to_canonical();
        // Servers print the unspecified address as theirs, and connecting to it reaches loopback.
        return address.is_loopback() || address.is_unspecified();
    }
    // RFC 6761 keeps all names under `localhost` for loopback.
    host == "localhost"
        || host.ends_with(".localhost")
        || own_name.is_some_and(|own| !own.is_empty() && own.eq_ignore_ascii_case(host))
}
