//! Listeners, TLS, WebSocket, and the one driver that runs every protocol's sessions.
//!
//! A [`Session`] is a state machine with no socket and no clock. A [`Connection`] puts the framing
//! of its transport around it, still without I/O. The driver owns the socket, the deadlines and
//! the back-pressure.
//!
//! A protocol implements [`AsyncSession`], and so can await the core without blocking a thread. It
//! gets its frames from an [`Input`], and queues its replies in an [`Outbox`].
//!
//! Where the broker is the client, it dials an [`Endpoint`] and talks through a [`ClientStream`].

mod async_session;
mod body;
mod buffered;
mod client_stream;
mod coalescing;
mod connection;
mod deadlines;
mod dial;
mod driver;
mod handshake;
mod hang_up;
pub mod http;
mod in_process;
mod input;
pub mod json;
mod origin;
mod outbox;
mod output;
mod proxy;
mod registry;
mod server;
mod session;
mod socket;
mod tls;
mod unsent;
mod wait;
mod websocket;

pub use async_session::{AsyncSession, ControlFrames, Suspendable};
pub use body::{Body, EncodeText, encode_all};
pub use buffered::Socket;
pub use client_stream::{ClientError, ClientStream, KeepAlive, Stream, answered};
pub use coalescing::coalesce_wakeups;
pub use connection::Connection;
pub use dial::Endpoint;
pub use ferrymq_login::{LoginContext, Peer};
pub use handshake::HandshakeSettings;
pub use input::{FrameHandler, Input, Step};
pub use origin::Origins;
pub use outbox::{Ack, Outbox, ReplyKind};
pub use output::{Ending, Output};
pub use proxy::Proxies;
pub use server::{Server, accept};
pub use session::{Heartbeat, Interest, Session};
pub use socket::{SocketOptions, bind};
pub use tls::{
    ClientCertificates, ClientTls, LoadedCertificate, RevocationCheck, RevocationSettings,
    TlsFiles, TlsServer, TlsSettings, TlsVersion, Verification,
};
pub use wait::closed;
pub use websocket::{END_OF_MESSAGE, Upgrade, WebSocketRules, WebSocketSession};
