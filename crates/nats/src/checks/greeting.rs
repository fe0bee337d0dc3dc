//! What a server says to whoever connects, before TLS and before any login.
//!
//! The NATS client has this only of the server that it uses, and without `tls_verify`.

use std::io;
use std::time::Duration;

use async_nats::ServerAddr;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_secs(1);
const MAX_BYTES: u64 = 64 << 10;

#[derive(Deserialize)]
pub(super) struct Greeting {
    pub server_id: String,
    pub version: String,
    pub max_payload: usize,
    #[serde(default)]
    auth_required: bool,
    #[serde(default)]
    tls_required: bool,
    #[serde(default)]
    tls_verify: bool,
    /// Whether the server is on another machine.
    #[serde(skip)]
    pub is_remote: bool,
}

impl Greeting {
    pub(super) async fn read(server: &ServerAddr) -> io::Result<Self> {
        let read = async {
            let socket = TcpStream::connect((server.host(), server.port())).await?;
            let (own, peer) = (socket.local_addr()?.ip(), socket.peer_addr()?.ip());
            let mut line = String::new();
            BufReader::new(socket.take(MAX_BYTES)).read_line(&mut line).await?;
            let info = line.strip_prefix("INFO ").ok_or(io::ErrorKind::InvalidData)?;
            let is_remote = peer != own && !peer.to_canonical().is_loopback();
            Ok(Self { is_remote, ..serde_json::from_str(info)? })
        };
        timeout(TIMEOUT, read).await?
    }

    /// A certificate counts as a login, if no client can do without it.
    pub(super) fn asks_for_login(&self) -> bool {
        self.auth_required || (self.tls_required && self.tls_verify)
    }
}
