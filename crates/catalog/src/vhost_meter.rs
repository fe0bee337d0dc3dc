//! What is counted of one virtual host on this node, since the start.

use std::sync::atomic::{AtomicU64, Ordering};

use ferrymq_queue::Traffic;

#[derive(Default)]
pub struct VhostMeter {
    pub messages: Traffic,
    totals: [AtomicU64; VhostTotal::SessionsExpired as usize + 1],
}

#[derive(Debug, Clone, Copy)]
pub enum VhostTotal {
    BodyBytesPublished,
    /// Only MQTT's deliveries count, since only there is it free to add them up.
    BodyBytesDelivered,
    /// This and the next are the bytes of the connections that have closed.
    PastBytesReceived,
    PastBytesSent,
    ConnectionsOpened,
    ConnectionsClosed,
    MostConnections,
    SessionsExpired,
}

impl VhostMeter {
    #[inline]
    pub fn add(&self, total: VhostTotal, amount: u64) {
        if amount > 0 {
            self.totals[total as usize].fetch_add(amount, Ordering::Relaxed);
        }
    }

    pub fn get(&self, total: VhostTotal) -> u64 {
        self.totals[total as usize].load(Ordering::Relaxed)
    }

    pub fn note_connection(&self) {
        self.add(VhostTotal::ConnectionsOpened, 1);
        let most = &self.totals[VhostTotal::MostConnections as usize];
        most.fetch_max(self.open_connections(), Ordering::Relaxed);
    }

    pub fn open_connections(&self) -> u64 {
        let opened = self.get(VhostTotal::ConnectionsOpened);
        opened.saturating_sub(self.get(VhostTotal::ConnectionsClosed))
    }
}
