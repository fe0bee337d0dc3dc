//! Listeners, TLS, WebSocket, and the one driver that runs every protocol's sessions.
//!
//! A protocol is a [`Session`]: a state machine with no socket and no clock. A [`Connection`] puts
//! the framing of its transport around it, still without I/O. The driver owns the socket, the
//! deadlines and the back-pressure.

mod admission;
mod connection;
mod driver;
pub mod http;
pub mod json;
mod liveness;
pub mod nodes;
mod origin;
mod output;
mod proxy;
mod server;
mod session;
mod socket;
mod tls;
mod vigil;
mod wait;
mod websocket;
mod wire;

pub use admission::Admission;
pub use connection::Connection;
pub use ferrymq_broker::Peer;
pub use origin::Origins;
pub use output::{Ending, Output};
pub use proxy::Proxies;
pub use server::{Server, accept};
pub use session::{Pulse, Session, Wants};
pub use socket::{SocketOptions, bind};
pub use tls::{ClientCertificates, TlsFiles, TlsServer, TlsSettings, TlsVersion};
pub use wait::{closed, log_in};
pub use websocket::{END_OF_MESSAGE, Upgrade, WebSession, WebSocketRules};
pub use wire::Stream;
