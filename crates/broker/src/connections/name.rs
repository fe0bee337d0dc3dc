//! The name by which operators address one connection.

use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroU64;

/// RabbitMQ's `CLIENT -> LISTENER`, followed by ` [NUMBER]` if that alone is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Name {
    pub client: SocketAddr,
    pub listener: SocketAddr,
    /// Tells apart connections with the same addresses: UMS sids that were opened on one socket,
    /// or clients that two proxies know by one address.
    pub number: Option<NonZeroU64>,
}

impl Name {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (client, rest) = text.split_once(" -> ")?;
        let (listener, number) = match rest.split_once(" [") {
            Some((listener, number)) => (listener, Some(number.strip_suffix(']')?.parse().ok()?)),
            None => (rest, None),
        };
        Some(Self { client: client.parse().ok()?, listener: listener.parse().ok()?, number })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} -> {}", self.client, self.listener)?;
        self.number.map_or(Ok(()), |number| write!(f, " [{number}]"))
    }
}
