//! Open MQ's binary protocol, which its Java client speaks over TCP and WebSocket.

mod admin_records;
mod admin_service;
mod branches;
mod browsing;
mod connected;
mod connection;
mod handshake;
mod message;
mod offer;
mod open_branches;
mod packet;
mod port_mapper;
mod reconnect;
mod reply;
mod sessions;
mod transactions;

pub(crate) use self::branches::register_branch_rpcs;
pub use self::connection::jms_session;
pub use self::offer::Offer;
pub(crate) use self::open_branches::OpenBranches;
pub(crate) use self::reconnect::Connections;
