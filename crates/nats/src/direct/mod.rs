//! Connections from node to node, which spare NATS the packets of their [channels](crate::channel).
//!
//! Each carries packets one way, with their lengths. A channel needs none, and goes through NATS while
//! it has none.

pub(crate) mod contact;
mod tls;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::ServerAddr;
use bytes::{Buf, Bytes, BytesMut};
use ferrymq_catalog::NodeId;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::{TlsAcceptor, client, server};

use self::contact::Contact;
use self::tls::Identity;
use crate::failure_detector::FailureDetector;
use crate::settings::Settings;

const HANDSHAKE_TIME: Duration = Duration::from_secs(3);
/// No packet is larger, with its header.
pub(crate) const MAX_PACKET_BYTES: usize = (256 << 10) + 24;
const MAX_HANDSHAKES: usize = 256;
/// A node sends this once it knows the other's key.
const WELCOME: u8 = 1;
/// A connection that has brought nothing for so long may have lost its other end.
const IDLE_TIME: Duration = Duration::from_secs(120);

pub(crate) struct Direct {
    listener: TcpListener,
    identity: Identity,
}

/// Dropping this closes it.
pub(crate) struct Connection {
    packets: mpsc::UnboundedSender<Bytes>,
    pub opened: Instant,
    _writing: JoinSet<()>,
}

impl Connection {
    /// The packet is lost if the connection is closed.
    pub(crate) fn send(&self, packet: Bytes) {
        _ = self.packets.send(packet);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.packets.is_closed()
    }
}

impl Direct {
    pub(crate) async fn listen(settings: &Settings) -> io::Result<Self> {
        let ip = match settings.direct_ip {
            Some(ip) => ip,
            None => address_toward(&settings.servers).await?,
        };
        let listener = TcpListener::bind((ip, settings.direct_port)).await?;
        Ok(Self { listener, identity: Identity::generate().map_err(io::Error::other)? })
    }

    pub(crate) fn contact(&self) -> io::Result<Contact> {
        Ok(Contact { address: self.listener.local_addr()?, key: self.identity.public_key() })
    }

    /// Passes on the packets of the nodes that `detector` knows.
    pub(crate) async fn accept(
        &self,
        detector: &Arc<FailureDetector>,
        packets: mpsc::Sender<Bytes>,
    ) -> io::Result<()> {
        let acceptor = self.identity.acceptor().map_err(io::Error::other)?;
        let (handshakes, mut connections) =
            (Arc::new(Semaphore::new(MAX_HANDSHAKES)), JoinSet::new());
        loop {
            let permit = handshakes.clone().acquire_owned().await;
            let Ok((socket, _)) = self.listener.accept().await else {
                sleep(HANDSHAKE_TIME).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let (acceptor, detector, packets) =
                (acceptor.clone(), detector.clone(), packets.clone());
            connections.spawn(async move {
                let admitted = timeout(HANDSHAKE_TIME, admit(&acceptor, socket, &detector)).await;
                drop(permit);
                let (node, stream) = admitted??;
                read_packets(node, stream, &packets).await
            });
        }
    }

    pub(crate) async fn connect(&self, contact: Contact) -> io::Result<Connection> {
        let connector = self.identity.connector(contact.key).map_err(io::Error::other)?;
        let opening = async {
            let socket = TcpStream::connect(contact.address).await?;
            socket.set_nodelay(true)?;
            let mut stream = connector.connect(contact.address.ip().into(), socket).await?;
            stream.read_u8().await.map(|_welcome| stream)
        };
        let stream = timeout(HANDSHAKE_TIME, opening).await??;
        let ((packets, unwritten), mut writing) = (mpsc::unbounded_channel(), JoinSet::new());
        writing.spawn(async { _ = write_packets(stream, unwritten).await });
        Ok(Connection { packets, opened: Instant::now(), _writing: writing })
    }
}

/// The address of this machine from which it reaches NATS. Connecting a UDP socket sends nothing.
async fn address_toward(servers: &[String]) -> io::Result<IpAddr> {
    for server in servers.iter().filter_map(|it| it.parse::<ServerAddr>().ok()) {
        for address in server.socket_addrs().await.into_iter().flatten() {
            let any: IpAddr = if address.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            };
            if let Ok(socket) = UdpSocket::bind((any, 0)).await
                && socket.connect(address).await.is_ok()
            {
                return Ok(socket.local_addr()?.ip());
            }
        }
    }
    Err(io::Error::other("no NATS server has an address"))
}

async fn admit(
    acceptor: &TlsAcceptor,
    socket: TcpStream,
    detector: &FailureDetector,
) -> io::Result<(NodeId, server::TlsStream<TcpStream>)> {
    let mut stream = acceptor.accept(socket).await?;
    let key = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let node =
        key.and_then(|it| detector.node_with_key(it)).ok_or(io::ErrorKind::PermissionDenied)?;
    stream.write_u8(WELCOME).await?;
    stream.flush().await.map(|()| (node, stream))
}

async fn read_packets(
    node: NodeId,
    mut stream: server::TlsStream<TcpStream>,
    packets: &mpsc::Sender<Bytes>,
) -> io::Result<()> {
    let mut input = BytesMut::new();
    loop {
        let len = input.first_chunk().map(|it| u32::from_be_bytes(*it) as usize);
        match len {
            Some(len) if len > MAX_PACKET_BYTES => return Err(io::ErrorKind::InvalidData.into()),
            Some(len) if input.len() >= 4 + len => {
                input.advance(4);
                let packet = input.split_to(len).freeze();
                // A packet starts with its sender.
                if !packet.starts_with(&node.0.to_be_bytes()) || packets.send(packet).await.is_err()
                {
                    return Ok(());
                }
            }
            _ => {
                input.reserve(len.map_or(0, |len| 4 + len - input.len()).max(4096));
                if timeout(IDLE_TIME, stream.read_buf(&mut input)).await?? == 0 {
                    return Ok(());
                }
            }
        }
    }
}

async fn write_packets(
    mut stream: client::TlsStream<TcpStream>,
    mut packets: mpsc::UnboundedReceiver<Bytes>,
) -> io::Result<()> {
    // This end closes first, so that no packet goes to one that has.
    while let Some(packet) = timeout(IDLE_TIME / 2, packets.recv()).await? {
        let len = (packet.len() as u32).to_be_bytes();
        stream.write_all_buf(&mut Buf::chain(&len[..], packet)).await?;
        stream.flush().await?;
    }
    Ok(())
}
