//! Connecting to another broker.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use ferrymq_http_client::{Stream, connect_tcp, start_tls};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::ClientTls;

const USUAL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HOST_BYTES: usize = 253;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    /// An IPv6 address is in brackets.
    pub host: String,
    pub port: u16,
    /// The address of this machine to connect from.
    pub from: Option<IpAddr>,
    pub tls: Option<ClientTls>,
    /// The name that the server's certificate has to be for, if that is not the host.
    pub server_name: Option<String>,
    pub timeout: Duration,
}

impl Endpoint {
    /// Reads `host` or `host:port`. The error does not quote the text, which may be a slip for a login.
    pub fn parse(address: &str, usual_port: u16) -> Result<Self, &'static str> {
        let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok().filter(|it| *it > 0)),
            None => (address, Some(usual_port)),
        };
        let is_in_name = |it: u8| it.is_ascii_alphanumeric() || b".-_".contains(&it);
        // Mosquitto writes an IPv6 address with no brackets, and then always with a port.
        let host = match host.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
            Ok(ip) => format!("[{ip}]"),
            Err(_)
                if (1..=MAX_HOST_BYTES).contains(&host.len()) && host.bytes().all(is_in_name) =>
            {
                host.to_ascii_lowercase()
            }
            Err(_) => return Err("the host must be a name or an IP address"),
        };
        let port = port.ok_or("the port must be a number from 1 to 65535")?;
        Ok(Self { host, port, from: None, tls: None, server_name: None, timeout: USUAL_TIMEOUT })
    }

    /// The files for TLS are read each time, so that renewed ones count. `authority_key` is the
    /// setting that names the file of authorities.
    pub async fn dial(&self, authority_key: &'static str) -> Result<Box<dyn Stream>, String> {
        let mut config = None;
        if let Some(tls) = self.tls.clone() {
            let reading = spawn_blocking(move || tls.config(authority_key));
            config = Some(reading.await.map_err(|error| error.to_string())??);
        }
        let connecting = async {
            let tcp = connect_tcp(&self.host, self.port, self.from).await?;
            let Some(config) = config else { return Ok(Box::new(tcp) as _) };
            start_tls(tcp, self.server_name.as_ref().unwrap_or(&self.host), &config.into()).await
        };
        match timeout(self.timeout, connecting).await {
            Ok(connected) => connected.map_err(|error| error.to_string()),
            Err(_) => Err(format!("no answer within {} s", self.timeout.as_secs_f64())),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
