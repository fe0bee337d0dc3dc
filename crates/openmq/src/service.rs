//! What all of Open MQ's listeners share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use ferrymq_broker::Broker;
use ferrymq_replication::Cluster;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use crate::client_id::ClientIds;
use crate::envelope::fingerprint;
use crate::jms::{Connections, OpenBranches, register_branch_rpcs};

#[derive(Debug, Clone)]
pub struct Settings {
    /// What the port mapper calls this broker. It has no blanks.
    pub instance_name: String,
    /// GlassFish tells by this folder whether a running broker is its own.
    pub var_home: String,
    /// Whether a destination is made when a client first names it.
    pub creates_queues: bool,
    pub creates_topics: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            instance_name: "imqbroker".to_owned(),
            var_home: String::new(),
            creates_queues: true,
            creates_topics: true,
        }
    }
}

/// A line of the port mapper's answer.
#[derive(Debug, Clone)]
pub struct Listing {
    pub name: String,
    /// `tcp`, `tls`, `ws` or `wss`.
    pub protocol: &'static str,
    pub is_admin: bool,
    pub port: u16,
}

/// How an administrator wants the broker to stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    ShutDown,
    Restart,
}

pub struct Service {
    pub(crate) broker: Arc<Broker>,
    pub(crate) settings: Settings,
    pub(crate) listings: Mutex<Vec<Listing>>,
    pub(crate) jms_connections: Arc<Connections>,
    pub(crate) client_ids: Arc<ClientIds>,
    pub(crate) open_branches: Arc<OpenBranches>,
    /// This differs from run to run.
    pub(crate) first_id: u64,
    last_id: AtomicU64,
    is_stopping: AtomicBool,
    stop: SetOnce<Stop>,
}

impl Service {
    pub fn new(broker: Arc<Broker>, settings: Settings) -> Arc<Self> {
        // Ids count up from the time, so that a client that outlives a restart meets no id twice. Nodes
        // that start together would meet each other's, so each starts at random.
        let first_id = match Cluster::of(&broker) {
            Some(_) => fingerprint(&broker.ids.unique_name()) >> 2,
            None => broker.now().0 << 20,
        };
        let service = Arc::new(Self {
            open_branches: OpenBranches::new(broker.shared()),
            broker,
            settings,
            listings: Mutex::default(),
            jms_connections: Arc::default(),
            client_ids: Arc::default(),
            first_id,
            last_id: AtomicU64::new(first_id),
            is_stopping: AtomicBool::new(false),
            stop: SetOnce::new(),
        });
        service.client_ids.register_rpcs(&service.broker);
        service.jms_connections.register_rpcs(&service.broker);
        register_branch_rpcs(&service.open_branches);
        service
    }

    /// Tells the port mapper what listens where.
    pub fn announce(&self, listings: Vec<Listing>) {
        *self.listings.lock() = listings;
    }

    /// Ends when a client of the admin service has asked the broker to stop.
    pub async fn asked_to_stop(&self) -> Stop {
        *self.stop.wait().await
    }

    /// The request that is due first counts.
    pub(crate) fn stop_after(self: &Arc<Self>, delay: Duration, stop: Stop) {
        self.is_stopping.store(true, Ordering::Relaxed);
        let service = self.clone();
        self.broker.timers.after(delay, move || _ = service.stop.set(stop)).detach();
    }

    /// A broker that is about to stop takes no JMS logins, since `imqcmd` takes its next login for
    /// the end of a restart.
    pub(crate) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    /// Open MQ knows no virtual hosts, so all its clients work in this one.
    pub(crate) fn vhost(&self) -> &str {
        &self.broker.settings.default_vhost
    }

    /// Returns an id for a connection, session, producer or transaction.
    pub(crate) fn new_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }
}
