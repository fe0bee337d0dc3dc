//! What all of Open MQ's listeners share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ferrymq_broker::Broker;
use ferrymq_replication::Cluster;
use parking_lot::Mutex;

use crate::client_id::ClientIds;
use crate::envelope::fingerprint;
use crate::jms::{Connections, register_branch_rpcs};

#[derive(Debug, Clone)]
pub struct Settings {
    /// What the port mapper calls this broker. It has no blanks.
    pub instance_name: String,
    /// Whether a destination is made when a client first names it.
    pub creates_queues: bool,
    pub creates_topics: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { instance_name: "imqbroker".to_owned(), creates_queues: true, creates_topics: true }
    }
}

/// A line of the port mapper's answer.
#[derive(Debug, Clone)]
pub struct Listing {
    pub name: String,
    /// `tcp`, `tls`, `ws` or `wss`.
    pub protocol: &'static str,
    pub port: u16,
}

pub struct Service {
    pub(crate) broker: Arc<Broker>,
    pub(crate) settings: Settings,
    pub(crate) listings: Mutex<Vec<Listing>>,
    pub(crate) jms_connections: Arc<Connections>,
    pub(crate) client_ids: Arc<ClientIds>,
    last_id: AtomicU64,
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
            broker,
            settings,
            listings: Mutex::default(),
            jms_connections: Arc::default(),
            client_ids: Arc::default(),
            last_id: AtomicU64::new(first_id),
        });
        service.client_ids.register_rpcs(&service.broker);
        service.jms_connections.register_rpcs(&service.broker);
        register_branch_rpcs(&service.broker);
        service
    }

    /// Tells the port mapper what listens where.
    pub fn announce(&self, listings: Vec<Listing>) {
        *self.listings.lock() = listings;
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
