//! The PROXY protocol, versions 1 and 2, by which a load balancer names the client behind it.

use std::io;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use ppp::{PartialResult, v1, v2};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::Peer;

const MAX_V1_BYTES: usize = 107;

#[derive(Debug, Clone, Default)]
pub struct Proxies {
    /// These networks may connect. An empty list stands for loopback and the private networks.
    pub trusted: Vec<IpNet>,
}

#[derive(Debug, PartialEq)]
struct Header {
    len: usize,
    /// A proxy names none for its health checks, or for a client that did not come over IP.
    client: Option<SocketAddr>,
}

impl Proxies {
    fn trusts(&self, proxy: IpAddr) -> bool {
        if !self.trusted.is_empty() {
            return self.trusted.iter().any(|network| network.contains(&proxy));
        }
        match proxy {
            IpAddr::V4(address) => address.is_loopback() || address.is_private(),
            IpAddr::V6(address) => address.is_loopback() || address.is_unique_local(),
        }
    }

    /// Reads the header and not a byte more, and makes `peer` the client that it names.
    pub(crate) async fn read_header(
        &self,
        socket: &mut TcpStream,
        peer: &mut Peer,
    ) -> io::Result<()> {
        if !self.trusts(peer.address.ip()) {
            return Err(io::Error::other(
                "it is not among the trusted proxies; list its address in trusted_proxies",
            ));
        }
        let mut taken = Vec::new();
        let mut ahead = [0; 256];
        loop {
            let known = taken.len();
            let seen = socket.peek(&mut ahead).await?;
            if seen == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            taken.extend_from_slice(&ahead[..seen]);
            let header = parse(&taken).map_err(io::Error::other)?;
            let wanted = header.as_ref().map_or(seen, |header| header.len - known);
            socket.read_exact(&mut ahead[..wanted]).await?;
            if let Some(Header { client, .. }) = header {
                set_client_address(peer, client);
                return Ok(());
            }
        }
    }
}

/// A loopback address that a proxy on another machine passes on is that machine's, not ours.
fn set_client_address(peer: &mut Peer, client: Option<SocketAddr>) {
    let client = client.map(|it| SocketAddr::new(it.ip().to_canonical(), it.port()));
    peer.is_loopback &= client.is_some_and(|it| it.ip().is_loopback());
    peer.address = client.unwrap_or(peer.address);
}

fn parse(input: &[u8]) -> Result<Option<Header>, String> {
    let starts_like = |prefix: &[u8]| input.iter().zip(prefix).all(|(a, b)| a == b);
    if starts_like(v2::PROTOCOL_PREFIX) {
        parse_v2(input)
    } else if starts_like(v1::PROTOCOL_PREFIX.as_bytes()) {
        parse_v1(input)
    } else {
        Err("it sent no PROXY header, which this listener is set to need".to_owned())
    }
}

fn parse_v1(input: &[u8]) -> Result<Option<Header>, String> {
    let Some(end) = input.iter().take(MAX_V1_BYTES).position(|byte| *byte == b'\n') else {
        return if input.len() < MAX_V1_BYTES { Ok(None) } else { Err(malformed("too long")) };
    };
    let client = match v1::Header::try_from(&input[..=end]).map_err(malformed)?.addresses {
        v1::Addresses::Tcp4(it) => Some((it.source_address, it.source_port).into()),
        v1::Addresses::Tcp6(it) => Some((it.source_address, it.source_port).into()),
        v1::Addresses::Unknown => None,
    };
    Ok(Some(Header { len: end + 1, client }))
}

fn parse_v2(input: &[u8]) -> Result<Option<Header>, String> {
    let header = match v2::Header::try_from(input) {
        Err(error) if error.is_incomplete() => return Ok(None),
        outcome => outcome.map_err(malformed)?,
    };
    let client = match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(it)) => {
            Some((it.source_address, it.source_port).into())
        }
        (v2::Command::Proxy, v2::Addresses::IPv6(it)) => {
            Some((it.source_address, it.source_port).into())
        }
        _ => None,
    };
    Ok(Some(Header { len: header.len(), client }))
}

fn malformed(cause: impl std::fmt::Display) -> String {
    format!("its PROXY header is malformed: {cause}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn binary(command: u8, family: u8, rest: &[u8]) -> Vec<u8> {
        [v2::PROTOCOL_PREFIX, &[0x20 | command, family, 0, rest.len() as u8], rest].concat()
    }

    #[test]
    fn a_header_is_read_whole_wherever_it_is_cut() {
        let addresses = [192, 0, 2, 1, 192, 0, 2, 2, 0, 80, 0, 81, 4, 0, 1, 0];
        for (bytes, client) in [
            (b"PROXY TCP4 192.0.2.1 192.0.2.2 80 81\r\n".to_vec(), Some("192.0.2.1:80")),
            (b"PROXY TCP6 2001:db8::1 ::2 80 81\r\n".to_vec(), Some("[2001:db8::1]:80")),
            (b"PROXY UNKNOWN\r\n".to_vec(), None),
            (binary(1, 0x11, &addresses), Some("192.0.2.1:80")),
            (binary(0, 0x11, &addresses), None),
            (binary(0, 0, &[]), None),
        ] {
            (1..bytes.len()).for_each(|cut| assert_eq!(parse(&bytes[..cut]), Ok(None)));
            let header = Header { len: bytes.len(), client: client.map(|it| it.parse().unwrap()) };
            assert_eq!(parse(&[&bytes[..], b"AMQP\n"].concat()), Ok(Some(header)));
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for bytes in [
            b"A".to_vec(),
            b"PROXY TCP4 a b 1 2\r\n".to_vec(),
            b"PROXY UNKNOWN\n".to_vec(),
            [b"PROXY UNKNOWN ", &[b'x'; 100][..]].concat(),
            binary(1, 0x11, &[0; 4]),
            binary(2, 0, &[]),
        ] {
            assert!(parse(&bytes).is_err(), "{bytes:?}");
        }
    }

    #[test]
    fn with_no_list_only_loopback_and_private_networks_may_name_a_client() {
        let trusts = |address: &str| Proxies::default().trusts(address.parse().unwrap());
        for near in ["127.0.0.1", "10.1.2.3", "172.31.0.1", "192.168.0.1", "::1", "fd00::1"] {
            assert!(trusts(near), "{near}");
        }
        for far in ["192.0.2.1", "172.32.0.1", "100.64.0.1", "2001:db8::1"] {
            assert!(!trusts(far), "{far}");
        }
    }

    #[test]
    fn a_client_is_local_only_if_its_proxy_is_too() {
        let near = "127.0.0.1:1";
        let far = "192.0.2.1:1";
        for (proxy, client, is_loopback) in [
            (near, Some(near), true),
            (near, Some("[::ffff:127.0.0.1]:1"), true),
            (near, Some(far), false),
            (near, None, false),
            (far, Some(near), false),
        ] {
            let mut peer = Peer::direct(proxy.parse().unwrap(), near.parse().unwrap());
            set_client_address(&mut peer, client.map(|it| it.parse().unwrap()));
            assert_eq!(peer.is_loopback, is_loopback, "{client:?} through {proxy}");
        }
    }
}
