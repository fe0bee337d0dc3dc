//! What the API needs of the process that the broker runs in.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferrymq_net::LoadedCertificate;
use ferrymq_openmq::Stop;
use futures_util::future::BoxFuture;
use tokio::sync::mpsc;

pub trait Node: Send + Sync {
    fn name(&self) -> &Arc<str>;

    fn data_dir(&self) -> &Path;

    fn config_files(&self) -> &[PathBuf];

    fn log_file(&self) -> Option<PathBuf>;

    fn listeners(&self) -> Vec<Listener>;

    /// The certificates that the listeners show and trust. This reads files, and is called on the
    /// blocking pool.
    fn certificates(&self) -> Vec<LoadedCertificate>;

    /// Changes a setting until the broker stops. The error says why it cannot.
    fn change_setting(&self, key: &str, value: &str) -> Result<(), String>;

    /// Where STOMP's `/topic/` leads.
    fn stomp_topic_exchange(&self) -> &str;

    /// The name of each plugin, and whether it is enabled.
    fn plugins(&self) -> Vec<(String, bool)>;

    /// The future ends when the plugins' listeners are open, or closed.
    fn set_plugins(
        self: Arc<Self>,
        names: Vec<String>,
        enabled: bool,
    ) -> BoxFuture<'static, Result<(), String>>;

    /// Sends a consistent copy of the broker's data, or of its cluster's, as `ferrymq backup` reads it.
    fn back_up(
        self: Arc<Self>,
        pieces: mpsc::Sender<Vec<u8>>,
    ) -> BoxFuture<'static, Result<(), String>>;

    /// This counts the open descriptors, and is called on the blocking pool.
    fn resources(&self) -> Resources;

    /// The part of [`resources`](Self::resources) that is quick to measure.
    fn memory_and_free_disk(&self) -> (u64, Option<u64>);

    fn stop(&self, stop: Stop);
}

#[derive(Debug, Clone)]
pub struct Listener {
    /// By RabbitMQ's name, such as `amqp/ssl` or `http/web-stomp`.
    pub protocol: &'static str,
    pub service: &'static str,
    pub address: SocketAddr,
    pub is_tls: bool,
    /// The path of its URL, if it has one.
    pub path: String,
    /// Whether its service has as many connections as it may.
    pub is_full: bool,
    /// Whether its clients log in to a realm, and not as accounts.
    pub is_in_realm: bool,
}

/// What the process uses, and may use, in bytes or in descriptors.
pub struct Resources {
    pub memory: u64,
    pub memory_limit: u64,
    /// The cause of the memory alarm, while it is raised.
    pub memory_alarm: Option<String>,
    /// The error says why the disk cannot be measured.
    pub disk_free: Result<u64, String>,
    pub disk_free_limit: u64,
    pub disk_alarm: Option<DiskAlarm>,
    pub files: u64,
    pub files_limit: u64,
}

pub struct DiskAlarm {
    /// Which limit has been reached.
    pub shortage: String,
    /// The shortage, and what holds the space. This names queues of every virtual host, so it is
    /// not for every user.
    pub cause: String,
}
