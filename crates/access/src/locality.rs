//! Whether a request that came over loopback is really from this machine.
//!
//! A browser connects from loopback for whichever site it shows, and so does a proxy for whoever
//! calls it. Only the request's headers tell them from a local program.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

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

/// Why a request over loopback does not count as local, and what would make it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NonLocalRequest {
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

impl WebRequest {
    /// Refuses a request that acts for a page or a client from elsewhere. `host_name` is this
    /// machine's.
    pub fn check_is_local(&self, host_name: Option<&str>) -> Result<(), NonLocalRequest> {
        let is_foreign =
            |header: &&HeaderHost| !header.is_listed && !is_this_machine(&header.host, host_name);
        let setting = || self.origins_setting.clone();
        if self.origin.as_ref().is_some_and(|origin| origin.text == "null") {
            return Err(NonLocalRequest::NullOrigin);
        }
        if let Some(origin) = self.origin.as_ref().filter(is_foreign) {
            return Err(NonLocalRequest::Origin {
                origin: origin.text.clone(),
                setting: setting(),
            });
        }
        if let Some(host) = self.host.as_ref().filter(is_foreign) {
            return Err(NonLocalRequest::Host { host: host.text.clone(), setting: setting() });
        }
        match &self.forwarding_header {
            Some(name) => Err(NonLocalRequest::Forwarded(name.clone())),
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
