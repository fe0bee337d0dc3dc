//! How a node finds NATS, and what it assumes of it.

use std::net::IpAddr;
use std::path::PathBuf;

use crate::timeouts::NodeTimeout;

#[derive(Debug, Clone)]
pub struct Settings {
    /// With none, the broker is no node.
    pub servers: Vec<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub token: Option<String>,
    pub credentials_file: Option<PathBuf>,
    pub cacertfile: Option<PathBuf>,
    pub certfile: Option<PathBuf>,
    pub keyfile: Option<PathBuf>,
    /// The servers' monitoring endpoints. With none, the usual port of each server is tried.
    pub monitoring: Vec<String>,
    /// The operator's word that the servers sync always, for when none can be checked.
    pub assumes_sync_always: bool,
    /// Whether a server on another machine may let anybody in.
    pub allows_no_login: bool,
    /// Counts only when the cluster is founded.
    pub shards: u16,
    pub node_timeout: NodeTimeout,
    /// Whether nodes connect to each other, and where this one listens for that. With no address it is
    /// the one that reaches NATS, and with port zero any that is free.
    pub is_direct: bool,
    pub direct_ip: Option<IpAddr>,
    pub direct_port: u16,
}

impl Settings {
    pub const MAX_SHARDS: u16 = 1024;
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            servers: Vec::new(),
            username: None,
            password: None,
            token: None,
            credentials_file: None,
            cacertfile: None,
            certfile: None,
            keyfile: None,
            monitoring: Vec::new(),
            assumes_sync_always: false,
            allows_no_login: false,
            shards: 64,
            node_timeout: NodeTimeout::default(),
            is_direct: true,
            direct_ip: None,
            direct_port: 0,
        }
    }
}
