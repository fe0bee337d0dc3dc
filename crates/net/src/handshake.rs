//! What a client goes through before its protocol starts: a proxy's header, then TLS.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use ferrymq_login::ClientHistory;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until};
use tokio_rustls::server::TlsStream;

use crate::{Peer, Proxies, TlsServer, closed};

#[derive(Clone)]
pub struct HandshakeSettings {
    /// If given, every connection must start with a header of the PROXY protocol.
    pub proxies: Option<Proxies>,
    pub tls: Option<Arc<TlsServer>>,
    /// A client has this long from connecting to being logged in, all handshakes included.
    pub login_time: Duration,
}

pub(crate) enum MaybeTls {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

impl HandshakeSettings {
    /// Whether the protocol starts at once, with no handshake.
    pub(crate) fn is_plain(&self) -> bool {
        self.proxies.is_none() && self.tls.is_none()
    }

    /// Runs the handshakes, and adds to `peer` what they tell of it.
    pub(crate) async fn run(
        &self,
        socket: TcpStream,
        peer: &mut Peer,
        deadline: Instant,
        history: &ClientHistory,
    ) -> Option<MaybeTls> {
        let inbox = peer.inbox.clone();
        let error = tokio::select! {
            outcome = self.run_without_deadline(socket, peer) => match outcome {
                Ok(transport) => return Some(transport),
                Err(error) => error,
            },
            () = sleep_until(deadline) => io::Error::other("the handshake took too long"),
            _ = closed(&inbox) => return None,
        };
        let listener = peer.local;
        let cause = error.to_string();
        // A load balancer's health check connects and hangs up.
        if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) {
            tracing::debug!(peer = %peer.address, %listener, "a client left during the handshake");
        } else {
            tracing::warn!(peer = %peer.address, %listener, ?cause, "refused a connection");
            history.note_refused_connection(
                peer,
                if self.tls.is_some() { "tls" } else { "proxy" },
                &cause,
            );
        }
        None
    }

    async fn run_without_deadline(
        &self,
        mut socket: TcpStream,
        peer: &mut Peer,
    ) -> io::Result<MaybeTls> {
        if let Some(proxies) = &self.proxies {
            proxies.read_header(&mut socket, peer).await?;
        }
        let Some(server) = &self.tls else { return Ok(MaybeTls::Plain(socket)) };
        let (stream, tls) = server.accept(socket).await?;
        peer.tls = Some(Arc::new(tls));
        Ok(MaybeTls::Tls(Box::new(stream)))
    }
}
