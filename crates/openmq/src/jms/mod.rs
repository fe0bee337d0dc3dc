//! Open MQ's binary protocol, which its Java client speaks over TCP and WebSocket.

mod branches;
mod browsing;
mod connected;
mod connection;
mod handshake;
mod message;
mod packet;
mod port_mapper;
mod reconnect;
mod reply;
mod sessions;
mod transactions;

pub(crate) use self::branches::register_branch_rpcs;
pub use self::connection::jms_session;
pub use self::port_mapper::PortMapperSession;
pub(crate) use self::reconnect::Connections;
