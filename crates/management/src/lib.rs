//! The management API, which follows RabbitMQ's, with the console, the control socket and
//! Prometheus metrics.
//!
//! Every route is one row of `routes/table.rs`, from which dispatch, the check of tags and the
//! OpenAPI description all follow. Handlers are plain functions that run on blocking threads, so a
//! long list never delays a message. A request that changes anything is answered after the sync.

mod answer;
mod api;
mod call;
mod cluster;
mod definitions;
mod http;
mod json;
mod listing;
mod login;
mod machine;
mod metrics;
mod openapi;
mod pages;
mod routes;
mod wait;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use definitions::import_definitions;
use ferrymq_broker::{Broker, Peer};
pub use json::parse_json;
use tokio::sync::Semaphore;

use self::login::Sessions;
use self::machine::Machine;
use self::routes::Router;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// How many handlers that read run at once, and how many that change. Further requests wait. They
/// are counted apart so that changes which wait for a disk or a quorum hold up no health check.
const MAX_HANDLERS: usize = 16;

#[derive(Debug, Clone)]
pub struct Settings {
    /// What comes before `/api`: nothing, or a slash and more.
    pub path_prefix: String,
    /// The web pages of other sites that may call the API. `*` is all.
    pub allowed_origins: Vec<String>,
    /// How long a login to the console lasts.
    pub session_lifetime: Duration,
    /// Past these there is an alarm, which holds publishers back.
    pub memory_limit: Limit,
    pub disk_free_limit: Limit,
    pub max_body_size: usize,
    pub metrics_path: String,
    /// Whether that path gives a series for each queue and connection, and not their sums.
    pub metrics_per_object: bool,
    pub metrics_need_login: bool,
    /// Whether the operator asked for the service. If not, other machines get only its sums
    /// without a login.
    pub metrics_were_requested: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            path_prefix: String::new(),
            allowed_origins: Vec::new(),
            session_lifetime: Duration::from_hours(8),
            memory_limit: Limit::ShareOfMemory(0.6),
            disk_free_limit: Limit::Bytes(50_000_000),
            max_body_size: 64 << 20,
            metrics_path: "/metrics".to_owned(),
            metrics_per_object: false,
            metrics_need_login: false,
            metrics_were_requested: false,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Limit {
    Bytes(u64),
    /// Of the machine's, or the container's if that is less.
    ShareOfMemory(f64),
}

#[derive(Debug, Clone)]
pub struct Listener {
    /// By RabbitMQ's name, such as `amqp/ssl` or `http/web-stomp`.
    pub protocol: &'static str,
    pub address: SocketAddr,
    pub is_tls: bool,
    /// Of its URL, if it has one.
    pub path: String,
}

/// The process that the broker runs in. Its methods are called on blocking threads.
pub trait Node: Send + Sync {
    fn data_dir(&self) -> &Path;

    fn listeners(&self) -> Vec<Listener>;

    /// Where STOMP's `/topic/` leads.
    fn stomp_topic_exchange(&self) -> &str;

    /// Each with whether it is enabled.
    fn plugins(&self) -> Vec<(String, bool)>;

    /// Their listeners are open, or closed, when this returns.
    fn set_plugins(&self, names: &[String], enabled: bool) -> Result<(), String>;

    /// A consistent copy of the data folder, in the store's encoding.
    fn snapshot(&self) -> Result<Box<dyn std::io::Read + Send>, String>;

    /// Whether the store has found its disk full. A quota may do that to one that looks empty.
    fn is_short_of_space(&self) -> bool;

    /// Gives the system what has been freed, which an allocator at rest would keep.
    fn release_memory(&self);

    fn stop(&self);
}

/// Where a connection came in.
#[derive(Clone)]
pub enum Port {
    Api(Peer),
    Metrics(Peer),
    /// The example pages, which need no login.
    Examples(Peer),
    /// The socket in the data folder. Whoever can open it is the operator.
    Control,
}

pub struct Management {
    broker: Arc<Broker>,
    node: Arc<dyn Node>,
    settings: Settings,
    machine: Arc<Machine>,
    router: Router,
    sessions: Arc<Sessions>,
    handlers: [Arc<Semaphore>; 2],
}

impl Management {
    pub fn new(broker: Arc<Broker>, node: Arc<dyn Node>, settings: Settings) -> Arc<Self> {
        let (machine, router) = (Arc::new(Machine::new(&broker, &node, &settings)), Router::new());
        broker.watch(machine.clone());
        let handlers = [(); 2].map(|()| Arc::new(Semaphore::new(MAX_HANDLERS)));
        let sessions = Sessions::load(&broker, node.data_dir());
        let this = Arc::new(Self { broker, node, settings, machine, router, sessions, handlers });
        cluster::offer(&this);
        login::offer(&this);
        this
    }
}
