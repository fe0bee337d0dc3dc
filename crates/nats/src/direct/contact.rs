//! What a node tells the others of how to reach it.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Contact {
    pub address: SocketAddr,
    pub key: Vec<u8>,
}
